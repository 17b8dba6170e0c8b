//! The transposes of gathers and scatters. A gather clamps its indices, and a scatter does not.

use rlx_ir::{Builder, CompareOp, Op, ReduceOp, Result, TensorType, Value, other_axes};

use crate::autodiff::zeros_like;
use crate::indices::{clamp, positions};

pub fn gather(
    operands: &[Value],
    batch: usize,
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let extents = out.shape(operands[0])[batch..].to_vec();
    let mut scattered = vec![zeros_like(operands[0], out)?, cotangent];
    for (&index, extent) in operands[1..].iter().zip(extents) {
        scattered.push(clamp(index, extent - 1, out)?);
    }
    out.apply(Op::Scatter { batch, combine: Some(ReduceOp::Sum) }, &scattered)
}

pub fn added_updates(
    indices: &[Value],
    batch: usize,
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let extents = out.shape(cotangent)[batch..].to_vec();
    zero_if_dropped(read(cotangent, indices, batch, out)?, indices, &extents, out)
}

/// Of the updates to one element, only the last counts.
pub fn written_updates(
    indices: &[Value],
    batch: usize,
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let shape = out.shape(indices[0]).to_vec();
    let writers = positions(&shape, out)?;
    let places =
        TensorType::new(out.dtype(writers), &out.shape(cotangent)[..batch + indices.len()]);
    let unwritten = out.full(places, -1.0)?;
    let write = Op::Scatter { batch, combine: None };
    let last_writers = out.apply(write, &[&[unwritten, writers], indices].concat())?;
    let last_writers = read(last_writers, indices, batch, out)?;
    let is_last = out.compare(CompareOp::Eq, last_writers, writers)?;
    zero_unless(is_last, read(cotangent, indices, batch, out)?, out)
}

/// Zeroes what belongs to the updates that are out of range. `extents` start at the indexed axes.
pub fn zero_if_dropped(
    mut of_updates: Value,
    indices: &[Value],
    extents: &[usize],
    out: &mut Builder,
) -> Result<Value> {
    for (&index, extent) in indices.iter().zip(extents) {
        let clamped = clamp(index, extent - 1, out)?;
        of_updates = zero_unless(out.compare(CompareOp::Eq, index, clamped)?, of_updates, out)?;
    }
    Ok(of_updates)
}

fn read(x: Value, indices: &[Value], batch: usize, out: &mut Builder) -> Result<Value> {
    out.apply(Op::Gather { batch }, &[&[x], indices].concat())
}

/// `condition` has the leading axes of `x`.
fn zero_unless(condition: Value, x: Value, out: &mut Builder) -> Result<Value> {
    let (shape, leading) = (out.shape(x).to_vec(), other_axes(out.shape(condition).len(), &[]));
    let (condition, zeros) = (out.broadcast(condition, &shape, &leading)?, zeros_like(x, out)?);
    out.select(condition, x, zeros)
}
