//! Graphs that are built for any length, run in blocks and checked against the interpreter.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::{
    AxisPair, BinaryOp, Builder, CompareOp, DType, Direction, Name, Op, ReduceOp, Result,
    ScanOutputs, Tensor, TensorType, Value, interpret,
};

use rlx_runtime::Cancel;

use super::*;
use crate::{Compiler, Options};
use Direction::{Forward, Reverse};

const BATCH: usize = 3;
const WIDTH: usize = 5;

/// Around the size of a block, and the extents of the other axes.
const LENGTHS: [usize; 7] = [2, BATCH, WIDTH, 255, 256, 257, 530];

/// Gives the outputs for `x: f32[length, BATCH, WIDTH]`.
type Build = fn(&mut Builder, Value) -> Result<Vec<Value>>;

/// Floats from -1 to 1, or integers from -2 to 19.
fn drawn(seed: u64, ty: &TensorType) -> Tensor {
    let mut rng = SmallRng::seed_from_u64(seed);
    let range = if ty.dtype.is_float() { -1.0..1.0 } else { -2.0..20.0 };
    let elements: Vec<f64> = (0..ty.elements()).map(|_| rng.random_range(range.clone())).collect();
    Tensor::from_f64(ty.dtype, &*ty.shape, &elements).unwrap()
}

fn weights(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    let unscaled = b.constant(drawn(7, &TensorType::new(DType::F32, shape)));
    let scale = b.scalar(DType::F32, 0.3);
    b.mul(unscaled, scale)
}

/// The last state and every state of `h = tanh(h @ w + x)`.
fn recur_from(b: &mut Builder, first: Value, x: Value, direction: Direction) -> Result<[Value; 2]> {
    let w = weights(b, &[WIDTH, WIDTH])?;
    let results = b.scan_with(b.shape(x)[0], direction, &[first], &[x], |b, h, x| {
        let product = b.matmul(h[0], w)?;
        let sum = b.add(product, x[0])?;
        let next = b.tanh(sum)?;
        Ok(ScanOutputs { carries: vec![next], per_step: vec![next] })
    })?;
    Ok([results.carries[0], results.per_step[0]])
}

fn recur(b: &mut Builder, x: Value, direction: Direction) -> Result<[Value; 2]> {
    let first = b.full(TensorType::new(DType::F32, [BATCH, WIDTH]), 0.5)?;
    recur_from(b, first, x, direction)
}

fn graph(build: Build, length: usize) -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [length, BATCH, WIDTH])).unwrap();
    let outputs = build(&mut b, x).unwrap();
    b.finish(outputs.into_iter().map(|value| ("y", value))).unwrap()
}

/// What a model has, if every axis of its inputs is open.
struct Runner {
    lengths: Lengths,
    compiler: Compiler,
}

impl Runner {
    fn new() -> Runner {
        Runner {
            lengths: Lengths::default(),
            compiler: Compiler::new(&Options::default()).unwrap(),
        }
    }

    /// The outputs, if the graph runs in blocks.
    fn run(&self, graph: &Graph, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let axes = |input: Value| (0..graph.ty(input).rank()).map(move |axis| (input, axis));
        let open: Vec<InputAxis> = graph.input_values().into_iter().flat_map(axes).collect();
        let (family, length) = self.lengths.family(graph, &open)?;
        let position = |name: &str| graph.inputs().iter().position(|port| &*port.name == name);
        let input = |name: &Name| Ok(inputs[position(name).unwrap()].clone());
        let outputs = Blocks::new(graph.clone(), family, length).run(
            &self.compiler,
            Cancel::NEVER,
            None,
            input,
        );
        Some(outputs.unwrap().into_iter().map(|(_, tensor)| tensor).collect())
    }

    /// Checks the results for one length, and gives the number of programs so far.
    #[track_caller]
    fn check(&self, build: Build, length: usize) -> usize {
        let graph = graph(build, length);
        let inputs = inputs_of(&graph);
        let outputs = self.run(&graph, &inputs).expect("it runs in blocks");
        let verdict = rlx_testing::compare(&outputs, &interpret(&graph, &inputs).unwrap());
        assert_eq!(verdict, Ok(()), "for a length of {length}");
        self.lengths.programs()
    }
}

