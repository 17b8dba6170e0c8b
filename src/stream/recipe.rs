//! Makes the graph of a step for given inputs, in the order of ports that the runtime takes.

use std::collections::HashMap;
use std::sync::Arc;

use rlx_ir::{Builder, Graph, Name, Op, Tensor};

use super::roles::{Named, Roles, fixed_type};
use super::{invalid, refusal};
use crate::model_file::Specialized;
use crate::{Error, ModelFile, Result};

/// A model, and what a stream makes of its ports.
pub(super) struct Recipe {
    pub file: Arc<ModelFile>,
    pub roles: Roles,
}

/// One kind of step, before it is compiled.
#[derive(PartialEq)]
pub(super) struct Draft {
    /// It takes the fed inputs, the shared ones and the state, and gives the results and the next state.
    pub graph: Graph,
    /// The inputs whose values shaped it.
    pub pinned: Vec<Name>,
    /// If the state is that of scans: a graph with no inputs that gives its first values, and its names.
    pub start: Option<(Graph, Vec<Name>)>,
}

impl Recipe {
    /// `state` has the present values of the state that is named.
    pub fn draft(&self, fed: &Named, state: &Named) -> Result<Draft> {
        let draft = match self.roles.follows_scans {
            true => self.draft_along_scans(fed)?,
            false => self.draft_of_whole(self.import(&[fed, state])?, fed, state)?,
        };
        let mut shared = self.roles.shared.iter().map(|(name, _)| name);
        match shared.find(|name| draft.pinned.contains(name)) {
            Some(name) => {
                let problem = "its value shapes the graph, so it cannot be another stream's state";
                Err(refusal(name, problem.into()))
            }
            None => Ok(draft),
        }
    }

    /// A step that is a whole run of the model.
    pub fn draft_of_whole(&self, whole: Specialized, fed: &Named, state: &Named) -> Result<Draft> {
        let (Specialized { graph, pinned }, roles) = (whole, &self.roles);
        for ((name, tensor), &next) in state.iter().zip(&roles.next) {
            let (ty, output) = (tensor.ty(), &graph.outputs()[next]);
            let (from, found) = (&output.name, graph.ty(output.value));
            if ty != found {
                return Err(invalid(format!(
                    "state {name:?} is {ty}, and its next value, output {from:?}, is {found}\n  \
                     help: state keeps its type, so a cache that grows needs a fixed size"
                )));
            }
        }
        let (inputs, outputs) = ([fed, &roles.shared, state], [&roles.replies[..], &roles.next]);
        let graph = arrange(&graph, &inputs, &roles.constants, 0, &outputs.concat())?;
        Ok(Draft { graph, pinned, start: None })
    }

    /// The model's graph for these inputs, its constants and its shared inputs.
    pub fn import(&self, inputs: &[&Named]) -> Result<Specialized> {
        self.file.specialize_at_once(&self.supplied(inputs))
    }

    fn supplied<'a>(&'a self, inputs: &[&'a Named]) -> Vec<(&'a str, &'a Tensor)> {
        let all = inputs.iter().copied().chain([&self.roles.constants, &self.roles.shared]);
        all.flatten().map(|(name, tensor)| (&**name, tensor)).collect()
    }

    /// Inputs for a step, if the model leaves no doubt about what kind of step it takes.
    pub fn usual_inputs(&self) -> Result<Option<Named>> {
        let (roles, mut fed, mut padded) = (&self.roles, Named::new(), Named::new());
        for input in roles.fed() {
            let bytes = roles.bytes.iter().find(|bytes| bytes.input.0 == input.name);
            match bytes.map(|bytes| bytes.input.1.clone()).or(fixed_type(input, &HashMap::new())) {
                Some(ty) => fed.push((input.name.clone(), Tensor::zeros(ty)?)),
                None => return Ok(None),
            }
        }
        // What is left out here is refused if its value matters.
        let is_bytes = |name: &Name| roles.bytes.iter().any(|bytes| bytes.input.0 == *name);
        padded.extend(fed.iter().filter(|(name, _)| is_bytes(name)).cloned());
        let graph = match self.file.graph(&self.supplied(&[&roles.state, &padded])) {
            Err(Error::Input { .. }) => return Ok(None),
            outcome => outcome?,
        };
        for (_, bytes) in fed.iter_mut().filter(|(name, _)| is_bytes(name)) {
            *bytes = Tensor::new::<u8>([0], &[])?;
        }
        match roles.follows_scans {
            true => self.one_step_of(&graph, fed).map(Some),
            false => Ok(Some(fed)),
        }
    }
}

/// A graph that takes `inputs` and then the last `carried` inputs of `graph`, and gives the outputs at
/// these positions. Any other input is one of `constants`, or is not read.
pub(super) fn arrange(
    graph: &Graph,
    inputs: &[&Named],
    constants: &Named,
    carried: usize,
    outputs: &[usize],
) -> Result<Graph> {
    let (mut out, mut values) = (Builder::new(), HashMap::new());
    for (name, tensor) in inputs.iter().copied().flatten() {
        values.insert(name, out.input(name, tensor.ty().clone())?);
    }
    for (name, tensor) in constants {
        out.set_name(name.clone());
        values.insert(name, out.constant(tensor.clone()));
    }
    let mut arguments = Vec::new();
    for (position, port) in graph.inputs().iter().enumerate() {
        let ty = graph.ty(port.value).clone();
        arguments.push(match values.get(&port.name) {
            _ if position + carried >= graph.inputs().len() => out.input(&port.name, ty)?,
            Some(&value) => value,
            None => out.full(ty, 0.0)?,
        });
    }
    let results = out.inline(graph, &arguments)?;
    let output = |&position: &usize| (graph.outputs()[position].name.clone(), results[position]);
    Ok(out.finish(outputs.iter().map(output))?)
}

/// Whether a graph has a loop that only its data can end.
pub(super) fn may_not_end(graph: &Graph) -> bool {
    graph.contains(|op| matches!(op, Op::While(_)))
}
