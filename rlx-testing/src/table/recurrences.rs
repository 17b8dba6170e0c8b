//! Cases shaped like real filters, state-space models and simulations.

use rlx_ir::DType::*;
use rlx_ir::{Builder, Direction, Padding, ReduceOp, Result, TensorType, Value};

use super::Table;
use super::draft::{Draft, Weights, mul_add, offset, scale, scale_add, step};

pub fn add_cases(table: &mut Table) {
    for (length, lanes) in [(33, 1), (17, 3), (33, 130), (5, 1031)] {
        table
            .add(&format!("moving_average_of_{lanes}_lanes"), |d| moving_average(d, length, lanes));
    }
    table.add("discounted_returns_in_reverse", discounted_returns);
    table.add("scan_along_the_last_axis", scan_along_the_last_axis);
    table.add("long_scalar_recurrence", volatility);
    table.add("state_space_scan_with_a_reduction", state_space);
    table.add("oscillators_with_a_sum_across_lanes", oscillators);
    table.add("kalman_filter", |d| kalman_filter(d, &[], Weights::Constants));
    table.add("kalman_filter_batched", |d| kalman_filter(d, &[19], Weights::Inputs));
    table.add("hidden_markov_model", |d| hidden_markov_model(d, 1, 17));
    table.add("hidden_markov_model_batched", |d| hidden_markov_model(d, 5, 7));
    table.add("wave_stencil_with_concat", wave);
    table.add("heat_stencil_with_pad", heat);
    table.add("dynamic_update_of_a_carry", ring_buffer);
    table.add("state_machine_with_gather", state_machine);
}

fn moving_average(d: &mut Draft, length: usize, lanes: usize) -> Result<()> {
    let (start, xs) = (d.floats(&[lanes])?, d.floats(&[length, lanes])?);
    let rate = d.floats(&[lanes])?;
    let results = d.scan(&[start], &[xs], |b, h, x| {
        let (rate, change) = (b.logistic(rate)?, b.sub(x[0], h[0])?);
        let next = mul_add(b, rate, change, h[0])?;
        step(&[next], &[next])
    })?;
    d.scan_outputs(results)
}

fn discounted_returns(d: &mut Draft) -> Result<()> {
    let zeros = d.full(TensorType::new(F32, [67]), 0.0)?;
    let xs = [d.floats(&[33, 67])?, d.floats(&[33, 67])?, d.random(Bool, &[33, 67])?];
    let results = d.scan_with(33, Direction::Reverse, &[zeros, zeros], &xs, |b, h, x| {
        let (reward, value, goes_on) = (x[0], x[1], b.convert(x[2], F32)?);
        let discount = scale(b, goes_on, 0.9)?;
        let target = mul_add(b, discount, h[1], reward)?;
        let surprise = b.sub(target, value)?;
        let advantage = mul_add(b, discount, h[0], surprise)?;
        step(&[advantage, value], &[advantage])
    })?;
    d.emit(|b| b.add(results.per_step[0], xs[1]))
}

/// Views and elementwise work on both sides of the scan, and a reduction after it.
fn scan_along_the_last_axis(d: &mut Draft) -> Result<()> {
    let (start, input) = (d.floats(&[3, 5])?, d.floats(&[3, 5, 33])?);
    let squashed = d.tanh(input)?;
    let xs = d.move_axis(squashed, 2, 0)?;
    let results = d.scan(&[start], &[xs], |b, h, x| step(&[scale_add(b, h[0], 0.7, x[0])?], h))?;
    let restored = d.move_axis(results.per_step[0], 0, 2)?;
    let squares = d.mul(restored, restored)?;
    d.outputs(&[restored])?;
    d.emit(|b| b.reduce(ReduceOp::Sum, squares, &[0, 1, 2]))
}

fn volatility(d: &mut Draft) -> Result<()> {
    let (start, returns) = (d.listed(F32, &[], &[1.0])?, d.floats(&[2051])?);
    let persistence = d.listed(F32, &[], &[0.85])?;
    let results = d.scan(&[start], &[returns], |b, h, x| {
        let square = b.mul(x[0], x[0])?;
        let news = offset(b, square, 0.3)?;
        let (logarithm, ratio) = (b.log(h[0])?, b.div(square, h[0])?);
        step(&[mul_add(b, persistence, h[0], news)?], &[b.add(logarithm, ratio)?])
    })?;
    d.emit(|b| b.reduce(ReduceOp::Sum, results.per_step[0], &[0]))?;
    d.scan_outputs(results)
}

