//! `Graph`, and the `Builder` that the translator of jaxprs drives.

mod builder;
mod derivatives;
mod gaps;
mod names;

use pyo3::prelude::*;
use rlx::ir::Port;

use crate::error::{guarded, raise};

/// Adds the classes to the module.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Graph>()?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<builder::Value>()
}

/// A function from tensors to tensors. It prints as `.rlx` text.
#[pyclass(frozen, module = "rlx._native")]
pub struct Graph(pub rlx::Graph);

/// A name, an element type and a shape.
type Described = (String, &'static str, Vec<usize>);

#[pymethods]
impl Graph {
    /// Reads `.rlx` text.
    #[staticmethod]
    fn parse(text: &str) -> PyResult<Graph> {
        text.parse::<rlx::Graph>().map(Graph).map_err(raise)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    /// The name, element type and shape of each input.
    #[getter]
    fn inputs(&self) -> Vec<Described> {
        self.describe(self.0.inputs())
    }

    /// The name, element type and shape of each output.
    #[getter]
    fn outputs(&self) -> Vec<Described> {
        self.describe(self.0.outputs())
    }

    /// The graph without the branches that are never taken, and the number of a gap that is left.
    fn close_gaps(&self) -> PyResult<(Graph, Option<usize>)> {
        let graph = guarded(|| rlx::optimize(&self.0).map_err(raise))?;
        let gap = gaps::find(&graph);
        Ok((Graph(graph), gap))
    }

    /// The outputs, and then the gradient of the first for each input that is named.
    fn value_and_grad(&self, names: Vec<String>) -> PyResult<Graph> {
        guarded(|| derivatives::value_and_grad(&self.0, &names).map(Graph).map_err(raise))
    }

    /// Takes the inputs and then a cotangent for each `seeded` output. Gives the outputs, if
    /// `primal`, and then the gradient for each input that is named.
    fn vjp(&self, names: Vec<String>, seeded: Vec<usize>, primal: bool) -> PyResult<Graph> {
        guarded(|| derivatives::vjp(&self.0, &names, &seeded, primal).map(Graph).map_err(raise))
    }
}

impl Graph {
    fn describe(&self, ports: &[Port]) -> Vec<Described> {
        let describe = |port: &Port| {
            let ty = self.0.ty(port.value);
            (port.name.to_string(), ty.dtype.name(), ty.shape.clone())
        };
        ports.iter().map(describe).collect()
    }
}
