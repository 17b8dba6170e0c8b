//! Cuts a graph into closed graphs that each run on one side, one after another.

use std::collections::BTreeMap;

use rlx_ir::{Builder, Graph, Node, Value};
use rustc_hash::FxHashMap;

use super::place::{Phase, Placed, literal};
use crate::{Result, Side};

/// The nodes of one phase, as a graph of their own.
pub(super) struct Region {
    pub side: Side,
    pub graph: Graph,
    /// The value of the whole graph that each input stands for.
    pub operands: Vec<Value>,
    /// The value of the whole graph that each output stands for.
    pub results: Vec<Value>,
}

/// The one region of a graph for a CPU.
pub(super) fn whole(graph: &Graph) -> Region {
    let (operands, results) = (graph.input_values(), graph.output_values());
    Region { side: Side::Device, graph: graph.clone(), operands, results }
}

/// One node as a graph of its own, with the constants and the cheap views that it reads.
pub(super) fn alone(placed: &Placed, node: &Node) -> Result<Graph> {
    Ok(extract(placed, Side::Host, &[node], |_| true)?.graph)
}

/// The regions of a graph for a GPU, in the order in which they run.
pub(super) fn cut(placed: &Placed) -> Result<Vec<Region>> {
    let graph = placed.graph;
    let mut phases: BTreeMap<Phase, Vec<&Node>> = BTreeMap::new();
    for (node, phase) in graph.nodes().iter().zip(&placed.phases) {
        if let Some(phase) = phase {
            phases.entry(*phase).or_default().push(node);
        }
    }

    // Last first, so that a region knows which of its values the later ones take.
    let mut is_wanted = vec![false; graph.value_count()];
    for output in graph.output_values() {
        is_wanted[output.index()] = literal(graph, output).is_none();
    }
    let mut regions = Vec::new();
    for (phase, nodes) in phases.into_iter().rev() {
        let region = extract(placed, phase.side(), &nodes, |value| is_wanted[value.index()])?;
        region.operands.iter().for_each(|operand| is_wanted[operand.index()] = true);
        regions.push(region);
    }
    regions.reverse();
    Ok(regions)
}

fn extract(
    placed: &Placed,
    side: Side,
    nodes: &[&Node],
    is_wanted: impl Fn(Value) -> bool,
) -> Result<Region> {
    let (builder, copies, operands) = Default::default();
    let mut copier = Copier { placed, side, builder, copies, operands };
    nodes.iter().try_for_each(|node| copier.copy_node(node))?;

    let defined = nodes.iter().flat_map(|node| node.results.iter().copied());
    let results: Vec<Value> = defined.filter(|&value| is_wanted(value)).collect();
    let outputs = results.iter().map(|value| ("", copier.copies[value]));
    let graph = copier.builder.finish(outputs)?;
    Ok(Region { side, graph, operands: copier.operands, results })
}

struct Copier<'a> {
    placed: &'a Placed<'a>,
    side: Side,
    builder: Builder,
    copies: FxHashMap<Value, Value>,
    operands: Vec<Value>,
}

impl Copier<'_> {
    fn copy_node(&mut self, node: &Node) -> Result<()> {
        let operands = node.operands.iter().map(|&operand| self.copy_value(operand));
        let operands: Vec<Value> = operands.collect::<Result<_>>()?;
        self.builder.set_name(node.name.clone());
        let results = self.builder.push(node.op.clone(), &operands)?;
        self.copies.extend(node.results.iter().copied().zip(results));
        Ok(())
    }

    /// Recurses only along a chain of repeated views, which is short.
    fn copy_value(&mut self, value: Value) -> Result<Value> {
        if !self.copies.contains_key(&value) {
            if let Some(node) = self.placed.repeated(value, self.side) {
                self.copy_node(node)?;
            } else {
                let input = self.builder.input("", self.placed.graph.ty(value).clone())?;
                self.copies.insert(value, input);
                self.operands.push(value);
            }
        }
        Ok(self.copies[&value])
    }
}