fn state_space(d: &mut Draft) -> Result<()> {
    let (length, batch, width, states) = (9, 2, 33, 16);
    let start = d.full(TensorType::new(F32, [batch, width, states]), 0.0)?;
    let rates = d.uniform(F32, &[width, states], -2.0, -0.5)?;
    let intervals = d.uniform(F32, &[length, batch, width, 1], 0.1, 1.0)?;
    let signal = d.floats(&[length, batch, width, 1])?;
    let (writes, reads) =
        (d.floats(&[length, batch, 1, states])?, d.floats(&[length, batch, 1, states])?);
    let results = d.scan(&[start], &[intervals, signal, writes, reads], |b, h, x| {
        let exponent = b.mul(x[0], rates)?;
        let (decay, drive) = (b.exp(exponent)?, b.mul(x[0], x[1])?);
        let written = b.mul(drive, x[2])?;
        let next = mul_add(b, decay, h[0], written)?;
        let read = b.mul(next, x[3])?;
        step(&[next], &[b.reduce(ReduceOp::Sum, read, &[2])?])
    })?;
    d.scan_outputs(results)
}

fn oscillators(d: &mut Draft) -> Result<()> {
    let start = [d.floats(&[130])?, d.floats(&[130])?, d.scalar(F32, 0.0)];
    let stiffness = d.uniform(F32, &[130], -2.0, -0.5)?;
    let results = d.scan_with(17, Direction::Forward, &start, &[], |b, h, _| {
        let pull = b.sin(h[0])?;
        let force = b.mul(pull, stiffness)?;
        let speed = scale_add(b, force, 0.05, h[1])?;
        let angle = scale_add(b, speed, 0.05, h[0])?;
        let squares = b.mul(speed, speed)?;
        let energy = b.reduce(ReduceOp::Sum, squares, &[0])?;
        step(&[angle, speed, b.add(h[2], energy)?], &[energy])
    })?;
    d.scan_outputs(results)
}

/// Four states and one observation, for each index of `batch`.
fn kalman_filter(d: &mut Draft, batch: &[usize], kind: Weights) -> Result<()> {
    let (motion, sensor) = (d.weights(kind, &[4, 4])?, d.weights(kind, &[4, 1])?);
    let diagonal: Vec<f64> = (0..16).map(|position| f64::from(position % 5 == 0)).collect();
    let noise = d.listed(F32, &[4, 4], &diagonal)?;
    let mean = d.floats(&[batch, &[4, 1]].concat())?;
    let variances = d.uniform(F32, &[batch, &[1, 1]].concat(), 0.5, 2.0)?;
    let covariance = d.mul(noise, variances)?;
    let observations = d.floats(&[&[11], batch, &[1, 1]].concat())?;
    let results = d.scan(&[mean, covariance], &[observations], |b, h, x| {
        let (motion_t, sensor_t) = (transposed(b, motion)?, transposed(b, sensor)?);
        let (mean, moved) = (b.matmul(motion, h[0])?, b.matmul(motion, h[1])?);
        let moved = b.matmul(moved, motion_t)?;
        let covariance = b.add(moved, noise)?;

        let (predicted, cross) = (b.matmul(sensor_t, mean)?, b.matmul(covariance, sensor)?);
        let spread = b.matmul(sensor_t, cross)?;
        let spread = offset(b, spread, 0.5)?;
        let (gain, residual) = (b.div(cross, spread)?, b.sub(x[0], predicted)?);
        let cross_t = transposed(b, cross)?;
        let learned = b.matmul(gain, cross_t)?;
        let mean = mul_add(b, gain, residual, mean)?;
        step(&[mean, b.sub(covariance, learned)?], &[mean])
    })?;
    d.scan_outputs(results)
}

fn transposed(b: &mut Builder, x: Value) -> Result<Value> {
    let rank = b.shape(x).len();
    b.move_axis(x, rank - 1, rank - 2)
}

