//! Computes for many steps at once what a scan's recurrence does not need step by step.
//!
//!     scan(w; h; x) { g = h + x @ w; g; log(g) }   =>   p = x @ w; gs = scan(h; p) { g = h + p; g; g }; log(gs)
//!
//! Work moves only where that pays: a product gains rows that share its weights, a function of a
//! few elements gains vector lanes, a sum of products over the steps becomes one product, or the recurrence is rid of a node that mixes its lanes. The
//! rest stays fused in the loop. A long scan runs in blocks, so that what passes between the three
//! parts stays in cache.

use rlx_ir::{AxisPair, Builder, Graph, Node, Op, ReduceOp, Result, Scan, ScanOutputs, Value};

use super::blocks::{Blocks, Run};
use super::sums::{detach_terms, is_sum, peel, wrap};
use crate::batch::{Operand, after, batch, can_batch, spread};
use crate::lanes::mixing_nodes;
use crate::rewrite::{Copier, Site, ValueSet, downstream, is_dear, is_product, upstream};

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
/// What may pass between the parts in one block: a share of a last-level cache.
const BLOCK_BYTES: usize = 2 << 20;
/// Blocks smaller than this would lose what batching gains.
const MIN_BLOCK_STEPS: usize = 16;

pub(crate) fn split_off_batches(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let Some(split) = Split::choose(scan)? else { return Ok(None) };
    let operands = scan.inputs(site.operands);
    let steps = |run: Run<'_>, out: &mut Builder| split.build(&operands.constants, run, out);
    let all = Run {
        length: scan.length,
        carries: &operands.carries,
        per_step: &operands.per_step,
        per_block: &[],
    };
    let block = (BLOCK_BYTES / split.bytes_per_step().max(1)).max(MIN_BLOCK_STEPS);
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
    fn choose(scan: &Scan) -> Result<Option<Self>> {
        if scan.length < MIN_STEPS {
            return Ok(None);
        }
        let varying_in = |scan: &Scan| {
            downstream(&scan.body, scan.body.input_values().split_off(scan.constants))
        };
        let varying = varying_in(scan);
        let (scan, owners) =
            detach_terms(scan, |term| contracts_over_steps(&scan.body, term, &varying))?;
        let (scan, body, varying) = (&scan, &*scan.body, varying_in(&scan));
        let inputs = scan.inputs(&body.input_values());
        let terms = ValueSet::new(
            body,
            body.output_values()
                .into_iter()
                .rev()
                .take(owners.len())
                .map(|term| peel(body, term, |_| false).0),
        );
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
        let is_output = ValueSet::new(body, scan.outputs(&body.output_values()).per_step);
        let core_multiplies = body.nodes().iter().any(|node| is_core(node) && is_product(node));
        let mixing = mixing_nodes(scan, is_core);
        let (mut first, mut last) = (Vec::new(), Vec::new());
        for node in body.nodes().iter().filter(|node| varying.has(node) && !is_core(node)) {
            let pays = scan.carries == 0
                || terms.has(node)
                || (!too_late.has(node) && is_output.has(node) && !too_early.has(node))
                || mixing.has(node)
                || lacks_lanes(body, node)
                || gains_rows(body, node, &varying, core_multiplies);
            if pays {
                if too_late.has(node) { &mut last } else { &mut first }.extend(&node.results);
            }
        }
        let split = Split {
            scan: scan.clone(),
            owners,
            varying,
            recurrent: too_late,
            before: upstream(body, first),
            after: downstream(body, last),
        };
        Ok(body
            .nodes()
            .iter()
            .any(|node| split.is_before(node) || split.is_after(node))
            .then_some(split))
    }

    fn is_before(&self, node: &Node) -> bool {
        self.varying.has(node) && self.before.has(node)
    }

    fn is_after(&self, node: &Node) -> bool {
        self.after.has(node)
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

    fn build(
        &self,
        constants: &[Value],
        run: Run<'_>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let Run { length, carries, per_step: xs, .. } = run;
        let (scan, body, name) = (&self.scan, &*self.scan.body, out.name());
        let inputs = scan.inputs(&body.input_values());
        let outputs = scan.outputs(&body.output_values());

        // Outside the loop, a varying value stands for all its steps.
        let mut outside = Copier::new(body, constants);
        outside.bind(&inputs.per_step, xs);
        outside.nodes(out, |node| !self.varying.has(node))?;
        self.batch_nodes(|node| self.is_before(node), length, &mut outside, out)?;

        // Views are free, so the loop takes and gives what they are views of. Nor does it give what
        // is cheap to compute again from its inputs.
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
            let is_cheap =
                node.op.is_elementwise() && !is_dear(&node.op) && !self.recurrent.has(node);
            if (node.op.is_view() || is_cheap) && wanted.has(node) && !is_outside(node.results[0]) {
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
        let (ys, terms) = outputs.per_step.split_at(outputs.per_step.len() - self.owners.len());
        let mut carries = recurrence.carries;
        for (&term, &owner) in terms.iter().zip(&self.owners) {
            let total = self.total(term, length, &outside, out)?;
            carries[owner] = out.add(carries[owner], total)?;
        }
        let ys = ys.iter().map(|&y| spread(self.operand(y, &outside), length, out));
        Ok(ScanOutputs { carries, per_step: ys.collect::<Result<_>>()? })
    }

    /// The sum of a term over the steps, which join the axes that it contracts.
    fn total(
        &self,
        term: Value,
        length: usize,
        outside: &Copier<'_>,
        out: &mut Builder,
    ) -> Result<Value> {
        let (inner, ops) = peel(&self.scan.body, term, |_| false);
        let moved = |pair: &AxisPair| AxisPair { left: pair.left + 1, right: pair.right + 1 };
        let node = self
            .scan
            .body
            .producer(inner)
            .filter(|node| self.is_before(node) || self.is_after(node));
        let total = match node.map(|node| (&node.op, outside.all(&node.operands))) {
            Some((Op::Dot { batch, contract }, operands)) => {
                let contract = after(
                    AxisPair { left: 0, right: 0 },
                    &contract.iter().map(moved).collect::<Vec<_>>(),
                );
                out.dot(
                    operands[0],
                    operands[1],
                    &batch.iter().map(moved).collect::<Vec<_>>(),
                    &contract,
                )?
            }
            Some((Op::Reduce { axes, .. }, operands)) => out.reduce(
                ReduceOp::Sum,
                operands[0],
                &after(0, &axes.iter().map(|axis| axis + 1).collect::<Vec<_>>()),
            )?,
            // The node is needed in the loop after all, which gave the term for each step.
            _ => {
                let each = spread(self.operand(term, outside), length, out)?;
                return out.reduce(ReduceOp::Sum, each, &[0]);
            }
        };
        wrap(total, &ops, out)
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

/// Whether a node is a dear function of too few elements to fill a vector.
fn lacks_lanes(body: &Graph, node: &Node) -> bool {
    is_dear(&node.op) && body.ty(node.results[0]).bytes() < FEW_LANES_BYTES
}

/// Whether a term of a sum is better added up for many steps at once: a weight's gradient, say.
fn contracts_over_steps(body: &Graph, term: Value, varying: &ValueSet) -> bool {
    let Some(node) = body.producer(peel(body, term, |_| false).0) else { return false };
    let work = match &node.op {
        Op::Dot { contract, .. } => multiply_adds(body, node, contract),
        op if is_sum(op) => body.ty(node.operands[0]).elements(),
        _ => 0,
    };
    work >= MIN_SUMMED && node.operands.iter().all(|&operand| varying[operand])
}

fn multiply_adds(body: &Graph, dot: &Node, contract: &[AxisPair]) -> usize {
    let depth = contract.iter().map(|pair| body.shape(dot.operands[0])[pair.left]);
    depth.fold(body.ty(dot.results[0]).elements(), usize::saturating_mul)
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
    !varying[weights] && !is_efficient && multiply_adds(body, node, contract) >= MIN_PRODUCT
}
