//! Updates a carry as late as possible, so that what reads its old value needs no copy of it.
//!
//!     scan(t; i, j) { s = update(t, 0, i); a = t[i]; update(s, a, j) }
//!         =>   scan(t; i, j) { a = t[i]; s = update(t, 0, i); update(s, a, j) }

use std::collections::VecDeque;

use rlx_ir::{Builder, Graph, Node, Op, Result, Value};

use crate::rewrite::{Copier, Site};

pub(crate) fn delay_updates(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    if !matches!(site.op, Op::Scan(_) | Op::While(_)) || !site.op.contains(is_update) {
        return Ok(None);
    }
    out.push(site.op.map_graphs(delayed)?, site.operands).map(Some)
}

fn is_update(op: &Op) -> bool {
    matches!(op, Op::DynamicUpdate | Op::Scatter { .. })
}

fn delayed(body: &Graph) -> Result<Graph> {
    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(body, &mut out)?;
    let mut waiting: VecDeque<&Node> = VecDeque::new();
    for node in body.nodes() {
        if is_update(&node.op) {
            waiting.push_back(node);
            continue;
        }
        let position = |x| waiting.binary_search_by_key(x, |update| update.results[0]).ok();
        let needed = node.operands.iter().filter_map(position).max().map_or(0, |last| last + 1);
        waiting.drain(..needed).chain([node]).try_for_each(|node| copy.node(node, &mut out))?;
    }
    waiting.into_iter().try_for_each(|update| copy.node(update, &mut out))?;
    copy.finish(out)
}
