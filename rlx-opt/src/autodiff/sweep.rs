//! The gradient of a scan: one sweep, each step of which runs the body again and goes back over it.
//!
//!     scan(w; h; x) { f(w, h, x) }
//!
//!     scan_backward(w; h; x, dy; dh) { next h; h } back { the cotangents of h, w and x through f }

use std::sync::Arc;

use rlx_ir::{
    BackwardInputs, BackwardOutputs, Builder, Graph, Op, Result, Scan, ScanBackward, ScanInputs,
    ScanOutputs, TensorType, Value,
};

use super::reverse::{Tape, as_tensors, present};
use crate::flow::{Flow, Passing};
use crate::rewrite::{kept, placed};
use crate::signature::copy_inputs;

/// The cotangent of each operand, given that of each result.
pub fn pull_scan(
    scan: &Scan,
    operands: &[Value],
    wanted: &[bool],
    cotangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    let sweep = Sweep::new(scan, wanted, &present(cotangents));
    let (operands, cotangents) = (scan.inputs(operands), scan.outputs(cotangents));
    let carried = as_tensors(&cotangents.carries, &operands.carries, &sweep.needed.carries, out)?;
    let node = ScanBackward {
        forward: Scan { body: Arc::new(sweep.forward_body()?), ..scan.clone() },
        backward: Arc::new(sweep.backward_step()?),
        cotangents: carried.len(),
        sums: kept(&operands.constants, &sweep.needed.constants).len(),
        intervals: Vec::new(),
    };
    let per_step = operands.per_step.into_iter().chain(cotangents.per_step.into_iter().flatten());
    let operands = BackwardInputs {
        constants: operands.constants,
        carries: operands.carries,
        per_step: per_step.collect(),
        residuals: Vec::new(),
        cotangents: carried,
    };
    let results = node.outputs(&out.push(Op::ScanBackward(node.clone()), &operands.flatten())?);
    let pulled = ScanInputs {
        constants: placed(&sweep.needed.constants, &results.sums),
        carries: placed(&sweep.needed.carries, &results.cotangents),
        per_step: placed(&sweep.needed.per_step, &results.per_step),
    };
    Ok(pulled.flatten())
}

/// Which cotangents a sweep takes and gives.
struct Sweep<'a> {
    scan: &'a Scan,
    /// The body's inputs that lie on a path from a wanted operand to a result with a cotangent.
    needed: ScanInputs<bool>,
    /// The per-step outputs that have a cotangent.
    seeded: Vec<bool>,
}

impl<'a> Sweep<'a> {
    fn new(scan: &'a Scan, wanted: &[bool], seeded: &[bool]) -> Self {
        let (body, inputs) = (&*scan.body, scan.body.input_values());
        let carries = scan.constants..scan.constants + scan.carries;
        let flow = Flow::of_loop(body, carries, Passing::Derivative);
        // A carry's last value is the one that would enter one more step.
        let results = ScanOutputs {
            carries: scan.inputs(&inputs).carries,
            per_step: scan.outputs(&body.output_values()).per_step,
        };
        let varied = flow.downstream(kept(&inputs, wanted));
        let useful = flow.upstream(kept(&results.flatten(), seeded));
        let needed: Vec<bool> =
            inputs.iter().map(|&input| varied[input] && useful[input]).collect();
        Sweep { scan, needed: scan.inputs(&needed), seeded: scan.outputs(seeded).per_step }
    }

    /// The types of the per-step cotangents, for one step.
    fn seed_types(&self) -> Vec<TensorType> {
        let outputs = self.scan.outputs(&self.scan.body.output_values()).per_step;
        kept(&outputs, &self.seeded).iter().map(|&y| self.scan.body.ty(y).clone()).collect()
    }

    /// Gives the next carries, and the incoming ones as residuals.
    fn forward_body(&self) -> Result<Graph> {
        let (scan, mut out) = (self.scan, Builder::new());
        let inputs = copy_inputs(&scan.body, &mut out)?;
        for ty in self.seed_types() {
            out.input("", ty)?;
        }
        let carries = scan.outputs(&out.inline(&scan.body, &inputs)?).carries;
        let outputs = ScanOutputs { carries, per_step: scan.inputs(&inputs).carries };
        out.finish(outputs.flatten().into_iter().map(|output| ("", output)))
    }

    fn backward_step(&self) -> Result<Graph> {
        let (scan, needed, body) = (self.scan, &self.needed, &*self.scan.body);
        let mut out = Builder::new();
        let mut declare = |types: Vec<TensorType>| -> Result<Vec<Value>> {
            types.into_iter().map(|ty| out.input("", ty)).collect()
        };
        let originals = scan.inputs(&body.input_values());
        let types = |values: &[Value]| values.iter().map(|&value| body.ty(value).clone()).collect();
        // In the order of `BackwardInputs`.
        let constants = declare(types(&originals.constants))?;
        let per_step = declare(types(&originals.per_step))?;
        let per_step_seeds = declare(self.seed_types())?;
        let carries = declare(types(&originals.carries))?;
        let carried = declare(types(&kept(&originals.carries, &needed.carries)))?;

        let inputs = ScanInputs { constants, carries, per_step };
        let seeds = ScanOutputs {
            carries: placed(&needed.carries, &carried),
            per_step: placed(&self.seeded, &per_step_seeds),
        };
        let tape =
            Tape::record(body, &inputs.clone().flatten(), &needed.clone().flatten(), &mut out)?;
        let pulled = scan.inputs(&tape.pull_back(&seeds.flatten(), &mut out)?);
        let outputs = BackwardOutputs {
            cotangents: as_tensors(&pulled.carries, &inputs.carries, &needed.carries, &mut out)?,
            sums: as_tensors(&pulled.constants, &inputs.constants, &needed.constants, &mut out)?,
            per_step: as_tensors(&pulled.per_step, &inputs.per_step, &needed.per_step, &mut out)?,
        };
        out.finish(outputs.flatten().into_iter().map(|output| ("", output)))
    }
}
