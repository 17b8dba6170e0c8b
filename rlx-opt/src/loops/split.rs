//! Computes for many steps at once what a scan's recurrence does not need step by step.
//!
//!     scan(w; h; x) { g = h + x @ w; g; log(g) }   =>   p = x @ w; gs = scan(h; p) { g = h + p; g; g }; log(gs)
//!
//! Work moves only where that pays: a product gains rows that share its weights, a function of a
//! few elements gains vector lanes, or the recurrence is rid of a node that mixes its lanes. The
//! rest stays fused in the loop. A long scan runs in blocks, so that what passes between the three
//! parts stays in cache.

use rlx_ir::{BinaryOp, Builder, Graph, Node, Op, Result, Scan, ScanOutputs, UnaryOp, Value};

use super::blocks::in_blocks;
use super::prune;
use crate::batch::{Operand, batch, can_batch, spread};
use crate::lanes::mixing_nodes;
use crate::rewrite::{Copier, ValueSet, downstream, everywhere, upstream};

/// Fewer steps than this fill no vector.
const MIN_STEPS: usize = 8;
/// A value below this size leaves most of a 512-bit vector empty.
const FEW_LANES_BYTES: usize = 32;
/// With fewer multiply-adds than this, a product is as fast in registers.
const MIN_PRODUCT: usize = 64;
/// A product with this many rows fills the register tiles of two threads without other steps.
const ENOUGH_ROWS: usize = 12;
/// Weights above this size would compete with the recurrence's own for a 1 MiB L2 cache.
const LARGE_WEIGHTS_BYTES: usize = 256 << 10;
/// What may pass between the parts in one block: a share of a last-level cache.
const BLOCK_BYTES: usize = 2 << 20;
/// Blocks smaller than this would lose what batching gains.
const MIN_BLOCK_STEPS: usize = 16;

/// Splits every scan into work before it, the recurrence, and work after it.
pub fn split_off_batches(graph: &Graph) -> Result<Graph> {
    let split = everywhere(graph, &mut |site, out| {
        let Op::Scan(scan) = site.op else { return Ok(None) };
        let Some(split) = Split::choose(scan) else { return Ok(None) };
        let operands = scan.inputs(site.operands);
        let steps = |length, carries: &[Value], xs: &[Value], out: &mut Builder| {
            split.build(length, &operands.constants, carries, xs, out)
        };
        let block = (BLOCK_BYTES / split.bytes_per_step().max(1)).max(MIN_BLOCK_STEPS);
        let results = if scan.length < 2 * block {
            steps(scan.length, &operands.carries, &operands.per_step, out)?
        } else {
            in_blocks(scan, &operands, even_block(scan.length, block), &steps, out)?
        };
        Ok(Some(results.flatten()))
    })?;
    everywhere(&split, &mut prune)
}

/// A block of about `most` steps that leaves none over, if there is one: that halves the code.
fn even_block(length: usize, most: usize) -> usize {
    (most / 2..=most).rev().find(|&block| length.is_multiple_of(block)).unwrap_or(most)
}

/// Which part of a scan each of its body's values goes to.
struct Split<'a> {
    scan: &'a Scan,
    /// What differs from step to step.
    varying: ValueSet,
    before: ValueSet,
    after: ValueSet,
}

impl<'a> Split<'a> {
    fn choose(scan: &'a Scan) -> Option<Self> {
        if scan.length < MIN_STEPS {
            return None;
        }
        let body = &*scan.body;
        let inputs = scan.inputs(&body.input_values());
        let varying = downstream(body, [&inputs.carries[..], &inputs.per_step].concat());
        let stuck: Vec<&Node> = (body.nodes().iter())
            .filter(|node| varying.has(node))
            .filter(|n| {
                !can_batch(&n.op, &n.operands.iter().map(|&x| varying[x]).collect::<Vec<_>>())
            })
            .collect();
        let stuck = || stuck.iter().flat_map(|node| node.results.clone());
        let next = scan.outputs(&body.output_values()).carries;
        let too_late = downstream(body, inputs.carries.iter().copied().chain(stuck()));
        let too_early = upstream(body, next.into_iter().chain(stuck()));

        let is_core = |node: &Node| too_late.has(node) && too_early.has(node);
        let core_multiplies = body.nodes().iter().any(|node| is_core(node) && is_product(node));
        let mixing = mixing_nodes(scan, is_core);
        let (mut first, mut last) = (Vec::new(), Vec::new());
        for node in body.nodes().iter().filter(|node| varying.has(node) && !is_core(node)) {
            let pays = scan.carries == 0
                || mixing.has(node)
                || lacks_lanes(body, node)
                || gains_rows(body, node, &varying, core_multiplies);
            if pays {
                if too_late.has(node) { &mut last } else { &mut first }.extend(&node.results);
            }
        }
        let split =
            Split { scan, varying, before: upstream(body, first), after: downstream(body, last) };
        body.nodes()
            .iter()
            .any(|node| split.is_before(node) || split.is_after(node))
            .then_some(split)
    }

    fn is_before(&self, node: &Node) -> bool {
        self.varying.has(node) && self.before.has(node)
    }

    fn is_after(&self, node: &Node) -> bool {
        self.after.has(node)
    }

