//! Turns the bytes of a file into a [`Model`].

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use prost::Message;
use prost::bytes::Bytes;
use rlx_ir::custom::Catalog;
use rlx_ir::{MAX_NESTING, MAX_NODES, MappedFile, Name};

use super::functions::{Functions, Scope, canonical};
use super::proto::{
    AttributeKind, AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto,
    ValueInfoProto,
};
use super::{Attribute, Graph, Narrow, Node, Storage, census, tensor};
use crate::error::{ensure, invalid};
use crate::{Error, Input, Model, Output, Result, UnknownOp, ops};

/// Before these, ops broadcast by other rules. A later one may change what an op means.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// The most calls of functions inside one another.
const MAX_CALL_DEPTH: usize = 64;

/// The most that the copies of functions may take in all, as they would be encoded.
const MAX_INLINED_BYTES: usize = 1 << 28;

/// Reads a model. One that has external data is refused unless the storage has a folder.
pub fn read(bytes: Bytes, storage: &Storage, catalog: &Catalog) -> Result<Model> {
    census::check(&bytes)?;
    let model: ModelProto = decode(bytes.clone())?;
    let proto = model.graph.as_ref().ok_or_else(|| damaged("expected a graph, found none"))?;
    let functions = Functions::new(&model.functions)?;
    let scope = Scope::outermost(&model.opset_import, &functions);
    let (unknown, fault, files, inlined) = Default::default();
    let mut reader = Reader { storage, catalog, functions, unknown, fault, files, inlined };
    if scope.opset.is_some() || reader.functions.is_empty() {
        reader.defer(checked_opset(&scope));
    }

    let graph = reader.graph(proto, &scope, 0)?;
    if !reader.unknown.is_empty() {
        return Err(Error::UnknownOps(reader.unknown.into_values().collect()));
    }
    let initialized: HashSet<&str> = proto.initializer.iter().map(|t| t.name.as_str()).collect();
    let inputs = proto.input.iter().map(|info| Input::new(info, initialized.contains(&*info.name)));
    let inputs = inputs.collect::<Result<_>>()?;
    let outputs = proto.output.iter().map(Output::new).collect::<Result<_>>()?;
    let (graph, files) = (Arc::new(graph), Arc::new(reader.files.iter().collect()));
    let source = storage.source(bytes).map(Arc::new);
    reader
        .fault
        .map_or(Ok(Model { graph, source, inputs, outputs, files, is_differentiable: false }), Err)
}

struct Reader<'a> {
    storage: &'a Storage,
    catalog: &'a Catalog,
    functions: Functions<'a>,
    unknown: BTreeMap<Name, UnknownOp>,
    /// The first thing that was refused and could be passed over.
    fault: Option<Error>,
    /// The file of each tensor that is mapped.
    files: Vec<Arc<MappedFile>>,
    inlined: Inlined,
}

/// What the calls of functions have come to so far. A few bytes can ask for 2^64 nodes.
#[derive(Default)]
struct Inlined {
    calls: usize,
    /// The calls that are being read.
    open: usize,
    nodes: usize,
    bytes: usize,
}

impl Inlined {
    fn count(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        self.nodes += nodes;
        self.bytes += bytes;
        ensure!(
            self.nodes <= MAX_NODES && self.bytes <= MAX_INLINED_BYTES,
            "the model is too large with its functions inlined: \
             the limits are {MAX_NODES} nodes and {MAX_INLINED_BYTES} bytes"
        );
        Ok(())
    }
}

