//! Batches the primitives that become other ops, or dearer ones, when they gain an axis.
//!
//!     dynamic_slice(x, start: i32[8])   =>   gather(x, clamp(start) + iota)

use rlx_ir::{Builder, DType, Op, Padding, Result, TensorType, Value, WindowStep};

use super::{Operand, after, spread, spread_all, values};
use crate::indices::clamp;

/// For a node without nested graphs that [`can_batch`](super::can_batch) refuses.
pub fn batch(op: &Op, operands: &[Operand], size: usize, out: &mut Builder) -> Result<Vec<Value>> {
    let op = match *op {
        Op::Gather { batch } => Op::Gather { batch: batch + 1 },
        Op::Scatter { batch, combine } => Op::Scatter { batch: batch + 1, combine },
        Op::Cumulative { op, axis, direction } => Op::Cumulative { op, axis: axis + 1, direction },
        Op::Sort { axis, descending } => Op::Sort { axis: axis + 1, descending },
        _ => return Ok(vec![as_other_ops(op, operands, size, out)?]),
    };
    let operands = spread_all(operands, size, out)?;
    out.push(op, &operands)
}

fn as_other_ops(op: &Op, operands: &[Operand], size: usize, out: &mut Builder) -> Result<Value> {
    let x = spread(operands[0], size, out)?;
    match op {
        Op::Pad { padding } => pad(x, operands[1].value, &after(Padding::default(), padding), out),
        Op::Convolution { groups, steps } => convolution(x, operands[1].value, *groups, steps, out),
        Op::DynamicSlice { shape } => {
            let shape = after(size, shape);
            match Corner::new(x, &shape, &operands[1..], out)? {
                Corner::Shared(starts) => out.dynamic_slice(x, &starts, &shape),
                Corner::Apart(indices) => out.apply(Op::Gather { batch: 1 }, &after(x, &indices)),
            }
        }
        Op::DynamicUpdate => {
            let update = spread(operands[1], size, out)?;
            let (shape, write) =
                (out.shape(update).to_vec(), Op::Scatter { batch: 1, combine: None });
            match Corner::new(x, &shape, &operands[2..], out)? {
                Corner::Shared(starts) => out.dynamic_update(x, update, &starts),
                Corner::Apart(indices) => out.apply(write, &[&[x, update], &indices[..]].concat()),
            }
        }
        _ => unreachable!("{} has no operands, nests graphs, or is plain to batch", op.name()),
    }
}

/// Where a block lies in each member of a batch.
enum Corner {
    /// One start for each axis, that of the batch included.
    Shared(Vec<Value>),
    /// For each axis but that of the batch, the index of each element of the block.
    Apart(Vec<Value>),
}

impl Corner {
    fn new(x: Value, block: &[usize], starts: &[Operand], out: &mut Builder) -> Result<Corner> {
        if starts.iter().all(|start| !start.batched) {
            return Ok(Corner::Shared(after(out.scalar(DType::I32, 0.0), &values(starts))));
        }
        let mut indices = Vec::new();
        for (axis, &start) in (1..).zip(starts) {
            let (extent, start) = (out.shape(x)[axis], spread(start, block[0], out)?);
            let start = clamp(start, extent - block[axis], out)?;
            let start = out.convert(start, DType::for_indices(extent))?;
            let start = out.broadcast(start, block, &[0])?;
            let offset = out.iota(TensorType::new(DType::for_indices(extent), block), axis)?;
            indices.push(out.add(start, offset)?);
        }
        Ok(Corner::Apart(indices))
    }
}

/// Each member has its own fill.
fn pad(x: Value, fills: Value, padding: &[Padding], out: &mut Builder) -> Result<Value> {
    let (zero, outside) = (out.scalar(out.dtype(x), 0.0), out.scalar(DType::Bool, 1.0));
    let inside = out.full(TensorType::new(DType::Bool, out.shape(x)), 0.0)?;
    let (padded, is_fill) = (out.pad(x, zero, padding)?, out.pad(inside, outside, padding)?);
    let shape = out.shape(padded).to_vec();
    let fills = out.broadcast(fills, &shape, &[0])?;
    out.select(is_fill, fills, padded)
}

/// Each member has its own weights, and becomes groups of its own.
fn convolution(
    x: Value,
    weights: Value,
    groups: usize,
    steps: &[WindowStep],
    out: &mut Builder,
) -> Result<Value> {
    let (of_x, of_weights) = (out.shape(x).to_vec(), out.shape(weights).to_vec());
    let (size, images, filters) = (of_x[0], of_x[1], of_weights[1]);
    let x = out.move_axis(x, 0, 1)?;
    let x = out.reshape(x, &[&[images, size * of_x[2]], &of_x[3..]].concat())?;
    let weights = out.reshape(weights, &after(size * filters, &of_weights[2..]))?;
    let merged = Op::Convolution { groups: groups.saturating_mul(size), steps: steps.into() };
    let result = out.apply(merged, &[x, weights])?;
    let apart =
        out.reshape(result, &[&[images, size, filters], &out.shape(result)[2..]].concat())?;
    out.move_axis(apart, 1, 0)
}
