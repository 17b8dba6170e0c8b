//! JAX's own objects, and a program that gives JAX's arrays.
//!
//! It reads `aval`, `_committed` and `_sharding` of an array, and `_device` of a sharding. Their
//! public forms are Python properties, which would double what is spent here.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::program::Program;

/// What `rlx.jax._private` has under these names.
#[derive(FromPyObject)]
pub struct Jax {
    #[pyo3(attribute("ArrayImpl"))]
    array: Py<PyAny>,
    #[pyo3(attribute("SingleDeviceSharding"))]
    single_device: Py<PyAny>,
    batched_device_put: Py<PyAny>,
    on_first_device: Py<PyAny>,
    pub describe: Py<PyAny>,
    pub flatten: Py<PyAny>,
    pub trace_context: Py<PyAny>,
}

impl Jax {
    pub fn get(py: Python<'_>) -> PyResult<&'static Jax> {
        static JAX: PyOnceLock<Jax> = PyOnceLock::new();
        JAX.get_or_try_init(py, || py.import("rlx.jax._private")?.extract())
    }

    /// Whether it is a plain array of JAX's: neither a tracer nor a typed key.
    pub fn is_array(&self, object: &Bound<'_, PyAny>) -> bool {
        object.is_exact_instance(self.array.bind(object.py()))
    }

    /// The abstract value of such an array, if it is on one device. That of any other has to be made.
    pub fn stored_aval<'py>(
        &self,
        object: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let is_stored = self.is_array(object) && self.sharding(object)?.1;
        is_stored.then(|| object.getattr(intern!(object.py(), "aval"))).transpose()
    }

    /// An array's sharding, and whether that is one device.
    fn sharding<'py>(&self, array: &Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyAny>, bool)> {
        let sharding = array.getattr(intern!(array.py(), "_sharding"))?;
        let is_single = sharding.is_exact_instance(self.single_device.bind(array.py()));
        Ok((sharding, is_single))
    }
}

/// A program whose results are JAX's arrays, beside those among its inputs.
#[pyclass(frozen, module = "rlx._native")]
pub struct JaxProgram {
    program: Py<Program>,
    /// The positions of the inputs that are JAX's arrays: at least one.
    from_jax: Vec<usize>,
    /// The abstract value of each result. One that has none stays NumPy's.
    avals: Vec<Option<Py<PyAny>>>,
}

#[pymethods]
impl JaxProgram {
    #[new]
    fn new(
        program: Py<Program>,
        from_jax: Vec<usize>,
        avals: Vec<Option<Py<PyAny>>>,
    ) -> JaxProgram {
        JaxProgram { program, from_jax, avals }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        // With both in its signature, a call makes no new tuple.
        let _ = kwargs;
        let (py, jax) = (args.py(), Jax::get(args.py())?);
        let (sharding, is_committed) = self.placement(jax, args)?;
        let devices = PyTuple::new(py, [sharding.getattr(intern!(py, "_device"))?])?;
        let outputs = self.program.get().call(args, None)?.zip(&self.avals);
        // On the CPU, JAX adopts the memory.
        let put = jax.batched_device_put.bind(py);
        let wrapped = outputs.map(|(output, aval)| match aval {
            Some(aval) => put.call1((aval, &sharding, (output?,), &devices, is_committed)),
            None => Ok(output?.into_any()),
        });
        wrapped.collect()
    }
}

impl JaxProgram {
    /// Where results go, and whether they are committed there: beside the first array that is, as in JAX.
    fn placement<'py>(
        &self,
        jax: &Jax,
        args: &Bound<'py, PyTuple>,
    ) -> PyResult<(Bound<'py, PyAny>, bool)> {
        let py = args.py();
        let (mut position, mut is_committed) = (0, false);
        for &at in &self.from_jax {
            position = at;
            is_committed = args.get_item(at)?.getattr(intern!(py, "_committed"))?.is_truthy()?;
            if is_committed {
                break;
            }
        }
        match jax.sharding(&args.get_item(position)?)? {
            (sharding, true) => Ok((sharding, is_committed)),
            (sharding, false) => Ok((jax.on_first_device.bind(py).call1((sharding,))?, false)),
        }
    }
}
