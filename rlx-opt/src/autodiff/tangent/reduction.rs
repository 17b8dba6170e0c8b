//! The tangents of products, maxima and minima, over axes and over windows.

use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Op, Padding, ReduceOp, Result, Value,
    WindowStep, other_axes, row_major_strides,
};

use super::numbers;
use crate::indices::offsets;

/// The mean of the tangents of the elements that tie for `y`.
pub fn extreme(
    x: Value,
    y: Value,
    axes: &[usize],
    tangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let shape = out.shape(x).to_vec();
    let repeated = out.broadcast(y, &shape, &other_axes(shape.len(), axes))?;
    let wins = out.compare(CompareOp::Eq, x, repeated)?;
    let wins = out.convert(wins, out.dtype(x))?;
    let (count, of_winners) = (out.reduce(ReduceOp::Sum, wins, axes)?, out.mul(tangent, wins)?);
    let sum = out.reduce(ReduceOp::Sum, of_winners, axes)?;
    out.div(sum, count)
}

/// Each tangent times the product of the other elements. Nothing is divided, so zeros are safe.
pub fn product(x: Value, axes: &[usize], tangent: Value, out: &mut Builder) -> Result<Value> {
    let shape = out.shape(x).to_vec();
    let kept = other_axes(shape.len(), axes);
    let mut in_rows: Vec<usize> = kept.iter().map(|&axis| shape[axis]).collect();
    in_rows.push(axes.iter().map(|&axis| shape[axis]).product());
    let mut rows = |value| {
        let moved = out.transpose(value, &[&kept, axes].concat())?;
        out.reshape(moved, &in_rows)
    };
    let (x, tangent) = (rows(x)?, rows(tangent)?);
    let before = product_so_far(x, Direction::Forward, out)?;
    let after = product_so_far(x, Direction::Reverse, out)?;
    let others = out.mul(before, after)?;
    let terms = out.mul(tangent, others)?;
    out.reduce(ReduceOp::Sum, terms, &[kept.len()])
}

/// The running product along the last axis, each element left out of its own result.
fn product_so_far(x: Value, direction: Direction, out: &mut Builder) -> Result<Value> {
    let axis = out.shape(x).len() - 1;
    let (extent, [one]) = (out.shape(x)[axis], numbers(x, [1.0], out));
    let mut padding = vec![Padding::default(); axis + 1];
    let range = match direction {
        Direction::Forward => 0..extent - 1,
        Direction::Reverse => 1..extent,
    };
    padding[axis] = Padding { before: 1 - range.start, after: range.start, between: 0 };
    let part = out.slice_axis(x, axis, range)?;
    let shifted = out.pad(part, one, &padding)?;
    out.apply(Op::Cumulative { op: ReduceOp::Product, axis, direction }, &[shifted])
}

/// The windows of `x` as the rows of a matrix.
pub struct Windows {
    x: Value,
    y: Value,
    /// Where in `x`, in row-major order, each element of each window is.
    positions: Value,
}

impl Windows {
    pub fn new(
        x: Value,
        y: Value,
        window: &[usize],
        steps: &[WindowStep],
        out: &mut Builder,
    ) -> Result<Windows> {
        let (dtype, strides) =
            (DType::for_indices(out.ty(x).elements()), row_major_strides(out.shape(x)));
        // A step that is never taken may be of any size.
        let weights = |step: fn(&WindowStep) -> usize| -> Vec<usize> {
            strides.iter().zip(steps).map(|(stride, s)| stride.saturating_mul(step(s))).collect()
        };
        let counts = out.shape(y).to_vec();
        let corners = offsets(dtype, &counts, &weights(|step| step.stride), out)?;
        let taps = offsets(dtype, window, &weights(|step| step.dilation), out)?;
        let corners = out.reshape(corners, &[out.ty(y).elements(), 1])?;
        Ok(Windows { x, y, positions: out.add(corners, taps)? })
    }

    pub fn product(&self, tangent: Value, out: &mut Builder) -> Result<Value> {
        let rows = pick(self.x, self.positions, out)?;
        let flat = product(rows, &[1], pick(tangent, self.positions, out)?, out)?;
        self.as_result(flat, out)
    }

    /// The tangent of the first element that equals the result, as is usual in pooling.
    pub fn first_extreme(&self, tangent: Value, out: &mut Builder) -> Result<Value> {
        let rows = pick(self.x, self.positions, out)?;
        let extremes = out.reshape(self.y, &[out.ty(self.y).elements(), 1])?;
        let equals = out.compare(CompareOp::Eq, rows, extremes)?;
        let is_nan = out.compare(CompareOp::Ne, rows, rows)?;
        let wins = out.binary(BinaryOp::Or, equals, is_nan)?;
        let [past_the_end] = numbers(self.positions, [out.ty(self.x).elements() as f64], out);
        let candidates = out.select(wins, self.positions, past_the_end)?;
        let first = out.reduce(ReduceOp::Min, candidates, &[1])?;
        let flat = pick(tangent, first, out)?;
        self.as_result(flat, out)
    }

    fn as_result(&self, flat: Value, out: &mut Builder) -> Result<Value> {
        let shape = out.shape(self.y).to_vec();
        out.reshape(flat, &shape)
    }
}

fn pick(x: Value, positions: Value, out: &mut Builder) -> Result<Value> {
    let flat = out.reshape(x, &[out.ty(x).elements()])?;
    out.take(flat, positions, 0)
}
