//! `rlx._native`: the Rust API, as the Python package sees it.

mod graph;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    graph::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
