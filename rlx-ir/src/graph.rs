//! The graph: values, and the nodes that compute them.

use std::sync::Arc;

use crate::{Op, TensorType};

/// A name from the user's model. It is for people, and need not be unique.
pub type Name = Arc<str>;

/// A tensor in one graph, or in one builder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// A dense number below [`Graph::value_count`], for side tables. A node's results have higher
    /// numbers than its operands.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One application of an op.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub operands: Vec<Value>,
    /// What it defines.
    pub results: Vec<Value>,
    /// The name of the node in the user's model that this one came from. It may be empty.
    pub name: Name,
}

/// An input or an output of a graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    /// What callers know it by.
    pub name: Name,
    /// The value that enters or leaves.
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueInfo {
    pub ty: TensorType,
    /// The position of the node that defines the value. An input has none.
    pub node: Option<usize>,
}

/// A function from tensors to tensors. Only a [`Builder`](crate::Builder) makes one.
///
/// Nodes are in an order in which they can run. Inputs are the first values, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Graph {
    pub(crate) values: Vec<ValueInfo>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Port>,
    size: usize,
    nesting: usize,
}

impl Graph {
    pub(crate) fn new(
        values: Vec<ValueInfo>,
        inputs: Vec<Port>,
        nodes: Vec<Node>,
        outputs: Vec<Port>,
    ) -> Graph {
        let size = inputs.len() + nodes.iter().map(|node| node.op.size()).sum::<usize>();
        let nested = nodes.iter().flat_map(|node| node.op.graphs());
        let nesting = nested.map(|graph| 1 + graph.nesting).max().unwrap_or(0);
        Graph { values, inputs, nodes, outputs, size, nesting }
    }

    /// The number of inputs and nodes, nested ones included: what [`MAX_NODES`](crate::MAX_NODES)
    /// limits.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many levels of graphs lie below this one.
    pub(crate) fn nesting(&self) -> usize {
        self.nesting
    }

    /// The inputs, in the order in which they are passed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs. One value may appear several times, and may be an input.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The value of each input.
    pub fn input_values(&self) -> Vec<Value> {
        self.inputs.iter().map(|port| port.value).collect()
    }

    /// The value of each output.
    pub fn output_values(&self) -> Vec<Value> {
        self.outputs.iter().map(|port| port.value).collect()
    }

    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Whether it has an op of some kind, at any depth.
    pub fn contains(&self, is_wanted: fn(&Op) -> bool) -> bool {
        self.nodes.iter().any(|node| node.op.contains(is_wanted))
    }

    /// The number of inputs and node results.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The inputs and node results, in order.
    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        (0..self.values.len() as u32).map(Value)
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.index()].ty
    }

    /// The shape of a value.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    /// The node that defines a value, unless it is an input.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].node.map(|position| &self.nodes[position])
    }

    /// The extents that each element of the result combines terms over, if the node is a reduction,
    /// a product, a convolution or a window reduction.
    pub fn reduced_extents(&self, node: &Node) -> Option<Vec<usize>> {
        node.op.reduced_extents(|operand| self.shape(node.operands[operand]))
    }

    /// How many terms those extents hold. For any other node it is 1.
    pub fn reduced_terms(&self, node: &Node) -> usize {
        self.reduced_extents(node).into_iter().flatten().product()
    }
}
