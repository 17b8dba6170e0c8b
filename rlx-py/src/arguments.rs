//! Matches the arguments of a call with the inputs of a model.

use std::fmt;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use rlx::ir::wording::counted;
use rlx::{DType, ModelFile, Name, Tensor};
use rustc_hash::FxHashMap;

use crate::arrays::{self, Arrays};
use crate::device::Opened;
use crate::error::{InputError, raise};
use crate::running::gate;

/// The inputs that a model declares.
pub struct Parameters {
    dtypes: FxHashMap<Name, DType>,
    /// Those that have no default, in order.
    positional: Vec<(Name, Py<PyString>)>,
}

/// The inputs of one call. The model itself checks their names and shapes.
pub struct Arguments<'py> {
    keys: Vec<Bound<'py, PyString>>,
    pub arrays: Arrays,
}

impl Parameters {
    pub fn new(py: Python<'_>, file: &ModelFile) -> Parameters {
        let inputs = file.inputs();
        let required = inputs.iter().filter(|input| !input.has_default).map(|input| &input.name);
        Parameters {
            dtypes: inputs
                .iter()
                .filter_map(|input| Some((input.name.clone(), input.dtype?)))
                .collect(),
            positional: required
                .map(|name| (name.clone(), PyString::new(py, name).unbind()))
                .collect(),
        }
    }

    /// The same, with other inputs to be taken by position.
    pub fn with_positional(self, py: Python<'_>, names: &[Name]) -> Parameters {
        let key = |name: &Name| (name.clone(), PyString::new(py, name).unbind());
        Parameters { positional: names.iter().map(key).collect(), ..self }
    }

    /// The names of those that are taken by position.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Py<PyString>> {
        self.positional.iter().map(|(_, key)| key)
    }

    pub fn dtype(&self, name: &str) -> Option<DType> {
        self.dtypes.get(name).copied()
    }

    /// Takes arrays by position or in one mapping, and then by keyword. With no device, all of them
    /// end up on the host.
    pub fn bind<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        opened: Option<&Arc<Opened>>,
    ) -> PyResult<Arguments<'py>> {
        let count = self.positional.len();
        let mut bound =
            Arguments { keys: Vec::with_capacity(count), arrays: Arrays::with_capacity(count) };
        let mut add = |key: Bound<'py, PyAny>, object: &Bound<'py, PyAny>| {
            let key = key.cast_into::<PyString>().map_err(|error| {
                InputError::new_err(format!(
                    "expected an input's name, found {:?}",
                    error.into_inner()
                ))
            })?;
            let name = key.to_str()?;
            bound.arrays.push(arrays::input(object, name, self.dtype(name), opened)?);
            bound.keys.push(key);
            PyResult::Ok(())
        };
        match sole_mapping(args)? {
            // A copy, since reading an array may run Python that changes the user's.
            Some(mapping) => mapping.iter().try_for_each(|(key, object)| add(key, &object))?,
            None if args.len() > count => {
                let (expected, found) = (counted(count, "input"), args.len());
                let problem = format!("expected {expected} by position ({self}), found {found}");
                return Err(InputError::new_err(problem));
            }
            None => {
                for ((_, key), object) in self.positional.iter().zip(args.iter_borrowed()) {
                    add(key.bind(args.py()).clone().into_any(), &object)?;
                }
            }
        }
        kwargs.into_iter().flatten().try_for_each(|(key, object)| add(key, &object))?;
        Ok(bound)
    }
}

fn sole_mapping<'py>(args: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyDict>>> {
    let Some(only) = args.iter_borrowed().next().filter(|_| args.len() == 1) else {
        return Ok(None);
    };
    if let Ok(dict) = only.cast_exact::<PyDict>() {
        return dict.copy().map(Some);
    }
    if only.is_instance_of::<numpy::PyUntypedArray>() {
        return Ok(None);
    }
    gate::hold(args.py(), || {
        // Asking an abstract class is slow, and runs Python, in which an exit may end a daemon thread.
        if !only.hasattr(intern!(args.py(), "keys"))? {
            return Ok(None);
        }
        let Ok(mapping) = only.cast::<PyMapping>() else { return Ok(None) };
        let dict = PyDict::new(args.py());
        dict.update(&mapping)?;
        Ok(Some(dict))
    })
}

impl Arguments<'_> {
    /// With copies of the host's arrays, so that Python may refill those before the call.
    pub fn owned(mut self) -> PyResult<Self> {
        if let Arrays::Host(tensors) = &mut self.arrays {
            *tensors =
                tensors.iter().map(Tensor::owned).collect::<Result<_, _>>().map_err(raise)?;
        }
        Ok(self)
    }

    /// One for each array.
    pub fn names(&self) -> PyResult<Vec<&str>> {
        self.keys.iter().map(|key| key.to_str()).collect()
    }

    /// Each array with its name, if they were bound with no device.
    pub fn on_host(&self) -> PyResult<Vec<(&str, &Tensor)>> {
        let Arrays::Host(tensors) = &self.arrays else {
            unreachable!("they were bound to a device")
        };
        Ok(self.names()?.into_iter().zip(tensors).collect())
    }
}

/// The names of those that are required.
impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.positional.iter().map(|pair| &*pair.0)).join(", "))
    }
}

/// One name, or any iterable of several.
pub struct Names(pub Vec<String>);

impl FromPyObject<'_, '_> for Names {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Names> {
        if object.is_instance_of::<PyString>() {
            return Ok(Names(vec![object.extract()?]));
        }
        let names = object.try_iter()?.map(|name| name?.extract::<String>());
        names.collect::<PyResult<_>>().map(Names)
    }
}
