//! A loaded model, and its specialisation for one set of inputs.

use std::path::Path;
use std::sync::Arc;

use prost::bytes::Bytes;
use rlx_ir::custom::Catalog;
use rlx_ir::{Graph, MappedFiles, Name, Tensor};

use crate::signature::match_inputs;
use crate::{Dim, Error, Input, Output, Result, file, import};

/// An ONNX model. Its large weights are mapped from their files, and its graphs share them.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) graph: Arc<file::Graph>,
    pub(crate) source: Option<Arc<file::Source>>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) files: Arc<MappedFiles>,
    pub(crate) is_differentiable: bool,
}

/// A model as a graph with static shapes.
#[derive(Clone, Debug)]
pub struct Specialized {
    /// Takes the supplied inputs, pinned or not, in the model's order and under their names.
    /// After earlier stages it is the last [`Stage`] instead, and takes what it needs.
    pub graph: Graph,
    /// The inputs whose values shaped the graph, in the model's order. The graph is right for any
    /// inputs that have the same types, and the same values in these.
    pub pinned: Vec<Name>,
}

/// A part of a model that has to run before the shapes of the rest are known.
#[derive(Clone, Debug)]
pub struct Stage {
    /// Each of its inputs has the name of an input of the model, or of an earlier stage's output.
    pub graph: Graph,
    /// How many of its first outputs decide those shapes.
    pub reads: usize,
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
        let (storage, bytes) = file::Storage::open(path).map_err(unreadable)?;
        storage.reading(|| file::read(bytes, &storage, catalog)).map_err(|error| match error {
            Error::Invalid(problem) => Error::Invalid(format!("{}: {problem}", path.display())),
            placed => placed,
        })
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Model> {
        Model::from_bytes_with(bytes, &Catalog::default())
    }

    /// As [`Model::from_bytes`], for a model that may name these custom ops.
    pub fn from_bytes_with(bytes: &[u8], catalog: &Catalog) -> Result<Model> {
        file::read(Bytes::copy_from_slice(bytes), &file::Storage::default(), catalog)
    }

    /// The bytes that it was read from, unless it has external data too.
    pub fn to_bytes(&self) -> Result<Option<Vec<u8>>> {
        self.source.as_ref().map(|source| source.copy()).transpose()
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
    /// a Loop's trip count is pinned even if its condition may end it earlier, and the last graph is
    /// the whole model even if stages ran before it.
    pub fn make_differentiable(&mut self, initializers: &[Name]) {
        self.is_differentiable = true;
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
    /// A model in which a size depends on more than that is refused.
    pub fn specialize(&self, inputs: &[(&str, &Tensor)]) -> Result<Specialized> {
        let inputs = match_inputs(&self.inputs, inputs)?;
        self.files.reading(|| import::specialize(self, inputs, None))
    }

    /// As [`Model::specialize`], but where a size depends on data, `run` gets a stage. It gives back
    /// the outputs that are read, and keeps all of them for the later stages.
    ///
    /// Each stage is right for inputs that suit [`Specialized::pinned`] and make the earlier stages
    /// give the same values to read.
    pub fn specialize_in_stages<E: From<Error>>(
        &self,
        inputs: &[(&str, &Tensor)],
        mut run: impl FnMut(Stage) -> std::result::Result<Vec<Tensor>, E>,
    ) -> std::result::Result<Specialized, E> {
        let (inputs, mut failure) = (match_inputs(&self.inputs, inputs)?, None);
        let mut runner = |stage| match failure {
            Some(_) => None,
            None => run(stage).map_err(|error| failure = Some(error)).ok(),
        };
        let outcome = self.files.reading(|| import::specialize(self, inputs, Some(&mut runner)));
        failure.map_or_else(|| Ok(outcome?), Err)
    }
}
