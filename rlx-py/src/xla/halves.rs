//! Cuts a function and its pullback into two graphs, so that XLA can compute the cotangents between
//! them and each loop still goes forward only once.
//!
//!     (x, dy) -> (y, dx)   =>   x -> (y, saved);  (x, dy, saved) -> dx
//!
//! What is saved is what the compiler would choose for the whole graph: residuals or checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use rlx::ir::{Error, Node, Result};
use rlx::{Builder, Graph, Op, Value};

pub struct Halves {
    /// It gives the function's outputs first.
    pub forward: Graph,
    pub backward: Graph,
    /// The outputs of `forward` that `backward` takes, after all of the whole graph's inputs.
    pub saved: Vec<usize>,
}

/// The first `inputs` and `outputs` of `whole` are the function's own.
pub fn cut(whole: &Graph, inputs: usize, outputs: usize) -> rlx::Result<Halves> {
    let whole = rlx::optimize(&rlx::choose_checkpoints(whole)?)?;
    let (all_inputs, all_outputs) = (whole.input_values(), whole.output_values());
    let parts = all_inputs.split_at_checked(inputs).zip(all_outputs.split_at_checked(outputs));
    let Some(((inputs, cotangents), (outputs, gradients))) = parts else {
        let problem = format!("expected at least {inputs} inputs and {outputs} outputs");
        return Err(Error::Invalid(problem).into());
    };

    let mut late: BTreeSet<Value> = cotangents.iter().copied().collect();
    let mut from_forward_loops = BTreeSet::new();
    for node in whole.nodes() {
        if node.operands.iter().any(|operand| late.contains(operand)) {
            late.extend(&node.results);
        } else if !node.op.graphs().is_empty() {
            from_forward_loops.extend(&node.results);
        }
    }
    // All else that the gradients need is views and invariants, which are cheaper to compute again.
    let needed = upstream(&whole, gradients, &from_forward_loops);
    let saved: Vec<Value> = from_forward_loops.intersection(&needed).copied().collect();

    let mut given: Vec<Value> = outputs.iter().map(|&y| before_joining(&whole, y)).collect();
    let mut place_of = |&value: &Value| {
        given.iter().position(|&output| output == value).unwrap_or_else(|| {
            given.push(value);
            given.len() - 1
        })
    };
    let places = saved.iter().map(&mut place_of).collect();
    Ok(Halves {
        forward: between(&whole, inputs, &given)?,
        backward: between(&whole, &[&all_inputs[..], &saved].concat(), gradients)?,
        saved: places,
    })
}

/// The part of a concatenation that a value cuts out again, or else the value.
///
/// Per-step outputs that also serve as saved carries have this form, and are then written only once.
fn before_joining(graph: &Graph, value: Value) -> Value {
    let part = || {
        let Node { op: Op::Slice { ranges }, operands, .. } = graph.producer(value)? else {
            return None;
        };
        let Node { op: Op::Concat { axis: 0 }, operands: parts, .. } =
            graph.producer(operands[0])?
        else {
            return None;
        };
        let mut start = 0;
        parts.iter().copied().find(|&part| {
            let begins_here = ranges[0].start == start && ranges[0].step == 1;
            start += graph.shape(part)[0];
            begins_here && graph.shape(part) == graph.shape(value)
        })
    };
    part().unwrap_or(value)
}

/// `outputs` and all that they are computed from, as far back as `known`.
fn upstream(graph: &Graph, outputs: &[Value], known: &BTreeSet<Value>) -> BTreeSet<Value> {
    let mut needed: BTreeSet<Value> = outputs.iter().copied().collect();
    for node in graph.nodes().iter().rev() {
        if node.results.iter().any(|result| needed.contains(result) && !known.contains(result)) {
            needed.extend(&node.operands);
        }
    }
    needed
}

/// The graph that computes some of a graph's values from others.
pub fn between(graph: &Graph, inputs: &[Value], outputs: &[Value]) -> Result<Graph> {
    let (mut out, mut copies) = (Builder::new(), BTreeMap::new());
    for (place, &input) in inputs.iter().enumerate() {
        copies.insert(input, out.input(&format!("x{place}"), graph.ty(input).clone())?);
    }
    let needed = upstream(graph, outputs, &inputs.iter().copied().collect());
    for node in graph.nodes() {
        if node.results.iter().any(|y| needed.contains(y) && !copies.contains_key(y)) {
            let operands: Vec<Value> = node.operands.iter().map(|x| copies[x]).collect();
            out.set_name(node.name.clone());
            copies.extend(node.results.iter().copied().zip(out.push(node.op.clone(), &operands)?));
        }
    }
    out.finish(outputs.iter().enumerate().map(|(place, y)| (format!("y{place}"), copies[y])))
}