impl Lengths {
    /// The number of programs that it holds.
    pub(crate) fn programs(&self) -> usize {
        let families = self.families.lock().unwrap();
        let tiers = families.iter().flat_map(|family| [&family.blocks, &family.single_steps]);
        tiers.filter_map(|tier| tier.passes.get()).map(Vec::len).sum()
    }
}

fn inputs_of(graph: &Graph) -> Vec<Tensor> {
    let draw = |input: Value| drawn(input.index() as u64, graph.ty(input));
    graph.input_values().into_iter().map(draw).collect()
}

/// Checks the results at every length, and that this many programs serve them all.
#[track_caller]
fn check_lengths(programs: usize, build: Build) {
    let runner = Runner::new();
    assert_eq!(LENGTHS.map(|length| runner.check(build, length)), LENGTHS.map(|_| programs));
}

#[track_caller]
fn assert_exact(length: usize, build: Build) {
    let graph = graph(build, length);
    assert!(Lengths::default().family(&graph, &[(graph.input_values()[0], 0)]).is_none());
}

#[test]
fn carries_pass_from_block_to_block_in_either_direction() {
    check_lengths(1, |b, x| Ok(recur(b, x, Forward)?.into()));
    check_lengths(1, |b, x| Ok([&recur(b, x, Reverse)?[..], &[x, x]].concat()));
}

#[test]
fn two_bidirectional_layers_take_three_passes() {
    check_lengths(3, |b, mut x| {
        let mut outputs = Vec::new();
        for _ in 0..2 {
            let ([ahead, forward], [behind, reverse]) =
                (recur(b, x, Forward)?, recur(b, x, Reverse)?);
            let (both, w) = (b.concat(&[forward, reverse], 2)?, weights(b, &[2 * WIDTH, WIDTH])?);
            x = b.matmul(both, w)?;
            outputs.push(b.concat(&[ahead, behind], 0)?);
        }
        outputs.push(b.softmax(x, 2)?);
        Ok(outputs)
    });
}

#[test]
fn time_may_be_an_inner_axis_or_part_of_a_merged_one() {
    check_lengths(1, |b, x| {
        let length = b.shape(x)[0];
        let words = b.input("words", TensorType::new(DType::I32, [BATCH, length]))?;
        let table = weights(b, &[20, WIDTH])?;
        let embedded = b.take(table, words, 0)?;
        let embedded = b.move_axis(embedded, 1, 0)?;
        let [_, states] = recur(b, embedded, Forward)?;
        let batch_first = b.move_axis(states, 0, 1)?;
        let mut outputs = vec![batch_first];
        for rows in [states, batch_first] {
            let (rows, w) = (b.reshape(rows, &[length * BATCH, WIDTH])?, weights(b, &[WIDTH, 2])?);
            outputs.push(b.matmul(rows, w)?);
        }
        Ok(outputs)
    });
}

#[test]
fn reductions_along_time_leave_out_the_spare_steps() {
    check_lengths(1, |b, x| {
        let [_, states] = recur(b, x, Reverse)?;
        let count = b.scalar(DType::F32, b.shape(x)[0] as f64);
        let sum = b.reduce(ReduceOp::Sum, states, &[0])?;
        // The spare steps give NaN here.
        let (ones, half) = (b.div(x, x)?, b.convert(x, DType::F16)?);
        let is_positive = b.compare(CompareOp::Lt, ones, count)?;
        Ok(vec![
            b.div(sum, count)?,
            b.reduce(ReduceOp::Max, states, &[0, 2])?,
            b.reduce(ReduceOp::Product, ones, &[0])?,
            b.reduce(ReduceOp::Sum, half, &[0])?,
            b.reduce(ReduceOp::Min, is_positive, &[0])?,
        ])
    });
}

