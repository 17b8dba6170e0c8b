//! Sorting by several keys, and the greatest few elements.

use rlx_ir::{Builder, DType, Op, Result, TensorType, Value};

use crate::bits::{signed, to_bits};
use crate::ensure;
use crate::formula::formula;

/// All the operands along `axis`, in the stable order of the first `keys` of them.
pub fn sort(b: &mut Builder, operands: &[Value], keys: usize, axis: usize) -> Result<Vec<Value>> {
    ensure!(keys <= operands.len(), "expected at least {keys} operands, found {}", operands.len());
    let mut sorted = operands.to_vec();
    // Each sort is stable, so the keys that count least go first.
    for key in (0..keys).rev() {
        sorted.swap(0, key);
        sorted = b.push(Op::Sort { axis, descending: false }, &sorted)?;
        sorted.swap(0, key);
    }
    Ok(sorted)
}

/// The `count` greatest elements along `axis`, greatest first, and their i32 indices.
///
/// Floats are in their [`total_order`].
pub fn top_k(b: &mut Builder, x: Value, count: usize, axis: usize) -> Result<[Value; 2]> {
    let ty = b.ty(x).clone();
    let keys = total_order(b, x)?;
    let indices = b.iota(TensorType::new(DType::I32, ty.shape), axis)?;
    let sorted = b.push(Op::Sort { axis, descending: true }, &[keys, x, indices])?;
    Ok([b.slice_axis(sorted[1], axis, 0..count)?, b.slice_axis(sorted[2], axis, 0..count)?])
}

/// Integers in IEEE 754's total order of floats, where -0 is less than 0 and a NaN goes by its sign.
/// Anything but floats is left as it is.
pub fn total_order(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    if !dtype.is_float() {
        return Ok(x);
    }
    formula(b, [x], |[x]| {
        let bits = to_bits(x).to(signed(dtype.size()));
        bits.unless(bits.lt(0.0), bits ^ (u64::MAX >> (65 - 8 * dtype.size())))
    })
}
