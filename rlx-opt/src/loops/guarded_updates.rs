//! Chooses between a table and its update in the few elements where they differ.
//!
//!     select(c, update(t, u, i), t)    =>   update(t, select(c, u, t[i]), i)
//!     select(c, scatter(t, u, i), t)   =>   scatter(t, u, select(c, i, -1))

use rlx_ir::{Builder, Node, Op, Result, Value};

use crate::rewrite::Site;
use crate::sparse::updates_few;

/// Bounds the updates that are followed from one choice.
const MAX_CHAIN: usize = 16;

pub(crate) fn guard_updates(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let (Op::Select, &[condition, if_true, if_false]) = (site.op, site.operands) else {
        return Ok(None);
    };
    let Some(Node { op: Op::Broadcast { axes, .. }, operands, .. }) =
        out.producer(condition).cloned()
    else {
        return Ok(None);
    };
    let condition = Condition { value: operands[0], axes };
    for (is_made, updated, table) in [(true, if_true, if_false), (false, if_false, if_true)] {
        if let Some(chain) = condition.chain(updated, table, out) {
            let guard = |table, update: &Node| condition.guard(is_made, table, update, out);
            return Ok(Some(vec![chain.iter().rev().try_fold(table, guard)?]));
        }
    }
    Ok(None)
}

/// A condition, and the table's axes that it lies along.
struct Condition {
    value: Value,
    axes: Vec<usize>,
}

impl Condition {
    /// The updates that make `updated` of `table`, last first, if each of them can be guarded.
    fn chain(&self, mut updated: Value, table: Value, out: &Builder) -> Option<Vec<Node>> {
        let mut chain = Vec::new();
        while updated != table {
            let node = out.producer(updated).filter(|node| updates_few(out, node))?;
            let can_guard = match node.op {
                Op::Scatter { batch, .. } => {
                    self.axes.iter().all(|&axis| axis < batch)
                        && out.dtype(node.operands[2]).is_signed()
                }
                _ => self.axes.is_empty(),
            };
            (can_guard && chain.len() < MAX_CHAIN).then(|| chain.push(node.clone()))?;
            updated = node.operands[0];
        }
        Some(chain)
    }

    /// Makes an update of `table` only where the condition equals `is_made`.
    fn guard(
        &self,
        is_made: bool,
        table: Value,
        update: &Node,
        out: &mut Builder,
    ) -> Result<Value> {
        let mut operands = [&[table], &update.operands[1..]].concat();
        let guarded = if update.op == Op::DynamicUpdate { 1 } else { 2 };
        let (made, ty) = (operands[guarded], out.ty(operands[guarded]).clone());
        let condition = out.broadcast(self.value, &ty.shape, &self.axes)?;
        let skipped = match update.op {
            Op::DynamicUpdate => out.dynamic_slice(table, &operands[2..], &ty.shape)?,
            _ => out.full(ty, -1.0)?,
        };
        let (if_true, if_false) = if is_made { (made, skipped) } else { (skipped, made) };
        operands[guarded] = out.select(condition, if_true, if_false)?;
        out.apply(update.op.clone(), &operands)
    }
}
