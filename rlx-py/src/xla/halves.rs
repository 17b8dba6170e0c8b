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
    /// It gives first, for each of the function's outputs, a tensor that has that among its rows.
    pub forward: Graph,
    /// Where each starts.
    pub first_rows: Vec<usize>,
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
        // A loop writes straight into a concatenation, where the other half would have to copy.
        let is_joined = matches!(node.op, Op::Concat { .. })
            && node.operands.iter().any(|part| from_forward_loops.contains(part));
        if node.operands.iter().any(|operand| late.contains(operand)) {
            late.extend(&node.results);
        } else if is_joined || !node.op.graphs().is_empty() {
            from_forward_loops.extend(&node.results);
        }
    }
    // All else that the gradients need is views and invariants, which are cheaper to compute again.
    let needed = upstream(&whole, gradients, &from_forward_loops);
    let saved: Vec<Value> = from_forward_loops.intersection(&needed).copied().collect();

    let (mut given, first_rows): (Vec<Value>, _) =
        outputs.iter().map(|&y| rows_of(&whole, y, &saved).unwrap_or((y, 0))).unzip();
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
        first_rows,
        saved: places,
    })
}

/// The saved value of which this one is a run of rows, and the first of those.
///
/// Per-step outputs that also serve as saved carries have this form, and are then written only once.
fn rows_of(graph: &Graph, value: Value, saved: &[Value]) -> Option<(Value, usize)> {
    let Node { op: Op::Slice { ranges }, operands, .. } = graph.producer(value)? else {
        return None;
    };
    let (whole, rows) = (operands[0], ranges.first()?);
    let has_whole_rows = graph.shape(value)[1..] == graph.shape(whole)[1..];
    (saved.contains(&whole) && rows.step == 1 && has_whole_rows).then_some((whole, rows.start))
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
