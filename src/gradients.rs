//! Makes a model's graph give the gradients of its inputs and of its named constants.

use std::collections::{HashMap, HashSet};

use rlx_ir::{Builder, Graph, Name, Op, Tensor, Value};

use crate::{Error, Result};

/// The most names that an error offers.
const MAX_CANDIDATES: usize = 40;

/// What a model is differentiated for, and the weights that it takes as inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variables {
    /// Each has a gradient.
    pub names: Vec<Name>,
    /// The outputs whose cotangents the model takes, if it gives the gradients alone. Otherwise they
    /// are those of the first output, and follow the outputs.
    pub seeded: Option<Vec<Name>>,
    /// Inputs that need not be supplied, since the file has values for them.
    pub stored: Vec<(Name, Tensor)>,
}

impl Variables {
    /// Looks up each name among a model's inputs and weights, and stores those that are weights.
    pub fn store(
        &mut self,
        names: &[&str],
        inputs: &[Name],
        weights: &[(Name, Tensor)],
    ) -> Result<()> {
        let mut known: HashMap<&str, Vec<&Tensor>> =
            inputs.iter().map(|name| (&**name, Vec::new())).collect();
        weights.iter().for_each(|(name, tensor)| known.entry(name).or_default().push(tensor));
        let mut seen = HashSet::new();
        for &name in names {
            let refusal = |problem| Err(Error::Gradient { name: name.into(), problem });
            match known.get(name).map(Vec::as_slice) {
                None => return refusal(no_such_name(inputs, weights)),
                Some(_) if !seen.insert(name) => return Err(asked_twice(name)),
                Some([]) => {}
                Some([_]) if self.stored.iter().any(|(stored, _)| **stored == *name) => {}
                Some([tensor]) => self.stored.push((name.into(), (*tensor).clone())),
                Some(several) => {
                    return refusal(format!("{} constants have this name", several.len()));
                }
            }
        }
        Ok(())
    }

    /// The stored values that no input replaces.
    pub fn defaults(&self, inputs: &[(&str, &Tensor)]) -> Vec<(&str, &Tensor)> {
        let all = self.stored.iter().map(|(name, tensor)| (&**name, tensor));
        all.filter(|(name, _)| inputs.iter().all(|(supplied, _)| supplied != name)).collect()
    }

    /// Adds the gradients to the outputs, and makes the `defaults` constants again.
    pub fn differentiate(&self, graph: Graph, defaults: &[(&str, &Tensor)]) -> Result<Graph> {
        let names: Vec<&str> = self.names.iter().map(|name| &**name).collect();
        let graph = match &self.seeded {
            None if names.is_empty() && defaults.is_empty() => return Ok(graph),
            None if names.is_empty() => graph,
            None => rlx_opt::value_and_grad(&graph, &names)?,
            Some(seeded) => {
                let whole = rlx_opt::vjp(&with_outputs(&graph, seeded)?, &names)?;
                let gradients = whole.outputs()[seeded.len()..].iter().map(|p| p.name.clone());
                with_outputs(&whole, &Vec::from_iter(gradients))?
            }
        };
        bind_defaults(&graph, defaults)
    }

    /// Whether an input of this name is a cotangent, which the file knows nothing of.
    pub fn is_cotangent(&self, name: &str) -> bool {
        let Some(seeded) = &self.seeded else { return false };
        name.strip_prefix("cotangent_").is_some_and(|name| seeded.iter().any(|n| &**n == name))
    }
}

pub(crate) fn asked_twice(name: &str) -> Error {
    Error::Gradient { name: name.into(), problem: "it is asked for twice".into() }
}

/// Turns the constants of these names into inputs.
pub(crate) fn lift_constants(graph: &Graph, names: &[Name]) -> Result<Graph> {
    let is_input = |name: &Name| graph.inputs().iter().any(|port| port.name == *name);
    let is_lifted = |name: &Name| names.contains(name) && !is_input(name);
    let mut out = Builder::new();
    let inputs = graph.inputs().iter().map(|p| out.input(&p.name, graph.ty(p.value).clone()));
    let mut copies = inputs.collect::<rlx_ir::Result<Vec<Value>>>()?;
    for node in graph.nodes() {
        let operands: Vec<Value> = node.operands.iter().map(|x| copies[x.index()]).collect();
        out.set_name(node.name.clone());
        match &node.op {
            Op::Constant(tensor) if is_lifted(&node.name) => {
                copies.push(out.input(&node.name, tensor.ty().clone())?);
            }
            op => copies.extend(out.push(op.clone(), &operands)?),
        }
    }
    let outputs = graph.outputs().iter().map(|p| (p.name.clone(), copies[p.value.index()]));
    Ok(out.finish(outputs)?)
}

/// The graph with only the outputs of these names.
fn with_outputs(graph: &Graph, names: &[Name]) -> Result<Graph> {
    let mut out = Builder::new();
    let inputs = graph.inputs().iter().map(|p| out.input(&p.name, graph.ty(p.value).clone()));
    let inputs = inputs.collect::<rlx_ir::Result<Vec<Value>>>()?;
    let ports = graph.outputs().iter().map(|port| &port.name);
    let values: HashMap<&Name, Value> = ports.zip(out.inline(graph, &inputs)?).collect();
    let find = |name: &Name| match values.get(name) {
        Some(&value) => Ok((name.clone(), value)),
        None => Err(rlx_ir::Error::Invalid(format!("the model has no output {name:?}"))),
    };
    Ok(out.finish(names.iter().map(find).collect::<rlx_ir::Result<Vec<_>>>()?)?)
}

/// Makes constants of the inputs that have these names.
pub(crate) fn bind_defaults(graph: &Graph, defaults: &[(&str, &Tensor)]) -> Result<Graph> {
    let defaults: HashMap<&str, &Tensor> = defaults.iter().copied().collect();
    let (mut out, mut arguments) = (Builder::new(), Vec::new());
    for port in graph.inputs() {
        out.set_name(port.name.clone());
        arguments.push(match defaults.get(&*port.name) {
            Some(&tensor) => out.constant(tensor.clone()),
            None => out.input(&port.name, graph.ty(port.value).clone())?,
        });
    }
    let outputs = out.inline(graph, &arguments)?;
    Ok(out.finish(graph.outputs().iter().map(|port| port.name.clone()).zip(outputs))?)
}

/// The constants of the outermost graph that have a name, other than that of an input.
pub(crate) fn named_constants(graph: &Graph, inputs: &[Name]) -> Vec<(Name, Tensor)> {
    let constants = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Constant(tensor) => Some((node.name.clone(), tensor.clone())),
        _ => None,
    });
    constants.filter(|(name, _)| !name.is_empty() && !inputs.contains(name)).collect()
}

fn no_such_name(inputs: &[Name], stored: &[(Name, Tensor)]) -> String {
    let floats = stored.iter().filter(|(_, tensor)| tensor.dtype().is_float());
    let weights = floats.map(|(name, _)| name).filter(|name| !inputs.contains(name));
    let mut candidates: Vec<&Name> = inputs.iter().chain(weights).collect();
    let more = match candidates.len().saturating_sub(MAX_CANDIDATES) {
        0 => String::new(),
        left_out => format!(" and {left_out} more"),
    };
    candidates.truncate(MAX_CANDIDATES);
    format!("the model has no input or weight of this name; it has {candidates:?}{more}")
}
