//! `rlx.load` and `rlx.explain`, which start from a path or from the bytes of a file.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMemoryView, PyTuple};
use rlx::{Explanation, ModelFile};

use super::{Model, Origin, borrowed};
use crate::arguments::{Arguments, Names, Parameters};
use crate::device::Opened;
use crate::options;
use crate::running::detached;

/// Reads an `.onnx` or `.rlx` file, or the bytes of one, and opens the device that will run it.
#[pyfunction]
#[pyo3(signature = (source, /, **options))]
pub fn load(source: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Model> {
    let py = source.py();
    let keywords = options::keep(py, options)?;
    let parsed = options::parse(py, Some(&keywords))?;
    let (file, path) = read(source, &parsed)?;
    let ops = keywords.get_item("ops")?.map(Bound::unbind);
    let origin = Origin::Loaded { path, options: keywords.unbind() };
    Ok(Model::new(py, file, &Opened::new(py, &parsed)?, origin, ops))
}

/// What a model would run for these inputs. The device need not be present.
#[pyfunction]
#[pyo3(signature = (source, inputs=None, /, *, grad=None, graph=false, kernels=false, **options))]
pub fn explain(
    source: &Bound<'_, PyAny>,
    inputs: Option<&Bound<'_, PyDict>>,
    grad: Option<Names>,
    graph: bool,
    kernels: bool,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<String> {
    let (py, grad) = (source.py(), grad.map_or(Vec::new(), |names| names.0));
    let keywords = options::keep(py, options)?;
    let options = options::parse(py, Some(&keywords))?;
    let file = read(source, &options)?.0;
    let file = detached(py, || file.with_gradients(&borrowed(&grad)))?;
    let arguments = Parameters::new(py, &file).bind(&PyTuple::empty(py), inputs, None)?;
    describe(py, &file, arguments, &options, |graph| rlx::plan(graph, &options), (graph, kernels))
}

fn read(
    source: &Bound<'_, PyAny>,
    options: &rlx::Options,
) -> PyResult<(ModelFile, Option<PathBuf>)> {
    let (py, registry) = (source.py(), &options.registry);
    if PyMemoryView::from(source).is_ok() {
        // This copies only what could change meanwhile.
        let bytes = py.get_type::<PyBytes>().call1((source,))?;
        let bytes = bytes.cast::<PyBytes>()?.as_bytes();
        return Ok((detached(py, || ModelFile::from_bytes(bytes, registry))?, None));
    }
    let path: PathBuf = source.extract().map_err(|_| {
        let found = source.get_type();
        PyTypeError::new_err(format!("expected a path, or the bytes of a model, found {found}"))
    })?;
    // This raises Python's own error for a file that is not there, with its number and its name.
    py.import("os")?.call_method1("stat", (source,))?;
    let file = detached(py, || ModelFile::read_with(&path, registry))?;
    Ok((file, Some(std::path::absolute(path)?)))
}

pub(super) fn describe(
    py: Python<'_>,
    file: &ModelFile,
    arguments: Arguments<'_>,
    options: &rlx::Options,
    plan: impl Fn(&rlx::Graph) -> rlx::Result<rlx::Plan> + Send,
    (with_graphs, with_kernels): (bool, bool),
) -> PyResult<String> {
    let inputs = arguments.on_host()?;
    detached(py, move || {
        Explanation::new(file.stages(&inputs, options)?, plan)?.text(with_graphs, with_kernels)
    })
}
