//! Builds the integers that gathers and scatters take.

use rlx_ir::{Builder, DType, Result, TensorType, Value, row_major_strides};

/// Each index, moved into `0..=last`.
pub(crate) fn clamp(index: Value, last: usize, out: &mut Builder) -> Result<Value> {
    let dtype = out.dtype(index);
    // The conversion saturates, so a narrow type keeps all of its range.
    let (first, last) = (out.scalar(dtype, 0.0), out.scalar(dtype, last as f64));
    let raised = out.max(index, first)?;
    out.min(raised, last)
}

/// For each index of `shape`, in row-major order along one axis, its sum with these weights.
pub(crate) fn offsets(
    dtype: DType,
    shape: &[usize],
    weights: &[usize],
    out: &mut Builder,
) -> Result<Value> {
    let ty = TensorType::new(dtype, shape);
    let mut total = out.full(ty.clone(), 0.0)?;
    for (axis, &weight) in weights.iter().enumerate().filter(|&(axis, _)| shape[axis] > 1) {
        let (index, weight) = (out.iota(ty.clone(), axis)?, out.scalar(dtype, weight as f64));
        let term = out.mul(index, weight)?;
        total = out.add(total, term)?;
    }
    out.reshape(total, &[ty.elements()])
}

/// Each element is its own position in row-major order.
pub(crate) fn positions(shape: &[usize], out: &mut Builder) -> Result<Value> {
    let dtype = DType::for_indices(shape.iter().product());
    let flat = offsets(dtype, shape, &row_major_strides(shape), out)?;
    out.reshape(flat, shape)
}
