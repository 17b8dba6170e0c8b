//! Follows dependencies into and out of nested graphs, and around loops.
//!
//! The values of a graph and of all those nested in it form one network, in which a carry's next
//! value leads back to the carry. One search then finds every loop's fixed point, in linear time.

use std::ops::Range;

use rlx_ir::{Graph, Node, Op, TensorType, UnaryOp, Value};

use crate::rewrite::ValueSet;

/// What passes from operands to results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passing {
    /// Any influence, that of a condition included.
    Dependence,
    /// A derivative that may not be zero.
    Derivative,
}

/// The network of one graph. The graph's own values come first, under their own numbers.
pub(crate) struct Flow<'g> {
    graph: &'g Graph,
    passing: Passing,
    /// For each value, whether anything can pass through it.
    is_open: Vec<bool>,
    /// From where to where.
    edges: Vec<(usize, usize)>,
}

/// The numbers of a graph's inputs and outputs in the network.
struct Ends {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

impl<'g> Flow<'g> {
    pub fn new(graph: &'g Graph, passing: Passing) -> Self {
        Flow::of_loop(graph, 0..0, passing)
    }

    /// For a loop's body, whose first outputs are the next values of these inputs.
    pub fn of_loop(body: &'g Graph, carries: Range<usize>, passing: Passing) -> Self {
        let mut flow = Flow { graph: body, passing, is_open: Vec::new(), edges: Vec::new() };
        let ends = flow.add_graph(body);
        flow.join_pairs(&ends.outputs, &ends.inputs[carries]);
        flow
    }

    /// The seeds and all that they reach.
    pub fn downstream(&self, seeds: impl IntoIterator<Item = Value>) -> ValueSet {
        self.search(seeds, self.edges.iter().copied())
    }

    /// The seeds and all that reaches them.
    pub fn upstream(&self, seeds: impl IntoIterator<Item = Value>) -> ValueSet {
        self.search(seeds, self.edges.iter().map(|&(from, to)| (to, from)))
    }

    fn search(
        &self,
        seeds: impl IntoIterator<Item = Value>,
        edges: impl Iterator<Item = (usize, usize)>,
    ) -> ValueSet {
        let mut next = vec![Vec::new(); self.is_open.len()];
        edges.for_each(|(from, to)| next[from].push(to));
        let mut is_reached = vec![false; next.len()];
        let mut pending: Vec<usize> = seeds.into_iter().map(Value::index).collect();
        while let Some(value) = pending.pop() {
            if self.is_open[value] {
                is_reached[value] = true;
                pending.append(&mut next[value]);
            }
        }
        ValueSet::new(self.graph, self.graph.values().filter(|value| is_reached[value.index()]))
    }

    fn add_graph(&mut self, graph: &Graph) -> Ends {
        let first = self.is_open.len();
        let all_pass = self.passing == Passing::Dependence;
        self.is_open.extend(graph.values().map(|value| all_pass || can_vary(graph.ty(value))));
        let numbers =
            |values: &[Value]| values.iter().map(|v| first + v.index()).collect::<Vec<_>>();
        for node in graph.nodes() {
            self.add_node(node, &numbers(&node.operands), &numbers(&node.results));
        }
        Ends { inputs: numbers(&graph.input_values()), outputs: numbers(&graph.output_values()) }
    }

    fn add_node(&mut self, node: &Node, operands: &[usize], results: &[usize]) {
        let is_derivative = self.passing == Passing::Derivative;
        match &node.op {
            Op::Scan(scan) => {
                let body = self.add_call(&scan.body, operands);
                let (carries, mut given) =
                    (scan.inputs(&body.inputs).carries, scan.outputs(&body.outputs));
                self.join_pairs(&given.carries, &carries);
                given.carries = carries;
                self.join_pairs(&given.flatten(), results);
            }
            Op::While(repeat) => {
                let body = self.add_call(&repeat.body, operands);
                let condition = self.add_call(&repeat.condition, &body.inputs);
                let carries = repeat.inputs(&body.inputs).carries;
                self.join_pairs(&body.outputs, &carries);
                self.join_all(&condition.outputs, &carries);
                self.join_pairs(&carries, results);
            }
            Op::If(branch) => {
                let (condition, arguments) = operands.split_at(1);
                self.join_all(condition, results);
                for side in [&branch.then_branch, &branch.else_branch] {
                    let side = self.add_call(side, arguments);
                    self.join_pairs(&side.outputs, results);
                }
            }
            Op::Sort { .. } if is_derivative => self.join_pairs(operands, results),
            op if is_derivative && is_piecewise_constant(op) => {}
            _ => self.join_all(operands, results),
        }
    }

    fn add_call(&mut self, graph: &Graph, arguments: &[usize]) -> Ends {
        let ends = self.add_graph(graph);
        self.join_pairs(arguments, &ends.inputs);
        ends
    }

    fn join_pairs(&mut self, from: &[usize], to: &[usize]) {
        self.edges.extend(from.iter().copied().zip(to.iter().copied()));
    }

    /// By way of one more point, so that the edges are a sum and not a product.
    fn join_all(&mut self, from: &[usize], to: &[usize]) {
        let hub = self.is_open.len();
        self.is_open.push(true);
        self.edges.extend(from.iter().map(|&from| (from, hub)));
        self.edges.extend(to.iter().map(|&to| (hub, to)));
    }
}

/// Leaving out empty tensors spares every rule their special cases.
fn can_vary(ty: &TensorType) -> bool {
    ty.dtype.is_float() && ty.elements() > 0
}

fn is_piecewise_constant(op: &Op) -> bool {
    use UnaryOp::{Ceil, Floor, Round, Sign};
    matches!(op, Op::Unary(Sign | Floor | Ceil | Round) | Op::Bitcast(_))
}
