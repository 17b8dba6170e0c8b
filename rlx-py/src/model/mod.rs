//! `rlx.Model`: a file that runs on named inputs.

mod loading;

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pyclass::{PyTraverseError, PyVisit};
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString, PyTuple};
use rlx::{Declaration, Extent, ModelFile, Name};

use crate::arguments::{Names, Parameters};
use crate::arrays::{self, Array, Arrays, DeviceArray, POOL, Results, dtype};
use crate::device::{OnDevice, Opened};
use crate::error::{ModelError, guarded};
use crate::running::{Pace, detached};
use crate::stream::Stream;
pub use loading::{explain, load};

/// A model on a device, from `rlx.load`. Any number of threads may call it at once.
#[pyclass(frozen, weakref, module = "rlx")]
pub struct Model {
    pub model: OnDevice<rlx::Model>,
    parameters: Parameters,
    /// The keys of its results, in order.
    keys: Vec<(Name, Py<PyString>)>,
    /// The custom ops, if any. Its graphs refer to them only weakly.
    ops: Option<Py<PyAny>>,
    origin: Origin,
    pace: Pace,
}

/// How a pickle makes the model again.
enum Origin {
    Loaded { path: Option<PathBuf>, options: Py<PyDict> },
    Derived { parent: Py<Model>, method: &'static str, arguments: Vec<Vec<String>> },
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

impl Model {
    fn new(
        py: Python<'_>,
        file: ModelFile,
        opened: &Arc<Opened>,
        origin: Origin,
        ops: Option<Py<PyAny>>,
    ) -> Model {
        let key =
            |output: Declaration| (output.name.clone(), PyString::new(py, &output.name).unbind());
        Model {
            parameters: Parameters::new(py, &file),
            keys: file.outputs().into_iter().map(key).collect(),
            model: OnDevice::new(rlx::Model::on(file, &opened.compiler), opened),
            pace: Pace::new(opened.device(), ops.is_some()),
            ops,
            origin,
        }
    }

    /// For whatever runs its graphs, and may outlive it.
    pub fn share_ops(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.ops.as_ref().map(|ops| ops.clone_ref(py))
    }

    /// Another model on the same device, which `method` makes of these arguments.
    fn derive(
        slf: &Bound<'_, Model>,
        method: &'static str,
        arguments: Vec<Vec<String>>,
        change: impl FnOnce(ModelFile, &[Vec<&str>]) -> rlx::Result<ModelFile> + Send,
    ) -> PyResult<Model> {
        let (py, model) = (slf.py(), &slf.get().model);
        let (file, names) =
            (model.get()?.file(), Vec::from_iter(arguments.iter().map(|a| borrowed(a))));
        let file = detached(py, || change(file.clone(), &names))?;
        let origin = Origin::Derived { parent: slf.clone().unbind(), method, arguments };
        Ok(Model::new(py, file, &model.opened, origin, slf.get().share_ops(py)))
    }

    fn call<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        results: Results,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, model, opened) = (args.py(), self.model.get()?, &self.model.opened);
        let mut arguments = self.parameters.bind(args, kwargs, Some(opened))?;
        results.prepare(&mut arguments.arrays, opened);
        let names = arguments.names()?.into_iter();
        let dict = PyDict::new(py);
        let add = |position: usize, name: Name, output: Array| {
            let output = results.wrap(py, output, opened)?;
            match self.keys.get(position).filter(|key| key.0 == name) {
                Some((_, key)) => dict.set_item(key, output),
                None => dict.set_item(&*name, output),
            }
        };
        match &arguments.arrays {
            Arrays::Host(tensors) => {
                let (inputs, pool) = (Vec::from_iter(names.zip(tensors)), Some(&*POOL));
                let outputs =
                    self.pace.run(py, |cancel| model.run_pooled(&inputs, cancel, pool))?;
                for (position, (name, tensor)) in outputs.into_iter().enumerate() {
                    add(position, name, Array::Host(tensor))?;
                }
            }
            Arrays::Device(arrays) => {
                let inputs = Vec::from_iter(names.zip(arrays));
                let outputs: Vec<_> = self.pace.run(py, |cancel| {
                    let outputs = model.run_on_device(&inputs, cancel)?.into_iter();
                    outputs.map(|(name, array)| Ok((name, results.fetch(array)?))).collect()
                })?;
                for (position, (name, array)) in outputs.into_iter().enumerate() {
                    add(position, name, array)?;
                }
            }
        }
        opened.warn(py)?;
        Ok(dict)
    }
}

