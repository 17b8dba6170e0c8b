//! The native half of `rlx.jax`: the call of a jitted function, and the handler that XLA calls.

mod abi;
mod dispatch;
mod frame;
mod graphs;
mod halves;
mod handler;
mod jax;
mod subnormals;

use pyo3::prelude::*;
use pyo3::types::PyDict;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<dispatch::Dispatcher>()?;
    module.add_class::<dispatch::Route>()?;
    module.add_class::<jax::JaxProgram>()?;
    module.add_function(wrap_pyfunction!(check_options, module)?)?;
    module.add_function(wrap_pyfunction!(graphs::explain_graph, module)?)?;
    module.add_function(wrap_pyfunction!(graphs::halves, module)?)?;
    module.add_function(wrap_pyfunction!(graphs::vmap, module)?)?;
    module.add_function(wrap_pyfunction!(graphs::with_outputs, module)?)?;
    module.add_function(wrap_pyfunction!(xla_handler, module)?)?;
    module.add_function(wrap_pyfunction!(xla_programs, module)?)
}

/// Refuses a bad option, without opening the device.
#[pyfunction]
#[pyo3(signature = (**options))]
fn check_options(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
    crate::options::parse(py, options).map(drop)
}

/// The address of the handler.
#[pyfunction]
fn xla_handler() -> usize {
    handler::handle as *const () as usize
}

/// How many programs XLA's executables hold.
#[pyfunction]
fn xla_programs() -> usize {
    handler::count_programs()
}