/// The forward algorithm, in log space.
fn hidden_markov_model(d: &mut Draft, batch: usize, states: usize) -> Result<()> {
    let (start, emissions) =
        (d.floats(&[batch, states])?, d.uniform(F32, &[13, batch, states], -3.0, 0.0)?);
    let transitions = d.uniform(F32, &[states, states], -5.0, -2.0)?;
    let results = d.scan(&[start], &[emissions], |b, h, x| {
        let from = b.reshape(h[0], &[batch, states, 1])?;
        let paths = b.add(from, transitions)?;
        let best = b.reduce(ReduceOp::Max, paths, &[1])?;
        let best_row = b.reshape(best, &[batch, 1, states])?;
        let relative = b.sub(paths, best_row)?;
        let weights = b.exp(relative)?;
        let total = b.reduce(ReduceOp::Sum, weights, &[1])?;
        let (logarithm, rest) = (b.log(total)?, b.add(best, x[0])?);
        step(&[b.add(logarithm, rest)?], &[best])
    })?;
    d.scan_outputs(results)
}

fn wave(d: &mut Draft) -> Result<()> {
    const POINTS: usize = 130;
    let start = d.floats(&[POINTS])?;
    let results = d.scan_with(9, Direction::Forward, &[start, start], &[], |b, h, _| {
        let (left, right) =
            (b.slice_axis(h[0], 0, 0..POINTS - 2)?, b.slice_axis(h[0], 0, 2..POINTS)?);
        let (neighbours, edge) = (b.add(left, right)?, b.full(TensorType::new(F32, [1]), 0.0)?);
        let neighbours = b.concat(&[edge, neighbours, edge], 0)?;
        let pushed = scale_add(b, neighbours, 0.5, h[0])?;
        let next = b.sub(pushed, h[1])?;
        step(&[next, h[0]], &[b.slice_axis(next, 0, 40..43)?])
    })?;
    d.scan_outputs(results)
}

fn heat(d: &mut Draft) -> Result<()> {
    let (rows, columns) = (9, 19);
    let (start, border) = (d.floats(&[rows, columns])?, d.floats(&[6])?);
    let results = d.scan(&[start], &[border], |b, h, x| {
        let padded = b.pad(h[0], x[0], &[Padding { before: 1, after: 1, between: 0 }; 2])?;
        let mut total = h[0];
        for (row, column) in [(0, 1), (2, 1), (1, 0), (1, 2)] {
            let shifted =
                b.slice(padded, &[(row..row + rows).into(), (column..column + columns).into()])?;
            total = b.add(total, shifted)?;
        }
        step(&[scale(b, total, 0.2)?], &[])
    })?;
    d.scan_outputs(results)
}

/// Each step reads a row that an earlier step may have written, and outputs the old buffer's sum.
fn ring_buffer(d: &mut Draft) -> Result<()> {
    let (buffer, zero) = (d.floats(&[5, 17])?, d.scalar(I32, 0.0));
    let xs = [
        d.uniform(I32, &[12], -1.5, 7.0)?,
        d.uniform(I32, &[12], 0.0, 5.0)?,
        d.floats(&[12, 1, 17])?,
    ];
    let results = d.scan(&[buffer], &xs, |b, h, x| {
        let old = b.dynamic_slice(h[0], &[x[0], zero], &[1, 17])?;
        let row = scale_add(b, old, 0.5, x[2])?;
        let next = b.dynamic_update(h[0], row, &[x[1], zero])?;
        step(&[next], &[old, b.reduce(ReduceOp::Sum, h[0], &[0])?])
    })?;
    d.scan_outputs(results)
}

fn state_machine(d: &mut Draft) -> Result<()> {
    let (start, symbols) = (d.uniform(I32, &[19], 0.0, 7.0)?, d.uniform(I32, &[17, 19], 0.0, 3.0)?);
    let (successors, embeddings) = (d.uniform(I32, &[21], 0.0, 7.0)?, d.floats(&[7, 5])?);
    let results = d.scan(&[start], &[symbols], |b, h, x| {
        let entry = scale_add(b, h[0], 3.0, x[0])?;
        let next = b.take(successors, entry, 0)?;
        step(&[next], &[b.take(embeddings, next, 0)?])
    })?;
    d.scan_outputs(results)
}
