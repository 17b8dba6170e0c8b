//! Decides which of a scan's nodes run before the recurrence, and which after it.

use rlx_ir::{Graph, Node, Op, Result, Scan, Value};

use super::Split;
use crate::Room;
use crate::batch::can_batch;
use crate::lanes::mixing_nodes;
use crate::loops::sums::{detach_terms, is_sum, peel};
use crate::rewrite::{ValueSet, downstream, is_dear, is_product, multiply_adds, upstream};

/// Fewer steps than this fill no vector.
const MIN_STEPS: usize = 8;
/// A value below this size leaves most of a 512-bit vector empty.
const FEW_LANES_BYTES: usize = 32;
/// With fewer multiply-adds than this, a product is as fast in registers.
const MIN_PRODUCT: usize = 64;
/// A term with less work than this is as fast added up in place.
const MIN_SUMMED: usize = 128;
/// A product with this many rows fills the register tiles of two threads without other steps.
const ENOUGH_ROWS: usize = 12;
/// Weights above this size would compete with the recurrence's own for a 1 MiB L2 cache.
const LARGE_WEIGHTS_BYTES: usize = 256 << 10;

impl Split {
    /// Gives nothing if all the work is best left in the loop.
    pub(super) fn choose(scan: &Scan, room: Room) -> Result<Option<Split>> {
        if scan.length < MIN_STEPS {
            return Ok(None);
        }
        let varying = varying_values(scan);
        let (scan, owners) =
            detach_terms(scan, |term| contracts_over_steps(&scan.body, term, &varying))?;
        let (body, varying) = (&*scan.body, varying_values(&scan));
        let outputs = scan.outputs(&body.output_values());

        let cannot_batch = |node: &&Node| {
            let batched: Vec<bool> = node.operands.iter().map(|&x| varying[x]).collect();
            varying.has(node) && !can_batch(&node.op, &batched)
        };
        let stuck =
            || body.nodes().iter().filter(cannot_batch).flat_map(|node| node.results.clone());
        let recurrent = downstream(body, stuck().chain(scan.inputs(&body.input_values()).carries));
        let awaited = upstream(body, stuck().chain(outputs.carries));
        let is_core = |node: &Node| recurrent.has(node) && awaited.has(node);

        let (ys, terms) = outputs.per_step.split_at(outputs.per_step.len() - owners.len());
        let terms = ValueSet::new(body, terms.iter().map(|&term| peel(body, term, |_| false).0));
        let ys = ValueSet::new(body, ys.iter().copied());
        let is_apart = |node: &Node| ys.has(node) && !recurrent.has(node) && !awaited.has(node);
        // On a GPU the recurrence needs the chip for its own weights.
        let core_multiplies = room == Room::Caches
            && body.nodes().iter().any(|node| is_core(node) && is_product(node));
        let mixing = mixing_nodes(&scan, room, is_core);
        let pays = |node: &&Node| {
            scan.carries == 0
                || terms.has(node)
                || is_apart(node)
                || mixing.has(node)
                || lacks_lanes(body, node)
                || gains_rows(body, node, &varying, core_multiplies)
        };
        let movable = body.nodes().iter().filter(|node| varying.has(node) && !is_core(node));
        let (last, first): (Vec<Value>, Vec<Value>) =
            movable.filter(pays).map(|node| node.results[0]).partition(|&value| recurrent[value]);
        if first.is_empty() && last.is_empty() {
            return Ok(None);
        }
        let (before, after) = (upstream(body, first), downstream(body, last));
        Ok(Some(Split { scan, owners, varying, recurrent, before, after }))
    }
}

fn varying_values(scan: &Scan) -> ValueSet {
    downstream(&scan.body, scan.body.input_values().split_off(scan.constants))
}

/// Whether a node is a dear function of too few elements to fill a vector.
fn lacks_lanes(body: &Graph, node: &Node) -> bool {
    is_dear(&node.op) && body.ty(node.results[0]).bytes() < FEW_LANES_BYTES
}

/// Whether a term of a sum is better added up for many steps at once: a weight's gradient, say.
fn contracts_over_steps(body: &Graph, term: Value, varying: &ValueSet) -> bool {
    let Some(node) = body.producer(peel(body, term, |_| false).0) else { return false };
    let work = match &node.op {
        Op::Dot { .. } => multiply_adds(body, node),
        op if is_sum(op) => body.ty(node.operands[0]).elements(),
        _ => 0,
    };
    work >= MIN_SUMMED && node.operands.iter().all(|&operand| varying[operand])
}

/// Whether a node is a product whose weights are better shared among many steps.
fn gains_rows(body: &Graph, node: &Node, varying: &ValueSet, core_multiplies: bool) -> bool {
    let (Op::Dot { .. }, &[left, right]) = (&node.op, &node.operands[..]) else {
        return false;
    };
    let (data, weights) = if varying[left] { (left, right) } else { (right, left) };
    let rows = body.ty(data).elements() / body.reduced_terms(node).max(1);
    let is_efficient =
        core_multiplies && rows >= ENOUGH_ROWS && body.ty(weights).bytes() <= LARGE_WEIGHTS_BYTES;
    !varying[weights] && !is_efficient && multiply_adds(body, node) >= MIN_PRODUCT
}
