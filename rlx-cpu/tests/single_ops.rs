//! The ops that have a fast way of their own, on every emitter, against the interpreter bit for bit.

#[path = "kernels/data.rs"]
mod data;

use std::num::NonZeroUsize;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_cpu::{Cpu, Emitter};
use rlx_ir::DType::{self, *};
use rlx_ir::{
    BinaryOp, Builder, CompareOp, Op, Padding, ReduceOp, Result, Tensor, TensorType, UnaryOp,
    Value, interpret,
};
use rlx_kernel::Tuning;
use rlx_runtime::{Device, Options, Program, lower};

fn random(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let bytes = data::buffer(&mut SmallRng::seed_from_u64(seed), dtype, shape.iter().product());
    Tensor::from_bytes(TensorType::new(dtype, shape), &bytes).unwrap()
}

/// Runs the cheapest schedule on each emitter, and one at random on the best. Gives the outputs.
/// The cheapest plan must have `way` in its text, so that the test reaches what it is for.
fn check(
    way: &str,
    inputs: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Vec<Tensor> {
    let mut b = Builder::new();
    let values =
        inputs.iter().enumerate().map(|(n, x)| b.input(&format!("x{n}"), x.ty().clone()).unwrap());
    let values: Vec<Value> = values.collect();
    let outputs = build(&mut b, &values).unwrap();
    let graph = b.finish(outputs.iter().enumerate().map(|(n, &y)| (format!("y{n}"), y))).unwrap();
    let expected = interpret(&graph, inputs).unwrap();
    let cheapest = Emitter::available().into_iter().map(|emitter| (emitter, None));
    for (emitter, shuffle) in cheapest.chain([(Emitter::best(), Some(outputs.len() as u64))]) {
        let cpu = Cpu::new(NonZeroUsize::new(2).unwrap(), emitter).unwrap();
        let options =
            Options { tuning: Tuning { shuffle, ..Tuning::default() }, ..Options::default() };
        let plan = lower(&graph, cpu.target(), &options).unwrap();
        assert!(shuffle.is_some() || plan.to_string().contains(way), "on {emitter}:\n{plan}");
        let program = Program::load(plan, &cpu, &cpu).unwrap();
        for (n, (got, wanted)) in program.run(inputs).unwrap().iter().zip(&expected).enumerate() {
            let [got, wanted] = [got, wanted].map(|y| y.bytes().chunks(y.dtype().size()));
            let wrong = got.zip(wanted).enumerate().find(|(_, (got, wanted))| got != wanted);
            assert_eq!(wrong, None, "y{n} on {emitter} with shuffle {shuffle:?}\n{graph}");
        }
    }
    expected
}

fn sorted(b: &mut Builder, keys: Value, axis: usize) -> Result<Vec<Value>> {
    [false, true]
        .into_iter()
        .map(|descending| b.apply(Op::Sort { axis, descending }, &[keys]))
        .collect()
}

#[test]
fn narrow_integers_have_each_op_in_words() {
    use BinaryOp::*;
    for (dtype, twin) in [(U8, I8), (I8, U8), (U16, I16), (I16, U16)] {
        check("in words", &[0, 1].map(|seed| random(dtype, &[3, 77], seed)), |b, v| {
            let (x, y, mut all) = (v[0], v[1], Vec::new());
            for op in [Add, Sub, Mul, Max, Min, And, Or, Xor] {
                all.push(b.binary(op, x, y)?);
            }
            for op in [UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Not] {
                all.push(b.unary(op, x)?);
            }
            for op in CompareOp::ALL {
                let holds = b.compare(op, x, y)?;
                all.push(b.convert(holds, dtype)?);
            }
            let (is_set, other) = (b.convert(y, Bool)?, b.convert(y, twin)?);
            all.extend([b.select(is_set, x, y)?, b.unary(UnaryOp::Abs, other)?]);
            Ok(all)
        });
    }
}

#[test]
fn words_shift_by_any_count_that_a_row_shares() {
    for dtype in [U8, I8, U16, I16] {
        let counts =
            Tensor::from_f64(dtype, [8, 1], &[0.0, 1.0, 7.0, 8.0, 15.0, 16.0, 100.0, -1.0]);
        check("in words", &[random(dtype, &[8, 75], 0), counts.unwrap()], |b, v| {
            let three = b.scalar(dtype, 3.0);
            let shifts = [v[1], three].map(|count| {
                [BinaryOp::ShiftLeft, BinaryOp::ShiftRight].map(|op| b.binary(op, v[0], count))
            });
            shifts.into_iter().flatten().collect()
        });
    }
}

#[test]
fn words_of_bools_stay_zeros_and_ones() {
    check(
        "in words",
        &[random(Bool, &[141], 0), random(Bool, &[141], 1), random(Bool, &[], 2)],
        |b, v| {
            let mut all =
                vec![b.unary(UnaryOp::Not, v[0])?, b.select(v[0], v[1], v[2])?, b.max(v[0], v[1])?];
            for op in CompareOp::ALL {
                all.push(b.compare(op, v[0], v[1])?);
            }
            Ok(all)
        },
    );
}

#[test]
fn words_stop_at_the_edges_of_pads_and_concats() {
    for dtype in [U8, I16, Bool] {
        let rows = Tensor::new([4], &[2, -1, 9, 0]).unwrap();
        check(
            "in words",
            &[random(dtype, &[3, 139], 0), random(dtype, &[3, 9], 1), random(dtype, &[], 2), rows],
            |b, v| {
                let padding =
                    [(1, 2), (11, 70)].map(|(before, after)| Padding { before, after, between: 0 });
                let (joined, many) =
                    (b.concat(&[v[1], v[0], v[1], v[0]], 1)?, b.concat(&[v[1]; 19], 1)?);
                Ok(vec![
                    b.reverse(joined, &[0])?,
                    many,
                    b.pad(v[0], v[2], &padding)?,
                    b.take(v[0], v[3], 0)?,
                ])
            },
        );
    }
}

#[test]
fn words_are_reduced_with_the_extreme_in_any_place() {
    for (dtype, len) in [(U8, 1003), (I8, 968), (U16, 1023), (I16, 512), (Bool, 1011)] {
        let places: Vec<usize> = (0..len).step_by(61).chain(len - 20..len).collect();
        let marks: Vec<f64> = places
            .iter()
            .flat_map(|&place| (0..len).map(move |at| f64::from(at == place)))
            .collect();
        let marked = Tensor::from_f64(dtype, [places.len(), len], &marks).unwrap();
        check("in words", &[marked, random(dtype, &[2, len], 0)], |b, v| {
            let (wide, bound) = (b.convert(v[1], U32)?, b.scalar(U32, 256.0));
            let all =
                [v[0], b.unary(UnaryOp::Not, v[0])?, v[1], b.compare(CompareOp::Lt, wide, bound)?];
            let extremes =
                all.map(|x| [ReduceOp::Max, ReduceOp::Min].map(|op| b.reduce(op, x, &[1])));
            extremes.into_iter().flatten().collect()
        });
    }
}

#[test]
fn moved_elements_keep_their_bits() {
    for dtype in [F32, F64, BF16, F16, U8, Bool] {
        let shapes = [[37, 19], [3, 43], [43, 3]];
        check("tiles", &shapes.map(|shape| random(dtype, &shape, 0)), |b, v| {
            let mut all = vec![b.reverse(v[0], &[1])?];
            for &x in v {
                all.push(b.transpose(x, &[1, 0])?);
            }
            Ok(all)
        });
    }
}

#[test]
fn long_integers_divide_exactly_at_every_size() {
    let powers = [1, 2, 3, 15, 31, 32, 49, 52, 53, 62, 63].map(|power| 1u64 << power);
    let near = powers.into_iter().flat_map(|x| [x - 1, x, x + 1, x / 2 * 3 + 1]);
    let edges: Vec<u64> = near.flat_map(|x| [x, x.wrapping_neg()]).chain([0]).collect();
    for dtype in [I64, U64] {
        let bytes: Vec<u8> = edges.iter().flat_map(|x| x.to_le_bytes()).collect();
        let tensor =
            |shape: [usize; 2]| Tensor::from_bytes(TensorType::new(dtype, shape), &bytes).unwrap();
        check(
            "tiles",
            &[
                tensor([1, edges.len()]),
                tensor([edges.len(), 1]),
                random(dtype, &[edges.len(); 2], 0),
            ],
            |b, v| {
                let (seven, quotient) = (b.scalar(dtype, 7.0), b.div(v[2], v[1])?);
                let multiple = b.mul(quotient, v[1])?;
                let pairs = [(v[0], v[1]), (v[2], v[0]), (multiple, v[1]), (v[2], seven)];
                let results =
                    pairs.map(|(x, y)| [BinaryOp::Div, BinaryOp::Rem].map(|op| b.binary(op, x, y)));
                results.into_iter().flatten().collect()
            },
        );
    }
}

#[test]
fn keys_alone_are_sorted_at_each_size_of_network() {
    for dtype in [F32, F64, I32, U32, I64, U64, I8, BF16] {
        let lens = [5, 16, 17, 33, 100, 129, 256, 257, 700];
        check("rlx.sort", &lens.map(|len| random(dtype, &[40 / len + 1, len], 0)), |b, v| {
            Ok(v.iter().map(|&keys| sorted(b, keys, 1)).collect::<Result<Vec<_>>>()?.concat())
        });
    }
}

#[test]
fn threads_share_a_long_sort_and_keep_zeros_and_nans_in_order() {
    const LEN: usize = 20_011;
    let ties: Vec<f64> =
        (0..LEN).map(|at| [0.0, -0.0, f64::NAN, -f64::NAN, 1.0][at * at % 7 % 5]).collect();
    let falling: Vec<f64> = (0..LEN).map(|at| -(at as f64)).collect();
    let listed = [(F32, &ties), (I64, &falling), (I32, &vec![7.0; LEN])];
    let listed = listed.map(|(dtype, keys)| Tensor::from_f64(dtype, [LEN], keys).unwrap());
    for keys in listed.into_iter().chain([random(F64, &[LEN], 0)]) {
        check("rlx.sort", &[keys], |b, v| {
            let places = b.iota(TensorType::new(I32, [LEN]), 0)?;
            let with_places = b.push(Op::Sort { axis: 0, descending: true }, &[v[0], places])?;
            Ok([sorted(b, v[0], 0)?, with_places].concat())
        });
    }
}

#[test]
fn a_long_search_finds_the_first_extreme_or_nan_in_any_block() {
    const LEN: usize = 16_500;
    let marks =
        [[0, 9000], [511, 512], [15_990, 16_499], [16_383, 16_384], [16_384, 16_499], [16_499; 2]];
    let mut rows = vec![-0.0; marks.len() * LEN];
    for (number, (row, [first, second])) in rows.chunks_mut(LEN).zip(marks).enumerate() {
        let mark = if number % 2 == 0 { 3.0 } else { f32::NAN };
        (row[first / 2], row[first], row[second]) = (2.0, mark, mark);
    }
    let found = check("gather", &[Tensor::new([marks.len(), LEN], &rows).unwrap()], |b, v| {
        let negated = b.neg(v[0])?;
        let columns = b.transpose(negated, &[1, 0])?;
        Ok(vec![b.argmax(v[0], 1)?, b.argmin(columns, 0)?])
    });
    let firsts = Tensor::new([marks.len()], &marks.map(|mark| mark[0] as i64)).unwrap();
    assert_eq!(found, [firsts.clone(), firsts]);
}
