//! A graph with inputs to run it on.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_ir::{Graph, Tensor, interpret};

use crate::compare::compare_labelled;
use crate::sample;

/// A graph with inputs on which every correct backend agrees with the interpreter.
#[derive(Clone, Debug)]
pub struct Case {
    /// What it covers, or the seed that made it.
    pub name: String,
    /// Its inputs have distinct names, and so do its outputs.
    pub graph: Graph,
    /// One tensor for each input of the graph.
    pub inputs: Vec<Tensor>,
}

impl Case {
    /// The interpreter's outputs.
    pub fn expected(&self) -> Vec<Tensor> {
        interpret(&self.graph, &self.inputs).expect("a case's inputs fit its graph")
    }

    /// The names of the inputs that can be differentiated.
    pub fn float_inputs(&self) -> Vec<&str> {
        let floats = self.graph.inputs().iter().filter(|p| self.graph.ty(p.value).dtype.is_float());
        floats.map(|port| &*port.name).collect()
    }

    /// The `vjp` for every float input, with random cotangents.
    pub(crate) fn gradient(&self) -> rlx_ir::Result<Case> {
        let graph = rlx_opt::vjp(&self.graph, &self.float_inputs())?;
        let (mut inputs, mut rng) = (self.inputs.clone(), SmallRng::seed_from_u64(1));
        for port in &graph.inputs()[inputs.len()..] {
            inputs.push(sample::typical(&mut rng, graph.ty(port.value).clone())?);
        }
        Ok(Case { name: format!("gradient_of_{}", self.name), graph, inputs })
    }

    /// As [`compare`](crate::compare) with the interpreter's outputs, naming the case and the output.
    pub fn check(&self, got: &[Tensor]) -> Result<(), String> {
        let label =
            |position: usize| format!("{position} {:?}", self.graph.outputs()[position].name);
        let outcome = compare_labelled(got, &self.expected(), label);
        outcome.map_err(|difference| format!("{}: {difference}", self.name))
    }
}
