//! Makes a model's graph give the gradients of its inputs and of its named constants.

use std::collections::HashMap;

use rlx_ir::{Builder, Graph, Name, Op, Tensor, Value};

use crate::{Error, Result};

/// The most names that an error offers.
const MAX_CANDIDATES: usize = 40;

/// What a model gives for its variables.
#[derive(Clone, Debug, Default)]
pub(crate) enum Derivative {
    /// Its outputs, and the gradients of the first.
    #[default]
    OfLoss,
    /// Its outputs alone.
    None,
    /// The gradients alone, given these outputs' cotangents.
    Product(Vec<Name>),
}

/// What a model is differentiated for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variables {
    pub names: Vec<Name>,
    pub derivative: Derivative,
    /// Those that the file has values for. Each is an input that need not be supplied.
    pub stored: Vec<(Name, Tensor)>,
}

impl Variables {
    /// Looks up each name among a model's inputs and stored tensors.
    pub fn find(names: &[&str], inputs: &[Name], stored: &[(Name, Tensor)]) -> Result<Variables> {
        let mut known: HashMap<&str, Vec<&Tensor>> =
            inputs.iter().map(|name| (&**name, Vec::new())).collect();
        stored.iter().for_each(|(name, tensor)| known.entry(name).or_default().push(tensor));
        let mut variables = Variables::default();
        for &name in names {
            let refusal = |problem| Err(Error::Gradient { name: name.into(), problem });
            match known.get(name).map(Vec::as_slice) {
                None => return refusal(no_such_name(inputs, stored)),
                Some([]) => {}
                Some([tensor]) => variables.stored.push((name.into(), (*tensor).clone())),
                Some(several) => {
                    return refusal(format!("{} constants have this name", several.len()));
                }
            }
            if variables.names.contains(&name.into()) {
                return refusal("it is asked for twice".into());
            }
            variables.names.push(name.into());
        }
        Ok(variables)
    }

    /// The stored values that no input replaces.
    pub fn defaults(&self, inputs: &[(&str, &Tensor)]) -> Vec<(&str, &Tensor)> {
        let all = self.stored.iter().map(|(name, tensor)| (&**name, tensor));
        all.filter(|(name, _)| inputs.iter().all(|(supplied, _)| supplied != name)).collect()
    }

    /// Adds the gradients to the outputs, and makes the `defaults` constants again.
    pub fn differentiate(&self, graph: Graph, defaults: &[(&str, &Tensor)]) -> Result<Graph> {
        if self.names.is_empty() {
            return Ok(graph);
        }
        let names: Vec<&str> = self.names.iter().map(|name| &**name).collect();
        let graph = match &self.derivative {
            Derivative::OfLoss => rlx_opt::value_and_grad(&graph, &names)?,
            Derivative::None => graph,
            Derivative::Product(seeded) => {
                let whole = rlx_opt::vjp(&with_outputs(&graph, seeded)?, &names)?;
                let gradients = whole.outputs()[seeded.len()..].iter().map(|p| p.name.clone());
                with_outputs(&whole, &Vec::from_iter(gradients))?
            }
        };
        bind_defaults(&graph, defaults)
    }

    /// Whether an input of this name is a cotangent, which the file knows nothing of.
    pub fn is_cotangent(&self, name: &str) -> bool {
        let Derivative::Product(seeded) = &self.derivative else { return false };
        name.strip_prefix("cotangent_").is_some_and(|name| seeded.iter().any(|n| &**n == name))
    }

    /// Turns the constants of these names into inputs.
    pub fn lift_constants(&self, graph: &Graph) -> Result<Graph> {
        let is_input = |name: &Name| graph.inputs().iter().any(|port| port.name == *name);
        let is_lifted = |name: &Name| self.names.contains(name) && !is_input(name);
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
