//! Fits arrays, as users have saved them, to the inputs that a model declares.

use std::collections::HashMap;
use std::fmt;

use rlx_ir::{DType, Graph, Name, Tensor, TensorType};

use crate::{Error, Result};

/// The inputs of a model, from [`ModelFile::signature`](crate::ModelFile::signature).
///
/// [`Model::run`](crate::Model::run) takes exactly the declared types. This converts to them.
#[derive(Debug)]
pub struct Signature<'a> {
    declared: HashMap<&'a str, Declared<'a>>,
    /// Those that have no default, in order.
    required: Vec<&'a Name>,
}

/// What a model states of one input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// What the model calls it.
    pub name: Name,
    /// The type of each element. Only an output may leave it open.
    pub dtype: Option<DType>,
    /// The axes, unless even their number is left open.
    pub shape: Option<Vec<Extent>>,
    /// Whether it is an input that may be left out.
    pub has_default: bool,
}

/// The declared extent of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Exactly this extent.
    Fixed(usize),
    /// Any extent, but the same wherever this name stands.
    Named(Name),
    /// Any extent.
    Open,
}

impl Declaration {
    pub(crate) fn exact(name: &Name, ty: &TensorType) -> Declaration {
        let shape = Some(ty.shape.iter().copied().map(Extent::Fixed).collect());
        Declaration { name: name.clone(), dtype: Some(ty.dtype), shape, has_default: false }
    }

    #[cfg(feature = "onnx")]
    pub(crate) fn of_onnx(
        name: &Name,
        dtype: Option<DType>,
        dims: Option<&[rlx_onnx::Dim]>,
    ) -> Declaration {
        let extent = |dim: &rlx_onnx::Dim| match dim {
            rlx_onnx::Dim::Fixed(extent) => Extent::Fixed(*extent),
            rlx_onnx::Dim::Symbolic(name) => Extent::Named(name.clone()),
            rlx_onnx::Dim::Unknown => Extent::Open,
        };
        let shape = dims.map(|dims| dims.iter().map(extent).collect());
        Declaration { name: name.clone(), dtype, shape, has_default: false }
    }
}

#[derive(Debug)]
enum Declared<'a> {
    Text(&'a TensorType),
    #[cfg(feature = "onnx")]
    Onnx(&'a rlx_onnx::Input),
}

impl<'a> Signature<'a> {
    pub(crate) fn of_graph(graph: &'a Graph) -> Signature<'a> {
        let ports = graph.inputs().iter();
        Signature {
            required: ports.clone().map(|port| &port.name).collect(),
            declared: ports
                .map(|port| (&*port.name, Declared::Text(graph.ty(port.value))))
                .collect(),
        }
    }

    #[cfg(feature = "onnx")]
    pub(crate) fn of_onnx(model: &'a rlx_onnx::Model) -> Signature<'a> {
        let inputs = model.inputs().iter();
        let required = inputs.clone().filter(|input| !input.has_default);
        Signature {
            required: required.map(|input| &input.name).collect(),
            declared: inputs.map(|input| (&*input.name, Declared::Onnx(input))).collect(),
        }
    }

    /// The element type of the input `name`, unless there is none or `found` has the wrong shape.
    /// A reader can ask this before it allocates for an array.
    pub fn check(&self, name: &str, found: &TensorType) -> Result<DType> {
        let problem = match self.declared.get(name) {
            None => format!("the model has no such input; it needs {:?}", self.required),
            Some(Declared::Text(ty)) if ty.shape == found.shape => return Ok(ty.dtype),
            #[cfg(feature = "onnx")]
            Some(Declared::Onnx(input)) if input.admits(&found.shape) => return Ok(input.dtype),
            Some(declared) => format!("expected {declared}, found {found}"),
        };
        Err(Error::Input { name: name.into(), problem })
    }

    /// Whether the extent of an axis may differ from call to call. That of an earlier stage's output,
    /// which is not declared, may.
    pub(crate) fn is_open(&self, name: &str, axis: usize) -> bool {
        match self.declared.get(name) {
            None => true,
            Some(Declared::Text(ty)) => axis >= ty.rank(),
            #[cfg(feature = "onnx")]
            Some(Declared::Onnx(input)) => {
                let dim = input.dims.as_ref().and_then(|dims| dims.get(axis));
                !matches!(dim, Some(rlx_onnx::Dim::Fixed(_)))
            }
        }
    }

    /// `tensor` as the element type of the input `name`, by [`Tensor::convert_checked`].
    pub fn convert(&self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let converted = tensor.convert_checked(self.check(name, tensor.ty())?);
        converted.map_err(|error| Error::Input { name: name.into(), problem: error.to_string() })
    }
}

impl fmt::Display for Declared<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Declared::Text(ty) => ty.fmt(f),
            #[cfg(feature = "onnx")]
            Declared::Onnx(input) => input.fmt(f),
        }
    }
}