#[test]
fn attention_over_time_takes_a_pass_for_each_total() {
    check_lengths(3, |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        let scores = b.reduce(ReduceOp::Sum, states, &[2])?;
        let shares = b.softmax(scores, 0)?;
        let [time, batch] = [0, 1].map(|axis| AxisPair { left: axis, right: axis });
        let pool = Op::Dot { batch: vec![batch], contract: vec![time] };
        Ok(vec![b.apply(pool, &[shares, states])?, b.argmax(x, 0)?])
    });
}

#[test]
fn single_steps_are_picked_by_indices_that_are_clamped() {
    check_lengths(1, |b, x| {
        let length = b.shape(x)[0];
        let [_, states] = recur(b, x, Forward)?;
        let batch_first = b.move_axis(states, 0, 1)?;
        let ends = b.input("ends", TensorType::new(DType::I8, [BATCH, 4]))?;
        let [zero, one, late] = [0, 1, 256].map(|index| b.scalar(DType::I32, index.into()));
        let listed = b.constant(Tensor::new([3], &[length as i64 - 1, -1, i64::MAX])?);
        Ok(vec![
            b.slice(states, &[(length - 1..length).into(), (1..3).into(), (0..WIDTH).into()])?,
            b.slice_axis(batch_first, 1, 0..1)?,
            b.apply(Op::Gather { batch: 1 }, &[batch_first, ends])?,
            b.dynamic_slice(batch_first, &[one, late, zero], &[2, 1, WIDTH])?,
            b.take(states, listed, 0)?,
        ])
    });
}

#[test]
fn a_step_knows_its_index_and_its_part_of_a_constant() {
    check_lengths(1, |b, x| {
        let ty = b.ty(x).clone();
        let noise = b.constant(drawn(1, &ty));
        let (step, column) = (b.iota(ty.clone(), 0)?, b.iota(ty, 2)?);
        let (noisy, place) = (b.add(x, noise)?, b.add(step, column)?);
        let [_, states] = recur(b, noisy, Reverse)?;
        Ok(vec![b.add(states, place)?])
    });
}

#[test]
fn a_decoder_starts_from_the_last_state_of_an_encoder() {
    check_lengths(2, |b, x| {
        let [summary, _] = recur(b, x, Forward)?;
        let first = b.neg(summary)?;
        Ok(recur_from(b, first, x, Forward)?.into())
    });
}

#[test]
fn heavy_or_looping_work_without_time_runs_once() {
    check_lengths(3, |b, x| {
        let (seed, w) = (
            b.input("seed", TensorType::new(DType::F32, [BATCH, 999]))?,
            weights(b, &[999, WIDTH])?,
        );
        let first = b.matmul(seed, w)?;
        let [last, states] = recur_from(b, first, x, Forward)?;
        let (small, half) = (b.scalar(DType::F32, 0.01), b.scalar(DType::F32, 0.5));
        let is_large = |b: &mut Builder, h: &[Value]| {
            let greatest = b.reduce(ReduceOp::Max, h[0], &[0, 1])?;
            b.compare(CompareOp::Gt, greatest, small)
        };
        let shrunk = b.while_loop(&[last], is_large, |b, h| Ok(vec![b.mul(h[0], half)?]))?;
        Ok(vec![shrunk[0], states])
    });
}

#[test]
fn dear_steps_that_are_left_over_run_singly() {
    // Each step is as dear as a wide layer, though little of it is needed.
    let build: Build = |b, x| {
        let [_, forward] = recur(b, x, Forward)?;
        let [last, reverse] = recur(b, forward, Reverse)?;
        let w = weights(b, &[WIDTH, 12_000])?;
        let wide = b.matmul(reverse, w)?;
        let wide = b.tanh(wide)?;
        Ok(vec![last, reverse, b.reduce(ReduceOp::Max, wide, &[0, 2])?])
    };
    let runner = Runner::new();
    assert_eq!([2, 15, 18].map(|length| runner.check(build, length)), [2, 4, 4]);
}

