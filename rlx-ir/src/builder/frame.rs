//! Turns the nodes of one finished frame into a closed, densely numbered graph.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Builder;
use crate::graph::ValueInfo;
use crate::{Graph, Name, Node, Port, Value};

/// A graph that still has the builder's numbering, and may use values from outside.
pub(super) struct Frame {
    inputs: Vec<Port>,
    nodes: Vec<Node>,
    outputs: Vec<Port>,
    /// The values that it uses and does not define.
    outer: FxHashSet<Value>,
}

impl Frame {
    /// Keeps the nodes that the outputs need.
    pub fn new(inputs: Vec<Port>, mut nodes: Vec<Node>, outputs: Vec<Port>) -> Frame {
        let mut needed: FxHashSet<Value> = outputs.iter().map(|port| port.value).collect();
        nodes.reverse();
        nodes.retain(|node| {
            let used_results = node.results.iter().filter(|result| needed.remove(result)).count();
            if used_results > 0 {
                needed.extend(&node.operands);
            }
            used_results > 0
        });
        nodes.reverse();
        for port in &inputs {
            needed.remove(&port.value);
        }
        Frame { inputs, nodes, outputs, outer: needed }
    }

    /// The outer values that any of `frames` uses, oldest first.
    pub fn captures(frames: &[&Frame]) -> Vec<Value> {
        let mut values: Vec<Value> =
            frames.iter().flat_map(|frame| &frame.outer).copied().collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    /// The graph that takes `captures`, and then the frame's own inputs.
    pub fn into_graph(self, builder: &Builder, captures: &[Value]) -> Graph {
        let captured = captures.iter().map(|&value| Port { name: Name::default(), value });
        let mut inputs: Vec<Port> = captured.chain(self.inputs).collect();
        let (mut nodes, mut outputs) = (self.nodes, self.outputs);

        let mut values = Vec::new();
        let mut renumbered = FxHashMap::default();
        let mut define = |value: &mut Value, node: Option<usize>| {
            let new = Value(values.len() as u32);
            values.push(ValueInfo { ty: builder.ty(*value).clone(), node });
            renumbered.insert(std::mem::replace(value, new), new);
        };
        inputs.iter_mut().for_each(|port| define(&mut port.value, None));
        for (position, node) in nodes.iter_mut().enumerate() {
            node.results.iter_mut().for_each(|result| define(result, Some(position)));
        }

        let operands = nodes.iter_mut().flat_map(|node| &mut node.operands);
        for used in operands.chain(outputs.iter_mut().map(|port| &mut port.value)) {
            *used = renumbered[used];
        }
        Graph::new(values, inputs, nodes, outputs)
    }
}
