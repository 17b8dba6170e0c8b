//! Computes once, with compiled kernels, what depends on large constants alone.
//!
//!     x @ concat(convert(w1), convert(w2))   =>   x @ w, where w is known
//!
//! A result that is larger than its sources is kept only if a product rereads it often. Otherwise a
//! run does better to read the small sources, such as 4-bit weights, and to decode them on the way.

use rlx_ir::{Builder, Error, Graph, Node, Op, Tensor, Value};

use crate::rewrite::{
    Copier, ValueSet, finish_body, is_product, multiply_adds, upstream, widens_integers,
};

/// A value may have this many elements, whatever it is made from.
const SMALL_ELEMENTS: usize = 1 << 20;
/// Weights of four bits become f32.
const MAX_GROWTH: usize = 8;
/// A product that uses each weight this often has time to spare for reading it.
const MIN_REUSE: usize = 8;
/// The elements that a graph may have computed beyond those that its constants account for, so that a
/// short file cannot demand hours or gigabytes here.
const SPARE_ELEMENTS: usize = 1 << 26;
/// Decoding a weight takes up to so many ops.
const OPS_PER_ELEMENT: usize = 32;

/// Replaces such values with constants, in nested graphs too. `run` gives the outputs of a graph that
/// has no inputs and no loops.
pub fn precompute<E: From<Error>>(
    graph: &Graph,
    run: &mut dyn FnMut(&Graph) -> Result<Vec<Tensor>, E>,
) -> Result<Graph, E> {
    let mut spare = SPARE_ELEMENTS;
    within(graph, &mut spare, run)
}

fn within<E: From<Error>>(
    graph: &Graph,
    spare: &mut usize,
    run: &mut dyn FnMut(&Graph) -> Result<Vec<Tensor>, E>,
) -> Result<Graph, E> {
    let chosen = choose(graph, &source_bytes(graph, spare));
    if chosen.is_empty() && graph.nodes().iter().all(|node| node.op.graphs().is_empty()) {
        return Ok(graph.clone());
    }
    let mut known: Vec<Option<Tensor>> = vec![None; graph.value_count()];
    if !chosen.is_empty() {
        let (needed, mut out) = (upstream(graph, chosen.iter().copied()), Builder::new());
        let mut copy = Copier::new(graph, &[]);
        copy.nodes(&mut out, |node| needed.has(node))?;
        for (value, tensor) in chosen.iter().zip(run(&finish_body(out, copy.all(&chosen))?)?) {
            known[value.index()] = Some(tensor);
        }
    }

    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(graph, &mut out)?;
    for node in graph.nodes() {
        let nested = node.op.graphs().into_iter().map(|nested| within(nested, spare, run));
        let mut nested = nested.collect::<Result<Vec<_>, E>>()?.into_iter();
        let op = node.op.map_graphs(|_| Ok(nested.next().expect("each was rewritten")))?;
        copy.node(&Node { op, ..node.clone() }, &mut out)?;
        for &result in &node.results {
            if let Some(tensor) = known[result.index()].take() {
                copy.bind(&[result], &[out.constant(tensor)]);
            }
        }
    }
    Ok(copy.finish(out)?)
}

/// For each value that can be computed now, the size of the constants that it comes from.
fn source_bytes(graph: &Graph, spare: &mut usize) -> Vec<Option<usize>> {
    let mut sources: Vec<Option<usize>> = vec![None; graph.value_count()];
    for node in graph.nodes() {
        let of_operands = node.operands.iter().map(|operand| sources[operand.index()]);
        let Some(of_operands) = of_operands.collect::<Option<Vec<usize>>>() else { continue };
        let bytes = match &node.op {
            Op::Constant(tensor) => {
                *spare = spare.saturating_add(tensor.ty().elements() * OPS_PER_ELEMENT);
                tensor.ty().bytes()
            }
            Op::Custom(_) | Op::Convolution { .. } | Op::WindowReduce { .. } => continue,
            op if !op.graphs().is_empty() => continue,
            Op::Concat { .. } => of_operands.into_iter().fold(0, usize::saturating_add),
            _ => of_operands.into_iter().max().unwrap_or(0),
        };
        let values = node.operands.iter().chain(&node.results);
        let elements = values.map(|&value| graph.ty(value).elements()).max().unwrap_or(0);
        let work = match &node.op {
            Op::Constant(_) => 0,
            op if op.is_view() => 0,
            Op::Dot { .. } => multiply_adds(graph, node).max(elements),
            _ => elements,
        };
        if let Some(left) = spare.checked_sub(work) {
            *spare = left;
            node.results.iter().for_each(|result| sources[result.index()] = Some(bytes));
        }
    }
    sources
}

/// The values to compute now: the last that are worth it on each way from the constants to a run.
fn choose(graph: &Graph, sources: &[Option<usize>]) -> Vec<Value> {
    let mut is_read = ValueSet::new(graph, graph.output_values());
    // The most elements of each value that one node reads, counting repeats.
    let mut reads = vec![0usize; graph.value_count()];
    let mut chosen = Vec::new();
    for node in graph.nodes().iter().rev() {
        if !is_read.has(node) {
            continue;
        }
        let is_free = node.operands.first().is_none_or(|&first| {
            node.op.is_view() || widens_integers(&node.op, graph.ty(first).dtype)
        });
        let is_worth_it = |&result: &Value| {
            let ty = graph.ty(result);
            let is_reread = reads[result.index()] / MIN_REUSE >= ty.elements();
            let growth = if is_reread { MAX_GROWTH } else { 1 };
            sources[result.index()].is_some_and(|bytes| {
                ty.elements() <= SMALL_ELEMENTS || ty.bytes() <= bytes.saturating_mul(growth)
            })
        };
        if !is_free && node.results.iter().all(is_worth_it) {
            chosen.extend(&node.results);
            continue;
        }
        let own = match &node.op {
            _ if is_product(node) => multiply_adds(graph, node),
            Op::Scan(_) | Op::ScanBackward(_) | Op::While(_) => usize::MAX,
            _ if is_free => reads[node.results[0].index()],
            _ => 0,
        };
        is_read.extend(node.operands.iter().copied());
        node.operands.iter().for_each(|x| reads[x.index()] = reads[x.index()].max(own));
    }
    chosen
}
