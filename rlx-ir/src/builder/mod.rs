//! The builder's core: one table of values for a stack of unfinished graphs.

mod control;
mod elementwise;
mod frame;
mod layout;
mod reduction;

use crate::error::ensure;
use crate::limits::check_node_count;
use crate::{DType, Error, Graph, Name, Node, Op, Port, Result, Tensor, TensorType, Value};
pub use elementwise::common_shape;
use frame::Frame;

/// Makes a [`Graph`], checking each node as it is added.
///
/// The body of a loop or branch is a closure, which may use any value of the graphs around it.
/// Apart from [`push`](Builder::push) and [`apply`](Builder::apply), a method whose op would change
/// nothing returns its operand.
#[derive(Debug, Default)]
pub struct Builder {
    slots: Vec<Slot>,
    /// The nodes of every frame. A nested frame takes its own away when it closes.
    nodes: Vec<Node>,
    inputs: Vec<Port>,
    /// How many nested frames are open.
    depth: usize,
    /// The inputs and nodes of the open frames, as [`Graph::size`] counts them.
    size: usize,
    literal_bytes: usize,
    name: Name,
}

#[derive(Debug)]
struct Slot {
    ty: TensorType,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Input,
    /// A position in `Builder::nodes`.
    Node(usize),
    /// The value belongs to a body that is finished.
    Closed,
}

