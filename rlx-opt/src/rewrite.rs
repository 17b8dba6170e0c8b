//! What every rewrite needs: copying nodes into a builder, and following dependencies.

use std::hash::Hash;

use rlx_ir::{
    BinaryOp, Builder, DType, Graph, Name, Node, Op, Result, Scan, ScanInputs, ScanOutputs, Tensor,
    TensorType, UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use crate::batch::after;
use crate::signature::copy_inputs;

/// How far a rule looks through views. Every node of a longer chain could ask, in quadratic time.
pub(crate) const MAX_VIEWS: usize = 16;

/// A node that a rule may replace.
pub(crate) struct Site<'a> {
    /// The op, with its nested graphs already rewritten.
    pub op: &'a Op,
    /// Its operands, in the new graph.
    pub operands: &'a [Value],
    /// Whether anything reads each result. A rule may give any value for one that nothing reads.
    pub used: &'a [bool],
}

/// Gives a node's results, or `None` to keep the node.
pub(crate) type Rule<'a> = dyn FnMut(&Site<'_>, &mut Builder) -> Result<Option<Vec<Value>>> + 'a;

/// Applies a rule to each node, in nested graphs first. What the rule builds is not visited.
pub(crate) fn everywhere(graph: &Graph, rule: &mut Rule<'_>) -> Result<Graph> {
    shallow(graph, &mut |site, out| {
        let op = site.op.map_graphs(|nested| everywhere(nested, rule))?;
        match rule(&Site { op: &op, ..*site }, out)? {
            None => out.push(op, site.operands).map(Some),
            replaced => Ok(replaced),
        }
    })
}

/// Applies a rule to each node of one graph.
pub(crate) fn shallow(graph: &Graph, rule: &mut Rule<'_>) -> Result<Graph> {
    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(graph, &mut out)?;
    let used = upstream(graph, graph.output_values());
    for node in graph.nodes() {
        let operands = copy.all(&node.operands);
        let used: Vec<bool> = node.results.iter().map(|&result| used[result]).collect();
        out.set_name(node.name.clone());
        match rule(&Site { op: &node.op, operands: &operands, used: &used }, &mut out)? {
            Some(results) => copy.bind(&node.results, &results),
            None => copy.node(node, &mut out)?,
        }
    }
    copy.finish(out)
}

/// A body with the same inputs, that gives these of its values.
pub(crate) fn with_outputs(body: &Graph, outputs: &[Value]) -> Result<Graph> {
    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(body, &mut out)?;
    copy.nodes(&mut out, |_| true)?;
    finish_body(out, copy.all(outputs))
}

/// A graph whose outputs have no names.
pub(crate) fn finish_body(out: Builder, outputs: Vec<Value>) -> Result<Graph> {
    out.finish(outputs.into_iter().map(|value| ("", value)))
}

/// A graph that takes the operands of a scan.
pub(crate) fn graph_of_scan(
    scan: &Scan,
    name: &Name,
    build: impl FnOnce(&ScanInputs<Value>, &mut Builder) -> Result<ScanOutputs<Value>>,
) -> Result<Graph> {
    let (mut out, mut inputs) = (Builder::new(), Vec::new());
    for (position, value) in scan.body.input_values().into_iter().enumerate() {
        let ty = scan.body.ty(value);
        let is_stacked = position >= scan.constants + scan.carries;
        let shape = if is_stacked { after(scan.length, &ty.shape) } else { ty.shape.clone() };
        inputs.push(out.input("", TensorType::new(ty.dtype, shape))?);
    }
    out.set_name(name.clone());
    let results = build(&scan.inputs(&inputs), &mut out)?;
    finish_body(out, results.flatten())
}

/// Copies a graph, or part of one, into a builder.
#[derive(Clone)]
pub(crate) struct Copier<'g> {
    graph: &'g Graph,
    copies: Vec<Option<Value>>,
}

impl<'g> Copier<'g> {
    /// Starts from what stands for the graph's first inputs.
    pub fn new(graph: &'g Graph, inputs: &[Value]) -> Self {
        let mut copies: Vec<_> = inputs.iter().copied().map(Some).collect();
        copies.resize(graph.value_count(), None);
        Copier { graph, copies }
    }

    /// Gives an empty builder the graph's inputs.
    pub fn with_new_inputs(graph: &'g Graph, out: &mut Builder) -> Result<Self> {
        Ok(Copier::new(graph, &copy_inputs(graph, out)?))
    }

    /// The graph whose outputs are the copies of the original's.
    pub fn finish(&self, out: Builder) -> Result<Graph> {
        out.finish(
            self.graph.outputs().iter().map(|port| (port.name.clone(), self.get(port.value))),
        )
    }

    pub fn bind(&mut self, originals: &[Value], copies: &[Value]) {
        for (original, &copy) in originals.iter().zip(copies) {
            self.copies[original.index()] = Some(copy);
        }
    }

    pub fn get(&self, original: Value) -> Value {
        self.copies[original.index()].expect("a value is copied before what reads it")
    }

    pub fn all(&self, originals: &[Value]) -> Vec<Value> {
        originals.iter().map(|&original| self.get(original)).collect()
    }

    pub fn node(&mut self, node: &Node, out: &mut Builder) -> Result<()> {
        out.set_name(node.name.clone());
        let results = out.push(node.op.clone(), &self.all(&node.operands))?;
        self.bind(&node.results, &results);
        Ok(())
    }

