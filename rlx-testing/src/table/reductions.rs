//! Cases for reductions: whole, running and windowed.

use rlx_ir::DType::{self, *};
use rlx_ir::{Direction, Op, ReduceOp, Result, WindowStep};

use super::draft::{Draft, offset, scale};
use super::{AWKWARD_SIZES, Table, any_type};

pub fn add_cases(table: &mut Table) {
    table.add_for_types("reductions", any_type, each_op);
    table.add("running_product_whose_parts_overflow", overflowing_parts);
    table.add("reductions_over_each_set_of_axes", each_set_of_axes);
    table.add("reductions_of_awkward_sizes", awkward_sizes);
    table.add("reductions_of_nan_and_infinity", nan_and_infinity);
    table.add("long_sums", long_sums);
    table.add("pooling", pooling);
    table.add("softmax_and_layer_norm", softmax_and_layer_norm);
    table.add("argmax_and_argmin", argmax_and_argmin);
}

pub fn steps(strides_and_dilations: &[(usize, usize)]) -> Vec<WindowStep> {
    strides_and_dilations
        .iter()
        .map(|&(stride, dilation)| WindowStep { stride, dilation })
        .collect()
}

fn each_op(d: &mut Draft, dtype: DType) -> Result<()> {
    let (typical, empty) = (d.random(dtype, &[5, 19])?, d.random(dtype, &[2, 0])?);
    // A product of typical floats would vanish, and one of typical integers would have no low bits.
    let factors = match dtype {
        _ if dtype.is_float() => d.uniform(dtype, &[5, 19], 0.7, 1.4)?,
        _ => d.uniform(dtype, &[5, 19], 1.0, 4.0)?,
    };
    for op in ReduceOp::ALL.into_iter().filter(|op| op.binary().accepts(dtype)) {
        let x = if op == ReduceOp::Product { factors } else { typical };
        d.emit(|b| b.reduce(op, x, &[1]))?;
        d.emit(|b| b.reduce(op, empty, &[1]))?;
        d.emit_op(Op::Cumulative { op, axis: 1, direction: Direction::Forward }, &[x])?;
        d.emit_op(
            Op::WindowReduce { op, window: vec![2, 3], steps: steps(&[(1, 1), (2, 1)]) },
            &[x],
        )?;
    }
    Ok(())
}

fn each_set_of_axes(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[3, 5, 17])?;
    for axes in [&[][..], &[0], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]] {
        d.emit_op(Op::Reduce { op: ReduceOp::Sum, axes: axes.into() }, &[x])?;
    }
    for (axis, direction) in
        (0..3).flat_map(|axis| Direction::ALL.map(|direction| (axis, direction)))
    {
        d.emit_op(Op::Cumulative { op: ReduceOp::Sum, axis, direction }, &[x])?;
    }
    let turned = d.transpose(x, &[2, 0, 1])?;
    let rows = d.reduce(ReduceOp::Max, turned, &[1])?;
    d.emit(|b| b.reduce(ReduceOp::Sum, rows, &[0]))?;
    let repeated = d.broadcast(rows, &[17, 4, 5], &[0, 2])?;
    d.emit(|b| b.reduce(ReduceOp::Sum, repeated, &[1]))
}

/// A vector's unused lanes show if they hold zero, or `exp` of zero.
fn awkward_sizes(d: &mut Draft) -> Result<()> {
    for size in AWKWARD_SIZES {
        let (rows, columns) = (d.uniform(F32, &[3, size], -3.0, -1.0)?, d.floats(&[7, size])?);
        let grown = d.exp(rows)?;
        d.emit(|b| b.reduce(ReduceOp::Max, rows, &[1]))?;
        d.emit(|b| b.reduce(ReduceOp::Sum, grown, &[1]))?;
        d.emit(|b| b.reduce(ReduceOp::Min, columns, &[0]))?;
    }
    Ok(())
}

