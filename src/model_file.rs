//! Reads a model of either format, and makes its graph for given inputs.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rlx_ir::wording::also_missing;
use rlx_ir::{Graph, Name, Tensor};

use crate::gradients::{Derivative, Variables, named_constants};
use crate::stages::{Named, StageValues};
use crate::{Declaration, Device, Error, Options, Registry, Result, Signature};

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

/// A graph, and the inputs whose values it depends on.
pub(crate) struct Specialized {
    pub graph: Graph,
    pub pinned: Vec<Name>,
}

/// Runs a stage's graph, and gives this many of its first outputs.
pub(crate) type RunStage<'a> = &'a mut dyn FnMut(Graph, usize) -> Result<Vec<Tensor>>;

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
            _ if !is_text(bytes) => {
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
        match self.variables.derivative {
            Derivative::None => return outputs,
            Derivative::Product(_) => outputs.clear(),
            Derivative::OfLoss => {}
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
    pub fn with_weights_as_inputs(self, names: &[&str]) -> Result<ModelFile> {
        let mut file = self.with_gradients(names)?;
        file.variables.derivative = Derivative::None;
        Ok(file)
    }

    /// Makes the model take `cotangent_NAME` for each of `outputs`, and give nothing but `grad_NAME`
    /// for each of `names`: the product of the cotangents with the Jacobian.
    ///
    /// Values may be supplied for `weights`, and for `names` as in [`ModelFile::with_gradients`].
    pub fn with_vjp(self, names: &[&str], outputs: &[&str], weights: &[&str]) -> Result<ModelFile> {
        let others = weights.iter().filter(|name| !names.contains(name));
        let mut file = self.with_gradients(&Vec::from_iter(names.iter().chain(others).copied()))?;
        file.variables.names = names.iter().map(|&name| name.into()).collect();
        file.variables.derivative =
            Derivative::Product(outputs.iter().map(|&name| name.into()).collect());
        Ok(file)
    }

    /// Makes the model also give `grad_NAME`, the gradient of its first output, for each name. That
    /// output must be a float scalar.
    ///
    /// A name is that of an input, of an ONNX initializer, or of a constant in an `.rlx` file. A
    /// value may then be supplied for an initializer or a constant too, as training needs.
    pub fn with_gradients(mut self, names: &[&str]) -> Result<ModelFile> {
        if names.is_empty() {
            return Ok(self);
        }
        let earlier = self.variables.names.iter().map(|name| &**name);
        let names: Vec<&str> = earlier.chain(names.iter().copied()).collect();
        let weights = self.weights();
        self.variables = match &mut self.format {
            Format::Text(graph) => {
                let inputs: Vec<Name> =
                    graph.inputs().iter().map(|port| port.name.clone()).collect();
                let variables = Variables::find(&names, &inputs, &weights)?;
                *graph = variables.lift_constants(graph)?;
                variables
            }
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => {
                let inputs: Vec<Name> =
                    model.inputs().iter().map(|input| input.name.clone()).collect();
                let variables = Variables::find(&names, &inputs, &weights)?;
                model.make_differentiable(&variables.names);
                variables
            }
        };
        Ok(self)
    }

    /// The inputs that the model takes, to check and convert arrays for.
    pub fn signature(&self) -> Signature<'_> {
        match &self.format {
            Format::Text(graph) => Signature::of_graph(graph),
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => Signature::of_onnx(model),
        }
    }

    /// The graph for these inputs. One may be left out if the model states its shape, and its value
    /// decides nothing about the graph. A model whose sizes depend on data has [`ModelFile::stages`].
    pub fn graph(&self, inputs: &[(&str, &Tensor)]) -> Result<Graph> {
        Ok(self.specialize_with(inputs, Missing::Allowed, None)?.graph)
    }

    /// As [`ModelFile::graph`], with a graph for each stage if sizes depend on data. All but the last
    /// are run to find those sizes: on the CPU, so that the device need not be present.
    pub fn stages(&self, inputs: &[(&str, &Tensor)], options: &Options) -> Result<Vec<Graph>> {
        let on_cpu = Options { device: Device::Cpu, ..options.clone() };
        let named: Named = inputs.iter().copied().collect();
        let (mut values, mut graphs) = (StageValues::new(&named, crate::Cancel::NEVER), Vec::new());
        let mut run = |graph: Graph, reads| {
            let read = values.advance(&crate::compile(&graph, &on_cpu)?, reads)?;
            graphs.push(graph);
            Ok(read)
        };
        let last = self.specialize_with(inputs, Missing::Allowed, Some(&mut run))?.graph;
        graphs.push(last);
        Ok(graphs)
    }

    /// The graph for a complete set of inputs, or its last stage once `run` has had the others.
    pub(crate) fn specialize(
        &self,
        inputs: &[(&str, &Tensor)],
        run: RunStage,
    ) -> Result<Specialized> {
        self.specialize_with(inputs, Missing::Refused, Some(run))
    }

    /// The graph for a complete set of inputs, unless a size depends on data.
    pub(crate) fn specialize_at_once(&self, inputs: &[(&str, &Tensor)]) -> Result<Specialized> {
        self.specialize_with(inputs, Missing::Refused, None)
    }

    #[cfg_attr(not(feature = "onnx"), expect(unused_variables))]
    fn specialize_with(
        &self,
        inputs: &[(&str, &Tensor)],
        missing: Missing,
        run: Option<RunStage>,
    ) -> Result<Specialized> {
        let defaults = self.variables.defaults(inputs);
        let (cotangents, mut inputs): (Vec<_>, Vec<_>) =
            inputs.iter().copied().partition(|(name, _)| self.variables.is_cotangent(name));
        inputs.extend(&defaults);
        let Specialized { graph, mut pinned } = match &self.format {
            Format::Text(graph) => {
                check_named(graph, &inputs, missing)?;
                Specialized { graph: graph.clone(), pinned: Vec::new() }
            }
            #[cfg(feature = "onnx")]
            Format::Onnx(model) => {
                let zeros = match missing {
                    Missing::Allowed => zeros_for_missing(model, &inputs)?,
                    Missing::Refused => HashMap::new(),
                };
                let stand_ins = zeros.iter().map(|(&name, tensor)| (name, tensor));
                let inputs: Vec<_> = inputs.iter().copied().chain(stand_ins).collect();
                let rlx_onnx::Specialized { graph, pinned } = match run {
                    None => model.specialize(&inputs)?,
                    Some(run) => model.specialize_in_stages(&inputs, |stage| {
                        check_supplied(stage.graph.inputs().iter().map(|port| &port.name), &zeros)?;
                        run(crate::gradients::bind_defaults(&stage.graph, &defaults)?, stage.reads)
                    })?,
                };
                check_supplied(&pinned, &zeros)?;
                Specialized { graph, pinned }
            }
        };
        pinned.retain(|name| defaults.iter().all(|(default, _)| *default != &**name));
        let graph = self.variables.differentiate(graph, &defaults)?;
        let is_absent = |name: &Name| cotangents.iter().all(|pair| pair.0 != &**name);
        let mut names = graph.inputs().iter().map(|port| &port.name);
        match names.find(|name| self.variables.is_cotangent(name) && is_absent(name)) {
            Some(name) if missing == Missing::Refused => {
                Err(Error::Input { name: name.clone(), problem: "it is missing".into() })
            }
            _ => Ok(Specialized { graph, pinned }),
        }
    }
}