#[test]
fn steps_that_meet_in_other_ways_are_compiled_exactly() {
    assert_exact(9, |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        Ok(vec![b.slice_axis(states, 0, 1..9)?])
    });
    assert_exact(9, |b, x| {
        let reversed = b.reverse(x, &[0])?;
        Ok(recur(b, reversed, Forward)?.into())
    });
    assert_exact(9, |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        let contract = [1, 2].map(|axis| AxisPair { left: axis, right: axis }).into();
        Ok(vec![b.apply(Op::Dot { batch: vec![], contract }, &[states, states])?])
    });
    assert_exact(BATCH, |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        let swapped = b.move_axis(states, 0, 1)?;
        Ok(vec![b.binary(BinaryOp::Max, states, swapped)?])
    });
    assert_exact(2, |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        Ok(vec![b.reshape(states, &[BATCH, 2 * WIDTH])?])
    });
}

#[test]
fn lengths_below_two_and_long_runs_are_compiled_exactly() {
    for length in [0, 1, 1 << 24] {
        assert_exact(length, |b, x| Ok(recur(b, x, Forward)?.into()));
    }
}

#[test]
fn a_fixed_length_is_compiled_exactly_though_it_equals_an_open_batch() {
    let graph = graph(|b, x| Ok(recur(b, x, Forward)?.into()), BATCH);
    assert!(Lengths::default().family(&graph, &[(graph.input_values()[0], 1)]).is_none());
}

#[test]
fn graphs_that_differ_by_more_than_their_length_share_no_programs() {
    let build: Build = |b, x| {
        let length = b.shape(x)[0];
        let [_, states] = recur(b, x, if length == 7 { Reverse } else { Forward })?;
        let w = b.constant(drawn(u64::from(length == 8), &TensorType::new(DType::F32, [WIDTH])));
        let scaled =
            b.binary(if length == 9 { BinaryOp::Add } else { BinaryOp::Mul }, states, w)?;
        let row = usize::from(length == 10);
        let picked = b.slice(scaled, &[(1..2).into(), (row..row + 1).into(), (0..WIDTH).into()])?;
        let column = usize::from(length == 11);
        Ok(vec![picked, b.slice_axis(scaled, 2, column..column + 2)?])
    };
    let runner = Runner::new();
    let programs = [6, 7, 8, 9, 10, 11, 12].map(|length| runner.check(build, length));
    assert_eq!(programs, [1, 2, 3, 4, 5, 6, 6]);
}

#[test]
fn earlier_lengths_do_not_change_the_bits_of_a_run() {
    let build: Build = |b, x| {
        let [_, states] = recur(b, x, Forward)?;
        Ok(vec![b.softmax(states, 0)?])
    };
    let (used, graph) = (Runner::new(), graph(build, 300));
    used.check(build, 2);
    let inputs = inputs_of(&graph);
    assert!(used.run(&graph, &inputs).unwrap() == Runner::new().run(&graph, &inputs).unwrap());
}

/// A random graph follows a scan: whatever it does with time, the result is right or it is refused.
#[test]
fn random_graphs_around_a_scan_are_right_in_blocks() {
    let (mut cut, runner) = (0, Runner::new());
    for seed in 0..120 {
        let case = rlx_testing::random_case(seed);
        let is_sequence = |input: &Tensor| input.shape().first().is_some_and(|&steps| steps > 1);
        let Some(position) = case.inputs.iter().position(is_sequence) else { continue };
        let mut b = Builder::new();
        let input = |(i, x): (usize, &Tensor)| b.input(&i.to_string(), x.ty().clone()).unwrap();
        let mut inputs: Vec<Value> = case.inputs.iter().enumerate().map(input).collect();
        let pass_on = |_: &mut Builder, _: &[Value], row: &[Value]| {
            Ok(ScanOutputs { carries: vec![], per_step: row.into() })
        };
        let length = case.inputs[position].shape()[0];
        let scan = b.scan_with(length, Reverse, &[], &[inputs[position]], pass_on).unwrap();
        inputs[position] = scan.per_step[0];
        let outputs = b.inline(&case.graph, &inputs).unwrap();
        let graph = b.finish(outputs.into_iter().map(|value| ("y", value))).unwrap();

        let Some(outputs) = runner.run(&graph, &case.inputs) else { continue };
        assert_eq!(case.check(&outputs), Ok(()), "seed {seed}");
        cut += 1;
    }
    assert!(cut >= 10, "only {cut} graphs ran in blocks");
}
