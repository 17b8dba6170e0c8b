//! Drops the constants and per-step inputs that a backward sweep does not read, so that a host op
//! does not fetch them.
//!
//!     scan_backward(w, b; ; x, saved) { f(w, saved) }   =>   scan_backward(w; ; saved) { f(w, saved) }

use std::sync::Arc;

use rlx_ir::{Builder, Graph, Op, Result, Scan, ScanBackward, Value};

use crate::rewrite::{Copier, Site, ValueSet, upstream};

pub(crate) fn prune_sweep(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::ScanBackward(sweep) = site.op else { return Ok(None) };
    let (forward, backward) = (&*sweep.forward.body, &*sweep.backward);
    let (ahead, back) = (
        sweep.forward.inputs(&forward.input_values()),
        sweep.step_inputs(&backward.input_values()),
    );
    let (read_ahead, read_back) =
        (upstream(forward, forward.output_values()), upstream(backward, backward.output_values()));
    // Each is an input of the forward step, and the same input of the step back.
    let shared = ahead
        .constants
        .iter()
        .zip(&back.constants)
        .chain(ahead.per_step.iter().zip(&back.per_step));
    let (unread_ahead, unread_back): (Vec<Value>, Vec<Value>) =
        shared.filter(|&(&a, &b)| !read_ahead[a] && !read_back[b]).unzip();
    if unread_ahead.is_empty() {
        return Ok(None);
    }

    let (unread_ahead, unread_back) =
        (ValueSet::new(forward, unread_ahead), ValueSet::new(backward, unread_back));
    let inputs = forward.input_values();
    let is_read = |&(position, _): &(usize, &Value)| {
        inputs.get(position).is_none_or(|&input| !unread_ahead[input])
    };
    let operands: Vec<Value> =
        site.operands.iter().enumerate().filter(is_read).map(|operand| *operand.1).collect();
    let forward = Scan {
        body: without_inputs(forward, &unread_ahead)?,
        constants: ahead.constants.iter().filter(|&&constant| !unread_ahead[constant]).count(),
        ..sweep.forward.clone()
    };
    let sweep = ScanBackward {
        forward,
        backward: without_inputs(backward, &unread_back)?,
        ..sweep.clone()
    };
    out.push(Op::ScanBackward(sweep), &operands).map(Some)
}

fn without_inputs(graph: &Graph, unread: &ValueSet) -> Result<Arc<Graph>> {
    let (mut out, mut copy) = (Builder::new(), Copier::new(graph, &[]));
    for port in graph.inputs().iter().filter(|port| !unread[port.value]) {
        copy.bind(&[port.value], &[out.input(&port.name, graph.ty(port.value).clone())?]);
    }
    copy.nodes(&mut out, |_| true)?;
    copy.finish(out).map(Arc::new)
}