/// An ONNX model may happen to be UTF-8, but then it starts with the tag of its version.
#[cfg(feature = "onnx")]
fn is_text(bytes: &[u8]) -> bool {
    let has_mark = encoding_rs::Encoding::for_bom(bytes).is_some();
    has_mark || (bytes.first() != Some(&0x08) && str::from_utf8(bytes).is_ok())
}

fn read_text(path: &Path, registry: &Registry) -> Result<Graph, String> {
    let bytes = rlx_ir::read_model_file(path).map_err(|error| error.to_string())?;
    parse_text(&bytes, registry)
}

fn parse_text(bytes: &[u8], registry: &Registry) -> Result<Graph, String> {
    // A byte order mark may select UTF-16, which some Windows programs write.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        let (line, encoding) = (before.count() + 1, encoding.name());
        return Err(format!(
            "line {line}: expected text in {encoding}, found other bytes\n  help: save the file as UTF-8"
        ));
    }
    let graph = registry.parse(&text).map_err(|error| error.to_string())?;
    check_distinct(&graph)?;
    Ok(graph)
}

fn check_distinct(graph: &Graph) -> Result<(), String> {
    let mut names = HashSet::new();
    if let Some(port) = graph.inputs().iter().find(|port| !names.insert(&port.name)) {
        return Err(format!("expected a name for each input, found two named {:?}", port.name));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Allowed,
    Refused,
}

fn check_named(graph: &Graph, inputs: &[(&str, &Tensor)], missing: Missing) -> Result<()> {
    let refusal = |name: &str, problem: String| Err(Error::Input { name: name.into(), problem });
    let (signature, mut found) = (Signature::of_graph(graph), HashMap::new());
    for &(name, tensor) in inputs {
        signature.check(name, tensor.ty())?;
        if found.insert(name, tensor.ty()).is_some() {
            return refusal(name, "it is supplied twice".into());
        }
    }
    let declared = graph.inputs().iter().map(|port| (&*port.name, graph.ty(port.value)));
    let mut absent = declared.clone().filter(|(name, _)| !found.contains_key(name));
    if let (Missing::Refused, Some((name, expected))) = (missing, absent.next()) {
        let others = also_missing(absent);
        return refusal(name, format!("it is missing: expected {expected}, found nothing{others}"));
    }
    for (name, expected) in declared {
        if let Some(ty) = found.get(name).filter(|&&ty| ty != expected) {
            return refusal(name, format!("expected {expected}, found {ty}"));
        }
    }
    Ok(())
}

/// Stand-ins for the inputs that are missing, which do so long as nothing reads their values.
#[cfg(feature = "onnx")]
fn zeros_for_missing<'a>(
    model: &'a rlx_onnx::Model,
    inputs: &[(&str, &Tensor)],
) -> Result<HashMap<&'a str, Tensor>> {
    use rlx_onnx::Dim;

    let supplied: HashSet<&str> = inputs.iter().map(|&(name, _)| name).collect();
    let (mut zeros, mut open) = (HashMap::new(), Vec::new());
    for input in model.inputs() {
        if input.has_default || supplied.contains(&*input.name) {
            continue;
        }
        let fixed = |dim: &Dim| if let Dim::Fixed(extent) = dim { Some(*extent) } else { None };
        let shape = input.dims.as_ref().and_then(|dims| dims.iter().map(fixed).collect());
        let Some::<Vec<usize>>(shape) = shape else {
            open.push(input);
            continue;
        };
        zeros.insert(&*input.name, Tensor::zeros(rlx_ir::TensorType::new(input.dtype, shape))?);
    }
    if let [first, others @ ..] = &open[..] {
        let others = also_missing(others.iter().map(|input| (&*input.name, input)));
        let problem =
            format!("it has to be supplied, since its type {first} leaves sizes open{others}");
        return Err(Error::Input { name: first.name.clone(), problem });
    }
    Ok(zeros)
}

/// Refuses the first of the inputs that were read for which only a stand-in is there.
#[cfg(feature = "onnx")]
fn check_supplied<'a>(
    read: impl IntoIterator<Item = &'a Name>,
    stand_ins: &HashMap<&str, Tensor>,
) -> Result<()> {
    let problem = "it has to be supplied, since its value shapes the graph";
    let missing = read.into_iter().find(|&name| stand_ins.contains_key(&**name));
    missing.map_or(Ok(()), |name| Err(Error::Input { name: name.clone(), problem: problem.into() }))
}
