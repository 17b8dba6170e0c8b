//! The types of the ops that combine many elements into one.

use super::layout::span;
use super::{
    at_axes, check_accepts, check_ascending_axes, check_axis, check_distinct_axes,
    check_one_per_axis, check_step,
};
use crate::error::ensure;
use crate::{AxisPair, BinaryOp, ReduceOp, Result, TensorType, WindowStep, other_axes};

pub fn reduce(x: &TensorType, op: ReduceOp, axes: &[usize]) -> Result<TensorType> {
    check_accepts(op.binary(), x)?;
    check_ascending_axes(x, axes)?;
    Ok(TensorType::new(x.dtype, at_axes(&x.shape, &other_axes(x.rank(), axes))))
}

pub fn cumulative(x: &TensorType, op: ReduceOp, axis: usize) -> Result<TensorType> {
    check_accepts(op.binary(), x)?;
    check_axis(x, axis)?;
    Ok(x.clone())
}

pub fn dot(
    [a, b]: [&TensorType; 2],
    batch: &[AxisPair],
    contract: &[AxisPair],
) -> Result<TensorType> {
    check_factors(a, b)?;
    let pairs = batch.iter().chain(contract);
    let (left, right): (Vec<_>, Vec<_>) = pairs.clone().map(|pair| (pair.left, pair.right)).unzip();
    check_distinct_axes(a, &left)?;
    check_distinct_axes(b, &right)?;
    for &AxisPair { left, right } in pairs {
        let matches = a.shape[left] == b.shape[right];
        ensure!(matches, "axis {left} of {a} and axis {right} of {b} differ in extent");
    }
    let mut shape = at_axes(&a.shape, &left[..batch.len()]);
    shape.extend(at_axes(&a.shape, &other_axes(a.rank(), &left)));
    shape.extend(at_axes(&b.shape, &other_axes(b.rank(), &right)));
    Ok(TensorType::new(a.dtype, shape))
}

pub fn convolution(
    [x, weights]: [&TensorType; 2],
    groups: usize,
    steps: &[WindowStep],
) -> Result<TensorType> {
    check_factors(x, weights)?;
    let rank = steps.len() + 2;
    ensure!(
        x.rank() == rank && weights.rank() == rank,
        "expected operands with {rank} axes, found {x} and {weights}"
    );
    check_step("number of groups", groups)?;
    let (channels, filters) = (x.shape[1], weights.shape[0]);
    ensure!(
        weights.shape[1].checked_mul(groups) == Some(channels) && filters.is_multiple_of(groups),
        "weights {weights} in {groups} groups do not fit the {channels} channels of {x}"
    );
    let mut shape = vec![x.shape[0], filters];
    shape.extend(window_counts(&x.shape[2..], &weights.shape[2..], steps)?);
    Ok(TensorType::new(x.dtype, shape))
}

pub fn window_reduce(
    x: &TensorType,
    op: ReduceOp,
    window: &[usize],
    steps: &[WindowStep],
) -> Result<TensorType> {
    check_accepts(op.binary(), x)?;
    check_one_per_axis("window extent", x, window.len())?;
    check_one_per_axis("stride", x, steps.len())?;
    TensorType::new(x.dtype, window).check()?;
    Ok(TensorType::new(x.dtype, window_counts(&x.shape, window, steps)?))
}

fn check_factors(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!(a.dtype == b.dtype, "expected operands of one element type, found {a} and {b}");
    check_accepts(BinaryOp::Mul, a)
}

/// How many windows fit along each axis.
fn window_counts(shape: &[usize], window: &[usize], steps: &[WindowStep]) -> Result<Vec<usize>> {
    let count = |((&extent, &taps), step): ((&usize, &usize), &WindowStep)| {
        check_step("window extent", taps)?;
        check_step("stride", step.stride)?;
        check_step("dilation", step.dilation)?;
        let room = extent.checked_sub(span(taps, step.dilation));
        Ok(room.map_or(0, |room| room / step.stride + 1))
    };
    shape.iter().zip(window).zip(steps).map(count).collect()
}
