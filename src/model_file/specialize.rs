//! Makes a model's graph for given inputs, and refuses those that do not suit it.

use std::collections::HashMap;

use rlx_ir::wording::also_missing;
use rlx_ir::{Graph, Name, Tensor};

use super::{Format, ModelFile};
use crate::stages::{Named, StageValues};
use crate::{Device, Error, Options, Result, Signature};

/// A graph, and the inputs whose values it depends on.
pub(crate) struct Specialized {
    pub graph: Graph,
    pub pinned: Vec<Name>,
}

/// Runs a stage's graph, and gives this many of its first outputs.
pub(crate) type RunStage<'a> = &'a mut dyn FnMut(Graph, usize) -> Result<Vec<Tensor>>;

impl ModelFile {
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
        check_named(&graph, &cotangents, Missing::Allowed)?;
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
    use std::collections::HashSet;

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
