//! The gradients of loops: those of other cases, and some of hundreds of steps.

use rlx_ir::DType::*;
use rlx_ir::{CompareOp, Direction, Op, ReduceOp, Result, Value};

use super::Table;
use super::draft::{Draft, Weights, mul_add, offset, scale, scale_add, step};

const DIFFERENTIATED: [&str; 35] = [
    "rnn_batch_1_with_inputs",
    "rnn_batch_19_with_constants",
    "gru_batch_1_with_inputs",
    "gru_batch_5_with_inputs",
    "lstm_batch_1_with_inputs",
    "lstm_batch_5_with_inputs",
    "bidirectional_rnn_with_sequence_lengths",
    "neural_ode",
    "moving_average_of_1_lanes",
    "moving_average_of_130_lanes",
    "discounted_returns_in_reverse",
    "scan_along_the_last_axis",
    "state_space_scan_with_a_reduction",
    "oscillators_with_a_sum_across_lanes",
    "kalman_filter",
    "kalman_filter_batched",
    "hidden_markov_model",
    "hidden_markov_model_batched",
    "wave_stencil_with_concat",
    "heat_stencil_with_pad",
    "dynamic_update_of_a_carry",
    "state_machine_with_gather",
    "long_rnn",
    "long_reversed_filter",
    "long_stencil",
    "long_nested_scans",
    "lookups_in_a_table",
    "while_with_an_early_exit",
    "swaps_in_a_carry",
    "rows_read_and_added_to",
    "updates_in_a_branch",
    "updates_in_inner_loops",
    "stencil_on_an_interior",
    "rolled_by_the_data",
    "sparse_products",
];

/// Comes after the cases that it differentiates.
pub fn add_cases(table: &mut Table) {
    table.add("long_rnn", long_rnn);
    table.add("long_reversed_filter", long_reversed_filter);
    table.add("long_stencil", long_stencil);
    table.add("long_nested_scans", long_nested_scans);
    table.add("lookups_in_a_table", lookups_in_a_table);
    table.add("while_with_an_early_exit", while_with_an_early_exit);
    for name in DIFFERENTIATED {
        let case = table.cases.iter().find(|case| case.name == name).expect("the case exists");
        table.cases.push(case.gradient().expect("the case can be differentiated"));
    }
}

fn mean_square(d: &mut Draft, ys: Value) -> Result<()> {
    let (squares, ty) = (d.mul(ys, ys)?, d.ty(ys).clone());
    let sum = d.reduce(ReduceOp::Sum, squares, &(0..ty.rank()).collect::<Vec<_>>())?;
    d.emit(|b| scale(b, sum, (ty.elements() as f64).recip()))
}

fn long_rnn(d: &mut Draft) -> Result<()> {
    let (start, xs) = (d.floats(&[2, 5])?, d.floats(&[307, 2, 3])?);
    let (from_input, from_state) =
        (d.weights(Weights::Inputs, &[3, 5])?, d.weights(Weights::Inputs, &[5, 5])?);
    let results = d.scan(&[start], &[xs], |b, h, x| {
        let (driven, recurrent) = (b.matmul(x[0], from_input)?, b.matmul(h[0], from_state)?);
        let sum = b.add(driven, recurrent)?;
        let next = b.tanh(sum)?;
        step(&[next], &[next])
    })?;
    mean_square(d, results.per_step[0])
}

/// In f64, with a counter beside the state.
fn long_reversed_filter(d: &mut Draft) -> Result<()> {
    let (start, xs) = ([d.random(F64, &[3])?, d.scalar(I32, 1.0)], d.random(F64, &[521, 3])?);
    let decay = d.uniform(F64, &[], 0.5, 0.9)?;
    let results = d.scan_with(521, Direction::Reverse, &start, &[xs], |b, h, x| {
        let count = b.convert(h[1], F64)?;
        let (count, bent) = (b.sqrt(count)?, b.sin(h[0])?);
        let news = b.div(x[0], count)?;
        let next = mul_add(b, decay, bent, news)?;
        step(&[next, offset(b, h[1], 1.0)?], &[next])
    })?;
    mean_square(d, results.per_step[0])
}

/// Only the last state is read, and it barely forgets the first.
fn long_stencil(d: &mut Draft) -> Result<()> {
    const POINTS: usize = 19;
    let (start, conductivity) = (d.floats(&[POINTS])?, d.uniform(F32, &[POINTS], 0.002, 0.01)?);
    let results = d.scan_with(211, Direction::Forward, &[start], &[], |b, h, _| {
        let parts = [b.slice_axis(h[0], 0, 1..POINTS)?, b.slice_axis(h[0], 0, 0..1)?];
        let neighbour = b.concat(&parts, 0)?;
        let difference = b.sub(neighbour, h[0])?;
        step(&[mul_add(b, conductivity, difference, h[0])?], &[])
    })?;
    mean_square(d, results.carries[0])
}

/// Each step reads rows, columns and a block of one table. Some indices repeat, and some are out of range.
fn lookups_in_a_table(d: &mut Draft) -> Result<()> {
    let (start, table) = (d.floats(&[3, 18])?, d.floats(&[18, 18])?);
    let (rows, corners) =
        (d.uniform(I32, &[21, 3], -2.0, 20.0)?, d.uniform(I32, &[21], -2.0, 20.0)?);
    let results = d.scan(&[start], &[rows, corners], |b, h, x| {
        let columns = b.transpose(table, &[1, 0])?;
        let row = b.apply(Op::Gather { batch: 0 }, &[table, x[0]])?;
        let column = b.apply(Op::Gather { batch: 0 }, &[columns, x[0]])?;
        let block = b.dynamic_slice(table, &[x[1], x[1]], &[3, 18])?;
        let sum = mul_add(b, h[0], row, column)?;
        let sum = b.add(sum, block)?;
        let next = b.tanh(sum)?;
        step(&[next], &[next])
    })?;
    mean_square(d, results.per_step[0])
}

fn long_nested_scans(d: &mut Draft) -> Result<()> {
    let (start, xs, gain) = (d.floats(&[3])?, d.floats(&[23, 13, 3])?, d.floats(&[3])?);
    let results = d.scan(&[start], &[xs], |b, outer, rows| {
        let inner = b.scan_with(13, Direction::Reverse, outer, rows, |b, h, x| {
            let sum = mul_add(b, gain, h[0], x[0])?;
            let bent = b.tanh(sum)?;
            step(&[scale_add(b, outer[0], 0.1, bent)?], &[bent])
        })?;
        step(&inner.carries, &inner.per_step)
    })?;
    mean_square(d, results.per_step[0])
}

fn while_with_an_early_exit(d: &mut Draft) -> Result<()> {
    let (start, growth) = (d.uniform(F32, &[5], 0.1, 0.2)?, d.uniform(F32, &[5], 1.1, 1.3)?);
    let (first, limit, enough) = (d.scalar(I32, 0.0), d.scalar(I32, 40.0), d.scalar(F32, 3.0));
    let results = d.while_loop(
        &[first, start],
        |b, h| {
            let total = b.reduce(ReduceOp::Sum, h[1], &[0])?;
            let is_small = b.compare(CompareOp::Lt, total, enough)?;
            let has_time = b.compare(CompareOp::Lt, h[0], limit)?;
            b.min(is_small, has_time)
        },
        |b, h| Ok(vec![offset(b, h[0], 1.0)?, b.mul(h[1], growth)?]),
    )?;
    d.outputs(&results)
}
