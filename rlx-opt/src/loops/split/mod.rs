//! Computes for many steps at once what a scan's recurrence does not need step by step.
//!
//!     scan(w; h; x) { g = h + x @ w; g; log(g) }
//!         =>   p = x @ w; gs = scan(h; p) { g = h + p; g; g }; log(gs)
//!
//! Work moves only where that pays: a product gains rows that share its weights, a function of a
//! few elements gains vector lanes, a sum of products over the steps becomes one product, or the
//! recurrence is rid of a node that mixes its lanes. The rest stays fused in the loop. A long scan
//! runs in blocks, so that what passes between the three parts stays in its [`Room`].

mod build;
mod choice;

use rlx_ir::{Builder, Node, Op, Result, Scan, Value};

use super::blocks::{Blocks, Run};
use crate::Room;
use crate::rewrite::{Site, ValueSet};

/// What may pass between the parts in one block: a share of a last-level cache.
const BLOCK_BYTES: usize = 2 << 20;
/// Blocks smaller than this would lose what batching gains.
const MIN_BLOCK_STEPS: usize = 16;

pub(crate) fn split_off_batches(
    site: &Site<'_>,
    room: Room,
    out: &mut Builder,
) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let Some(split) = Split::choose(scan, room)? else { return Ok(None) };
    let operands = scan.inputs(site.operands);
    let steps = |run: Run<'_>, out: &mut Builder| split.build(&operands.constants, run, out);
    let all = Run {
        length: scan.length,
        carries: &operands.carries,
        per_step: &operands.per_step,
        per_block: &[],
    };
    // A block is up to twice this long.
    let bytes = if let Room::Device(bytes) = room { bytes / 2 } else { BLOCK_BYTES };
    let block = (bytes / split.bytes_per_step().max(1)).max(MIN_BLOCK_STEPS);
    let results = if scan.length < 2 * block {
        steps(all, out)?
    } else {
        Blocks::near(scan.length, block, scan.direction).run(scan.direction, all, &steps, out)?
    };
    Ok(Some(results.flatten()))
}

/// Which part of a scan each of its body's values goes to.
struct Split {
    /// The scan, with the terms that leave its sums as its last per-step outputs.
    scan: Scan,
    /// The carry that each of those is added to.
    owners: Vec<usize>,
    /// What differs from step to step.
    varying: ValueSet,
    /// What cannot be computed before the loop.
    recurrent: ValueSet,
    before: ValueSet,
    after: ValueSet,
}

impl Split {
    fn is_before(&self, node: &Node) -> bool {
        self.varying.has(node) && self.before.has(node)
    }

    fn is_after(&self, node: &Node) -> bool {
        self.after.has(node)
    }

    fn is_batched(&self, node: &Node) -> bool {
        self.is_before(node) || self.is_after(node)
    }

    /// The values that pass between the recurrence and the two batched parts.
    fn bytes_per_step(&self) -> usize {
        let body = &self.scan.body;
        let part = |node: &Node| (self.is_before(node), self.is_after(node));
        let mut passed = ValueSet::new(body, []);
        for node in body.nodes() {
            let is_elsewhere =
                |&&x: &&Value| body.producer(x).is_some_and(|from| part(from) != part(node));
            passed.extend(node.operands.iter().filter(is_elsewhere).copied());
        }
        body.values().filter(|&v| passed[v] && self.varying[v]).map(|v| body.ty(v).bytes()).sum()
    }
}
