//! Writes models in a few lines, and runs them.

use std::collections::HashMap;

use prost::Message;
use rlx_ir::{DType, Graph, Name, Op, Tensor};

use crate::file::proto::*;
use crate::{Model, Result, Specialized};

/// Named tensors to run a model on.
pub type Inputs<'a> = [(&'a str, &'a Tensor)];

/// A node from a line such as `y z = Split x sizes`, in which `_` is a name left out.
pub fn node(line: &str) -> NodeProto {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let mut input = names(call);
    NodeProto { op_type: input.remove(0), input, output: names(outputs), ..Default::default() }
}

/// A graph from a signature such as `x y -> z`, with no declared types.
pub fn graph(signature: &str, nodes: impl Into<Vec<NodeProto>>) -> GraphProto {
    let (inputs, outputs) = signature.split_once("->").unwrap();
    let ports = |list| names(list).into_iter().map(|name| ValueInfoProto { name, ty: None });
    let (input, output) = (ports(inputs).collect(), ports(outputs).collect());
    GraphProto { node: nodes.into(), input, output, ..Default::default() }
}

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name }.into()).collect()
}

/// A Constant node.
pub fn constant(name: &str, tensor: &Tensor) -> NodeProto {
    let value = AttributeProto { tensor: Some(encoded(name, tensor)), ..Default::default() };
    node(&format!("{name} = Constant")).with("value", AttributeKind::Tensor, value)
}

/// A model with Ifs inside one another, all on the input `c`.
pub fn nested_branches(depth: usize, innermost: GraphProto, other: &GraphProto) -> GraphProto {
    let wrap =
        |inner| node("y = If c").graph("then_branch", inner).graph("else_branch", other.clone());
    let inner = (1..depth).fold(innermost, |inner, _| graph("-> y", [wrap(inner)]));
    graph("c -> y", [wrap(inner)])
}

impl NodeProto {
    fn with(mut self, name: &str, kind: AttributeKind, value: AttributeProto) -> Self {
        self.attribute.push(AttributeProto { name: name.into(), kind: kind.into(), ..value });
        self
    }

    pub fn int(self, name: &str, int: i64) -> Self {
        self.with(name, AttributeKind::Int, AttributeProto { int, ..Default::default() })
    }

    pub fn float(self, name: &str, float: f32) -> Self {
        self.with(name, AttributeKind::Float, AttributeProto { float, ..Default::default() })
    }

    pub fn ints(self, name: &str, ints: &[i64]) -> Self {
        let value = AttributeProto { ints: ints.into(), ..Default::default() };
        self.with(name, AttributeKind::Ints, value)
    }

    pub fn floats(self, name: &str, floats: &[f32]) -> Self {
        let value = AttributeProto { floats: floats.into(), ..Default::default() };
        self.with(name, AttributeKind::Floats, value)
    }

    pub fn string(self, name: &str, text: &'static str) -> Self {
        let value = AttributeProto { string: text.into(), ..Default::default() };
        self.with(name, AttributeKind::String, value)
    }

    pub fn strings(self, name: &str, texts: &[&'static str]) -> Self {
        let strings = texts.iter().map(|&text| text.into()).collect();
        self.with(name, AttributeKind::Strings, AttributeProto { strings, ..Default::default() })
    }

    pub fn graph(self, name: &str, graph: GraphProto) -> Self {
        let value = AttributeProto { graph: graph.encode_to_vec().into(), ..Default::default() };
        self.with(name, AttributeKind::Graph, value)
    }
}

fn code(dtype: DType) -> i32 {
    (1..=16).find(|&code| crate::file::dtype(code.into()).ok() == Some(dtype)).unwrap()
}

/// A tensor with raw data.
pub fn encoded(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: code(tensor.dtype()),
        raw_data: tensor.bytes().to_vec().into(),
        ..Default::default()
    }
}

/// A tensor type, with axes such as `2 batch ?` or with no stated rank.
pub fn declared(dtype: DType, dims: Option<&str>) -> Option<TypeProto> {
    let dim = |word: &str| match word.parse() {
        Ok(extent) => DimensionProto { dim_value: Some(extent), dim_param: String::new() },
        Err(_) => DimensionProto { dim_value: None, dim_param: word.into() },
    };
    let shape = dims.map(|dims| ShapeProto { dim: dims.split_whitespace().map(dim).collect() });
    Some(TypeProto {
        tensor_type: Some(TensorTypeProto { elem_type: code(dtype), shape }),
        optional_type: None,
    })
}

