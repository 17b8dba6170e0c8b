//! `Compiler` and `Program`: a graph that is compiled once, and called with arrays by position.

use std::sync::Arc;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{self, Arrays, POOL, to_numpy};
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
    program: OnDevice<rlx::Program>,
    pace: Pace,
}

impl Program {
    pub fn compile(py: Python<'_>, graph: &rlx::Graph, opened: &Arc<Opened>) -> PyResult<Program> {
        let program = detached(py, || opened.compiler.compile(graph))?;
        opened.warn(py)?;
        let pace = Pace::new(opened.device(), false);
        Ok(Program { program: OnDevice::new(program, opened), pace })
    }

    /// The outputs, as NumPy arrays. Elements are converted as a model's are.
    ///
    /// An input may stay on the GPU that is `in_reach`. With none, all come through the host.
    pub fn call<'py>(
        &self,
        objects: &Bound<'py, PyTuple>,
        in_reach: Option<&Arc<Opened>>,
    ) -> PyResult<impl ExactSizeIterator<Item = PyResult<Bound<'py, PyUntypedArray>>> + use<'py>>
    {
        let (py, program) = (objects.py(), self.program.get()?);
        let slots = &program.plan().inputs;
        if objects.len() != slots.len() {
            let (expected, found) = (slots.len(), objects.len());
            return Err(InputError::new_err(format!("expected {expected} inputs, found {found}")));
        }
        let mut inputs = Arrays::with_capacity(slots.len());
        for (object, slot) in objects.iter_borrowed().zip(slots) {
            inputs.push(arrays::input(&object, &slot.name, Some(slot.ty.dtype), in_reach)?);
        }
        let outputs = self.pace.run(py, |cancel| match &inputs {
            Arrays::Host(tensors) => POOL.run(program, tensors, cancel),
            Arrays::Device(arrays) => {
                let outputs = program.until(cancel).run_on_device(arrays)?;
                outputs.iter().map(|output| Ok(output.download()?)).collect()
            }
        })?;
        self.program.opened.warn(py)?;
        Ok(outputs.into_iter().map(move |output| to_numpy(py, output)))
    }
}

#[pymethods]
impl Program {
    /// The outputs, as NumPy arrays.
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyUntypedArray>>> {
        if kwargs.is_some_and(|kwargs| !kwargs.is_empty()) {
            return Err(InputError::new_err("a program takes its inputs by position"));
        }
        self.call(args, Some(&self.program.opened))?.collect()
    }
}
