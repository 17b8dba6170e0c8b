//! Rebuilds a scan so that it records what its sweep needs, and the sweep so that it takes that.

use std::sync::Arc;

use rlx_ir::{Builder, Graph, Op, Result, Scan, ScanBackward, ScanInputs, ScanOutputs, Value};

use super::record::record_values;
use super::strategy::Strategy;
use super::twin::Twin;
use crate::expand::{in_other_order, record_checkpoints};
use crate::rewrite::{Copier, ValueSet, finish_body, upstream};

/// A sweep, and the scan that records for it.
pub(super) struct Link {
    pub sweep: ScanBackward,
    pub twin: Twin,
    pub strategy: Strategy,
    /// The residuals or the checkpoints, once the scan is built.
    pub recorded: Option<Vec<Value>>,
}

impl Link {
    /// Builds the scan.
    pub fn record(&mut self, operands: &[Value], out: &mut Builder) -> Result<ScanOutputs<Value>> {
        let scan = &self.twin.scan;
        let (results, recorded) = match self.strategy.intervals.first() {
            Some(&interval) => {
                let (results, checkpoints) =
                    record_checkpoints(scan, &scan.inputs(operands), interval, out)?;
                (results, in_other_order(&checkpoints, scan.direction, out)?)
            }
            None => record_values(scan, operands, &self.residuals(), out)?,
        };
        self.recorded = Some(recorded);
        Ok(results)
    }

    /// Builds the sweep.
    pub fn sweep(&self, operands: &[Value], out: &mut Builder) -> Result<Vec<Value>> {
        let mut operands = self.sweep.inputs(operands);
        let recorded = self.recorded.clone().expect("the scan comes before its sweep");
        let body = if self.strategy.intervals.is_empty() {
            operands.carries.clear();
            operands.per_step.extend(recorded);
            self.idle_step()?
        } else {
            operands.carries = recorded;
            self.recomputing_step()?
        };
        let sweep = ScanBackward {
            forward: Scan {
                body: Arc::new(body),
                carries: operands.carries.len(),
                ..self.sweep.forward.clone()
            },
            backward: Arc::new(self.step_back()?),
            intervals: self.strategy.intervals.clone(),
            ..self.sweep.clone()
        };
        out.push(Op::ScanBackward(sweep), &operands.flatten())
    }

    /// The values of the scan's body that the step back takes in place of its own.
    fn residuals(&self) -> Vec<Value> {
        self.strategy.saved.iter().filter_map(|&value| self.twin.same(value)).collect()
    }

    /// A forward step that does nothing, since what was stored comes as more per-step inputs.
    fn idle_step(&self) -> Result<Graph> {
        let (forward, mut out) = (&self.sweep.forward, Builder::new());
        let inputs =
            ScanInputs { carries: Vec::new(), ..forward.inputs(&forward.body.input_values()) };
        declare(&forward.body, &inputs.flatten(), &mut out)?;
        declare(&self.sweep.backward, &self.strategy.saved, &mut out)?;
        finish_body(out, Vec::new())
    }

    /// The scan's step, giving its carries and the residuals, from the sweep's own operands.
    fn recomputing_step(&self) -> Result<Graph> {
        let (scan, forward, mut out) = (&self.twin.scan, &*self.sweep.forward.body, Builder::new());
        let inputs = declare(forward, &forward.input_values(), &mut out)?;
        let mut copy = Copier::new(&scan.body, &[]);
        for (input, source) in scan.body.input_values().into_iter().zip(&self.twin.sources) {
            copy.bind(&[input], source.map(|position| inputs[position]).as_slice());
        }
        let outputs = [scan.outputs(&scan.body.output_values()).carries, self.residuals()].concat();
        let needed = upstream(&scan.body, outputs.iter().copied());
        copy.nodes(&mut out, |node| needed.has(node))?;
        finish_body(out, copy.all(&outputs))
    }

    /// The step back, with the saved values as its residuals.
    fn step_back(&self) -> Result<Graph> {
        let (graph, mut out) = (&*self.sweep.backward, Builder::new());
        let mut inputs = self.sweep.step_inputs(&graph.input_values());
        inputs.residuals.clone_from(&self.strategy.saved);
        let (inputs, mut copy) = (inputs.flatten(), Copier::new(graph, &[]));
        copy.bind(&inputs, &declare(graph, &inputs, &mut out)?);

        let (given, mut needed) =
            (ValueSet::new(graph, inputs), ValueSet::new(graph, graph.output_values()));
        for node in graph.nodes().iter().rev().filter(|node| !given.has(node)) {
            if needed.has(node) {
                needed.extend(node.operands.iter().copied());
            }
        }
        copy.nodes(&mut out, |node| needed.has(node) && !given.has(node))?;
        copy.finish(out)
    }
}

/// Adds an input with the type of each of a graph's values.
fn declare(graph: &Graph, values: &[Value], out: &mut Builder) -> Result<Vec<Value>> {
    values.iter().map(|&value| out.input("", graph.ty(value).clone())).collect()
}
