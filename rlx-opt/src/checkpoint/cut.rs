//! Chooses which forward values a step back is given, and which it computes again: a minimum cut.
//!
//! Each value has two vertices, "needed" and "computed". A value that is needed and not computed is
//! saved, at the price of its bytes. One that is computed has the price of its op, and needs its
//! operands. The source needs the outputs, and the sink forbids computing the old residuals.
//!
//! A maximum flow takes quadratic time, so a very large step is cut a window of values at a time,
//! last first. A window takes an earlier value to cost what saving it would.

use std::collections::BTreeSet;

use rlx_ir::{CompareOp, Graph, Node, Op, ReduceOp, ScanBackward, Value};
use rustc_hash::FxHashSet;

use super::twin::Twin;
use crate::minimum_cut;
use crate::rewrite::{ValueSet, downstream, is_dear, is_product};

/// Prices are in sixteenths of a cycle.
const SCALE: f64 = 16.0;
const FORBIDDEN: u64 = 1 << 52;
const VECTOR_BYTES: usize = 64;
/// A step with more varying values than this takes over 15 ms to cut exactly.
const EXACT_VALUES: usize = 1024;
const WINDOW_VALUES: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Vertex {
    Source,
    Sink,
    Needed(Value),
    Computed(Value),
}

/// From, to, and the capacity.
type Edge = (Vertex, Vertex, u64);

/// The two ways to have a value.
struct Prices {
    saving: u64,
    computing: u64,
}

/// What a step back is given, and its cost.
pub(super) struct Cut {
    pub saved: Vec<Value>,
    /// The bytes of one step that are stored for the sweep alone.
    pub bytes: usize,
    /// The cycles of one step: the saved bytes at their price, and all that is computed.
    pub cycles: f64,
}

/// `price` is in cycles a byte. The values that are `stored_anyway` are free.
pub(super) fn cheapest(
    sweep: &ScanBackward,
    twin: &Twin,
    stored_anyway: &[Value],
    price: f64,
) -> Cut {
    let graph = &*sweep.backward;
    let inputs = sweep.step_inputs(&graph.input_values());
    let varying =
        downstream(graph, [inputs.per_step, inputs.residuals.clone(), inputs.cotangents].concat());
    let recurrent = downstream(graph, inputs.residuals.clone());
    let (residuals, exact) = (ValueSet::new(graph, inputs.residuals), compared_extremes(graph));
    let stored_anyway: FxHashSet<&Value> = stored_anyway.iter().collect();
    let bytes = |value: Value| {
        let is_free = twin.same(value).is_some_and(|same| stored_anyway.contains(&same));
        if is_free { 0 } else { graph.ty(value).bytes() }
    };
    let can_save = |value: Value| {
        let Some(node) = graph.producer(value) else { return residuals[value] };
        // What needs no carry is computed across many steps at once, so only a product is dear.
        let is_worth_it = !node.op.is_view() && (recurrent[value] || is_product(node));
        is_worth_it && node.results.len() == 1 && twin.same(value).is_some() && !exact[value]
    };
    let scaled = |cycles: f64| ((cycles * SCALE) as u64).min(FORBIDDEN >> 16);

    let prices = |value: Value| Prices {
        // The 1 breaks ties in favour of fewer values.
        saving: if can_save(value) { scaled(bytes(value) as f64 * price) + 1 } else { FORBIDDEN },
        computing: match graph.producer(value) {
            Some(node) => scaled(cycles(graph, node) / node.results.len() as f64),
            None if residuals[value] => FORBIDDEN,
            None => 0,
        },
    };

    let candidates: Vec<Value> = graph.values().filter(|&value| varying[value]).collect();
    let mut needed = ValueSet::new(graph, graph.output_values());
    let (mut saved, mut total) = (Vec::new(), 0.0);
    let width = if candidates.len() <= EXACT_VALUES { EXACT_VALUES } else { WINDOW_VALUES };
    for window in candidates.rchunks(width) {
        let edges = network(graph, window, &needed, &varying, prices);
        let near_side = minimum_cut(&edges, Vertex::Source, Vertex::Sink);
        for &value in window.iter().rev().filter(|&&v| near_side.contains(&Vertex::Needed(v))) {
            if near_side.contains(&Vertex::Computed(value)) {
                needed.extend(operands(graph, value));
                total += prices(value).computing as f64;
            } else {
                saved.push(value);
                total += prices(value).saving as f64;
            }
        }
    }
    saved.reverse();
    Cut { bytes: saved.iter().map(|&value| bytes(value)).sum(), saved, cycles: total / SCALE }
}

