//! Gives each node to the earliest pass that can compute it.

use rlx_ir::{BinaryOp, Direction, Graph, Node, Op, Value};

use super::axes::{Axes, Role};
use super::work;
use crate::rewrite::{ValueSet, upstream};

/// The most elements of a list of integers that may have been computed from the length.
const FEW_INTEGERS: usize = 256;

/// Timeless work that takes no longer than this many steps is repeated by every block. That spares
/// it a pass of its own, which would have to be compiled.
const REPEATED_STEPS: usize = 2;

/// Each pass is compiled by itself. A stack of bidirectional layers takes one more than its layers.
const MOST_PASSES: usize = 64;

/// What a pass has to be for the nodes in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Once,
    AnyDirection,
    Directed(Direction),
}

/// When a value can first be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    pass: usize,
    /// Whether it is right only in the last block of that pass.
    is_at_end: bool,
}

/// The passes of a graph, and where each of its values is computed.
#[derive(Debug)]
pub(super) struct Order {
    pub kinds: Vec<Kind>,
    moments: Vec<Moment>,
    /// The constants that passes take as inputs, since they may differ from length to length.
    pub literals: ValueSet,
    /// What compiling computes from the other constants.
    pub fixed: ValueSet,
}

impl Order {
    /// Gives nothing if it takes too many passes.
    pub fn choose(axes: &Axes, work_per_step: usize) -> Option<Order> {
        let graph = &axes.graph;
        let literals = literals(axes);
        let mut order = Order {
            kinds: vec![Kind::AnyDirection],
            moments: vec![Moment::default(); graph.value_count()],
            fixed: folded(axes, &literals),
            literals,
        };
        let mut spare_work = work_per_step.saturating_mul(REPEATED_STEPS);
        for node in graph.nodes() {
            if order.fixed.has(node) {
                continue;
            }
            let moments = node.operands.iter().map(|operand| order.moments[operand.index()]);
            let ready = moments.max().unwrap_or_default();
            let next = ready.pass + usize::from(ready.is_at_end);
            let pass = match (axes.role(node), &node.op) {
                (Role::Timeless, op) => match spare_work.checked_sub(work::of_node(graph, node)) {
                    Some(left) if is_plain(op) => {
                        spare_work = left;
                        order.settle(node, |_| ready);
                        continue;
                    }
                    _ => order.find(ready.pass, Kind::Once)?,
                },
                (Role::Recurrence, Op::Scan(scan)) => {
                    order.find(next, Kind::Directed(scan.direction))?
                }
                _ => order.find(next, Kind::AnyDirection)?,
            };
            order.settle(node, |result| Moment { pass, is_at_end: axes.time(result).is_none() });
        }
        Some(order)
    }

    /// The pass that computes a value.
    pub fn home(&self, value: Value) -> usize {
        self.moments[value.index()].pass
    }

    fn settle(&mut self, node: &Node, moment: impl Fn(Value) -> Moment) {
        node.results.iter().for_each(|&result| self.moments[result.index()] = moment(result));
    }

    /// The first pass from `earliest` on that is, or can become, of this kind.
    fn find(&mut self, earliest: usize, wanted: Kind) -> Option<usize> {
        for (pass, kind) in self.kinds.iter_mut().enumerate().skip(earliest) {
            match (*kind, wanted) {
                (Kind::AnyDirection, Kind::Directed(_)) => *kind = wanted,
                (Kind::Directed(_), Kind::AnyDirection) => {}
                _ if *kind == wanted => {}
                _ => continue,
            }
            return Some(pass);
        }
        self.kinds.push(wanted);
        (self.kinds.len() <= MOST_PASSES).then_some(self.kinds.len() - 1)
    }
}

/// A length reaches a graph as a number, such as the divisor of a mean, as a short list of integers,
/// or as a constant that has time. Numbers that go into weights or exponents are left to be folded.
fn literals(axes: &Axes) -> ValueSet {
    let graph = &axes.graph;
    let constants = graph.nodes().iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let constants = constants.map(|node| node.results[0]);
    let is_small = |value: Value| {
        let ty = graph.ty(value);
        ty.elements() <= if ty.dtype.is_float() { 1 } else { FEW_INTEGERS }
    };
    let foldable = folded(axes, &ValueSet::new(graph, []));
    let mut weights = ValueSet::new(graph, constants.clone().filter(|&value| !is_small(value)));
    for node in graph.nodes() {
        if foldable.has(node) && weights.any(&node.operands) {
            weights.extend(node.results.iter().copied());
        }
    }
    let kept = upstream(graph, graph.values().filter(|&v| weights[v]).chain(exponents(graph)));
    ValueSet::new(graph, constants.filter(|&value| !kept[value] || axes.time(value).is_some()))
}

/// The constants that powers have as exponents.
fn exponents(graph: &Graph) -> impl Iterator<Item = Value> {
    let powers = graph.nodes().iter().filter(|node| node.op == Op::Binary(BinaryOp::Pow));
    powers.filter_map(|power| {
        let mut node = graph.producer(power.operands[1])?;
        while node.op.is_view() || matches!(node.op, Op::Convert(_)) {
            node = graph.producer(node.operands[0])?;
        }
        matches!(node.op, Op::Constant(_)).then_some(node.results[0])
    })
}

/// The timeless values that follow from the constants other than `literals`.
fn folded(axes: &Axes, literals: &ValueSet) -> ValueSet {
    let graph = &axes.graph;
    let mut folded = ValueSet::new(graph, []);
    for node in graph.nodes() {
        let is_known = axes.role(node) == Role::Timeless
            && !literals.has(node)
            && node.operands.iter().all(|&operand| folded[operand]);
        if is_known && is_plain(&node.op) {
            folded.extend(node.results.iter().copied());
        }
    }
    folded
}

/// Whether an op is neither a loop, a branch nor a user's, so that it may run on any values.
fn is_plain(op: &Op) -> bool {
    op.graphs().is_empty() && !matches!(op, Op::Custom(_))
}