#[pymethods]
impl Model {
    /// The outputs by name, as NumPy arrays. Inputs come by name, by position, or in one dict.
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        guarded(|| self.call(args, kwargs, Results::NumPy))
    }

    /// As a call, but the outputs stay on the device.
    #[pyo3(signature = (*args, **kwargs))]
    fn on_device<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        guarded(|| self.call(args, kwargs, Results::OnDevice))
    }

    /// Keeps the model's state on its device, to be fed one step at a time.
    #[pyo3(signature = (**options))]
    fn stream(&self, py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Stream> {
        guarded(|| Stream::new(py, self, options))
    }

    /// A copy of an array on the model's device, for an input that serves many calls.
    #[pyo3(signature = (array, /))]
    fn upload(&self, array: &Bound<'_, PyAny>) -> PyResult<DeviceArray> {
        let (compiler, tensor) = (self.model.get()?.compiler(), arrays::to_tensor(array)?);
        let uploaded = detached(array.py(), || Results::OnDevice.fetch(compiler.upload(&tensor)?))?;
        Ok(DeviceArray::new(uploaded, &self.model.opened))
    }

    /// A model that also gives `grad_NAME` for each of these inputs or weights: the gradient of the
    /// first output, which has to be a float scalar. It takes values for those weights too.
    #[pyo3(signature = (names, /))]
    fn grad(slf: &Bound<'_, Model>, names: Names) -> PyResult<Model> {
        let Names(names) = names;
        if names.is_empty() {
            return Err(ModelError::new_err("expected an input or a weight to differentiate for"));
        }
        Model::derive(slf, "grad", vec![names], |file, names| file.with_gradients(&names[0]))
    }

    /// A model that also takes values for these weights.
    fn _with_weights(slf: &Bound<'_, Model>, names: Vec<String>) -> PyResult<Model> {
        let change = |file: ModelFile, names: &[Vec<&str>]| file.with_weights_as_inputs(&names[0]);
        Model::derive(slf, "_with_weights", vec![names], change)
    }

    /// A model that takes `cotangent_NAME` for each of `outputs`, and gives `grad_NAME` for `names`.
    fn _vjp(slf: &Bound<'_, Model>, names: Vec<String>, outputs: Vec<String>) -> PyResult<Model> {
        let change = |file: ModelFile, all: &[Vec<&str>]| file.with_vjp(&all[0], &all[1]);
        Model::derive(slf, "_vjp", vec![names, outputs], change)
    }

    /// What a call with these inputs would run. One whose shape the model states may be left out.
    #[pyo3(signature = (*args, **kwargs))]
    fn explain(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        let (model, arguments) = (self.model.get()?, self.parameters.bind(args, kwargs, None)?);
        let (file, compiler) = (model.file(), model.compiler());
        let plan = |graph: &rlx::Graph| compiler.plan(graph);
        loading::describe(args.py(), file, arguments, compiler.options(), plan, (false, false))
    }

    /// What the model states of each input, by name and in order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        ports(py, self.model.get()?.file().inputs())
    }

    /// What the model states of each output, by name and in order.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        ports(py, self.model.get()?.file().outputs())
    }

    /// A copy of each tensor that the file has by name.
    fn weights<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, array) in self._weights(py)? {
            dict.set_item(name, Bound::new(py, array)?.call_method0("numpy")?)?;
        }
        Ok(dict)
    }

    /// As `weights`, in a form that needs no NumPy type.
    fn _weights(&self, py: Python<'_>) -> PyResult<Vec<(String, DeviceArray)>> {
        let file = self.model.get()?.file();
        let copy = |(name, tensor): (Name, rlx::Tensor)| {
            let copy =
                tensor.read_once(|bytes| rlx::Tensor::from_bytes(tensor.ty().clone(), bytes))?;
            Ok((name.to_string(), DeviceArray::new(Array::Host(copy), &self.model.opened)))
        };
        detached(py, || file.weights().into_iter().map(copy).collect())
    }

    /// The device that it was loaded for.
    #[getter]
    fn device(&self) -> String {
        self.model.opened.device().to_string()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Py<PyAny>,))> {
        let (path, options) = match &self.origin {
            Origin::Loaded { path, options } => (path, Some(options.bind(py))),
            Origin::Derived { parent, method, arguments } => {
                let mut all = vec![PyString::new(py, method).into_any()];
                for names in arguments {
                    all.push(names.into_pyobject(py)?);
                }
                let call =
                    py.import("operator")?.call_method1("methodcaller", PyTuple::new(py, all)?)?;
                return Ok((call, (parent.clone_ref(py).into_any(),)));
            }
        };
        let file = self.model.get()?.file();
        let source = match detached(py, || file.to_bytes())? {
            Some(bytes) => PyBytes::new(py, &bytes).into_any(),
            None => path.into_pyobject(py)?,
        };
        let load = py.import("rlx")?.getattr("load")?;
        let load = py.import("functools")?.call_method("partial", (load,), options)?;
        Ok((load, (source.unbind(),)))
    }

    /// A model never changes, so it is its own copy.
    fn __deepcopy__<'py>(slf: Bound<'py, Model>, memo: &Bound<'py, PyAny>) -> Bound<'py, Model> {
        let _ = memo;
        slf
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.ops)?;
        match &self.origin {
            Origin::Loaded { options, .. } => visit.call(options),
            Origin::Derived { parent, .. } => visit.call(parent),
        }
    }

    fn __repr__(&self) -> String {
        let outputs = Vec::from_iter(self.keys.iter().map(|key| &*key.0)).join(", ");
        format!("<rlx.Model ({}) -> ({outputs}) on {}>", self.parameters, self.device())
    }
}

/// An `rlx.Port` for each declaration.
fn ports(py: Python<'_>, declarations: Vec<Declaration>) -> PyResult<Bound<'_, PyDict>> {
    let class = py.import("rlx.records")?.getattr("Port")?;
    let extent = |extent: &Extent| match extent {
        Extent::Fixed(extent) => Ok(extent.into_pyobject(py)?.into_any()),
        Extent::Named(name) => Ok(PyString::new(py, name).into_any()),
        Extent::Open => PyResult::Ok(py.None().into_bound(py)),
    };
    let port = |Declaration { name, dtype, shape, has_default }| {
        let shape: Option<Vec<Extent>> = shape;
        let shape = shape
            .map(|shape| PyTuple::new(py, shape.iter().map(extent).collect::<PyResult<Vec<_>>>()?));
        let port = class.call1((shape.transpose()?, dtype.map(dtype::numpy_name), has_default))?;
        Ok((name.to_string(), port))
    };
    declarations.into_iter().map(port).collect::<PyResult<Vec<_>>>()?.into_py_dict(py)
}
