//! Removes a branch whose condition is known, or whose two sides cost less than choosing would.
//!
//!     if(true; x) { f(x) } { g(x) }   =>   f(x)
//!     if(c; x) { x + 1 } { x * 2 }    =>   select(c, x + 1, x * 2)
//!
//! The second form lets a loop around the branch run in vector lanes.

use rlx_ir::{Builder, Graph, Op, Result, Value};

use crate::rewrite::{Site, splat};

/// The most elementwise nodes that a side may have for both sides to be computed.
const MAX_SPECULATED_NODES: usize = 8;

pub(crate) fn resolve(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    take_known(site, out)?.map_or_else(|| speculate(site, out), |results| Ok(Some(results)))
}

pub(crate) fn take_known(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::If(branch) = site.op else { return Ok(None) };
    let Some(known) = splat(out, site.operands[0]) else { return Ok(None) };
    let taken = if known.to_f64()[0] != 0.0 { &branch.then_branch } else { &branch.else_branch };
    out.inline(taken, &site.operands[1..]).map(Some)
}

fn speculate(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let (Op::If(branch), [condition, arguments @ ..]) = (site.op, site.operands) else {
        return Ok(None);
    };
    if !is_cheap(&branch.then_branch) || !is_cheap(&branch.else_branch) {
        return Ok(None);
    }
    let if_true = out.inline(&branch.then_branch, arguments)?;
    let if_false = out.inline(&branch.else_branch, arguments)?;
    let chosen = if_true.into_iter().zip(if_false).map(|(a, b)| out.select(*condition, a, b));
    chosen.collect::<Result<_>>().map(Some)
}

fn is_cheap(side: &Graph) -> bool {
    let is_free = |op: &Op| op.is_view() || matches!(op, Op::Constant(_));
    let mut work = side.nodes().iter().filter(|node| !is_free(&node.op));
    work.clone().count() <= MAX_SPECULATED_NODES && work.all(|node| node.op.is_elementwise())
}
