//! Arrays in and out: NumPy's, those of DLPack, and those that stay on a device.

mod device_array;
mod dlpack;
pub mod dtype;
pub mod host;

use std::sync::Arc;

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyBufferError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyFloat, PyInt, PyList, PyMemoryView, PyTuple};
use rlx::{DType, Tensor, TensorType};

use crate::device::Opened;
use crate::error::{InputError, raise};
use crate::running::{detached, gate};
pub use device_array::DeviceArray;
pub use host::{POOL, to_numpy};

/// What Python has passed for an input.
pub enum Array {
    Host(Tensor),
    Device(rlx::DeviceArray),
}

/// The arrays of one call.
pub enum Arrays {
    Host(Vec<Tensor>),
    Device(Vec<rlx::DeviceArray>),
}

/// Any array, number or nested list, as a tensor on the host.
///
/// It borrows the object's memory where it can. One that is to outlast the call, as a constant does,
/// has to be [`Tensor::owned`].
pub fn to_tensor(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    Array::read(object, None)?.into_host(object.py())
}

/// Fills the cells that a plain array passes on its way in and out, which then needs no [`gate::hold`].
pub fn prepare(py: Python<'_>) -> PyResult<()> {
    let number = Tensor::new([], &[0.0f32]).map_err(raise)?;
    to_tensor(host::to_numpy(py, number)?.as_any()).map(drop)
}

impl Array {
    /// An object as an input for a device. It stays on a GPU only if it is on that one.
    #[inline]
    pub fn read(object: &Bound<'_, PyAny>, opened: Option<&Arc<Opened>>) -> PyResult<Array> {
        match object.cast::<PyUntypedArray>() {
            Ok(array) if object.get_type().is(object.py().get_type::<PyUntypedArray>()) => {
                host::from_numpy(array).map(Array::Host)
            }
            _ => gate::hold(object.py(), || Array::read_other(object, opened)),
        }
    }

    fn read_other(object: &Bound<'_, PyAny>, opened: Option<&Arc<Opened>>) -> PyResult<Array> {
        static SCALAR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = object.py();
        if let Ok(array) = object.cast::<DeviceArray>() {
            return array.get().as_input(py, opened);
        }
        if let Ok(capsule) = object.cast::<PyCapsule>() {
            return dlpack::import_capsule(capsule);
        }
        let is_plain = object.is_instance_of::<PyFloat>()
            || object.is_instance_of::<PyInt>()
            || object.is_instance_of::<PyList>()
            || object.get_type().is_subclass(SCALAR.import(py, "numpy", "generic")?)?;
        let is_subclass = object.is_instance_of::<PyUntypedArray>();
        if is_subclass && object.hasattr(intern!(py, "mask"))? {
            return Err(PyTypeError::new_err(
                "expected an array with no mask\n  help: say what the gaps hold, with `.filled(value)`",
            ));
        }
        // A JAX array on the CPU hands over its buffer ten times as fast as its capsule.
        let buffer = (!is_plain && !is_subclass).then(|| PyMemoryView::from(object).ok());
        let source = match &buffer {
            Some(Some(buffer)) => match host::from_buffer(buffer) {
                Some(tensor) => return Ok(Array::Host(tensor)),
                None => buffer.as_any(),
            },
            Some(None) if object.hasattr(intern!(py, "__dlpack_device__"))? => {
                // The library may have a way to the host for what it cannot share, as JAX has.
                return dlpack::import(object, opened).or_else(|refusal| {
                    let has_way = object.hasattr(intern!(py, "__array__"))?;
                    if has_way && refusal.is_instance_of::<PyBufferError>(py) {
                        through_numpy(object).map_err(|_| refusal)
                    } else if has_way && refusal.is_instance_of::<PyTypeError>(py) {
                        // So JAX meets an array that has been deleted, and only this way says so.
                        through_numpy(object)
                    } else {
                        Err(refusal)
                    }
                });
            }
            _ => object,
        };
        through_numpy(source)
    }

    pub fn ty(&self) -> &TensorType {
        match self {
            Array::Host(tensor) => tensor.ty(),
            Array::Device(array) => array.ty(),
        }
    }

    pub fn into_host(self, py: Python<'_>) -> PyResult<Tensor> {
        match self {
            Array::Host(tensor) => Ok(tensor),
            Array::Device(array) => detached(py, || Ok(array.download()?)),
        }
    }