    /// An upper estimate: the largest value in each of the two batched parts.
    fn bytes_per_step(&self) -> usize {
        let body = &self.scan.body;
        let largest = |part: &dyn Fn(&Node) -> bool| {
            let nodes = body.nodes().iter().filter(|node| part(node) && !node.op.is_view());
            let values = nodes.flat_map(|node| node.operands.iter().chain(&node.results));
            values.filter(|&&v| self.varying[v]).map(|&v| body.ty(v).bytes()).max().unwrap_or(0)
        };
        largest(&|node| self.is_before(node)) + largest(&|node| self.is_after(node))
    }

    fn build(
        &self,
        length: usize,
        constants: &[Value],
        carries: &[Value],
        xs: &[Value],
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let (scan, body, name) = (self.scan, &*self.scan.body, out.name());
        let inputs = scan.inputs(&body.input_values());
        let outputs = scan.outputs(&body.output_values());

        // Outside the loop, a varying value stands for all its steps.
        let mut outside = Copier::new(body, constants);
        outside.bind(&inputs.per_step, xs);
        outside.nodes(out, |node| !self.varying.has(node))?;
        self.batch_nodes(|node| self.is_before(node), length, &mut outside, out)?;

        // Views are free, so the loop takes and gives what they are views of.
        let is_early_view = |node: &Node| self.is_before(node) && node.op.is_view();
        let ready = body.nodes().iter().filter(|node| self.is_before(node) && !is_early_view(node));
        let mut taken = inputs.per_step.clone();
        taken.extend(ready.flat_map(|node| &node.results));
        let is_outside = |value: Value| {
            let computed =
                body.producer(value).is_some_and(|n| self.is_before(n) || self.is_after(n));
            computed || !self.varying[value] || inputs.per_step.contains(&value)
        };
        let mut wanted = ValueSet::new(body, outputs.per_step.iter().copied());
        let mut late = self.after.clone();
        for node in body.nodes().iter().rev() {
            if node.op.is_view() && wanted.has(node) && !is_outside(node.results[0]) {
                late.extend(node.results.iter().copied());
            }
            if late.has(node) {
                wanted.extend(node.operands.iter().copied());
            }
        }
        let is_given = |&value: &Value| wanted[value] && !late[value] && !is_outside(value);
        let given: Vec<Value> = body.values().filter(is_given).collect();

        out.set_name(name.clone());
        let xs = outside.all(&taken);
        let recurrence =
            out.scan_with(length, scan.direction, carries, &xs, |out, carries, xs| {
                let mut inside = Copier::new(body, constants);
                inside.bind(&inputs.carries, carries);
                inside.bind(&taken, xs);
                inside
                    .nodes(out, |n| is_early_view(n) || !(self.is_before(n) || self.is_after(n)))?;
                Ok(ScanOutputs {
                    carries: inside.all(&outputs.carries),
                    per_step: inside.all(&given),
                })
            })?;
        outside.bind(&given, &recurrence.per_step);
        self.batch_nodes(|node| late.has(node), length, &mut outside, out)?;

        out.set_name(name);
        let ys = outputs.per_step.iter().map(|&y| spread(self.operand(y, &outside), length, out));
        Ok(ScanOutputs { carries: recurrence.carries, per_step: ys.collect::<Result<_>>()? })
    }

    fn batch_nodes(
        &self,
        wanted: impl Fn(&Node) -> bool,
        length: usize,
        copy: &mut Copier<'_>,
        out: &mut Builder,
    ) -> Result<()> {
        for node in self.scan.body.nodes().iter().filter(|node| wanted(node)) {
            let operands: Vec<Operand> =
                node.operands.iter().map(|&x| self.operand(x, copy)).collect();
            out.set_name(node.name.clone());
            copy.bind(&node.results, &[batch(&node.op, &operands, length, out)?]);
        }
        Ok(())
    }

    fn operand(&self, value: Value, copy: &Copier<'_>) -> Operand {
        Operand { value: copy.get(value), batched: self.varying[value] }
    }
}

fn is_product(node: &Node) -> bool {
    matches!(node.op, Op::Dot { .. } | Op::Convolution { .. })
}

/// Whether a node is a dear function of too few elements to fill a vector.
fn lacks_lanes(body: &Graph, node: &Node) -> bool {
    use UnaryOp::*;
    let is_dear = match node.op {
        Op::Unary(op) => !matches!(op, Neg | Abs | Sign | Not | Floor | Ceil | Round),
        Op::Binary(op) => matches!(op, BinaryOp::Div | BinaryOp::Pow),
        _ => false,
    };
    is_dear && body.ty(node.results[0]).bytes() < FEW_LANES_BYTES
}

/// Whether a node is a product whose weights are better shared among many steps.
fn gains_rows(body: &Graph, node: &Node, varying: &ValueSet, core_multiplies: bool) -> bool {
    let (Op::Dot { contract, .. }, &[left, right]) = (&node.op, &node.operands[..]) else {
        return false;
    };
    let (data, weights) = if varying[left] { (left, right) } else { (right, left) };
    let depth: usize = contract.iter().map(|pair| body.shape(left)[pair.left]).product();
    let rows = body.ty(data).elements() / depth.max(1);
    let is_efficient =
        core_multiplies && rows >= ENOUGH_ROWS && body.ty(weights).bytes() <= LARGE_WEIGHTS_BYTES;
    !varying[weights] && !is_efficient && body.ty(node.results[0]).elements() * depth >= MIN_PRODUCT
}
