//! Chooses which forward values a step back is given, and which it computes again: a minimum cut.
//!
//! Each value has two vertices, "needed" and "computed". A value that is needed and not computed is
//! saved, at the price of its bytes. One that is computed has the price of its op, and needs its
//! operands. The source needs the outputs, and the sink forbids computing the old residuals.

use petgraph::algo::maximum_flow::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, EdgeRef, Walker};
use rlx_ir::{CompareOp, Graph, Node, Op, ReduceOp, ScanBackward, Value};
use rustc_hash::FxHashSet;

use super::twin::Twin;
use crate::rewrite::{ValueSet, downstream, is_dear, is_product};

/// Prices are in sixteenths of a cycle.
const SCALE: f64 = 16.0;
const FORBIDDEN: u64 = 1 << 52;
const VECTOR_BYTES: usize = 64;

type Network = DiGraph<(), u64>;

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

    let (source, sink) = (NodeIndex::new(0), NodeIndex::new(1));
    let needed = |value: Value| NodeIndex::new(2 * value.index() + 2);
    let computed = |value: Value| NodeIndex::new(2 * value.index() + 3);
    let mut edges: Vec<_> =
        graph.output_values().into_iter().map(|y| (source, needed(y), FORBIDDEN)).collect();
    for value in graph.values().filter(|&value| varying[value]) {
        // The 1 breaks ties in favour of fewer values.
        let saving =
            if can_save(value) { scaled(bytes(value) as f64 * price) + 1 } else { FORBIDDEN };
        edges.push((needed(value), computed(value), saving));
        if let Some(node) = graph.producer(value) {
            edges.push((
                computed(value),
                sink,
                scaled(cycles(graph, node) / node.results.len() as f64),
            ));
            edges.extend(node.operands.iter().map(|&x| (computed(value), needed(x), FORBIDDEN)));
        } else if residuals[value] {
            edges.push((computed(value), sink, FORBIDDEN));
        }
    }
    // This one makes sure that both ends exist.
    edges.push((source, sink, 0));

    let (total, near_side) = minimum_cut(&Network::from_edges(edges), source, sink);
    let is_saved = |&value: &Value| {
        varying[value]
            && near_side.contains(&needed(value))
            && !near_side.contains(&computed(value))
    };
    let saved: Vec<Value> = graph.values().filter(is_saved).collect();
    Cut {
        bytes: saved.iter().map(|&value| bytes(value)).sum(),
        saved,
        cycles: total as f64 / SCALE,
    }
}

/// The capacity of the cut, and the vertices on the source's side of it.
fn minimum_cut(
    network: &Network,
    source: NodeIndex,
    sink: NodeIndex,
) -> (u64, FxHashSet<NodeIndex>) {
    let (total, flows) = dinics(network, source, sink);
    let mut slack = network.filter_map(|_, _| Some(()), |_, _| None::<()>);
    for edge in network.edge_references() {
        let flow = flows[edge.id().index()];
        if flow < *edge.weight() {
            slack.add_edge(edge.source(), edge.target(), ());
        }
        if flow > 0 {
            slack.add_edge(edge.target(), edge.source(), ());
        }
    }
    (total, Bfs::new(&slack, source).iter(&slack).collect())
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
    let left = || graph.shape(node.operands[0]);
    0.5 * match &node.op {
        op if op.is_view() => 0.0,
        op if is_dear(op) => 12.0 * results,
        Op::Dot { contract, .. } => {
            results * contract.iter().map(|pair| left()[pair.left] as f64).product::<f64>()
        }
        Op::Convolution { .. } => {
            results * graph.shape(node.operands[1])[1..].iter().product::<usize>() as f64
        }
        Op::Reduce { .. } => vectors(&node.operands[0]),
        Op::Scan(scan) => 2.0 * scan.length as f64 * whole(&scan.body),
        op => results + 2.0 * op.graphs().into_iter().map(|nested| whole(nested)).sum::<f64>(),
    }
}
