//! `rlx.Stream`: a model that keeps its state on the device, and takes one step at a time.

mod options;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::{PyTraverseError, PyVisit};
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use rlx::{State, Tensor};
use smallvec::SmallVec;

use crate::arguments::{Arguments, Parameters};
use crate::arrays::host::{copy_to_numpy, viewing};
use crate::arrays::{self, to_numpy};
use crate::device::OnDevice;
use crate::error::{guarded, raise};
use crate::model::Model;
use crate::running::detached;

/// A model and its state on a device, from `Model.stream`. Threads that share one take turns.
#[pyclass(frozen, weakref, module = "rlx")]
pub struct Stream {
    /// There is none once it is closed. Nobody waits for its lock with the GIL.
    stream: OnDevice<Mutex<Option<rlx::Stream>>>,
    parameters: Parameters,
    /// The keys of a step's results, in order.
    keys: Vec<Py<PyString>>,
    /// Its model's custom ops, if any.
    ops: Option<Py<PyAny>>,
}

/// Stands for one submitted step, until `wait` or `poll` has given its results.
#[pyclass(frozen, eq, hash, module = "rlx")]
#[derive(PartialEq, Hash)]
pub struct Ticket(rlx::Ticket);

/// One tensor of a stream's state, for other streams to read.
#[pyclass(frozen, module = "rlx")]
pub struct SharedState(OnDevice<rlx::SharedState>);

impl Stream {
    /// `keywords` are those of `Model.stream`.
    pub fn new(
        py: Python<'_>,
        model: &Model,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Stream> {
        let ops = model.share_ops(py);
        let (opened, model) = (&model.model.opened, model.model.get()?);
        let parameters = Parameters::new(py, model.file());
        let options = options::parse(keywords, &parameters)?;
        let stream = detached(py, || model.stream(&options))?;
        opened.warn(py)?;
        Ok(Stream {
            keys: stream.outputs().iter().map(|name| PyString::new(py, name).unbind()).collect(),
            parameters: parameters.with_positional(py, &stream.inputs()),
            stream: OnDevice::new(Mutex::new(Some(stream)), opened),
            ops,
        })
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut rlx::Stream) -> rlx::Result<T> + Send,
    ) -> PyResult<T> {
        let stream = self.stream.get()?;
        let outcome = detached(py, || {
            // After a panic the state cannot be trusted, so the stream counts as closed.
            stream.lock().ok().as_deref_mut().and_then(Option::as_mut).map(work).transpose()
        })?;
        outcome.ok_or_else(|| PyValueError::new_err("the stream is closed"))
    }

    fn with_inputs<T: Send>(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
        work: impl FnOnce(&mut rlx::Stream, &[(&str, &Tensor)]) -> rlx::Result<T> + Send,
    ) -> PyResult<T> {
        let arguments = guarded(|| self.parameters.bind(args, kwargs, None))?;
        let inputs = arguments.on_host()?;
        self.with(args.py(), |stream| work(stream, &inputs))
    }

    /// Takes a step that is [brief](rlx::Stream::step_if_brief), on arrays that need no conversion, and
    /// keeps the GIL meanwhile. Any other is left to the general way, which also words the refusals.
    fn step_if_brief<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (py, keys) = (args.py(), self.parameters.keys());
        if args.len() > keys.len() {
            return Ok(None);
        }
        let keys = keys.take(args.len()).map(|key| key.bind(py).clone().into_any());
        let mut named: SmallVec<[_; 4]> = keys.zip(args).collect();
        named.extend(kwargs.into_iter().flatten());
        // Before the lock is taken, since this may collect garbage, and so run any Python.
        let dict = PyDict::new(py);
        let Ok(mut open) = self.stream.get()?.try_lock() else { return Ok(None) };
        let Some(stream) = open.as_mut() else { return Ok(None) };
        let outcome = viewing(&named, |inputs| stream.step_if_brief(inputs));
        let Some(results) = outcome.unwrap_or(Ok(None)).map_err(raise)? else { return Ok(None) };
        for (key, tensor) in self.keys.iter().zip(results) {
            dict.set_item(key, copy_to_numpy(py, tensor)?)?;
        }
        Ok(Some(dict))
    }

    /// Each array gets a copy, since the stream still has these tensors.
    fn results<'py>(&self, py: Python<'py>, tensors: Vec<Tensor>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (key, tensor) in self.keys.iter().zip(tensors) {
            dict.set_item(key, to_numpy(py, tensor)?)?;
        }
        Ok(dict)
    }
}

