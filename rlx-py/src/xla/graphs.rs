//! The graphs that JAX's transformations ask for, made from graphs that are already translated.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rlx::ir::Error;

use super::halves::{between, cut};
use crate::graph::Graph;
use crate::options;
use crate::running::detached;

/// The same inputs, and the outputs at these positions.
#[pyfunction]
pub fn with_outputs(py: Python<'_>, graph: &Graph, positions: Vec<usize>) -> PyResult<Graph> {
    detached(py, || {
        let outputs = pick(&graph.0.output_values(), &positions)?;
        Ok(Graph(between(&graph.0, &graph.0.input_values(), &outputs)?))
    })
}

/// The graph along a new first axis of the inputs at `batched`, and of every output.
#[pyfunction]
pub fn vmap(py: Python<'_>, graph: &Graph, batched: Vec<usize>, size: usize) -> PyResult<Graph> {
    let names: Vec<&str> = graph.0.inputs().iter().map(|port| &*port.name).collect();
    detached(py, || Ok(Graph(rlx::vmap(&graph.0, &pick(&names, &batched)?, size)?)))
}

/// A function and its pullback as two graphs: the fields of [`Halves`](super::halves::Halves).
#[pyfunction]
pub fn halves(
    py: Python<'_>,
    whole: &Graph,
    inputs: usize,
    outputs: usize,
) -> PyResult<(Graph, Vec<usize>, Graph, Vec<usize>)> {
    let halves = detached(py, || cut(&whole.0, inputs, outputs))?;
    Ok((Graph(halves.forward), halves.first_rows, Graph(halves.backward), halves.saved))
}

/// The thunks that a graph would run. The device need not be present.
#[pyfunction]
#[pyo3(signature = (graph, /, **options))]
pub fn explain_graph(
    py: Python<'_>,
    graph: &Graph,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<String> {
    let options = options::parse(py, options)?;
    detached(py, || {
        let plans = vec![rlx::plan(&graph.0, &options)?];
        rlx::Explanation { graphs: Vec::new(), plans }.text(false, false)
    })
}

fn pick<T: Copy>(items: &[T], positions: &[usize]) -> Result<Vec<T>, Error> {
    let missing = |position| format!("expected a position below {}, found {position}", items.len());
    let find = |&position| items.get(position).copied().ok_or_else(|| missing(position));
    positions.iter().map(find).collect::<Result<_, _>>().map_err(Error::Invalid)
}