    /// The same numbers as another type, by [`Tensor::convert_checked`].
    pub fn convert(self, py: Python<'_>, dtype: DType) -> PyResult<Array> {
        if self.ty().dtype == dtype {
            return Ok(self);
        }
        let tensor = self.into_host(py)?;
        let converted = detached(py, || Ok(tensor.convert_checked(dtype)))?;
        converted.map(Array::Host).map_err(|error| match error {
            rlx::ir::Error::Invalid(problem) => InputError::new_err(problem),
            other => raise(other),
        })
    }
}

fn through_numpy(object: &Bound<'_, PyAny>) -> PyResult<Array> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = AS_ARRAY.import(object.py(), "numpy", "asarray")?.call1((object,))?;
    host::from_numpy(array.cast()?).map(Array::Host)
}

/// An object as the input `name`, with its elements converted to `dtype` if that is known.
#[inline]
pub fn input(
    object: &Bound<'_, PyAny>,
    name: &str,
    dtype: Option<DType>,
    opened: Option<&Arc<Opened>>,
) -> PyResult<Array> {
    let py = object.py();
    let converted = Array::read(object, opened).and_then(|array| match dtype {
        Some(dtype @ (DType::I64 | DType::U64)) if array.ty().dtype == DType::F64 => {
            exact_integers(object, dtype).unwrap_or(array).convert(py, dtype)
        }
        Some(dtype) => array.convert(py, dtype),
        None => Ok(array),
    });
    converted.map_err(|error| about_input(py, name, error))
}

/// NumPy reads a list such as `[2**63 + 1, 1]` as floats, which round. This reads it as `dtype`,
/// unless that would change a number by more than the floats do.
fn exact_integers(object: &Bound<'_, PyAny>, dtype: DType) -> Option<Array> {
    let py = object.py();
    let read = || {
        let numpy = py.import("numpy")?;
        let exact = numpy.call_method1("array", (object, dtype::to_numpy(py, dtype)?))?;
        let is_same = numpy.call_method1("array_equal", (&exact, object))?.is_truthy()?;
        is_same.then(|| through_numpy(&exact)).transpose()
    };
    let is_nested = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    // What cannot be read so is refused as floats, by its position.
    is_nested.then(read)?.ok()?
}

/// Names the input in a refusal. What has no bearing on it, such as an interrupt, stays as it is.
fn about_input(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    let is_refusal = error.is_instance_of::<PyTypeError>(py)
        || error.is_instance_of::<PyValueError>(py)
        || error.is_instance_of::<PyBufferError>(py)
        || error.is_instance_of::<PyOverflowError>(py);
    if !is_refusal {
        return error;
    }
    InputError::new_err(format!("input {name:?}: {}", error.value(py)))
}

impl Arrays {
    pub fn with_capacity(count: usize) -> Arrays {
        Arrays::Host(Vec::with_capacity(count))
    }

    #[inline]
    pub fn push(&mut self, array: Array) {
        match (&mut *self, array) {
            (Arrays::Host(tensors), Array::Host(tensor)) => tensors.push(tensor),
            (Arrays::Device(arrays), Array::Host(tensor)) => arrays.push(tensor.into()),
            (_, Array::Device(array)) => self.for_device().push(array),
        }
    }

    /// The arrays in the form that a run on a device takes. Nothing is moved there.
    pub fn for_device(&mut self) -> &mut Vec<rlx::DeviceArray> {
        if let Arrays::Host(tensors) = self {
            *self = Arrays::Device(tensors.drain(..).map(Into::into).collect());
        }
        let Arrays::Device(arrays) = self else { unreachable!("they were converted above") };
        arrays
    }
}

/// Where the results of a call go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Results {
    NumPy,
    OnDevice,
}

impl Results {
    /// Readies the inputs for the kind of run that gives these results.
    pub fn prepare(self, inputs: &mut Arrays, opened: &Opened) {
        if self == Results::OnDevice && opened.device() != rlx::Device::Cpu {
            inputs.for_device();
        }
    }

    /// An output of a run on a device, moved to where it is wanted. It needs no GIL.
    pub fn fetch(self, output: rlx::DeviceArray) -> rlx::Result<Array> {
        match self == Results::NumPy || output.is_on_host() {
            true => Ok(Array::Host(output.download()?)),
            false => Ok(Array::Device(output)),
        }
    }

    #[inline]
    pub fn wrap<'py>(
        self,
        py: Python<'py>,
        output: Array,
        opened: &Arc<Opened>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match (self, output) {
            (Results::NumPy, Array::Host(tensor)) => Ok(to_numpy(py, tensor)?.into_any()),
            (_, output) => Ok(Bound::new(py, DeviceArray::new(output, opened))?.into_any()),
        }
    }
}
