//! Estimates what nodes cost, in multiply-adds of a product. A core does about 50 in a nanosecond.

use rlx_ir::{Graph, Node, Op};

use super::axes::{Axes, Role};
use crate::rewrite::{is_dear, multiply_adds};

/// An element of a plain op, which unlike a multiply-add is loaded and stored.
const PLAIN: usize = 4;
/// An element of a function such as `tanh`.
const DEAR: usize = 32;
/// The wait of one step for the step before.
const STEP_LATENCY: usize = 1024;

/// It is the same at any length.
pub(super) fn per_step(axes: &Axes) -> usize {
    let grows = |node: &&Node| !matches!(axes.role(node), Role::Timeless | Role::Pick);
    let nodes = axes.graph.nodes().iter().filter(grows);
    nodes.map(|node| of_node(&axes.graph, node) / axes.length).fold(0, usize::saturating_add)
}

/// A `While` counts as one step.
pub(super) fn of_node(graph: &Graph, node: &Node) -> usize {
    let elements = graph.ty(node.results[0]).elements();
    match &node.op {
        Op::Constant(_) => 0,
        op if op.is_view() => 0,
        op if is_dear(op) => elements.saturating_mul(DEAR),
        Op::Dot { .. } | Op::Convolution { .. } => multiply_adds(graph, node),
        Op::Reduce { .. } | Op::WindowReduce { .. } => {
            graph.ty(node.operands[0]).elements().saturating_mul(PLAIN)
        }
        Op::Scan(scan) => {
            of_graph(&scan.body).saturating_add(STEP_LATENCY).saturating_mul(scan.length)
        }
        op => {
            let nested = op.graphs().into_iter().map(|graph| of_graph(graph));
            nested.fold(elements.saturating_mul(PLAIN), usize::saturating_add)
        }
    }
}

fn of_graph(graph: &Graph) -> usize {
    graph.nodes().iter().map(|node| of_node(graph, node)).fold(0, usize::saturating_add)
}
