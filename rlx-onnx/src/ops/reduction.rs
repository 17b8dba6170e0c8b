//! The ops that combine the elements along axes.

use rlx_functions::layout::insert_axis;
use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Op, Padding, ReduceOp, ScanOutputs, TensorType,
    UnaryOp, Value,
};

use super::axes::{self, axis_of};
use super::numbers::{Numbers, of_floats};
use crate::Result;
use crate::import::Call;

/// ReduceSum, ReduceProd, ReduceMax and ReduceMin.
pub fn plain(b: &mut Builder, call: &mut Call, op: ReduceOp) -> Result<Value> {
    reduction(b, call, |b, x, axes| Ok(b.reduce(op, x, axes)?))
}

pub fn mean(b: &mut Builder, call: &mut Call) -> Result<Value> {
    reduction(b, call, mean_over)
}

pub fn sum_square(b: &mut Builder, call: &mut Call) -> Result<Value> {
    reduction(b, call, |b, x, axes| b.widened(x, |b, x| sum_of_squares(b, x, axes)))
}

pub fn l1(b: &mut Builder, call: &mut Call) -> Result<Value> {
    reduction(b, call, |b, x, axes| {
        let magnitudes = b.magnitude(x)?;
        Ok(b.reduce(ReduceOp::Sum, magnitudes, axes)?)
    })
}

pub fn l2(b: &mut Builder, call: &mut Call) -> Result<Value> {
    in_floats(b, call, |b, x, axes| {
        norm(b, x, 2, |b, squares| Ok(b.reduce(ReduceOp::Sum, squares, axes)?))
    })
}

/// The norms of this order, of the groups of elements that `add_up` sums.
pub fn norm(
    b: &mut Builder,
    x: Value,
    order: usize,
    add_up: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let magnitudes = b.magnitude(x)?;
    let powers = match order {
        1 => return add_up(b, magnitudes),
        2 => b.mul(x, x)?,
        _ => b.with(BinaryOp::Pow, magnitudes, order as f64)?,
    };
    let sum = add_up(b, powers)?;
    root(b, sum, order)
}

/// The root of this order. At 0 it has no slope, in place of an infinite one.
pub fn root(b: &mut Builder, x: Value, order: usize) -> Result<Value> {
    let (has_length, one) = (b.test(CompareOp::Ne, x, 0.0)?, b.like(x, 1.0));
    let radicand = b.select(has_length, x, one)?;
    let root = match order {
        2 => b.sqrt(radicand)?,
        _ => b.with(BinaryOp::Pow, radicand, (order as f64).recip())?,
    };
    b.zero_unless(has_length, root)
}

pub fn log_sum(b: &mut Builder, call: &mut Call) -> Result<Value> {
    in_floats(b, call, |b, x, axes| {
        let sum = b.reduce(ReduceOp::Sum, x, axes)?;
        Ok(b.log(sum)?)
    })
}

pub fn log_sum_exp(b: &mut Builder, call: &mut Call) -> Result<Value> {
    in_floats(b, call, |b, x, axes| {
        // Shifting by an infinite maximum would make NaN of a well-defined result.
        let greatest = b.reduce(ReduceOp::Max, x, axes)?;
        let magnitude = b.unary(UnaryOp::Abs, greatest)?;
        let is_finite = b.test(CompareOp::Lt, magnitude, f64::INFINITY)?;
        let shift = b.zero_unless(is_finite, greatest)?;
        let shift_of_each = keep_axes(b, shift, axes)?;
        let shifted = b.sub(x, shift_of_each)?;
        let logarithm = log_of_sum_of_exps(b, shifted, axes)?;
        Ok(b.add(logarithm, shift)?)
    })
}

/// `log(sum(exp(x)))`, for an `x` that is shifted so as not to overflow.
pub fn log_of_sum_of_exps(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let weights = b.exp(x)?;
    let sum = b.reduce(ReduceOp::Sum, weights, axes)?;
    Ok(b.log(sum)?)
}

/// The mean over `axes`, which it removes.
pub fn mean_over(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let count: usize = axes.iter().map(|&axis| b.shape(x)[axis]).product();
    b.widened(x, |b, x| {
        let sum = b.reduce(ReduceOp::Sum, x, axes)?;
        b.with(BinaryOp::Div, sum, count as f64)
    })
}

/// Gives a reduction back the ascending `axes` that it removed, with extent 1.
pub fn keep_axes(b: &mut Builder, reduced: Value, axes: &[usize]) -> Result<Value> {
    let mut shape = b.shape(reduced).to_vec();
    for &axis in axes {
        shape.insert(axis, 1);
    }
    Ok(b.reshape(reduced, &shape)?)
}

