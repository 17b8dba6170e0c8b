//! What an ONNX file holds, once its tensors are decoded and its ops are looked up.

mod census;
mod external;
pub mod proto;
mod reader;
mod tensor;

use std::collections::BTreeMap;

use rlx_ir::{Name, Tensor};

use crate::ops::Rule;
pub use external::Folder;
pub use reader::read;
pub use tensor::{dtype, extents};

/// The model's graph, or the body of a loop or branch. Values are known by name.
#[derive(Debug)]
pub struct Graph {
    pub inputs: Vec<Name>,
    pub initializers: Vec<(Name, Tensor)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Name>,
}

/// One application of an op. An optional input or output that is left out has an empty name.
#[derive(Debug)]
pub struct Node {
    pub op: Name,
    pub rule: Rule,
    pub name: Name,
    pub inputs: Vec<Name>,
    pub outputs: Vec<Name>,
    pub attributes: BTreeMap<String, Attribute>,
}

/// The value of a node's attribute.
#[derive(Debug)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    String(String),
    Tensor(Tensor),
    Graph(Graph),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
    /// A sparse tensor, a type, or a list of tensors or graphs. No supported op takes one.
    Other,
}

impl Attribute {
    /// What an error calls a value of this kind.
    pub fn kind(&self) -> &'static str {
        match self {
            Attribute::Float(_) => "a float",
            Attribute::Int(_) => "an integer",
            Attribute::String(_) => "a string",
            Attribute::Tensor(_) => "a tensor",
            Attribute::Graph(_) => "a graph",
            Attribute::Floats(_) => "a list of floats",
            Attribute::Ints(_) => "a list of integers",
            Attribute::Strings(_) => "a list of strings",
            Attribute::Other => "a value of another kind",
        }
    }
}