impl Reader<'_> {
    /// Keeps a refusal for the end, so that the unknown ops, which come first, are all found.
    fn defer<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.fault.get_or_insert(error)).ok()
    }

    fn graph(&mut self, proto: &GraphProto, scope: &Scope, depth: usize) -> Result<Graph> {
        ensure!(depth <= MAX_NESTING, "loops and branches nest more than {MAX_NESTING} deep");
        if !proto.sparse_initializer.is_empty() {
            self.fault.get_or_insert(invalid!("sparse initializers are not supported"));
        }
        let (mut initializers, mut nodes) = (Vec::new(), Vec::new());
        for proto in &proto.initializer {
            let name = scope.value(&proto.name)?;
            let tensor = self.tensor(proto).map_err(|error| error.within("initializer", &name));
            match self.defer(tensor) {
                Some(Attribute::Tensor(tensor)) => initializers.push((name, tensor)),
                narrow => nodes.extend(narrow.map(|value| constant(name, value))),
            }
        }
        for node in &proto.node {
            self.node(node, scope, depth, &mut nodes)?;
        }
        let names = |ports: &[ValueInfoProto]| -> Result<Vec<Name>> {
            ports.iter().map(|info| scope.value(&info.name)).collect()
        };
        Ok(Graph::new(names(&proto.input)?, initializers, nodes, names(&proto.output)?))
    }

    /// Adds to `nodes`. An unknown op is only counted, so that one error can list them all.
    fn node(
        &mut self,
        proto: &NodeProto,
        scope: &Scope,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let name = scope.node_name(proto);
        let op = match canonical(&proto.domain) {
            "" => Name::from(proto.op_type.as_str()),
            domain => Name::from(format!("{domain}.{}", proto.op_type)),
        };
        let place = |error: Error| error.at_node(&op, &name);
        let names = |list: &[String]| -> Result<Vec<Name>> {
            list.iter().map(|name| scope.value(name)).collect()
        };
        let (inputs, outputs) = (names(&proto.input)?, names(&proto.output)?);
        if scope.is_call() {
            self.inlined.count(1, name.len() + proto.encoded_len())?;
        }

        let custom = || self.catalog.find(&op).ok().cloned().map(ops::Rule::Custom);
        let rule = ops::rule(&op).or_else(custom);
        if let (None, Some(function)) = (&rule, self.functions.called_by(proto)) {
            let results = self.call(function, proto, scope, depth, nodes).map_err(place)?;
            let named = results.into_iter().zip(outputs).filter(|(_, output)| !output.is_empty());
            nodes.extend(named.map(|(result, output)| identity(&name, result, output)));
            return Ok(());
        }
        let attributes = self.attributes(proto, scope, depth, &place)?;
        let Some(rule) = rule else {
            let first = UnknownOp { op: op.clone(), count: 0, first_node: name };
            self.unknown.entry(op).or_insert(first).count += 1;
            return Ok(());
        };
        let opset = match rule {
            ops::Rule::Custom(_) => Some(*OPSETS.end()),
            _ => self.defer(checked_opset(scope).map_err(place)),
        };
        nodes.extend(opset.map(|opset| Node {
            op,
            opset,
            rule,
            name,
            inputs,
            outputs,
            attributes,
        }));
        Ok(())
    }

    /// Adds a copy of a function's nodes, and gives the names of its results.
    fn call(
        &mut self,
        function: &FunctionProto,
        node: &NodeProto,
        caller: &Scope,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Name>> {
        let Inlined { calls, open, .. } = &mut self.inlined;
        ensure!(*open < MAX_CALL_DEPTH, "calls of functions nest more than {MAX_CALL_DEPTH} deep");
        (*calls, *open) = (*calls + 1, *open + 1);
        let scope = caller.enter(function, node, *calls)?;
        let ports = function.input.iter().chain(&function.output);
        let signature = ports.map(|name| name.len() + 1).sum::<usize>();
        self.inlined.count(0, signature + function.attribute_proto.len())?;
        for node in &function.node {
            self.node(node, &scope, depth, nodes)?;
        }
        self.inlined.open -= 1;
        function.output.iter().map(|name| scope.value(name)).collect()
    }

    fn attributes(
        &mut self,
        node: &NodeProto,
        scope: &Scope,
        depth: usize,
        at_node: &dyn Fn(Error) -> Error,
    ) -> Result<BTreeMap<String, Attribute>> {
        let mut attributes = BTreeMap::new();
        for written in &node.attribute {
            let place = |error: Error| at_node(error.within("attribute", &written.name));
            let Some((proto, origin)) = scope.resolve(written) else { continue };
            if !std::ptr::eq(proto, written) {
                self.inlined.count(0, proto.encoded_len())?;
            }
            let value = match (proto.kind(), &proto.tensor) {
                _ if !proto.reference.is_empty() => {
                    Err(invalid!("it refers to a function's attribute, outside any function"))
                }
                (AttributeKind::Graph, _) => {
                    let nested = decode(proto.graph.clone()).map_err(place)?;
                    Ok(Attribute::Graph(self.graph(&nested, origin, depth + 1).map_err(place)?))
                }
                (AttributeKind::Tensor, Some(tensor)) => self.tensor(tensor),
                _ => Ok(plain_attribute(proto)),
            };
            let Some(value) = self.defer(value.map_err(place)) else { continue };
            if attributes.insert(written.name.clone(), value).is_some() {
                return Err(place(invalid!("it is given twice")));
            }
        }
        Ok(attributes)
    }

    fn tensor(&mut self, proto: &TensorProto) -> Result<Attribute> {
        if let Some(narrow) = Narrow::of(proto.data_type.into()) {
            return Ok(Attribute::Narrow(narrow.decode(proto, self.storage)?, narrow));
        }
        let tensor = tensor::decode(proto, self.storage)?;
        self.files.extend(tensor.file().cloned());
        Ok(Attribute::Tensor(tensor))
    }
}

fn plain_attribute(proto: &AttributeProto) -> Attribute {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    match proto.kind() {
        AttributeKind::Float => Attribute::Float(proto.float),
        AttributeKind::Int => Attribute::Int(proto.int),
        AttributeKind::String => Attribute::String(text(&proto.string)),
        AttributeKind::Floats => Attribute::Floats(proto.floats.clone()),
        AttributeKind::Ints => Attribute::Ints(proto.ints.clone()),
        AttributeKind::Strings => Attribute::Strings(proto.strings.iter().map(text).collect()),
        AttributeKind::Undefined | AttributeKind::Tensor | AttributeKind::Graph => Attribute::Other,
    }
}

/// A node that gives a function's result the name that its caller has for it.
fn identity(name: &Name, input: Name, output: Name) -> Node {
    let (op, name, attributes) = (Name::from("Identity"), name.clone(), BTreeMap::new());
    let rule = ops::rule(&op).expect("Identity is supported");
    let (inputs, outputs) = (vec![input], vec![output]);
    Node { op, opset: *OPSETS.end(), rule, name, inputs, outputs, attributes }
}

/// A node that stands for an initializer of a narrow type, which no input can replace.
fn constant(name: Name, value: Attribute) -> Node {
    let (op, attributes) = (Name::from("Constant"), BTreeMap::from([("value".into(), value)]));
    let rule = ops::rule(&op).expect("Constant is supported");
    let (inputs, outputs) = (Vec::new(), vec![name.clone()]);
    Node { op, opset: *OPSETS.end(), rule, name, inputs, outputs, attributes }
}

fn checked_opset(scope: &Scope) -> Result<i64> {
    let opset = scope.opset.ok_or_else(|| damaged("expected an ONNX opset, found none"))?;
    let (first, last) = OPSETS.into_inner();
    ensure!(OPSETS.contains(&opset), "expected an opset from {first} to {last}, found {opset}");
    Ok(opset)
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!("the file is truncated, damaged or not an ONNX model: {cause}")
}
