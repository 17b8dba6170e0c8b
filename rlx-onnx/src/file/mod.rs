//! What an ONNX file holds, once its tensors are decoded and its ops are looked up.

mod census;
mod external;
mod functions;
mod narrow;
mod nesting;
pub mod proto;
mod reader;
mod storage;
mod tensor;

use std::collections::{BTreeMap, HashMap};

use rlx_ir::{Name, Tensor};

use crate::ops::Rule;
pub use external::Folder;
pub use narrow::{Encoding, Narrow, Specials};
pub use nesting::MessageKind;
pub use reader::read;
pub use storage::{Source, Storage};
pub use tensor::{dtype, extents};

/// The model's graph, or the body of a loop or branch. Values are known by name.
#[derive(Debug)]
pub struct Graph {
    pub inputs: Vec<Name>,
    pub initializers: Vec<(Name, Tensor)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Name>,
    /// For each name that it reads, the position of the last node to do so, in a nested graph or
    /// not. The outputs are read after the last node.
    pub last_uses: HashMap<Name, usize>,
}

impl Graph {
    fn new(
        inputs: Vec<Name>,
        initializers: Vec<(Name, Tensor)>,
        nodes: Vec<Node>,
        outputs: Vec<Name>,
    ) -> Graph {
        let mut last_uses = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            let mut note = |name: &Name| _ = last_uses.insert(name.clone(), position);
            node.inputs.iter().for_each(&mut note);
            for attribute in node.attributes.values() {
                if let Attribute::Graph(nested) = attribute {
                    nested.last_uses.keys().for_each(&mut note);
                }
            }
        }
        last_uses.extend(outputs.iter().map(|name| (name.clone(), nodes.len())));
        Graph { inputs, initializers, nodes, outputs, last_uses }
    }
}

/// One application of an op. An optional input or output that is left out has an empty name.
#[derive(Debug)]
pub struct Node {
    pub op: Name,
    /// The version of the default operator set. A function has its own.
    pub opset: i64,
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
    /// A tensor of a narrow type, in the type that holds that.
    Narrow(Tensor, Narrow),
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
            Attribute::Narrow(..) => "a tensor of a narrow type",
            Attribute::Graph(_) => "a graph",
            Attribute::Floats(_) => "a list of floats",
            Attribute::Ints(_) => "a list of integers",
            Attribute::Strings(_) => "a list of strings",
            Attribute::Other => "a value of another kind",
        }
    }
}