fn sum_of_squares(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = b.mul(x, x)?;
    Ok(b.reduce(ReduceOp::Sum, squares, axes)?)
}

/// Reads the axes of a Reduce op, and has `reduce` remove them. They ascend.
fn reduction(
    b: &mut Builder,
    call: &mut Call,
    reduce: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = call.input(0)?;
    let rank = b.ty(x).rank();
    let mut axes = axes::distinct(&call.listed(b, "axes", 1)?.unwrap_or_default(), rank)?;
    axes.sort_unstable();
    if !call.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..rank);
    }
    let reduced = reduce(b, x, &axes)?;
    if call.flag("keepdims", true)? { keep_axes(b, reduced, &axes) } else { Ok(reduced) }
}

/// As [`reduction`], for a formula that needs floats. Integers pass through f64.
fn in_floats(
    b: &mut Builder,
    call: &mut Call,
    reduce: fn(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    reduction(b, call, |b, x, axes| {
        let dtype = b.dtype(x);
        let floats = if dtype.is_integer() { b.convert(x, DType::F64)? } else { x };
        let reduced = b.widened(floats, |b, x| reduce(b, x, axes))?;
        Ok(b.convert(reduced, dtype)?)
    })
}

/// ArgMax and ArgMin. `first` finds the first extreme element along an axis.
pub fn index_of(
    b: &mut Builder,
    call: &mut Call,
    first: fn(&mut Builder, Value, usize) -> rlx_ir::Result<Value>,
) -> Result<Value> {
    let x = call.input(0)?;
    let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
    let index = if call.flag("select_last_index", false)? {
        let reversed = b.reverse(x, &[axis])?;
        let from_end = first(b, reversed, axis)?;
        let last = b.like(from_end, b.shape(x)[axis] as f64 - 1.0);
        b.sub(last, from_end)?
    } else {
        first(b, x, axis)?
    };
    if call.flag("keepdims", true)? { Ok(insert_axis(b, index, axis)?) } else { Ok(index) }
}

/// CumSum and CumProd.
pub fn cumulative(b: &mut Builder, call: &mut Call, op: ReduceOp) -> Result<Value> {
    let mut x = call.input(0)?;
    let axis = axis_of(b, x, call.known_int(b, 1, "the axis")?)?;
    let (reverse, extent) = (call.flag("reverse", false)?, b.shape(x)[axis]);
    if call.flag("exclusive", false)? && extent > 0 {
        // Moves each element one place on, and starts from the identity.
        let (before, after) = if reverse { (0, 1) } else { (1, 0) };
        let mut padding = vec![Padding::default(); b.ty(x).rank()];
        padding[axis] = Padding { before, after, between: 0 };
        let kept = b.slice_axis(x, axis, after..extent - before)?;
        let identity = b.like(x, op.identity(b.dtype(x)));
        x = b.pad(kept, identity, &padding)?;
    }
    let direction = if reverse { Direction::Reverse } else { Direction::Forward };
    Ok(b.apply(Op::Cumulative { op, axis, direction }, &[x])?)
}

/// A scan that carries the greatest element so far, and the sum of exponentials relative to it.
pub fn log_cumulative_sum_exp(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
        let rows = b.move_axis(x, axis, 0)?;
        let (length, ty) = (b.shape(rows)[0], TensorType::new(b.dtype(x), &b.shape(rows)[1..]));
        // The shift stays finite, so that an infinite element makes no NaN.
        let largest = if ty.dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
        let first = [b.full(ty.clone(), -largest)?, b.full(ty, 0.0)?];
        let scanned =
            b.try_scan(length, Direction::Forward, &first, &[rows], |b, carries, row| {
                let finite = b.with(BinaryOp::Min, row[0], largest)?;
                let shift = b.max(carries[0], finite)?;
                let (drop, excess) = (b.sub(carries[0], shift)?, b.sub(row[0], shift)?);
                let (decay, term) = (b.exp(drop)?, b.exp(excess)?);
                let earlier = b.mul(carries[1], decay)?;
                let sum = b.add(earlier, term)?;
                let logarithm = b.log(sum)?;
                let per_step = vec![b.add(shift, logarithm)?];
                Ok::<_, crate::Error>(ScanOutputs { carries: vec![shift, sum], per_step })
            })?;
        Ok(b.move_axis(scanned.per_step[0], 0, axis)?)
    })
}
