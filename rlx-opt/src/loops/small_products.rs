//! Keeps the lanes of a loop that adds up small products over them, such as the gradient of a matrix
//! that many filters share.
//!
//!     s + dot(a: f32[256,4], b: f32[256,4])   =>   s + sum(a[n] outer b[n], over n)
//!
//! [`reduce_afterwards`](super::reduce_afterwards) then takes the new sum out of the loop.

use std::sync::Arc;

use rlx_ir::{Builder, Op, ReduceOp, Result, Scan, Value};

use super::sums::{largest_recurrent_carry, peel, sums};
use crate::batch::after;
use crate::rewrite::{Copier, Site, ValueSet};

/// A shorter axis would fill no vector.
const MIN_LANES: usize = 16;

pub(crate) fn batch_small_products(
    site: &Site<'_>,
    out: &mut Builder,
) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let (body, sums) = (&*scan.body, sums(scan));
    let room = largest_recurrent_carry(scan, &sums);
    let terms = ValueSet::new(
        body,
        sums.iter().flat_map(|sum| &sum.terms).map(|&term| peel(body, term, |_| false).0),
    );

    let (mut new_body, mut changed) = (Builder::new(), false);
    let mut copy = Copier::with_new_inputs(body, &mut new_body)?;
    for node in body.nodes() {
        copy.node(node, &mut new_body)?;
        if let Op::Dot { batch, contract } = &node.op
            && terms.has(node)
            && let Some((&lane, rest)) = contract.split_first()
            && let lanes @ MIN_LANES.. = body.shape(node.operands[0])[lane.left]
            && lanes * body.ty(node.results[0]).elements() <= room
        {
            let operands = copy.all(&node.operands);
            let each = new_body.dot(operands[0], operands[1], &after(lane, batch), rest)?;
            copy.bind(&node.results, &[new_body.reduce(ReduceOp::Sum, each, &[0])?]);
            changed = true;
        }
    }
    let body = Arc::new(copy.finish(new_body)?);
    changed.then(|| out.push(Op::Scan(Scan { body, ..scan.clone() }), site.operands)).transpose()
}