    /// Copies the nodes that pass a test.
    pub fn nodes(&mut self, out: &mut Builder, wanted: impl Fn(&Node) -> bool) -> Result<()> {
        self.graph.nodes().iter().filter(|node| wanted(node)).try_for_each(|n| self.node(n, out))
    }
}

/// A set of one graph's values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ValueSet(Vec<bool>);

impl ValueSet {
    pub fn new(graph: &Graph, members: impl IntoIterator<Item = Value>) -> Self {
        let mut set = ValueSet(vec![false; graph.value_count()]);
        set.extend(members);
        set
    }

    pub fn extend(&mut self, members: impl IntoIterator<Item = Value>) {
        members.into_iter().for_each(|value| self.0[value.index()] = true);
    }

    pub fn any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self[value])
    }

    /// Whether the set has each of these.
    pub fn flags(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|&value| self[value]).collect()
    }

    /// Whether the set has a result of this node.
    pub fn has(&self, node: &Node) -> bool {
        self.any(&node.results)
    }
}

impl std::ops::Index<Value> for ValueSet {
    type Output = bool;

    fn index(&self, value: Value) -> &bool {
        &self.0[value.index()]
    }
}

/// The seeds and all that is computed from them.
pub(crate) fn downstream(graph: &Graph, seeds: impl IntoIterator<Item = Value>) -> ValueSet {
    let mut set = ValueSet::new(graph, seeds);
    for node in graph.nodes() {
        if set.any(&node.operands) {
            set.extend(node.results.iter().copied());
        }
    }
    set
}

/// The seeds and all that they are computed from.
pub(crate) fn upstream(graph: &Graph, seeds: impl IntoIterator<Item = Value>) -> ValueSet {
    let mut set = ValueSet::new(graph, seeds);
    for node in graph.nodes().iter().rev() {
        if set.has(node) {
            set.extend(node.operands.iter().copied());
        }
    }
    set
}

/// A graph, finished or not.
pub trait Nodes {
    /// The node that computes a value, unless it is an input.
    fn producer(&self, value: Value) -> Option<&Node>;
    /// A value's type.
    fn ty(&self, value: Value) -> &TensorType;
}

impl Nodes for Graph {
    fn producer(&self, value: Value) -> Option<&Node> {
        self.producer(value)
    }

    fn ty(&self, value: Value) -> &TensorType {
        self.ty(value)
    }
}

impl Nodes for Builder {
    fn producer(&self, value: Value) -> Option<&Node> {
        self.producer(value)
    }

    fn ty(&self, value: Value) -> &TensorType {
        self.ty(value)
    }
}

/// The one number that fills a value, if it is a constant with one element or a view of one.
pub(crate) fn splat(nodes: &impl Nodes, mut value: Value) -> Option<Tensor> {
    for _ in 0..MAX_VIEWS {
        let node = nodes.producer(value)?;
        match &node.op {
            Op::Constant(tensor) if tensor.ty().elements() == 1 => return tensor.reshaped([]).ok(),
            op if op.is_view() => value = node.operands[0],
            _ => return None,
        }
    }
    None
}

/// Whether an op may fail or run for ever, so that it must not run where the user's graph skips it.
pub(crate) fn may_diverge(op: &Op) -> bool {
    op.contains(|op| matches!(op, Op::While(_) | Op::Custom(_)))
}

/// Whether an op is an elementwise function that takes many instructions.
pub(crate) fn is_dear(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Unary(op) => !matches!(op, Neg | Abs | Sign | Not | Floor | Ceil | Round),
        Op::Binary(op) => matches!(op, BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow),
        _ => false,
    }
}

/// Whether an op turns bytes of type `from` into 32-bit integers, which a load does for nothing.
pub fn widens_integers(op: &Op, from: DType) -> bool {
    matches!(from, DType::I8 | DType::U8) && *op == Op::Convert(DType::I32)
}

pub(crate) fn is_product(node: &Node) -> bool {
    matches!(node.op, Op::Dot { .. } | Op::Convolution { .. })
}

/// The work of a product or a convolution.
pub(crate) fn multiply_adds(graph: &Graph, product: &Node) -> usize {
    graph.ty(product.results[0]).elements().saturating_mul(graph.reduced_terms(product))
}

/// Where a sum starts. Adding -0 changes nothing, not even a zero's sign, so it folds away.
pub(crate) const EMPTY_SUM: f64 = -0.0;

/// Where each item first appears.
pub(crate) fn first_positions<T: Copy + Eq + Hash>(items: &[T]) -> FxHashMap<T, usize> {
    items.iter().enumerate().rev().map(|(position, &item)| (item, position)).collect()
}

/// The items whose flag is set.
pub(crate) fn kept<T: Copy>(items: &[T], flags: &[bool]) -> Vec<T> {
    items.iter().zip(flags).filter(|(_, keep)| **keep).map(|(item, _)| *item).collect()
}

/// The next of `values` for each flag that is set, and nothing for the others.
pub(crate) fn placed(flags: &[bool], values: &[Value]) -> Vec<Option<Value>> {
    let mut values = values.iter().copied();
    flags.iter().map(|&is_set| if is_set { values.next() } else { None }).collect()
}

/// Undoes [`kept`]: puts `values` where the flag is set, in order.
pub(crate) fn put_back<T: Copy>(items: &mut [T], flags: &[bool], values: &[T]) {
    let places = items.iter_mut().zip(flags).filter(|(_, keep)| **keep);
    places.zip(values).for_each(|((item, _), value)| *item = *value);
}
