//! The types of the ops that move elements to places known at compile time.
//!
//! Extents saturate, and the limit on a tensor's size then refuses them.

use super::{
    at_axes, at_least, check_ascending_axes, check_axis, check_distinct_axes, check_one_per_axis,
    check_step, check_type,
};
use crate::error::ensure;
use crate::{Padding, Result, SliceRange, TensorType};

pub fn broadcast(x: &TensorType, shape: &[usize], axes: &[usize]) -> Result<TensorType> {
    let result = TensorType::new(x.dtype, shape);
    check_one_per_axis("target axis", x, axes.len())?;
    check_ascending_axes(&result, axes)?;
    ensure!(at_axes(shape, axes) == x.shape, "{x} does not match axes {axes:?} of {result}");
    Ok(result)
}

pub fn reshape(x: &TensorType, shape: &[usize]) -> Result<TensorType> {
    let result = TensorType::new(x.dtype, shape);
    result.check()?;
    let (before, after) = (x.elements(), result.elements());
    ensure!(before == after, "{x} has {before} elements, and {result} has {after}");
    Ok(result)
}

pub fn transpose(x: &TensorType, permutation: &[usize]) -> Result<TensorType> {
    check_one_per_axis("entry", x, permutation.len())?;
    check_distinct_axes(x, permutation)?;
    Ok(TensorType::new(x.dtype, at_axes(&x.shape, permutation)))
}

pub fn slice(x: &TensorType, ranges: &[SliceRange]) -> Result<TensorType> {
    check_one_per_axis("range", x, ranges.len())?;
    for (axis, &SliceRange { start, len, step }) in ranges.iter().enumerate() {
        check_step("step", step)?;
        let end = start.saturating_add(span(len, step));
        ensure!(end <= x.shape[axis], "the range {start}:{end} runs past axis {axis} of {x}");
    }
    Ok(TensorType::new(x.dtype, ranges.iter().map(|range| range.len).collect::<Vec<_>>()))
}

pub fn reverse(x: &TensorType, axes: &[usize]) -> Result<TensorType> {
    check_ascending_axes(x, axes)?;
    Ok(x.clone())
}

pub fn pad([x, fill]: [&TensorType; 2], padding: &[Padding]) -> Result<TensorType> {
    check_type("the fill", &TensorType::new(x.dtype, []), fill)?;
    check_one_per_axis("padding", x, padding.len())?;
    let mut result = x.clone();
    for (extent, padding) in result.shape.iter_mut().zip(padding) {
        let step = padding.between.saturating_add(1);
        check_step("distance between elements", step)?;
        *extent = span(*extent, step).saturating_add(padding.before).saturating_add(padding.after);
    }
    Ok(result)
}

pub fn concat(operands: &[&TensorType], axis: usize) -> Result<TensorType> {
    let ([first], rest) = at_least(operands)?;
    check_axis(first, axis)?;
    let mut result = first.clone();
    for &part in rest {
        let agrees = |other: usize| other == axis || part.shape[other] == first.shape[other];
        let same_kind = part.dtype == first.dtype && part.rank() == first.rank();
        ensure!(
            same_kind && (0..first.rank()).all(agrees),
            "expected operands that differ along axis {axis} alone, found {first} and {part}"
        );
        result.shape[axis] = result.shape[axis].saturating_add(part.shape[axis]);
    }
    Ok(result)
}

/// The distance from the first of `len` elements, `step` apart, to just past the last.
pub fn span(len: usize, step: usize) -> usize {
    len.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(step).saturating_add(1))
}
