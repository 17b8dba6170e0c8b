//! Unites the axes that an index passes through unchanged, in a graph and the graphs nested in it.

use rlx_ir::{Graph, Node, Op, Scan, Value};

use super::links::{Axis, links};

/// The numbers of one graph's axes.
pub(super) struct Numbering {
    /// For each value, the number of its first axis.
    first: Vec<usize>,
    /// For each node, the numbering of each of its nested graphs.
    pub nested: Vec<Vec<Numbering>>,
}

impl Numbering {
    pub fn of(&self, (value, axis): Axis) -> usize {
        self.first[value.index()] + axis
    }
}

/// Disjoint sets of axes. A set is *mixed* if somewhere one of its indices meets another.
#[derive(Default)]
pub(super) struct Classes {
    parents: Vec<usize>,
    mixed: Vec<usize>,
    /// The axes of each value, which must all be in different classes.
    values: Vec<std::ops::Range<usize>>,
}

impl Classes {
    /// The classes of a scan's body, from its carries and the nodes that pass a test.
    pub fn of_scan(scan: &Scan, wanted: &dyn Fn(&Node) -> bool) -> (Classes, Numbering) {
        let mut classes = Classes::default();
        let numbering = classes.add(&scan.body, wanted);
        let now = scan.inputs(&scan.body.input_values()).carries;
        let next = scan.outputs(&scan.body.output_values()).carries;
        classes.unite_values(&scan.body, (&now, &numbering), (&next, &numbering), 0);
        (classes, numbering)
    }

    /// The axis that stands for this one's class.
    pub fn find(&mut self, mut axis: usize) -> usize {
        while self.parents[axis] != axis {
            self.parents[axis] = self.parents[self.parents[axis]];
            axis = self.parents[axis];
        }
        axis
    }

    /// For each axis, its class, unless that is mixed.
    pub fn finish(mut self) -> Vec<Option<usize>> {
        let roots: Vec<usize> = (0..self.parents.len()).map(|axis| self.find(axis)).collect();
        let mut is_mixed = vec![false; roots.len()];
        self.mixed.iter().for_each(|&axis| is_mixed[roots[axis]] = true);
        for axes in self.values.iter().map(|range| &roots[range.clone()]) {
            for (position, &root) in axes.iter().enumerate() {
                is_mixed[root] |= axes[..position].contains(&root);
            }
        }
        roots.into_iter().map(|root| (!is_mixed[root]).then_some(root)).collect()
    }

    fn add(&mut self, graph: &Graph, wanted: &dyn Fn(&Node) -> bool) -> Numbering {
        let mut numbering = Numbering { first: Vec::new(), nested: Vec::new() };
        for value in graph.values() {
            let axes = self.parents.len()..self.parents.len() + graph.ty(value).rank();
            numbering.first.push(axes.start);
            self.parents.extend(axes.clone());
            self.values.push(axes);
        }
        for node in graph.nodes() {
            let graphs = node.op.graphs();
            let nested: Vec<_> = graphs.iter().map(|nested| self.add(nested, &|_| true)).collect();
            if wanted(node) && graphs.is_empty() {
                for group in links(graph, node) {
                    group.iter().for_each(|&a| self.unite(numbering.of(a), numbering.of(group[0])));
                }
                self.mixed.extend(unlinked(graph, node).map(|axis| numbering.of(axis)));
            } else if wanted(node) {
                self.connect(node, &numbering, &nested);
            }
            numbering.nested.push(nested);
        }
        numbering
    }

    /// Unites a node's operands and results with the inputs and outputs of its graphs.
    fn connect(&mut self, node: &Node, outer: &Numbering, nested: &[Numbering]) {
        for (graph, inner) in node.op.graphs().into_iter().zip(nested) {
            let (inputs, outputs) = (graph.input_values(), graph.output_values());
            let mut unite = |inside: &[Value], outside: &[Value], time_axes: usize| {
                self.unite_values(graph, (inside, inner), (outside, outer), time_axes);
            };
            match &node.op {
                Op::Scan(scan) => {
                    let (inputs, operands) = (scan.inputs(&inputs), scan.inputs(&node.operands));
                    let (outputs, results) = (scan.outputs(&outputs), scan.outputs(&node.results));
                    unite(&inputs.constants, &operands.constants, 0);
                    unite(&inputs.carries, &operands.carries, 0);
                    unite(&inputs.carries, &results.carries, 0);
                    unite(&outputs.carries, &results.carries, 0);
                    unite(&inputs.per_step, &operands.per_step, 1);
                    unite(&outputs.per_step, &results.per_step, 1);
                    let stacked = operands.per_step.iter().chain(&results.per_step);
                    self.mixed.extend(stacked.map(|&value| outer.of((value, 0))));
                }
                Op::While(repeat) => {
                    unite(&inputs, &node.operands, 0);
                    unite(&repeat.inputs(&inputs).carries, &node.results, 0);
                    // The condition's one output is a scalar, which has nothing to unite.
                    unite(&outputs, &node.results, 0);
                }
                _ => {
                    unite(&inputs, &node.operands[1..], 0);
                    unite(&outputs, &node.results, 0);
                }
            }
        }
    }

    /// Unites each axis of `graph`'s values with its twin, which comes `skip` axes later.
    fn unite_values(
        &mut self,
        graph: &Graph,
        (values, numbering): (&[Value], &Numbering),
        (twins, twin_numbering): (&[Value], &Numbering),
        skip: usize,
    ) {
        for (&value, &twin) in values.iter().zip(twins) {
            for axis in 0..graph.ty(value).rank() {
                self.unite(numbering.of((value, axis)), twin_numbering.of((twin, axis + skip)));
            }
        }
    }

    pub fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.parents[a.max(b)] = a.min(b);
    }
}

/// The axes of a node's operands and results that it reduces, shifts or indexes.
pub(super) fn unlinked<'g>(graph: &'g Graph, node: &'g Node) -> impl Iterator<Item = Axis> + 'g {
    let mut linked: Vec<Axis> = links(graph, node).into_iter().flatten().collect();
    linked.sort();
    // One value on both sides of a product may be linked on one side alone.
    let is_repeated = !node.op.is_elementwise()
        && !matches!(node.op, Op::Concat { .. })
        && node.operands.iter().enumerate().any(|(i, x)| node.operands[..i].contains(x));
    let values = node.operands.iter().chain(&node.results);
    let axes = values.flat_map(|&value| (0..graph.ty(value).rank()).map(move |axis| (value, axis)));
    axes.filter(move |axis| {
        let uses = node.operands.iter().filter(|&&operand| operand == axis.0);
        let needed = if is_repeated { uses.count().max(1) } else { 1 };
        linked.partition_point(|a| a <= axis) - linked.partition_point(|a| a < axis) < needed
    })
}
