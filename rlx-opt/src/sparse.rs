//! Adds terms that are zero but for a few elements, as the gradients of indexing are, in place.
//!
//!     t + scatter(0, u, i)                  =>   scatter(t, u, i)
//!     t + update(0, u, i)                   =>   update(t, t[i] + u, i)
//!     update(t, 0, i) + update(0, u, i)     =>   update(t, u, i)

use rlx_ir::{BinaryOp, Builder, Node, Op, ReduceOp, Result, Value};

use crate::rewrite::{Nodes, splat};

/// Going over all of a smaller table is as quick, and leaves a loop its lanes.
const FEWEST_ELEMENTS: usize = 256;
/// Likewise where a term fills more than one part in so many of it.
const SPARSITY: usize = 4;

/// Whether a node updates a small part of a large table.
pub fn updates_few(nodes: &impl Nodes, node: &Node) -> bool {
    let elements = |operand: usize| nodes.ty(node.operands[operand]).elements();
    matches!(node.op, Op::DynamicUpdate | Op::Scatter { .. })
        && elements(0) >= FEWEST_ELEMENTS
        && elements(0) / SPARSITY >= elements(1)
}

/// Whether a term is quicker to [`add`] in place.
pub(crate) fn is_sparse(nodes: &impl Nodes, term: Value) -> bool {
    let Some(node) = nodes.producer(term) else { return false };
    matches!(node.op, Op::DynamicUpdate | Op::Scatter { combine: Some(ReduceOp::Sum), .. })
        && updates_few(nodes, node)
        && is_zero(nodes, node.operands[0])
}

pub(crate) fn is_zero(nodes: &impl Nodes, value: Value) -> bool {
    splat(nodes, value).is_some_and(|number| number.to_f64() == [0.0])
}

/// `total` plus the sparse term that an op makes of these operands.
pub(crate) fn add(total: Value, op: &Op, operands: &[Value], out: &mut Builder) -> Result<Value> {
    let mut operands = [&[total], &operands[1..]].concat();
    if *op == Op::DynamicUpdate {
        let shape = out.shape(operands[1]).to_vec();
        let before = out.dynamic_slice(total, &operands[2..], &shape)?;
        operands[1] = out.add(before, operands[1])?;
    }
    out.apply(op.clone(), &operands)
}

/// Given the operands of an update of `x` by `x[corner] op other`, that op and `other`.
pub fn combination(nodes: &impl Nodes, update: &[Value]) -> Option<(BinaryOp, Value)> {
    let node = nodes.producer(update[1])?;
    let Op::Binary(op) = node.op else { return None };
    is_block(nodes, node.operands[0], update[0], &update[2..]).then_some((op, node.operands[1]))
}

fn is_block(nodes: &impl Nodes, part: Value, whole: Value, corner: &[Value]) -> bool {
    nodes.producer(part).is_some_and(|read| {
        matches!(read.op, Op::DynamicSlice { .. }) && read.operands == [&[whole], corner].concat()
    })
}

/// The sum of two terms, if `cleared` is zero in one block and `block` is zero outside it.
pub(crate) fn fill(cleared: Value, block: Value, out: &mut Builder) -> Result<Option<Value>> {
    let update = |term| out.producer(term).filter(|node| node.op == Op::DynamicUpdate);
    let (Some(cleared), Some(block)) = (update(cleared), update(block)) else { return Ok(None) };
    let (whole, part, corner) = (cleared.operands[0], block.operands[1], &block.operands[2..]);
    let fits = cleared.operands[2..] == *corner && out.ty(cleared.operands[1]) == out.ty(part);
    if !(fits && is_zero(out, cleared.operands[1]) && is_zero(out, block.operands[0])) {
        return Ok(None);
    }
    if is_block(out, part, whole, corner) {
        return Ok(Some(whole));
    }
    let corner = corner.to_vec();
    out.dynamic_update(whole, part, &corner).map(Some)
}
