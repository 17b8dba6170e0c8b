//! A graph with inputs to run it on.

use rlx_ir::{Graph, Tensor, interpret};

use crate::compare::compare_labelled;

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

    /// As [`compare`](crate::compare) with the interpreter's outputs, naming the case and the output.
    pub fn check(&self, got: &[Tensor]) -> Result<(), String> {
        let label =
            |position: usize| format!("{position} {:?}", self.graph.outputs()[position].name);
        let outcome = compare_labelled(got, &self.expected(), label);
        outcome.map_err(|difference| format!("{}: {difference}", self.name))
    }
}
