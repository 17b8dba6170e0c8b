//! `Compiler` and `Program`: a graph that is compiled once, and called with arrays by position.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arrays::{self, Array, Arrays, POOL, Results};
use crate::device::{OnDevice, Opened};
use crate::error::InputError;
use crate::graph::Graph;
use crate::options;
use crate::running::{Pace, detached};

/// An open device. Its programs share their equal kernels, and take each other's arrays.
#[pyclass(frozen, module = "rlx._native")]
pub struct Compiler(pub OnDevice<()>);

#[pymethods]
impl Compiler {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Compiler> {
        Ok(Compiler(OnDevice::new((), &Opened::new(py, &options::parse(py, options)?)?)))
    }

    /// The program for a graph.
    fn compile(&self, py: Python<'_>, graph: &Graph) -> PyResult<Program> {
        self.0.get()?;
        Program::compile(py, &graph.0, &self.0.opened)
    }
}

/// A compiled graph. Any number of threads may call it at once.
#[pyclass(frozen, module = "rlx._native")]
pub struct Program {
    pub program: OnDevice<Arc<rlx::Program>>,
    pace: Pace,
}

impl Program {
    pub fn compile(py: Python<'_>, graph: &rlx::Graph, opened: &Arc<Opened>) -> PyResult<Program> {
        let program = detached(py, || opened.compiler.compile(graph))?;
        opened.warn(py)?;
        let pace = Pace::new(opened.device(), false);
        Ok(Program { program: OnDevice::new(Arc::new(program), opened), pace })
    }

    /// The outputs for one object for each input. Elements are converted as a model's are.
    pub fn call<'a, 'py: 'a>(
        &self,
        py: Python<'py>,
        objects: impl ExactSizeIterator<Item = Borrowed<'a, 'py, PyAny>>,
        results: Results,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (program, opened) = (self.program.get()?, &self.program.opened);
        let slots = &program.plan().inputs;
        if objects.len() != slots.len() {
            let (expected, found) = (slots.len(), objects.len());
            return Err(InputError::new_err(format!("expected {expected} inputs, found {found}")));
        }
        let mut inputs = Arrays::with_capacity(slots.len());
        for (object, slot) in objects.zip(slots) {
            inputs.push(arrays::input(&object, &slot.name, Some(slot.ty.dtype), Some(opened))?);
        }
        results.prepare(&mut inputs, opened);
        let outputs: Vec<Array> = self.pace.run(py, |cancel| match &inputs {
            Arrays::Host(tensors) => {
                Ok(POOL.run(program, tensors, cancel)?.into_iter().map(Array::Host).collect())
            }
            Arrays::Device(arrays) => {
                let outputs = program.until(cancel).run_on_device(arrays)?;
                outputs.into_iter().map(|output| results.fetch(output)).collect()
            }
        })?;
        opened.warn(py)?;
        outputs.into_iter().map(|output| results.wrap(py, output, opened)).collect()
    }
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (graph, /, **options))]
    fn new(
        py: Python<'_>,
        graph: &Graph,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Program> {
        Compiler::new(py, options)?.compile(py, graph)
    }

    /// The outputs, as NumPy arrays.
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyList>> {
        if kwargs.is_some_and(|kwargs| !kwargs.is_empty()) {
            return Err(InputError::new_err("a program takes its inputs by position"));
        }
        PyList::new(args.py(), self.call(args.py(), args.iter_borrowed(), Results::NumPy)?)
    }

    /// The outputs, as arrays that stay on the device.
    #[pyo3(signature = (*arrays))]
    fn on_device<'py>(&self, arrays: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.call(arrays.py(), arrays.iter_borrowed(), Results::OnDevice)
    }

    /// What it runs, as a list of thunks.
    fn explain(&self) -> PyResult<String> {
        let plans = vec![self.program.get()?.plan().clone()];
        rlx::Explanation { graphs: Vec::new(), plans }
            .text(false, false)
            .map_err(crate::error::raise)
    }
}
