//! Axes and indices as ONNX writes them, where a negative one counts from the end.

use rlx_ir::{Builder, DType, TensorType, Value};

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

/// `x` with a new axis of extent 1 at this position.
pub fn insert_axis(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    shape.insert(axis, 1);
    Ok(b.reshape(x, &shape)?)
}

/// The elements of `x` at one index of an axis, without that axis.
pub fn at_index(b: &mut Builder, x: Value, axis: usize, index: usize) -> Result<Value> {
    let part = b.slice_axis(x, axis, index..index + 1)?;
    let mut shape = b.shape(x).to_vec();
    shape.remove(axis);
    Ok(b.reshape(part, &shape)?)
}

/// Each element's own index along `axis`: as i32 where that is enough, since some devices lack i64.
pub fn positions(b: &mut Builder, shape: &[usize], axis: usize) -> Result<Value> {
    let dtype = if i32::try_from(shape[axis]).is_ok() { DType::I32 } else { DType::I64 };
    Ok(b.iota(TensorType::new(dtype, shape), axis)?)
}
