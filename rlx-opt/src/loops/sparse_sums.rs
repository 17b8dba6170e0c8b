//! Adds a term that is nearly all zeros in place, as the gradient of an indexed table is.
//!
//!     scan(s; u, i) { s + scatter(0, u, i) }   =>   s + scan(0; u, i) { scatter(t, u, i) }

use rlx_ir::{Builder, Graph, Op, ReduceOp, Result, Value};

use super::sums::{keep_own_totals, peel};
use crate::rewrite::{Copier, MAX_VIEWS, Site};

/// Adding all of a smaller table is as quick, and leaves the loop its lanes.
const FEWEST_ELEMENTS: usize = 256;
/// Likewise where a term fills more than one part in so many of it.
const SPARSITY: usize = 4;

pub(crate) fn add_in_place(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let test = |term| is_sparse(&scan.body, peel(&scan.body, term, |_| false).0);
    keep_own_totals(scan, site.operands, test, |_| false, add, out)
}

fn is_sparse(body: &Graph, term: Value) -> bool {
    let Some(node) = body.producer(term) else { return false };
    let elements = |value| body.ty(value).elements();
    matches!(node.op, Op::DynamicUpdate | Op::Scatter { combine: Some(ReduceOp::Sum), .. })
        && elements(term) >= FEWEST_ELEMENTS
        && elements(term) / SPARSITY >= elements(node.operands[1])
        && is_zero(body, node.operands[0])
}

fn is_zero(body: &Graph, value: Value) -> bool {
    let views = std::iter::successors(body.producer(value), |node| {
        node.op.is_view().then(|| body.producer(node.operands[0]))?
    });
    views.take(MAX_VIEWS).any(|node| match &node.op {
        Op::Constant(tensor) => tensor.ty().elements() == 1 && tensor.to_f64() == [0.0],
        _ => false,
    })
}

fn add(
    body: &Graph,
    term: Value,
    copy: &Copier<'_>,
    total: Value,
    out: &mut Builder,
) -> Result<Value> {
    let node = body.producer(term).expect("a sparse term is an update");
    let mut operands = copy.all(&node.operands);
    operands[0] = total;
    if node.op == Op::DynamicUpdate {
        let before = out.dynamic_slice(total, &operands[2..], body.shape(node.operands[1]))?;
        operands[1] = out.add(before, operands[1])?;
    }
    out.apply(node.op.clone(), &operands)
}
