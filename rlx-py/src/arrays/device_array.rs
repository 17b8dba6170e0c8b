//! `rlx.DeviceArray`: a result that stays where it was computed.
#![allow(unsafe_code)]

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyTuple};
use rlx::{Tensor, TensorType};

use super::dlpack::{self, Place};
use super::host::{self, Exposed};
use super::{Array, dtype};
use crate::device::{OnDevice, Opened};
use crate::error::raise;
use crate::running::detached;

/// An array in the memory of a device. Models take it as it is, NumPy converts it, and other
/// libraries share its memory through DLPack.
#[pyclass(frozen, module = "rlx")]
pub struct DeviceArray {
    ty: TensorType,
    /// A capsule holds this too, so that its consumer can free it without the GIL.
    contents: Arc<Contents>,
}

enum Contents {
    Host(Exposed),
    Gpu(OnDevice<rlx::DeviceArray>),
}

impl DeviceArray {
    pub fn new(array: Array, opened: &Arc<Opened>) -> DeviceArray {
        let ty = array.ty().clone();
        let contents = match array {
            Array::Host(tensor) => Contents::Host(Exposed::new(tensor)),
            Array::Device(array) => Contents::Gpu(OnDevice::new(array, opened)),
        };
        DeviceArray { ty, contents: Arc::new(contents) }
    }

    /// The array as an input for a device. It passes through the host only if it is on another.
    pub(super) fn as_input(&self, py: Python<'_>, to: Option<&Arc<Opened>>) -> PyResult<Array> {
        let Contents::Gpu(array) = &*self.contents else {
            return self.on_host(py).map(Array::Host);
        };
        match (to, self.shared()?) {
            (Some(to), _) if Arc::ptr_eq(to, &array.opened) => {
                Ok(Array::Device(array.get()?.clone()))
            }
            (Some(to), Some((place, address))) if place == Place::of(to.device()) => {
                let (bytes, owner) = (self.ty.bytes(), self.contents.clone());
                // SAFETY: the contents keep this memory, on that device, and its writes have finished.
                let memory = unsafe { rlx::runtime::ForeignMemory::new(address, bytes, owner) };
                detached(py, || to.compiler.borrow(self.ty.clone(), memory)).map(Array::Device)
            }
            _ => self.on_host(py).map(Array::Host),
        }
    }

    fn on_host(&self, py: Python<'_>) -> PyResult<Tensor> {
        match &*self.contents {
            // SAFETY: the contents keep these bytes.
            Contents::Host(memory) => unsafe {
                host::borrow(self.ty.clone(), memory.start(), self.contents.clone()).map_err(raise)
            },
            Contents::Gpu(array) => Array::Device(array.get()?.clone()).into_host(py),
        }
    }

    /// Where other libraries can reach its memory, if they can.
    fn shared(&self) -> PyResult<Option<(Place, u64)>> {
        Ok(match &*self.contents {
            Contents::Host(memory) => {
                Some((Place::HOST, memory.start().expose_provenance() as u64))
            }
            Contents::Gpu(array) => {
                let device = array.opened.compiler.gpu_device().unwrap_or_default();
                array.get()?.address().map(|address| (Place::of(device), address))
            }
        })
    }
}

#[pymethods]
impl DeviceArray {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.ty.shape)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.ty.rank()
    }

    /// The type of each element.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::to_numpy(py, self.ty.dtype).cloned()
    }

    /// Where its memory is, such as `cpu` or `cuda:1`.
    #[getter]
    fn device(&self) -> String {
        let gpu = match &*self.contents {
            Contents::Host(_) => None,
            Contents::Gpu(array) => array.opened.compiler.gpu_device(),
        };
        gpu.unwrap_or_default().to_string()
    }

    /// Its contents as a NumPy array: the same memory on the CPU, and otherwise a copy.
    fn numpy<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, DeviceArray { ty, contents }) = (slf.py(), slf.get());
        let array = match &**contents {
            // SAFETY: `slf` keeps these bytes, which are Python's alone.
            Contents::Host(memory) => unsafe {
                host::view(slf.as_any(), ty.dtype, &ty.shape, None, memory.start())
            },
            Contents::Gpu(_) => host::to_numpy(py, slf.get().on_host(py)?),
        };
        Ok(array?.into_any())
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, is_on_host) = (slf.py(), matches!(*slf.get().contents, Contents::Host(_)));
        if copy == Some(false) && !is_on_host {
            return Err(PyValueError::new_err("an array cannot leave a GPU without a copy"));
        }
        let keywords = [("copy", copy.filter(|_| is_on_host))].into_py_dict(py)?;
        let arguments = (DeviceArray::numpy(slf)?, dtype);
        py.import("numpy")?.call_method("array", arguments, Some(&keywords))
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        let place = self.shared()?.map_or(Place::HOST, |(place, _)| place);
        Ok((place.kind, place.number))
    }

    /// Its writes have finished, so `stream` has nothing to wait for.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = stream;
        let (shared, is_versioned) = (self.shared()?, max_version.is_some_and(|v| v.0 >= 1));
        let own = shared.map_or(Place::HOST, |(place, _)| place);
        let wanted = dl_device.map_or(own, |(kind, number)| Place { kind, number });
        let refusal = |problem| Err(PyBufferError::new_err(problem));
        let (address, contents) = match shared {
            Some((_, address)) if wanted == own && copy != Some(true) => {
                (address, self.contents.clone())
            }
            _ if wanted != Place::HOST => return refusal("an array can be copied only to the CPU"),
            _ if copy == Some(false) => {
                return refusal("this array cannot be shared without a copy");
            }
            _ => {
                let memory = Exposed::new(self.on_host(py)?);
                (memory.start().expose_provenance() as u64, Arc::new(Contents::Host(memory)))
            }
        };
        dlpack::export(py, &self.ty, wanted, address, contents, is_versioned)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.ty.shape.first().copied().ok_or_else(|| PyTypeError::new_err("a scalar has no length"))
    }

    /// As NumPy has it, and not by the length.
    fn __bool__(slf: &Bound<'_, Self>) -> PyResult<bool> {
        DeviceArray::numpy(slf)?.is_truthy()
    }

    fn __float__(slf: &Bound<'_, Self>) -> PyResult<f64> {
        DeviceArray::numpy(slf)?.extract()
    }

    fn __int__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        DeviceArray::numpy(slf)?.call_method0("__int__")
    }

    /// A pickle has no device, so it holds a NumPy array.
    fn __reduce__<'py>(
        slf: &Bound<'py, Self>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        Ok((slf.py().import("numpy")?.getattr("array")?, (DeviceArray::numpy(slf)?,)))
    }

    fn __repr__(&self) -> String {
        format!("<rlx.DeviceArray {} on {}>", self.ty, self.device())
    }
}
