//! Axes and indices as ONNX writes them, where a negative one counts from the end.

use rlx_ir::{AxisPair, Builder, DType, Padding, TensorType, Value};

use crate::Result;
use crate::error::{ensure, invalid};

/// The position that `index` names among `count`, if it names one.
pub fn wrap(index: i64, count: usize) -> Option<usize> {
    let wrapped = if index < 0 { index + count as i64 } else { index };
    usize::try_from(wrapped).ok().filter(|&position| position < count)
}

/// The axis that `axis` names among `rank`.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    wrap(axis, rank)
        .ok_or_else(|| invalid!("expected an axis of a tensor of rank {rank}, found {axis}"))
}

/// The axis of `x` that `named` names.
pub fn axis_of(b: &Builder, x: Value, named: i64) -> Result<usize> {
    let ty = b.ty(x);
    wrap(named, ty.rank()).ok_or_else(|| invalid!("expected an axis of {ty}, found {named}"))
}

/// The axes that `axes` name among `rank`, in the same order.
pub fn distinct(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut is_named = vec![false; rank];
    let claim = |&named: &i64| {
        let position = axis(named, rank)?;
        let was_named = std::mem::replace(&mut is_named[position], true);
        ensure!(!was_named, "expected distinct axes, found {axes:?}");
        Ok(position)
    };
    axes.iter().map(claim).collect()
}

/// `shape` with the extent of one axis replaced.
pub fn with_extent(shape: &[usize], axis: usize, extent: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = extent;
    shape
}

/// Each element's own index along `axis`.
pub fn positions(b: &mut Builder, shape: &[usize], axis: usize) -> Result<Value> {
    Ok(b.iota(TensorType::new(DType::for_indices(shape[axis]), shape), axis)?)
}

/// The extents of `x`, which must have `N` axes. `what` names it in the error.
pub fn dims<const N: usize>(b: &Builder, x: Value, what: &str) -> Result<[usize; N]> {
    let wrong_rank = |_| invalid!("expected {what} with {N} axes, found {}", b.ty(x));
    b.shape(x).try_into().map_err(wrong_rank)
}

/// Refuses an `x` of any other shape. `what` names it in the error.
pub fn check_shape(b: &Builder, x: Value, shape: &[usize], what: &str) -> Result<()> {
    ensure!(b.shape(x) == shape, "expected {what} of shape {shape:?}, found {}", b.ty(x));
    Ok(())
}

/// `x` with `axis` cut into `count` equal parts, which a new axis before it counts.
pub fn split_axis(b: &mut Builder, x: Value, axis: usize, count: usize) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    ensure!(
        count > 0 && shape[axis].is_multiple_of(count),
        "expected a multiple of {count} in axis {axis}, found {}",
        b.ty(x)
    );
    shape[axis] /= count;
    shape.insert(axis, count);
    Ok(b.reshape(x, &shape)?)
}

/// The elements of `list` along one axis of a tensor of this rank, whose other extents are 1.
pub fn along(b: &mut Builder, list: Value, axis: usize, rank: usize) -> Result<Value> {
    let shape = with_extent(&vec![1; rank], axis, b.ty(list).elements());
    Ok(b.reshape(list, &shape)?)
}

/// `x` with one axis padded by a number.
pub fn pad_axis(
    b: &mut Builder,
    x: Value,
    axis: usize,
    padding: Padding,
    fill: f64,
) -> Result<Value> {
    let mut all = vec![Padding::default(); b.ty(x).rank()];
    all[axis] = padding;
    let fill = b.scalar(b.dtype(x), fill);
    Ok(b.pad(x, fill, &all)?)
}

/// `x` with `axis` cut short, or lengthened by `fill`, to this extent.
pub fn fit_axis(b: &mut Builder, x: Value, axis: usize, extent: usize, fill: f64) -> Result<Value> {
    let kept = extent.min(b.shape(x)[axis]);
    let part = b.slice_axis(x, axis, 0..kept)?;
    pad_axis(b, part, axis, Padding { after: extent - kept, ..Padding::default() }, fill)
}

/// The `extent` elements of `axis` from `start` on, with zeros where that is outside `x`.
pub fn reframe(b: &mut Builder, x: Value, axis: usize, start: i64, extent: usize) -> Result<Value> {
    let (old, distance) = (b.shape(x)[axis], start.unsigned_abs() as usize);
    let moved = match start < 0 {
        true => pad_axis(b, x, axis, Padding { before: distance, ..Padding::default() }, 0.0)?,
        false => b.slice_axis(x, axis, distance.min(old)..old)?,
    };
    fit_axis(b, moved, axis, extent, 0.0)
}

/// The first `count` axes of both operands of a product, as its batch.
pub fn leading_pairs(count: usize) -> Vec<AxisPair> {
    (0..count).map(|axis| AxisPair { left: axis, right: axis }).collect()
}