fn operands(graph: &Graph, value: Value) -> impl Iterator<Item = Value> {
    graph.producer(value).into_iter().flat_map(|node| node.operands.iter().copied())
}

/// The edges for a window of varying values, of which later ones need those that are `needed`.
fn network(
    graph: &Graph,
    window: &[Value],
    needed: &ValueSet,
    varying: &ValueSet,
    prices: impl Fn(Value) -> Prices,
) -> Vec<Edge> {
    use Vertex::*;
    let (mut edges, mut earlier) = (Vec::new(), BTreeSet::new());
    for &value in window {
        let Prices { saving, computing } = prices(value);
        edges.extend(needed[value].then_some((Source, Needed(value), FORBIDDEN)));
        edges
            .extend([(Needed(value), Computed(value), saving), (Computed(value), Sink, computing)]);
        for operand in operands(graph, value).filter(|&operand| varying[operand]) {
            edges.push((Computed(value), Needed(operand), FORBIDDEN));
            earlier.extend((operand < window[0] && !needed[operand]).then_some(operand));
        }
    }
    let savings = earlier.into_iter().map(|value| (Needed(value), Sink, prices(value).saving));
    edges.extend(savings.filter(|&(_, _, saving)| saving < FORBIDDEN));
    edges
}

/// The maxima and minima that are compared for equality, to find where they came from. Such a value
/// must be computed from the very numbers that it is compared with, which a saved one may not be.
fn compared_extremes(graph: &Graph) -> ValueSet {
    let mut compared = ValueSet::new(graph, []);
    let mut extremes = ValueSet::new(graph, []);
    for node in graph.nodes().iter().rev() {
        match node.op {
            Op::Compare(CompareOp::Eq | CompareOp::Ne) => {
                compared.extend(node.operands.iter().copied())
            }
            _ if !compared.has(node) => {}
            Op::Reduce { op, .. }
            | Op::WindowReduce { op, .. }
            | Op::Scatter { combine: Some(op), .. }
            | Op::Cumulative { op, .. } => {
                extremes.extend(
                    node.results
                        .iter()
                        .copied()
                        .filter(|_| matches!(op, ReduceOp::Max | ReduceOp::Min)),
                );
            }
            _ if node.op.is_view() || matches!(node.op, Op::Gather { .. } | Op::Pad { .. }) => {
                compared.extend([node.operands[0]])
            }
            _ => {}
        }
    }
    extremes
}

/// About how long a node takes on a core that does two vector operations a cycle.
pub(super) fn cycles(graph: &Graph, node: &Node) -> f64 {
    let vectors = |value: &Value| graph.ty(*value).bytes().div_ceil(VECTOR_BYTES) as f64;
    let results: f64 = node.results.iter().map(vectors).sum();
    let whole =
        |nested: &Graph| nested.nodes().iter().map(|node| cycles(nested, node)).sum::<f64>();
    0.5 * match &node.op {
        op if op.is_view() => 0.0,
        op if is_dear(op) => 12.0 * results,
        Op::Dot { .. } | Op::Convolution { .. } => results * graph.reduced_terms(node) as f64,
        Op::Reduce { .. } => vectors(&node.operands[0]),
        Op::Scan(scan) => 2.0 * scan.length as f64 * whole(&scan.body),
        op => results + 2.0 * op.graphs().into_iter().map(|nested| whole(nested)).sum::<f64>(),
    }
}
