//! Turns the bytes of a file into a [`Model`].

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use prost::Message;
use prost::bytes::Bytes;
use rlx_ir::custom::Catalog;
use rlx_ir::{MAX_NESTING, Name};

use super::proto::{AttributeKind, AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};
use super::{Attribute, Folder, Graph, Node, census, tensor};
use crate::error::{ensure, invalid};
use crate::{Error, Input, Model, Output, Result, UnknownOp, ops};

/// Before these, ops broadcast by other rules. A later one may change what an op means.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// Reads a model. Without a `folder`, one that has external data is refused.
pub fn read(bytes: Bytes, folder: Option<&Folder>, catalog: &Catalog) -> Result<Model> {
    census::check(&bytes)?;
    let model: ModelProto = decode(bytes)?;
    let graph = model.graph.ok_or_else(|| damaged("expected a graph, found none"))?;
    let opset = model.opset_import.iter().find(|opset| is_default_domain(&opset.domain));

    let initialized: HashSet<&str> = graph.initializer.iter().map(|t| t.name.as_str()).collect();
    let inputs = graph.input.iter().map(|info| Input::new(info, initialized.contains(&*info.name)));
    let inputs = inputs.collect::<Result<_>>()?;
    let outputs = graph.output.iter().map(Output::new).collect::<Result<_>>()?;

    let mut reader = Reader { folder, catalog, unknown: BTreeMap::new() };
    let graph = reader.graph(&graph, 0)?;
    if !reader.unknown.is_empty() {
        return Err(Error::UnknownOps(reader.unknown.into_values().collect()));
    }
    let opset = opset.ok_or_else(|| damaged("expected an ONNX opset, found none"))?.version;
    let (first, last) = OPSETS.into_inner();
    ensure!(OPSETS.contains(&opset), "expected an opset from {first} to {last}, found {opset}");
    Ok(Model { opset, graph, inputs, outputs, pins_trip_counts: false })
}

struct Reader<'a> {
    folder: Option<&'a Folder>,
    catalog: &'a Catalog,
    unknown: BTreeMap<Name, UnknownOp>,
}

impl Reader<'_> {
    fn graph(&mut self, proto: &GraphProto, depth: usize) -> Result<Graph> {
        ensure!(depth <= MAX_NESTING, "loops and branches nest more than {MAX_NESTING} deep");
        ensure!(proto.sparse_initializer.is_empty(), "sparse initializers are not supported");
        let initializer = |proto: &TensorProto| {
            let decoded = tensor::decode(proto, self.folder);
            let tensor = decoded.map_err(|error| error.within("initializer", &proto.name))?;
            Ok((proto.name.as_str().into(), tensor))
        };
        let initializers = proto.initializer.iter().map(initializer).collect::<Result<_>>()?;
        let mut nodes = Vec::new();
        for node in &proto.node {
            nodes.extend(self.node(node, depth)?);
        }
        let inputs = proto.input.iter().map(|info| info.name.as_str().into()).collect();
        let outputs = proto.output.iter().map(|info| info.name.as_str().into()).collect();
        Ok(Graph { inputs, initializers, nodes, outputs })
    }

    /// An unknown op gives no node and is counted, so that one error can list them all.
    fn node(&mut self, proto: &NodeProto, depth: usize) -> Result<Option<Node>> {
        let first_name = [&proto.name].into_iter().chain(&proto.output).find(|n| !n.is_empty());
        let name = Name::from(first_name.map_or("", String::as_str));
        let op = match is_default_domain(&proto.domain) {
            true => Name::from(proto.op_type.as_str()),
            false => Name::from(format!("{}.{}", proto.domain, proto.op_type)),
        };
        let mut attributes = BTreeMap::new();
        for attribute in &proto.attribute {
            let place =
                |error: Error| error.within("attribute", &attribute.name).at_node(&op, &name);
            let value = self.attribute(attribute, depth).map_err(place)?;
            if attributes.insert(attribute.name.clone(), value).is_some() {
                return Err(place(invalid!("it is given twice")));
            }
        }
        let custom = || self.catalog.find(&op).ok().cloned().map(ops::Rule::Custom);
        let Some(rule) = ops::rule(&op).or_else(custom) else {
            let first = UnknownOp { op: op.clone(), count: 0, first_node: name };
            self.unknown.entry(op).or_insert(first).count += 1;
            return Ok(None);
        };
        let names = |list: &[String]| list.iter().map(|name| name.as_str().into()).collect();
        let (inputs, outputs) = (names(&proto.input), names(&proto.output));
        Ok(Some(Node { op, rule, name, inputs, outputs, attributes }))
    }

    fn attribute(&mut self, proto: &AttributeProto, depth: usize) -> Result<Attribute> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (proto.kind(), &proto.tensor) {
            (AttributeKind::Float, _) => Attribute::Float(proto.float),
            (AttributeKind::Int, _) => Attribute::Int(proto.int),
            (AttributeKind::String, _) => Attribute::String(text(&proto.string)),
            (AttributeKind::Tensor, Some(t)) => Attribute::Tensor(tensor::decode(t, self.folder)?),
            (AttributeKind::Graph, _) => {
                Attribute::Graph(self.graph(&decode(proto.graph.clone())?, depth + 1)?)
            }
            (AttributeKind::Floats, _) => Attribute::Floats(proto.floats.clone()),
            (AttributeKind::Ints, _) => Attribute::Ints(proto.ints.clone()),
            (AttributeKind::Strings, _) => {
                Attribute::Strings(proto.strings.iter().map(text).collect())
            }
            (AttributeKind::Undefined | AttributeKind::Tensor, _) => Attribute::Other,
        })
    }
}

fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!("the file is truncated, damaged or not an ONNX model: {cause}")
}
