//! Loops that read and update a table by index, which a CPU does in place.

use rlx_ir::DType::*;
use rlx_ir::{BinaryOp, Builder, CompareOp, Op, ReduceOp, Result, SliceRange, Value};

use super::Table;
use super::draft::{Draft, scale, scale_add, step};

pub fn add_cases(table: &mut Table) {
    table.add("swaps_in_a_carry", swaps);
    table.add("rows_read_and_added_to", rows_read_and_added_to);
    table.add("updates_under_a_choice", updates_under_a_choice);
    table.add("updates_in_a_branch", updates_in_a_branch);
    table.add("updates_in_inner_loops", updates_in_inner_loops);
    table.add("stencil_on_an_interior", stencil_on_an_interior);
    table.add("rolled_by_the_data", rolled_by_the_data);
    table.add("sparse_products", sparse_products);
}

/// The old values are read after the updates, and are outputs too.
fn swaps(d: &mut Draft) -> Result<()> {
    let start = d.floats(&[300])?;
    let places = [d.uniform(I32, &[23], -1.0, 6.0)?, d.uniform(I32, &[23], -1.0, 6.0)?];
    let results = d.scan(&[start], &places, |b, t, at| {
        let second = b.dynamic_slice(t[0], &at[1..], &[2])?;
        let half = b.dynamic_update(t[0], second, &at[..1])?;
        let first = b.dynamic_slice(t[0], &at[..1], &[2])?;
        let swapped = b.dynamic_update(half, first, &at[1..])?;
        let (fixed, between) = (b.slice_axis(t[0], 0, 1..3)?, b.slice_axis(half, 0, 2..4)?);
        step(&[swapped], &[first, b.mul(fixed, between)?])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

/// The rows often coincide. One update reads the row that it changes, and another a different one.
fn rows_read_and_added_to(d: &mut Draft) -> Result<()> {
    let (start, xs) = (d.floats(&[17, 19])?, d.floats(&[21, 1, 19])?);
    let rows = [d.uniform(I32, &[21], -1.0, 4.0)?, d.uniform(I32, &[21], -1.0, 4.0)?];
    let results = d.scan(&[start], &[rows[0], rows[1], xs], |b, t, x| {
        let zero = b.scalar(I32, 0.0);
        let (here, there) = ([x[0], zero], [x[1], zero]);
        let (old, other) =
            (b.dynamic_slice(t[0], &here, &[1, 19])?, b.dynamic_slice(t[0], &there, &[1, 19])?);
        let bent = b.tanh(other)?;
        let mut table = t[0];
        for (op, corner, by) in [(BinaryOp::Add, here, x[2]), (BinaryOp::Sub, there, bent)] {
            let row = b.dynamic_slice(table, &corner, &[1, 19])?;
            let row = b.binary(op, row, by)?;
            table = b.dynamic_update(table, row, &corner)?;
        }
        let from_there = b.dynamic_slice(table, &there, &[1, 19])?;
        let moved = b.add(from_there, x[2])?;
        step(&[b.dynamic_update(table, moved, &here)?], &[b.mul(old, bent)?])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

/// Adds the element at `from` to `x`, and puts the hyperbolic tangent of that at `to`.
fn move_one(b: &mut Builder, table: Value, [from, to]: [Value; 2], x: Value) -> Result<Value> {
    let taken = b.dynamic_slice(table, &[from], &[1])?;
    let sum = b.add(taken, x)?;
    let bent = b.tanh(sum)?;
    b.dynamic_update(table, bent, &[to])
}

fn is_positive(b: &mut Builder, x: Value) -> Result<Value> {
    let zero = b.scalar(b.dtype(x), 0.0);
    b.compare(CompareOp::Gt, x, zero)
}

/// A chain of updates on the false side, and a scatter for each row on the true side.
fn updates_under_a_choice(d: &mut Draft) -> Result<()> {
    let starts = [d.floats(&[300])?, d.floats(&[3, 100])?];
    let (xs, terms) = (d.floats(&[19])?, d.floats(&[19, 3, 2])?);
    let (at, places) = (d.uniform(I32, &[19], -1.0, 5.0)?, d.uniform(I32, &[19, 3, 2], -1.0, 5.0)?);
    let results = d.scan(&starts, &[xs, at, terms, places], |b, t, x| {
        let two = b.scalar(I32, 2.0);
        let once = move_one(b, t[0], [two, x[1]], x[0])?;
        let (twice, stays) = (move_one(b, once, [x[1], two], x[0])?, is_positive(b, x[0])?);
        let add = Op::Scatter { batch: 1, combine: Some(ReduceOp::Sum) };
        let (added, signs) =
            (b.apply(add, &[t[1], x[2], x[3]])?, b.reduce(ReduceOp::Sum, x[2], &[1])?);
        let rows = is_positive(b, signs)?;
        let rows = b.broadcast(rows, &[3, 100], &[0])?;
        step(&[b.select(stays, t[0], twice)?, b.select(rows, added, t[1])?], &[])
    })?;
    d.outputs(&results.carries)
}

/// The second table is read as it was within the branch, and the third after it.
fn updates_in_a_branch(d: &mut Draft) -> Result<()> {
    let starts = [d.floats(&[300])?, d.floats(&[300])?, d.floats(&[300])?];
    let (xs, at) = (d.floats(&[11])?, d.uniform(I32, &[11], -1.0, 4.0)?);
    let results = d.scan(&starts, &[xs, at], |b, t, x| {
        let (one, condition) = (b.scalar(I32, 1.0), is_positive(b, x[0])?);
        let changed = |b: &mut Builder| {
            let moved = t.iter().map(|&table| move_one(b, table, [one, x[1]], x[0]));
            let mut results = moved.collect::<Result<Vec<_>>>()?;
            results.push(b.mul(results[1], t[1])?);
            Ok(results)
        };
        let kept =
            |b: &mut Builder| Ok(vec![t[0], move_one(b, t[1], [x[1], one], x[0])?, t[2], t[0]]);
        let r = b.if_else(condition, changed, kept)?;
        step(&[move_one(b, r[0], [x[1], one], x[0])?, r[1], r[2]], &[r[3], b.mul(r[2], t[2])?])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

/// The inner scan reads its second table as a constant too. Its result is an output, and then
/// the operand of a while loop.
fn updates_in_inner_loops(d: &mut Draft) -> Result<()> {
    let starts = [d.floats(&[300])?, d.floats(&[300])?];
    let (xs, at) = (d.floats(&[5, 4])?, d.uniform(I32, &[5, 4], -1.0, 4.0)?);
    let results = d.scan(&starts, &[xs, at], |b, outer, rows| {
        let [zero, one, three] = [0.0, 1.0, 3.0].map(|number| b.scalar(I32, number));
        let half = b.scalar(F32, 0.5);
        let first = move_one(b, outer[0], [one, three], half)?;
        let inner = b.scan(&[first, outer[1]], rows, |b, t, x| {
            let before = b.dynamic_slice(outer[1], &[x[1]], &[1])?;
            step(
                &[move_one(b, t[0], [one, x[1]], x[0])?, move_one(b, t[1], [x[1], one], before)?],
                &[],
            )
        })?;
        let last = b.while_loop(
            &[zero, inner.carries[0], inner.carries[1]],
            |b, s| b.compare(CompareOp::Lt, s[0], three),
            |b, s| {
                let next = b.add(s[0], one)?;
                Ok(vec![
                    next,
                    move_one(b, s[1], [next, s[0]], half)?,
                    move_one(b, s[2], [s[0], next], half)?,
                ])
            },
        )?;
        step(&last[1..], &inner.carries[1..])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

/// The second corner is clamped. A dear function of a few cells is computed after the loop.
fn stencil_on_an_interior(d: &mut Draft) -> Result<()> {
    let (start, xs) = (d.floats(&[11, 37])?, d.floats(&[13, 9, 35])?);
    let results = d.scan(&[start], &[xs], |b, u, x| {
        let block = |top, left| [SliceRange::from(top..top + 9), (left..left + 35).into()];
        let (above, right) = (b.slice(u[0], &block(0, 1))?, b.slice(u[0], &block(1, 2))?);
        let slope = b.sub(above, right)?;
        let inside = scale_add(b, slope, 0.3, x[0])?;
        let [low, one, high] = [-4.0, 1.0, 99.0].map(|start| b.scalar(I32, start));
        let next = b.dynamic_update(u[0], inside, &[one, one])?;
        let halved = scale(b, inside, 0.5)?;
        let next = b.dynamic_update(next, halved, &[low, high])?;
        let probe = b.slice(next, &[(9..10).into(), (0..3).into()])?;
        step(&[next], &[probe, b.tanh(probe)?])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

fn rolled_by_the_data(d: &mut Draft) -> Result<()> {
    let (start, xs) = (d.floats(&[83])?, d.floats(&[9, 83])?);
    let shifts = d.uniform(I32, &[9], -3.0, 90.0)?;
    let results = d.scan(&[start], &[shifts, xs], |b, h, x| {
        let twice = b.concat(&[h[0], h[0]], 0)?;
        let rolled = b.dynamic_slice(twice, &x[..1], &[83])?;
        step(&[scale_add(b, rolled, 0.5, x[1])?], &[])
    })?;
    d.outputs(&results.carries)
}

/// Neighbouring terms often go to one element, and some to none.
fn sparse_products(d: &mut Draft) -> Result<()> {
    let (start, weights) = (d.floats(&[7])?, d.floats(&[2, 43])?);
    let (from, to) = (d.uniform(I32, &[2, 43], -1.0, 9.0)?, d.uniform(I32, &[2, 43], -1.0, 9.0)?);
    let xs = d.floats(&[5, 7])?;
    let results = d.scan(&[start], &[xs], |b, p, x| {
        let taken = b.apply(Op::Gather { batch: 0 }, &[p[0], from])?;
        let terms = b.mul(taken, weights)?;
        let scatter = |combine| Op::Scatter { batch: 0, combine };
        let sums = b.apply(scatter(Some(ReduceOp::Sum)), &[x[0], terms, to])?;
        let last = b.apply(scatter(None), &[x[0], weights, to])?;
        step(&[scale(b, sums, 0.1)?], &[last])
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}
