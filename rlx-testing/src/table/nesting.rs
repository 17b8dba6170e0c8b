//! Cases for while loops, branches, and control flow inside control flow.

use std::sync::Arc;

use rlx_ir::DType::*;
use rlx_ir::{
    BinaryOp, Builder, CompareOp, Direction, Op, ReduceOp, Result, Scan, TensorType, Value,
};

use super::Table;
use super::draft::{Draft, mul_add, offset, scale, scale_add, step};

pub fn add_cases(table: &mut Table) {
    table.add("nested_scans_capture_from_two_levels_up", nested_scans);
    table.add("body_input_named_like_an_outer_value", body_input_named_like_an_outer_value);
    table.add("while_with_a_trip_count_from_its_data", collatz);
    table.add("while_with_carries_that_swap", while_with_carries_that_swap);
    table.add("while_that_fills_a_buffer", while_that_fills_a_buffer);
    table.add("loops_that_never_run_would_divide_by_zero", loops_that_never_run);
    table.add("branch_not_taken_would_divide_by_zero", branch_not_taken);
    table.add("branches_that_compute_nothing", branches_that_compute_nothing);
    table.add("if_inside_scan", if_inside_scan);
    table.add("while_inside_scan", while_inside_scan);
    table.add("scan_inside_if", scan_inside_if);
    table.add("scan_inside_while", scan_inside_while);
}

fn is_below(b: &mut Builder, x: Value, limit: Value) -> Result<Value> {
    b.compare(CompareOp::Lt, x, limit)
}

/// The last value of `h = h * coefficient + x`.
fn linear_scan(b: &mut Builder, start: Value, coefficient: Value, xs: Value) -> Result<Value> {
    let results =
        b.scan(&[start], &[xs], |b, h, x| step(&[mul_add(b, h[0], coefficient, x[0])?], &[]))?;
    Ok(results.carries[0])
}

fn nested_scans(d: &mut Draft) -> Result<()> {
    let (start, top, xs) = (d.floats(&[17])?, d.floats(&[17])?, d.floats(&[3, 4, 5, 17])?);
    let results = d.scan(&[start], &[xs], |b, outer, x| {
        let middle = b.scan_with(4, Direction::Reverse, outer, x, |b, middle, x| {
            let inner = b.scan(middle, x, |b, inner, x| {
                let decayed = mul_add(b, inner[0], top, x[0])?;
                let sum = scale_add(b, outer[0], 0.25, decayed)?;
                step(&[b.tanh(sum)?], &[sum])
            })?;
            step(&[scale_add(b, middle[0], 0.25, inner.carries[0])?], &inner.per_step)
        })?;
        Ok(middle)
    })?;
    d.scan_outputs(results)
}

fn body_input_named_like_an_outer_value(d: &mut Draft) -> Result<()> {
    let (x0, x1, x2) = (d.floats(&[3])?, d.floats(&[3])?, d.floats(&[4, 3])?);
    let mut body = Builder::new();
    let ty = TensorType::new(F32, [3]);
    let (factor, h) = (body.input("x2", ty.clone())?, body.input("x0", ty.clone())?);
    let x = body.input("x1", ty)?;
    let next = mul_add(&mut body, h, factor, x)?;
    let body = Arc::new(body.finish([("x0", next), ("x0", h)])?);
    let scan = Scan { body, length: 4, direction: Direction::Forward, constants: 1, carries: 1 };
    d.emit_op(Op::Scan(scan), &[x0, x1, x2])
}

fn collatz(d: &mut Draft) -> Result<()> {
    let start = [d.listed(I32, &[], &[27.0])?, d.scalar(I32, 0.0)];
    let (one, two) = (d.scalar(I32, 1.0), d.scalar(I32, 2.0));
    let results = d.while_loop(
        &start,
        |b, h| is_below(b, one, h[0]),
        |b, h| {
            let low_bit = b.binary(BinaryOp::And, h[0], one)?;
            let is_odd = b.convert(low_bit, Bool)?;
            let tripled = |b: &mut Builder| Ok(vec![scale_add(b, h[0], 3.0, one)?]);
            let next = b.if_else(is_odd, tripled, |b| Ok(vec![b.div(h[0], two)?]))?;
            Ok(vec![next[0], b.add(h[1], one)?])
        },
    )?;
    d.outputs(&results)
}

/// Fibonacci sequences, until the sum over all lanes passes a limit.
fn while_with_carries_that_swap(d: &mut Draft) -> Result<()> {
    let start = [d.uniform(I32, &[19], 0.0, 5.0)?, d.uniform(I32, &[19], 1.0, 5.0)?];
    let limit = d.listed(I32, &[], &[1e5])?;
    let results = d.while_loop(
        &start,
        |b, h| {
            let total = b.reduce(ReduceOp::Sum, h[0], &[0])?;
            is_below(b, total, limit)
        },
        |b, h| Ok(vec![h[1], b.add(h[0], h[1])?]),
    )?;
    d.outputs(&results)
}

/// The condition is itself a carry, as in a loop from ONNX.
fn while_that_fills_a_buffer(d: &mut Draft) -> Result<()> {
    let (limit, zero) = (d.listed(I64, &[], &[5.0])?, d.scalar(I64, 0.0));
    let start = [d.scalar(Bool, 1.0), zero, d.floats(&[1, 17])?, d.floats(&[8, 17])?];
    let results = d.while_loop(
        &start,
        |_, h| Ok(h[0]),
        |b, h| {
            let (count, row) = (offset(b, h[1], 1.0)?, b.cos(h[2])?);
            Ok(vec![
                is_below(b, count, limit)?,
                count,
                row,
                b.dynamic_update(h[3], row, &[h[1], zero])?,
            ])
        },
    )?;
    d.outputs(&results)
}

