//! `rlx._native`: the Rust API, as the Python package sees it.

mod arguments;
mod arrays;
mod custom;
mod device;
mod error;
mod graph;
mod hash;
mod model;
mod options;
mod program;
mod running;
mod stream;
mod xla;

use pyo3::prelude::*;

// The gate before a fork counts on the GIL.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    error::quieten_panics();
    running::callbacks::register(module.py())?;
    running::gate::register(module.py())?;
    arrays::prepare(module.py())?;
    graph::register(module)?;
    xla::register(module)?;
    module.add_class::<arrays::DeviceArray>()?;
    module.add_class::<hash::HashFunction>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<program::Compiler>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<stream::SharedState>()?;
    module.add_class::<stream::Stream>()?;
    module.add_class::<stream::Ticket>()?;
    module.add_function(wrap_pyfunction!(arrays::host::release_memory, module)?)?;
    module.add_function(wrap_pyfunction!(device::devices, module)?)?;
    module.add_function(wrap_pyfunction!(model::explain, module)?)?;
    module.add_function(wrap_pyfunction!(model::load, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
