//! Imports ONNX models.
//!
//! A [`Model`] is read once. It may have symbolic sizes, and a [`Graph`](rlx_ir::Graph) may not, so
//! [`Model::specialize`] makes a graph for one set of inputs.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let model = rlx_onnx::Model::load("model.onnx")?;
//! let x = rlx_ir::Tensor::new([3], &[1.0f32, 2.0, 3.0])?;
//! let graph = model.specialize(&[("x", &x)])?.graph;
//! let outputs = rlx_ir::interpret(&graph, &[x])?;
//! # Ok(())
//! # }
//! ```

mod error;
mod file;
mod import;
mod model;
mod ops;
mod signature;
#[cfg(test)]
mod tests;

pub use error::{Error, Result, UnknownOp};
pub use file::MessageKind;
pub use model::{Model, Specialized, Stage};
pub use signature::{Dim, Input, Output};