/// Divides each of `values` by a zero of its type, where the quotient depends on no carry.
fn divide_by_zero(b: &mut Builder, values: &[Value], zeros: &[Value]) -> Result<Vec<Value>> {
    let divide = |(&value, &zero): (&Value, &Value)| {
        let (quotient, remainder) = (b.div(zero, zero)?, b.binary(BinaryOp::Rem, value, zero)?);
        b.add(quotient, remainder)
    };
    values.iter().zip(zeros).map(divide).collect()
}

fn loops_that_never_run(d: &mut Draft) -> Result<()> {
    let start = [d.random(I32, &[5])?, d.floats(&[5])?];
    let zeros = [d.listed(I32, &[], &[0.0])?, d.scalar(F32, 0.0)];
    let never = |b: &mut Builder, _: &[Value]| b.convert(zeros[0], Bool);
    let results = d.while_loop(&start, never, |b, h| divide_by_zero(b, h, &zeros))?;
    d.outputs(&results)?;
    let results = d.scan_with(0, Direction::Forward, &start, &[], |b, h, _| {
        let next = divide_by_zero(b, h, &zeros)?;
        step(&next, &next)
    })?;
    d.scan_outputs(results)
}

fn branch_not_taken(d: &mut Draft) -> Result<()> {
    let values = [d.random(I32, &[5])?, d.floats(&[5])?];
    let zeros = [d.scalar(I32, 0.0), d.listed(F32, &[], &[0.0])?];
    let (yes, no) = (d.listed(Bool, &[], &[1.0])?, d.listed(Bool, &[], &[0.0])?);
    let divide = |b: &mut Builder| divide_by_zero(b, &values, &zeros);
    let negate = |b: &mut Builder| values.iter().map(|&value| b.neg(value)).collect();
    let results = [d.if_else(no, divide, negate)?, d.if_else(yes, negate, divide)?];
    d.outputs(&results.concat())
}

fn branches_that_compute_nothing(d: &mut Draft) -> Result<()> {
    let (x, y, empty) = (d.floats(&[17])?, d.floats(&[17])?, d.floats(&[0])?);
    for condition in
        [d.listed(Bool, &[], &[1.0])?, d.listed(Bool, &[], &[0.0])?, d.scalar(Bool, 0.0)]
    {
        let results = d.if_else(
            condition,
            |b| Ok(vec![x, x, b.scalar(I32, 1.0), empty]),
            |b| Ok(vec![y, b.reverse(x, &[0])?, b.scalar(I32, 2.0), empty]),
        )?;
        d.outputs(&results)?;
    }
    Ok(())
}

fn if_inside_scan(d: &mut Draft) -> Result<()> {
    let (start, outer) = (d.floats(&[33])?, d.floats(&[33])?);
    let xs = [d.random(Bool, &[11])?, d.floats(&[11, 33])?];
    let results = d.scan(&[start], &xs, |b, h, x| {
        let update = |b: &mut Builder| Ok(vec![mul_add(b, h[0], outer, x[1])?, x[1]]);
        let chosen = b.if_else(x[0], update, |b| Ok(vec![h[0], b.reverse(h[0], &[0])?]))?;
        step(&chosen[..1], &chosen)
    })?;
    d.scan_outputs(results)
}

/// Each step has its own trip count, and some have none.
fn while_inside_scan(d: &mut Draft) -> Result<()> {
    let xs = [d.listed(I32, &[6], &[2.0, 0.0, 5.0, 1.0, 0.0, 3.0])?, d.floats(&[6, 17])?];
    let start = d.floats(&[17])?;
    let results = d.scan(&[start], &xs, |b, h, x| {
        let zero = b.scalar(I32, 0.0);
        let refined = b.while_loop(
            &[zero, h[0]],
            |b, inner| is_below(b, inner[0], x[0]),
            |b, inner| Ok(vec![offset(b, inner[0], 1.0)?, scale_add(b, inner[1], 0.5, x[1])?]),
        )?;
        step(&refined[1..], &refined)
    })?;
    d.scan_outputs(results)
}

fn scan_inside_if(d: &mut Draft) -> Result<()> {
    let (start, coefficient, xs) = (d.floats(&[17])?, d.floats(&[17])?, d.floats(&[9, 17])?);
    for holds in [0.0, 1.0] {
        let condition = d.listed(Bool, &[], &[holds])?;
        let results = d.if_else(
            condition,
            |b| Ok(vec![linear_scan(b, start, coefficient, xs)?]),
            |b| Ok(vec![b.reduce(ReduceOp::Sum, xs, &[0])?]),
        )?;
        d.outputs(&results)?;
    }
    Ok(())
}

fn scan_inside_while(d: &mut Draft) -> Result<()> {
    let (limit, xs) = (d.listed(I32, &[], &[3.0])?, d.floats(&[9, 17])?);
    let start = [d.scalar(I32, 0.0), d.floats(&[17])?];
    let results = d.while_loop(
        &start,
        |b, h| is_below(b, h[0], limit),
        |b, h| {
            let wave = b.sin(h[1])?;
            let coefficient = scale(b, wave, 0.5)?;
            Ok(vec![offset(b, h[0], 1.0)?, linear_scan(b, h[1], coefficient, xs)?])
        },
    )?;
    d.outputs(&results)
}
