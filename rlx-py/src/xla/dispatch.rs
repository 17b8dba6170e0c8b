//! The call of a jitted function: finds what was compiled for such arguments, and runs it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::jax::Jax;

/// What to do with one kind of arguments: `finish(run(*leaves))`.
#[pyclass(frozen, module = "rlx._native")]
pub struct Route {
    run: Py<PyAny>,
    finish: Py<PyAny>,
    last_used: AtomicU64,
}

#[pymethods]
impl Route {
    #[new]
    fn new(run: Py<PyAny>, finish: Py<PyAny>) -> Route {
        Route { run, finish, last_used: AtomicU64::new(u64::MAX) }
    }

    /// The number of the last call that took it.
    #[getter]
    fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        [&self.run, &self.finish].into_iter().try_for_each(|object| visit.call(object))
    }
}

/// A callable that keeps a [`Route`] for each kind of arguments.
///
/// A subclass supplies `_new_route(key, args, kwargs)`, and decides what stays in `routes`.
#[pyclass(frozen, subclass, module = "rlx._native")]
pub struct Dispatcher {
    #[pyo3(get, name = "_routes")]
    routes: Py<PyDict>,
    static_positions: Vec<isize>,
    static_names: Py<PySet>,
    calls: AtomicU64,
    /// JAX's settings at the latest call, and the set that stands for them in a key.
    latest: Mutex<[Py<PyAny>; 2]>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(static_positions: Vec<isize>, static_names: Bound<'_, PySet>) -> Dispatcher {
        let (routes, calls) = (PyDict::new(static_names.py()).unbind(), AtomicU64::new(0));
        let latest = Mutex::new([(); 2].map(|()| static_names.py().None()));
        let static_names = static_names.unbind();
        Dispatcher { routes, static_positions, static_names, calls, latest }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, this, jax) = (slf.py(), slf.get(), Jax::get(slf.py())?);
        let mut key = Vec::with_capacity(4);
        key.push(this.settings(py, jax)?);
        let leaves = this.leaves(jax, args, kwargs, &mut key)?;
        describe_all(jax, &leaves, &mut key)?;
        let key = PyTuple::new(py, key)?;
        let route = match this.routes.bind(py).get_item(&key)? {
            Some(route) => route,
            None => {
                let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
                slf.call_method1(intern!(py, "_new_route"), (key, args, kwargs))?
            }
        };
        let route = route.cast::<Route>()?.get();
        route.last_used.store(this.calls.fetch_add(1, Relaxed), Relaxed);
        route.finish.bind(py).call1((route.run.bind(py).call1(leaves)?,))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.routes)
    }
}

impl Dispatcher {
    /// All of JAX's settings that tracing depends on, as the one member of a set. That keeps its hash,
    /// which for their tuple takes a tenth of a tiny call.
    fn settings<'py>(&self, py: Python<'py>, jax: &Jax) -> PyResult<Bound<'py, PyAny>> {
        // No Python runs under the lock.
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = jax.trace_context.bind(py).call0()?;
        let [earlier, set] = latest().each_ref().map(|object| object.bind(py).clone());
        if settings.eq(earlier)? {
            return Ok(set);
        }
        let set = PyFrozenSet::new(py, [&settings])?.into_any();
        let _replaced =
            std::mem::replace(&mut *latest(), [settings.unbind(), set.clone().unbind()]);
        Ok(set)
    }

    /// The leaves of the arguments that are not static. Their structure and the rest go into `key`.
    fn leaves<'py>(
        &self,
        jax: &Jax,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        key: &mut Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (py, kwargs) = (args.py(), kwargs.filter(|kwargs| !kwargs.is_empty()));
        let is_array = |arg: Borrowed<'_, 'py, PyAny>| {
            arg.is_exact_instance_of::<PyUntypedArray>() || jax.is_array(&arg)
        };
        if self.static_positions.is_empty()
            && kwargs.is_none()
            && args.iter_borrowed().all(is_array)
        {
            return Ok(args.clone());
        }
        // `None` is a pytree with no leaves.
        let mut take_static = |label: Bound<'py, PyAny>, value: Bound<'py, PyAny>| {
            if let Err(cause) = value.hash() {
                let (label, kind) = (label.repr()?, value.get_type().name()?);
                let error = PyValueError::new_err(format!(
                    "static argument {label}: expected a hashable value, found {kind}"
                ));
                error.set_cause(py, Some(cause));
                return Err(error);
            }
            // The type keeps 1, 1.0 and True apart.
            key.extend([label, value.get_type().into_any(), value]);
            Ok(py.None().into_bound(py))
        };
        let mut dynamic: Vec<_> = args.iter().collect();
        for (position, arg) in dynamic.iter_mut().enumerate() {
            let spellings = [position as isize, position as isize - args.len() as isize];
            if self.static_positions.iter().any(|given| spellings.contains(given)) {
                *arg = take_static(PyInt::new(py, position).into_any(), arg.clone())?;
            }
        }
        let mut named = kwargs.cloned();
        if let Some(named) = &mut named
            && !self.static_names.bind(py).is_empty()
        {
            *named = named.copy()?;
            for name in self.static_names.bind(py) {
                if let Some(value) = named.get_item(&name)? {
                    named.set_item(name.clone(), take_static(name, value)?)?;
                }
            }
        }
        let flat = jax.flatten.bind(py).call1(((PyTuple::new(py, dynamic)?, named),))?;
        let (leaves, structure): (Bound<'py, PyList>, _) = flat.extract()?;
        key.push(structure);
        Ok(leaves.to_tuple())
    }
}

/// Adds to `key` what tracing and running depend on in each leaf.
fn describe_all<'py>(
    jax: &Jax,
    leaves: &Bound<'py, PyTuple>,
    key: &mut Vec<Bound<'py, PyAny>>,
) -> PyResult<()> {
    let py = leaves.py();
    let mut bytes = Vec::with_capacity(32 * leaves.len());
    for leaf in leaves.iter_borrowed() {
        if let Ok(array) = leaf.cast_exact::<PyUntypedArray>() {
            let dtype = array.dtype();
            bytes.extend([b'a', dtype.byteorder(), array.ndim() as u8]);
            bytes.extend(dtype.num().to_ne_bytes());
            array.shape().iter().for_each(|extent| bytes.extend(extent.to_ne_bytes()));
        } else if let Some(aval) = jax.stored_aval(&leaf)? {
            bytes.push(b'j');
            key.push(aval);
        } else if leaf.is_exact_instance_of::<PyFloat>() {
            bytes.push(b'f');
        } else if leaf.is_exact_instance_of::<PyInt>() {
            bytes.push(b'i');
        } else if leaf.is_exact_instance_of::<PyBool>() {
            bytes.push(b'b');
        } else {
            bytes.push(b'?');
            // Tracing refuses a leaf that has no abstract value, and can say which it is.
            let aval = jax.describe.bind(py).call1((&leaf,)).ok();
            key.extend([leaf.get_type().into_any(), aval.into_pyobject(py)?]);
        }
    }
    key.push(PyBytes::new(py, &bytes).into_any());
    Ok(())
}