#[pymethods]
impl Stream {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.ops)
    }

    /// Takes one step, and gives its results by name. Inputs come by name, by position, or in one dict.
    #[pyo3(signature = (*args, **kwargs))]
    fn step<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        if let Some(results) = guarded(|| self.step_if_brief(args, kwargs))? {
            return Ok(results);
        }
        let results = self.with_inputs(args, kwargs, |s, inputs| Ok(s.step(inputs)?.to_vec()))?;
        self.results(args.py(), results)
    }

    /// Compiles the step for inputs like these, and does not take it.
    #[pyo3(signature = (*args, **kwargs))]
    fn prepare(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        self.with_inputs(args, kwargs, rlx::Stream::prepare)
    }

    /// Starts a step, whose inputs have been copied when this returns.
    #[pyo3(signature = (*args, **kwargs))]
    fn submit(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Ticket> {
        self.with_inputs(args, kwargs, rlx::Stream::submit).map(Ticket)
    }

    /// Starts a step for each mapping of inputs: all at once, or none.
    #[pyo3(signature = (steps, /))]
    fn submit_batch(&self, steps: &Bound<'_, PyAny>) -> PyResult<Vec<Ticket>> {
        let (py, mut batch) = (steps.py(), Vec::new());
        // One step past the depth is enough to be refused, and the steps may never end.
        for step in steps.try_iter()?.take(self.with(py, |stream| Ok(stream.depth()))? + 1) {
            let step = PyTuple::new(py, [step?.cast_into::<PyMapping>()?])?;
            batch.push(guarded(|| self.parameters.bind(&step, None, None))?.owned()?);
        }
        let batch = batch.iter().map(Arguments::on_host).collect::<PyResult<Vec<_>>>()?;
        Ok(self.with(py, |stream| stream.submit_batch(&batch))?.into_iter().map(Ticket).collect())
    }

    /// Waits for a step, gives its results, and closes its ticket.
    #[pyo3(signature = (ticket, /))]
    fn wait<'py>(&self, py: Python<'py>, ticket: &Ticket) -> PyResult<Bound<'py, PyDict>> {
        self.results(py, self.with(py, |stream| Ok(stream.wait(ticket.0)?.to_vec()))?)
    }

    /// As `wait`, but gives `None` if the step has not finished.
    #[pyo3(signature = (ticket, /))]
    fn poll<'py>(&self, py: Python<'py>, ticket: &Ticket) -> PyResult<Option<Bound<'py, PyDict>>> {
        let results = self.with(py, |stream| Ok(stream.poll(ticket.0)?.map(<[_]>::to_vec)))?;
        results.map(|results| self.results(py, results)).transpose()
    }

    /// The open tickets, the oldest first.
    fn tickets(&self, py: Python<'_>) -> PyResult<Vec<Ticket>> {
        self.with(py, |stream| Ok(stream.tickets().into_iter().map(Ticket).collect()))
    }

    /// A copy of the state after every step that has been submitted.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, tensor) in self.with(py, |stream| stream.state())?.tensors {
            dict.set_item(&*name, to_numpy(py, tensor)?)?;
        }
        Ok(dict)
    }

    /// Writes the state to a safetensors file, which appears whole or not at all.
    #[pyo3(signature = (path, /))]
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let state = self.with(py, |stream| stream.state())?;
        detached(py, || Ok(state.save(path)))?.map_err(|error| match error {
            rlx::Error::File { .. } => PyOSError::new_err(error.to_string()),
            other => raise(other),
        })
    }

    /// Replaces the state with one from `state`, or with that in a file from `save`.
    #[pyo3(signature = (state, /))]
    fn restore(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = state.py();
        let state = if state.cast::<PyMapping>().is_ok() {
            State {
                tensors: options::items(state, |_, array| {
                    arrays::to_tensor(array)?.owned().map_err(raise)
                })?,
            }
        } else {
            let path: PathBuf = state.extract()?;
            // This raises Python's own error for a file that is not there.
            py.import("os")?.call_method1("stat", (state,))?;
            detached(py, || State::load(path))?
        };
        self.with(py, |stream| stream.restore(&state))
    }

    /// Restores the first state.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, rlx::Stream::reset)
    }

    /// One tensor of the state, for the option `shared` of a stream on the same device.
    #[pyo3(signature = (name, /))]
    fn share(&self, py: Python<'_>, name: &str) -> PyResult<SharedState> {
        let state = self.with(py, |stream| stream.share(name))?;
        Ok(SharedState(OnDevice::new(state, &self.stream.opened)))
    }

    /// Whether its steps run in a resident kernel.
    #[getter]
    fn is_resident(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |stream| Ok(stream.is_resident()))
    }

    /// Finishes the steps that were submitted, and stops. Closing it again does nothing.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let stream = self.stream.get()?;
        detached(py, || {
            let open = stream.lock().unwrap_or_else(PoisonError::into_inner).take();
            open.map_or(Ok(()), rlx::Stream::close)
        })
    }

    fn __enter__(slf: Py<Stream>) -> Py<Stream> {
        slf
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(exception.py())
    }

    fn __repr__(&self) -> String {
        let outputs = Vec::from_iter(self.keys.iter().map(ToString::to_string)).join(", ");
        format!(
            "<rlx.Stream ({}) -> ({outputs}) on {}>",
            self.parameters,
            self.stream.opened.device()
        )
    }
}

#[pymethods]
impl Ticket {
    /// One more than that of the step before.
    #[getter]
    fn number(&self) -> u64 {
        self.0.number()
    }

    fn __repr__(&self) -> String {
        format!("<rlx.Ticket {}>", self.0.number())
    }
}