impl Builder {
    /// A builder of an empty graph.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Adds an input to the outermost graph.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<Value> {
        let name = Name::from(name);
        let checked = ty.check().and_then(|()| check_node_count(self.size + 1));
        checked.map_err(|error| error.at_node("input", &name))?;
        self.size += 1;
        let value = self.define(ty, Origin::Input);
        self.inputs.push(Port { name, value });
        Ok(value)
    }

    /// The type of a value.
    ///
    /// # Panics
    /// May panic if the value is from another builder, as may `shape` and `dtype`.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.slots[value.index()].ty
    }

    /// The shape of a value.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    /// The element type of a value.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// The node that defines a value, unless it is an input. Its operands are this builder's values.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        match self.slots.get(value.index())?.origin {
            Origin::Node(position) => Some(&self.nodes[position]),
            Origin::Input | Origin::Closed => None,
        }
    }

    /// Names the nodes that follow. A name that is set inside a body ends with that body.
    pub fn set_name(&mut self, name: impl Into<Name>) {
        self.name = name.into();
    }

    /// The name that the next node gets.
    pub fn name(&self) -> Name {
        self.name.clone()
    }

    /// Adds exactly this node, and gives its results.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let types = self.infer(&op, operands)?;
        Ok(self.add_node(op, operands, types))
    }

    /// As [`push`](Builder::push), for a node with one result.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let types = self.infer(&op, operands)?;
        if types.len() != 1 {
            return Err(
                self.refusal(op.name(), format!("expected one result, found {}", types.len()))
            );
        }
        Ok(self.add_node(op, operands, types)[0])
    }

    /// A literal.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = tensor.ty().clone();
        self.literal_bytes = self.literal_bytes.saturating_add(ty.bytes());
        self.add_node(Op::Constant(tensor), &[], vec![ty])[0]
    }

    /// The size of all the tensors that [`constant`](Builder::constant) has been given.
    pub fn literal_bytes(&self) -> usize {
        self.literal_bytes
    }

    /// A literal with no axes, converted as by [`Op::Convert`].
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Value {
        self.constant(Tensor::from_f64(dtype, [], &[value]).expect("a scalar has one element"))
    }

    /// One number, repeated to fill a type.
    pub fn full(&mut self, ty: TensorType, value: f64) -> Result<Value> {
        let scalar = self.scalar(ty.dtype, value);
        self.broadcast(scalar, &ty.shape, &[])
    }

    /// Each element is its own index along `axis`.
    pub fn iota(&mut self, ty: TensorType, axis: usize) -> Result<Value> {
        self.apply(Op::Iota { ty, axis }, &[])
    }

    /// Copies the nodes of `graph`, with their names, and gives its outputs for these arguments.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Result<Vec<Value>> {
        let types = self.operand_types("inline", arguments)?;
        graph.check_input_types(&types)?;
        self.placed("inline", check_node_count(self.size + graph.size() - arguments.len()))?;
        let outer_name = self.name.clone();
        let mut values = arguments.to_vec();
        for node in graph.nodes() {
            let operands: Vec<Value> = node.operands.iter().map(|v| values[v.index()]).collect();
            let types = node.results.iter().map(|&result| graph.ty(result).clone()).collect();
            self.name = node.name.clone();
            values.extend(self.add_node(node.op.clone(), &operands, types));
        }
        self.name = outer_name;
        Ok(graph.outputs().iter().map(|port| values[port.value.index()]).collect())
    }

    /// The graph with these outputs. It has every input, and only the nodes that the outputs need.
    pub fn finish(
        mut self,
        outputs: impl IntoIterator<Item = (impl Into<Name>, Value)>,
    ) -> Result<Graph> {
        ensure!(self.depth == 0, "a builder cannot finish inside the body of a loop or branch");
        check_node_count(self.size)?;
        let port = |(name, value): (_, Value)| Port { name: Into::into(name), value };
        let outputs: Vec<Port> = outputs.into_iter().map(port).collect();
        for port in &outputs {
            self.usable_type(port.value).map_err(|error| error.at_node("output", &port.name))?;
        }
        let frame =
            Frame::new(std::mem::take(&mut self.inputs), std::mem::take(&mut self.nodes), outputs);
        Ok(frame.into_graph(&self, &[]))
    }

    fn define(&mut self, ty: TensorType, origin: Origin) -> Value {
        let index = u32::try_from(self.slots.len()).expect("memory runs out before 2^32 values");
        self.slots.push(Slot { ty, origin });
        Value(index)
    }

    fn add_node(&mut self, op: Op, operands: &[Value], types: Vec<TensorType>) -> Vec<Value> {
        self.size += op.size();
        let origin = Origin::Node(self.nodes.len());
        let results: Vec<Value> = types.into_iter().map(|ty| self.define(ty, origin)).collect();
        let name = self.name.clone();
        self.nodes.push(Node { op, operands: operands.to_vec(), results: results.clone(), name });
        results
    }

    /// As `apply`, but an op that `is_identity` is only checked, and gives its first operand.
    fn apply_unless(&mut self, is_identity: bool, op: Op, operands: &[Value]) -> Result<Value> {
        if is_identity {
            self.infer(&op, operands).map(|_| operands[0])
        } else {
            self.apply(op, operands)
        }
    }

    fn infer(&self, op: &Op, operands: &[Value]) -> Result<Vec<TensorType>> {
        self.placed(op.name(), check_node_count(self.size + op.size()))?;
        let types = self.operand_types(op.name(), operands)?;
        self.placed(op.name(), op.result_types(&types))
    }

    fn usable_type(&self, value: Value) -> Result<&TensorType> {
        ensure!(value.index() < self.slots.len(), "a value comes from another builder");
        let slot = &self.slots[value.index()];
        ensure!(
            slot.origin != Origin::Closed,
            "a value of type {} is used outside the body that defines it\n  \
             help: return it from the body, and use the result of the loop or branch",
            slot.ty
        );
        Ok(&slot.ty)
    }

    fn operand_type(&self, op: &'static str, value: Value) -> Result<&TensorType> {
        self.placed(op, self.usable_type(value))
    }

    fn operand_types(&self, op: &'static str, values: &[Value]) -> Result<Vec<&TensorType>> {
        values.iter().map(|&value| self.operand_type(op, value)).collect()
    }

    /// Makes an error name the node that is being built.
    fn placed<T>(&self, op: &'static str, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at_node(op, &self.name))
    }

    fn refusal(&self, op: &'static str, problem: String) -> Error {
        Error::Node { op, name: self.name.clone(), problem }
    }
}
