//! Builds the three parts of a split scan, for one block of steps.

use rlx_ir::{AxisPair, Builder, Node, Op, ReduceOp, Result, ScanOutputs, Value};

use super::Split;
use crate::batch::{Operand, after, batch, spread};
use crate::loops::Run;
use crate::loops::sums::{peel, wrap};
use crate::rewrite::{Copier, ValueSet, is_dear};

/// A view of less than one part in so many is given for itself. The gates of a cell, which together
/// make up what they are views of, are wider.
const NARROW_VIEW: usize = 8;

impl Split {
    pub(super) fn build(
        &self,
        constants: &[Value],
        run: Run<'_>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let (scan, body, name) = (&self.scan, &*self.scan.body, out.name());
        let inputs = scan.inputs(&body.input_values());
        let outputs = scan.outputs(&body.output_values());
        let (taken, (given, late)) = (self.taken(), self.given());

        // Outside the loop, a varying value stands for all its steps.
        let mut outside = Copier::new(body, constants);
        outside.bind(&inputs.per_step, run.per_step);
        outside.nodes(out, |node| !self.varying.has(node))?;
        self.batch_nodes(|node| self.is_before(node), run.length, &mut outside, out)?;

        let step = |out: &mut Builder, carries: &[Value], xs: &[Value]| {
            let mut inside = Copier::new(body, constants);
            inside.bind(&inputs.carries, carries);
            inside.bind(&taken, xs);
            inside.nodes(out, |node| !self.is_taken(node) && !self.is_after(node))?;
            Ok(ScanOutputs { carries: inside.all(&outputs.carries), per_step: inside.all(&given) })
        };
        out.set_name(name.clone());
        let recurrence =
            out.scan_with(run.length, scan.direction, run.carries, &outside.all(&taken), step)?;
        outside.bind(&given, &recurrence.per_step);
        self.batch_nodes(|node| late.has(node), run.length, &mut outside, out)?;

        out.set_name(name);
        let (ys, terms) = outputs.per_step.split_at(outputs.per_step.len() - self.owners.len());
        let mut carries = recurrence.carries;
        for (&term, &owner) in terms.iter().zip(&self.owners) {
            let total = self.total(term, run.length, &outside, out)?;
            carries[owner] = out.add(carries[owner], total)?;
        }
        let ys = ys.iter().map(|&y| spread(self.operand(y, &outside), run.length, out));
        Ok(ScanOutputs { carries, per_step: ys.collect::<Result<_>>()? })
    }

    /// Views are free, so the recurrence takes what they are views of.
    fn is_taken(&self, node: &Node) -> bool {
        self.is_before(node) && !node.op.is_view()
    }

    /// The recurrence's per-step inputs. Those that it does not read are pruned later.
    fn taken(&self) -> Vec<Value> {
        let body = &self.scan.body;
        let mut taken = self.scan.inputs(&body.input_values()).per_step;
        taken.extend(
            body.nodes().iter().filter(|node| self.is_taken(node)).flat_map(|node| &node.results),
        );
        taken
    }

    /// The recurrence's per-step outputs, and all that is computed after it. That includes the views
    /// of those outputs, and what is cheap to compute again from the scan's inputs.
    fn given(&self) -> (Vec<Value>, ValueSet) {
        let body = &*self.scan.body;
        let xs = ValueSet::new(body, self.scan.inputs(&body.input_values()).per_step);
        let is_outside = |value: Value| {
            !self.varying[value]
                || xs[value]
                || body.producer(value).is_some_and(|node| self.is_batched(node))
        };
        let mut wanted = ValueSet::new(body, self.scan.outputs(&body.output_values()).per_step);
        let mut late = self.after.clone();
        for node in body.nodes().iter().rev() {
            let is_cheap =
                node.op.is_elementwise() && !is_dear(&node.op) && !self.recurrent.has(node);
            let elements = |values: &[Value]| body.ty(values[0]).elements();
            let is_wide_view = node.op.is_view()
                && elements(&node.results) >= elements(&node.operands) / NARROW_VIEW;
            if (is_wide_view || is_cheap) && wanted.has(node) && !is_outside(node.results[0]) {
                late.extend(node.results.iter().copied());
            }
            if late.has(node) {
                wanted.extend(node.operands.iter().copied());
            }
        }
        (
            body.values()
                .filter(|&value| wanted[value] && !late[value] && !is_outside(value))
                .collect(),
            late,
        )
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
        let moved = |pairs: &[AxisPair]| -> Vec<AxisPair> {
            pairs
                .iter()
                .map(|pair| AxisPair { left: pair.left + 1, right: pair.right + 1 })
                .collect()
        };
        let node = self.scan.body.producer(inner).filter(|node| self.is_batched(node));
        let total = match node.map(|node| (&node.op, outside.all(&node.operands))) {
            Some((Op::Dot { batch, contract }, operands)) => {
                let contract = after(AxisPair { left: 0, right: 0 }, &moved(contract));
                out.dot(operands[0], operands[1], &moved(batch), &contract)?
            }
            Some((Op::Reduce { axes, .. }, operands)) => {
                let axes: Vec<usize> = axes.iter().map(|axis| axis + 1).collect();
                out.reduce(ReduceOp::Sum, operands[0], &after(0, &axes))?
            }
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