fn nan_and_infinity(d: &mut Draft) -> Result<()> {
    const COLUMNS: usize = 35;
    let mut rows = [[1.0; COLUMNS]; 6];
    rows[0][0] = f64::NAN;
    rows[1][20] = f64::NAN;
    rows[2][COLUMNS - 1] = f64::NAN;
    rows[3][7] = f64::INFINITY;
    (rows[4][3], rows[4][30]) = (f64::INFINITY, f64::NEG_INFINITY);
    rows[5] = [f64::NEG_INFINITY; COLUMNS];
    let x = d.listed(F32, &[rows.len(), COLUMNS], rows.as_flattened())?;
    for op in ReduceOp::ALL {
        d.emit(|b| b.reduce(op, x, &[0]))?;
        d.emit(|b| b.reduce(op, x, &[1]))?;
        d.emit_op(Op::Cumulative { op, axis: 1, direction: Direction::Reverse }, &[x])?;
    }
    let window =
        Op::WindowReduce { op: ReduceOp::Max, window: vec![1, 4], steps: steps(&[(1, 1); 2]) };
    d.emit_op(window, &[x])
}

/// Added one by one in the element type, each of these sums drifts past the tolerance.
fn long_sums(d: &mut Draft) -> Result<()> {
    const TERMS: usize = 70_001;
    let tenths = d.listed(F32, &[TERMS], &vec![0.1; TERMS])?;
    d.emit(|b| b.reduce(ReduceOp::Sum, tenths, &[0]))?;
    let columns = d.reshape(tenths, &[TERMS, 1])?;
    let columns = d.slice_axis(columns, 0, 1..TERMS)?;
    let columns = d.reshape(columns, &[TERMS / 2, 2])?;
    d.emit(|b| b.reduce(ReduceOp::Sum, columns, &[0]))?;
    for dtype in [F16, BF16] {
        let x = d.uniform(dtype, &[4099], 0.5, 1.0)?;
        d.emit(|b| b.reduce(ReduceOp::Sum, x, &[0]))?;
        d.emit_op(
            Op::Cumulative { op: ReduceOp::Sum, axis: 0, direction: Direction::Forward },
            &[x],
        )?;
    }
    Ok(())
}

fn pooling(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[2, 9, 33])?;
    for (op, window, movement) in [
        (ReduceOp::Max, [1, 2, 2], [(1, 1), (2, 1), (2, 1)]),
        (ReduceOp::Sum, [1, 3, 3], [(1, 1), (1, 2), (1, 3)]),
        (ReduceOp::Min, [2, 9, 33], [(1, 1); 3]),
        (ReduceOp::Sum, [1, 1, 1], [(1, 1), (4, 1), (50, 1)]),
        (ReduceOp::Max, [1, 10, 1], [(1, 1); 3]),
    ] {
        d.emit_op(Op::WindowReduce { op, window: window.into(), steps: steps(&movement) }, &[x])?;
    }
    Ok(())
}

fn softmax_and_layer_norm(d: &mut Draft) -> Result<()> {
    let large = d.uniform(F32, &[5, 67], 200.0, 206.0)?;
    d.emit(|b| b.softmax(large, 1))?;
    d.emit(|b| b.softmax(large, 0))?;

    let x = d.floats(&[5, 33])?;
    let mean = |d: &mut Draft, x| {
        let sum = d.reduce(ReduceOp::Sum, x, &[1])?;
        let column = d.reshape(sum, &[5, 1])?;
        scale(d, column, 1.0 / 33.0)
    };
    let center = mean(d, x)?;
    let centered = d.sub(x, center)?;
    let squares = d.mul(centered, centered)?;
    let variance = mean(d, squares)?;
    let variance = offset(d, variance, 1e-5)?;
    let deviation = d.sqrt(variance)?;
    d.emit(|b| b.div(centered, deviation))
}

fn argmax_and_argmin(d: &mut Draft) -> Result<()> {
    let with_nan = d.listed(F32, &[5], &[1.0, 9.0, f64::NAN, -9.0, f64::NAN])?;
    for x in [d.floats(&[33, 17])?, d.uniform(I32, &[67, 3], 0.0, 4.0)?, with_nan] {
        d.emit(|b| b.argmax(x, 0))?;
        d.emit(|b| b.argmin(x, 0))?;
    }
    Ok(())
}

/// Every running product is 0, though any twenty of the later factors overflow.
fn overflowing_parts(d: &mut Draft) -> Result<()> {
    let mut factors = [100.0; 300];
    factors[0] = 0.0;
    let x = d.listed(F32, &[300], &factors)?;
    d.emit_op(
        Op::Cumulative { op: ReduceOp::Product, axis: 0, direction: Direction::Forward },
        &[x],
    )
}