/// The bytes of a model file.
pub fn file(opset: i64, graph: GraphProto) -> Vec<u8> {
    let opset_import = vec![OperatorSetId { domain: String::new(), version: opset }];
    ModelProto { graph: Some(graph), opset_import, functions: Vec::new() }.encode_to_vec()
}

/// A model that is specialised for some inputs, and its outputs for them.
pub struct Run {
    /// The stages before the last.
    pub earlier: Vec<Graph>,
    pub specialized: Specialized,
    pub outputs: Vec<Tensor>,
}

impl Run {
    pub fn of(model: &Model, inputs: &Inputs) -> Result<Run> {
        let mut values: HashMap<Name, Tensor> =
            inputs.iter().map(|&(name, tensor)| (name.into(), tensor.clone())).collect();
        let mut earlier = Vec::new();
        let specialized = model.specialize_in_stages(inputs, |stage| {
            let outputs = interpret(&stage.graph, &values);
            let names = stage.graph.outputs().iter().map(|port| port.name.clone());
            values.extend(names.zip(outputs.clone()));
            earlier.push(stage.graph);
            Result::Ok(outputs[..stage.reads].to_vec())
        })?;
        let outputs = interpret(&specialized.graph, &values);
        Ok(Run { earlier, specialized, outputs })
    }

    pub fn pinned(&self) -> Vec<&str> {
        self.specialized.pinned.iter().map(|name| &**name).collect()
    }

    /// Whether the outermost graph has such an op.
    pub fn has(&self, is_wanted: fn(&Op) -> bool) -> bool {
        self.specialized.graph.nodes().iter().any(|node| is_wanted(&node.op))
    }
}

fn interpret(graph: &Graph, values: &HashMap<Name, Tensor>) -> Vec<Tensor> {
    rlx_ir::verify(graph).unwrap();
    let inputs: Vec<Tensor> =
        graph.inputs().iter().map(|port| values[&port.name].clone()).collect();
    rlx_ir::interpret(graph, &inputs).unwrap()
}

/// Runs a graph whose inputs are declared with the element types of `inputs`, and any shapes.
pub fn try_run(opset: i64, mut graph: GraphProto, inputs: &Inputs) -> Result<Run> {
    for (port, (_, tensor)) in graph.input.iter_mut().zip(inputs) {
        port.ty = declared(tensor.dtype(), None);
    }
    Run::of(&Model::from_bytes(&file(opset, graph))?, inputs)
}

/// As [`try_run`], in a recent opset.
pub fn run(graph: GraphProto, inputs: &Inputs) -> Run {
    try_run(21, graph, inputs).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs one node, whose inputs that are not left out are `tensors`.
pub fn try_node(opset: i64, node: NodeProto, tensors: &[&Tensor]) -> Result<Run> {
    let names: Vec<String> = node.input.iter().filter(|name| !name.is_empty()).cloned().collect();
    let signature = format!("{} -> {}", names.join(" "), node.output.join(" "));
    let inputs: Vec<_> = names.iter().map(String::as_str).zip(tensors.iter().copied()).collect();
    try_run(opset, graph(&signature, [node]), &inputs)
}

/// The outputs of one node, in a recent opset.
pub fn apply(node: NodeProto, tensors: &[&Tensor]) -> Vec<Tensor> {
    try_node(21, node, tensors).unwrap_or_else(|error| panic!("{error}")).outputs
}

/// Asserts a refusal whose message has each of `parts`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("a refusal").to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

/// Asserts an f32 tensor of this shape, to within rounding of each element.
#[track_caller]
pub fn assert_close(found: &Tensor, shape: &[usize], expected: &[f64]) {
    assert_eq!((found.dtype(), found.shape()), (DType::F32, shape));
    assert_eq!(found.ty().elements(), expected.len());
    for (found, &expected) in found.to_f64().into_iter().zip(expected) {
        let is_close = (found - expected).abs() <= 1e-5 * expected.abs() && expected.is_finite();
        assert!(found == expected || is_close, "expected {expected}, found {found}");
    }
}

pub fn floats(shape: &[usize], elements: &[i32]) -> Tensor {
    let elements: Vec<f32> = elements.iter().map(|&element| element as f32).collect();
    Tensor::new(shape, &elements).unwrap()
}

/// The floats 1, 2, 3 and so on.
pub fn counting(shape: &[usize]) -> Tensor {
    floats(shape, &(1..=shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

pub fn ints(elements: &[i64]) -> Tensor {
    Tensor::new([elements.len()], elements).unwrap()
}

pub fn int(element: i64) -> Tensor {
    Tensor::scalar(element)
}
