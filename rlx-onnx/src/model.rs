//! A loaded model, and its specialisation for one set of inputs.

use std::path::Path;

use prost::bytes::Bytes;
use rlx_ir::custom::Catalog;
use rlx_ir::{Graph, Name, Tensor};

use crate::signature::match_inputs;
use crate::{Dim, Error, Input, Output, Result, file, import};

/// An ONNX model with its weights in memory. The graphs made from it share those weights.
#[derive(Debug)]
pub struct Model {
    pub(crate) opset: i64,
    pub(crate) graph: file::Graph,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) pins_trip_counts: bool,
}

/// A model as a graph with static shapes.
#[derive(Clone, Debug)]
pub struct Specialized {
    /// Takes the supplied inputs, pinned or not, in the model's order and under their names.
    pub graph: Graph,
    /// The inputs whose values shaped the graph, in the model's order. The graph is right for any
    /// inputs that have the same types, and the same values in these.
    pub pinned: Vec<Name>,
}

impl Model {
    /// Reads a file, and any external data that it names under its own folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, &Catalog::default())
    }

    /// As [`Model::load`]. A node of domain `d` and type `T` may be the custom op named `d.T`.
    pub fn load_with(path: impl AsRef<Path>, catalog: &Catalog) -> Result<Model> {
        let path = path.as_ref();
        let unreadable = |cause| Error::Read { path: path.into(), cause };
        let bytes = rlx_ir::read_model_file(path).map_err(unreadable)?;
        let folder = file::Folder::of(path).map_err(unreadable)?;
        file::read(bytes.into(), Some(&folder), catalog).map_err(|error| match error {
            Error::Invalid(problem) => Error::Invalid(format!("{}: {problem}", path.display())),
            placed => placed,
        })
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Model> {
        file::read(Bytes::copy_from_slice(bytes), None, &Catalog::default())
    }

    /// The declared inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The declared outputs, in order.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The initializers of the outermost graph, in order.
    pub fn initializers(&self) -> &[(Name, Tensor)] {
        &self.graph.initializers
    }

    /// Readies the model for reverse mode. Each of `initializers` becomes an input with a default,
    /// and a Loop's trip count is pinned even if its condition may end it earlier.
    pub fn make_differentiable(&mut self, initializers: &[Name]) {
        self.pins_trip_counts = true;
        for (name, tensor) in &self.graph.initializers {
            if initializers.contains(name) && self.inputs.iter().all(|input| input.name != *name) {
                let dims = Some(tensor.shape().iter().copied().map(Dim::Fixed).collect());
                let (name, dtype) = (name.clone(), tensor.dtype());
                self.inputs.push(Input { name, dtype, dims, has_default: true });
            }
        }
    }

    /// The graph for inputs like these, which may come in any order.
    ///
    /// Their types fix every size. The value of a small input is read only where a shape, an axis,
    /// a trip count or the choice of a branch needs it: see [`Specialized::pinned`].
    pub fn specialize(&self, inputs: &[(&str, &Tensor)]) -> Result<Specialized> {
        import::specialize(self, match_inputs(&self.inputs, inputs)?)
    }
}
