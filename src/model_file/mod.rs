//! Reads a model of either format, and says what it takes and gives.

mod specialize;
#[cfg(test)]
mod tests;
mod text;

use std::collections::HashMap;
use std::path::Path;

use rlx_ir::{Graph, Name, Tensor};

use crate::gradients::{Variables, asked_twice, lift_constants, named_constants};
use crate::{Declaration, Error, Registry, Result, Signature};
pub(crate) use specialize::Specialized;
use text::{check_distinct, parse_text, read_text};

/// The contents of an `.onnx` or `.rlx` file. It needs no device.
#[derive(Clone, Debug)]
pub struct ModelFile {
    format: Format,
    variables: Variables,
}

#[derive(Clone, Debug)]
enum Format {
    Text(Graph),
    #[cfg(feature = "onnx")]
    Onnx(rlx_onnx::Model),
}

impl ModelFile {
    /// Reads a file, whose extension gives its format.
    pub fn read(path: impl AsRef<Path>) -> Result<ModelFile> {
        ModelFile::read_with(path, &Registry::default())
    }

    /// As [`ModelFile::read`], for a file that may name these custom ops.
    pub fn read_with(path: impl AsRef<Path>, registry: &Registry) -> Result<ModelFile> {
        let path = path.as_ref();
        let refusal = |problem: String| Error::File { path: path.into(), problem };
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("rlx") => Format::Text(read_text(path, registry).map_err(refusal)?),
            #[cfg(feature = "onnx")]
            Some("onnx") => Format::Onnx(rlx_onnx::Model::load_with(path, registry.catalog())?),
            #[cfg(not(feature = "onnx"))]
            Some("onnx") => return Err(refusal("this build lacks the `onnx` feature".into())),
            _ => return Err(refusal("expected a model whose name ends in .onnx or .rlx".into())),
        };
        Ok(ModelFile { format, variables: Variables::default() })
    }

    pub(crate) fn of_graph(graph: Graph) -> Result<ModelFile> {
        check_distinct(&graph).map_err(rlx_ir::Error::Invalid)?;
        Ok(ModelFile { format: Format::Text(graph), variables: Variables::default() })
    }

    /// Reads what a file would hold: the text form if it is text, or else an ONNX model
    /// that has no external data.
    pub fn from_bytes(bytes: &[u8], registry: &Registry) -> Result<ModelFile> {
        let format = match bytes {
            #[cfg(feature = "onnx")]
            _ if !text::is_text(bytes) => {
                Format::Onnx(rlx_onnx::Model::from_bytes_with(bytes, registry.catalog())?)
            }
            _ => Format::Text(parse_text(bytes, registry).map_err(rlx_ir::Error::Invalid)?),
        };
        Ok(ModelFile { format, variables: Variables::default() })
    }

    /// What [`ModelFile::from_bytes`] takes, unless the model has external data. It does not record
    /// which gradients were asked for.
    pub fn to_bytes(&self) -> Result<Option<Vec<u8>>> {
        match &self.format {
            Format::Text(graph) => Ok(Some(graph.to_string().into_bytes())),
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => Ok(model.to_bytes()?),
        }
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> Vec<Declaration> {
        let is_stored = |name: &Name| self.variables.stored.iter().any(|pair| pair.0 == *name);
        let declare = |declared: Declaration, has_default: bool| Declaration {
            has_default: has_default || is_stored(&declared.name),
            ..declared
        };
        match &self.format {
            Format::Text(graph) => {
                let ports = graph.inputs().iter();
                ports
                    .map(|p| declare(Declaration::exact(&p.name, graph.ty(p.value)), false))
                    .collect()
            }
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => Vec::from_iter(model.inputs().iter().map(|input| {
                let rlx_onnx::Input { name, dtype, dims, has_default } = input;
                declare(Declaration::of_onnx(name, Some(*dtype), dims.as_deref()), *has_default)
            })),
        }
    }

    /// The outputs, in order and with the gradients that were asked for.
    pub fn outputs(&self) -> Vec<Declaration> {
        let mut outputs: Vec<Declaration> = match &self.format {
            Format::Text(graph) => {
                let ports = graph.outputs().iter();
                ports.map(|port| Declaration::exact(&port.name, graph.ty(port.value))).collect()
            }
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => Vec::from_iter(model.outputs().iter().map(|output| {
                Declaration::of_onnx(&output.name, output.dtype, output.dims.as_deref())
            })),
        };
        if self.variables.seeded.is_some() {
            outputs.clear();
        }
        let inputs: HashMap<Name, Declaration> =
            self.inputs().into_iter().map(|input| (input.name.clone(), input)).collect();
        outputs.extend(self.variables.names.iter().map(|name| Declaration {
            name: format!("grad_{name}").into(),
            has_default: false,
            ..inputs[name].clone()
        }));
        outputs
    }

    /// The tensors that the file has by name: ONNX's initializers, or the text form's named constants.
    pub fn weights(&self) -> Vec<(Name, Tensor)> {
        match &self.format {
            Format::Text(graph) => {
                let inputs = Vec::from_iter(graph.inputs().iter().map(|port| port.name.clone()));
                [self.variables.stored.clone(), named_constants(graph, &inputs)].concat()
            }
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => model.initializers().to_vec(),
        }
    }

    /// Lets a value be supplied for each of these [weights](ModelFile::weights), and adds no output.
    pub fn with_weights_as_inputs(mut self, names: &[&str]) -> Result<ModelFile> {
        if names.is_empty() {
            return Ok(self);
        }
        let inputs = Vec::from_iter(self.inputs().into_iter().map(|input| input.name));
        self.variables.store(names, &inputs, &self.weights())?;
        let names = Vec::from_iter(names.iter().map(|&name| Name::from(name)));
        match &mut self.format {
            Format::Text(graph) => *graph = lift_constants(graph, &names)?,
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => model.make_differentiable(&names),
        }
        Ok(self)
    }

    /// Makes the model also give `grad_NAME`, the gradient of its first output, for each name. That
    /// output must be a float scalar.
    ///
    /// A name is that of an input, of an ONNX initializer, or of a constant in an `.rlx` file. A
    /// value may then be supplied for an initializer or a constant too, as training needs.
    pub fn with_gradients(mut self, names: &[&str]) -> Result<ModelFile> {
        if let Some(name) = self.variables.names.iter().find(|&name| names.contains(&&**name)) {
            return Err(asked_twice(name));
        }
        self.variables.names.extend(names.iter().map(|&name| name.into()));
        self.with_weights_as_inputs(names)
    }

    /// Makes the model take `cotangent_NAME` for each of `outputs`, and give nothing but `grad_NAME`
    /// for each of `names`: the product of the cotangents with the Jacobian.
    ///
    /// `names` are as in [`ModelFile::with_gradients`]. A model that gives gradients already is refused.
    pub fn with_vjp(mut self, names: &[&str], outputs: &[&str]) -> Result<ModelFile> {
        if let Some(name) = self.variables.names.first() {
            let problem = "the model gives it already, and cannot be differentiated again".into();
            return Err(Error::Gradient { name: name.clone(), problem });
        }
        self.variables.seeded = Some(outputs.iter().map(|&name| name.into()).collect());
        self.with_gradients(names)
    }

    /// The inputs that the model takes, to check and convert arrays for.
    pub fn signature(&self) -> Signature<'_> {
        match &self.format {
            Format::Text(graph) => Signature::of_graph(graph),
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => Signature::of_onnx(model),
        }
    }
}
