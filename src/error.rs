//! The one error type that every other in the library converts to.

use std::fmt;
use std::path::PathBuf;

use rlx_ir::Name;

/// A result whose error is [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a graph or a model was not built, compiled or run.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph, a tensor or an input was refused.
    #[error(transparent)]
    Graph(#[from] rlx_ir::Error),
    /// Lowering or a device failed.
    #[error(transparent)]
    Runtime(rlx_runtime::Error),
    /// An ONNX model, or an input to it, was refused.
    #[cfg(feature = "onnx")]
    #[error(transparent)]
    Onnx(#[from] rlx_onnx::Error),
    /// Workers were not listed, or one did not serve.
    #[cfg(feature = "remote")]
    #[error(transparent)]
    Workers(#[from] rlx_remote::Error),
    /// A model's file cannot be used.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What was expected, and what was found.
        problem: String,
    },
    /// A named input cannot be used.
    #[error("input {name:?}: {problem}")]
    Input {
        /// The input's name.
        name: Name,
        /// What was expected, and what was found.
        problem: String,
    },
    /// No plan fits [`Options::memory_budget`](crate::Options::memory_budget).
    #[error(
        "the memory budget of {budget} bytes cannot be met: the least that would do is {least} bytes\n  \
         help: raise the budget to {}KiB, or use smaller tensors", least.div_ceil(1024)
    )]
    Budget {
        /// The bytes that were allowed.
        budget: usize,
        /// The bytes of the smallest plan.
        least: usize,
    },
    /// A gradient was asked for something that has none.
    #[error("gradient of {name:?}: {problem}")]
    Gradient {
        /// The name that was asked for.
        name: Name,
        /// What was expected, and what was found.
        problem: String,
    },
    /// No device has this name.
    #[error(
        "unknown device {0:?}: expected cpu, wgpu, cuda, cuda:N, rocm, rocm:N, sim, remote or auto"
    )]
    UnknownDevice(String),
    /// The device has a name, but no backend in this build.
    #[error("this build has no {0} backend\n  help: `rlx devices` lists those that it has")]
    NotBuilt(String),
}

/// A refused input is [`Error::Graph`], whoever noticed it.
impl From<rlx_runtime::Error> for Error {
    fn from(error: rlx_runtime::Error) -> Error {
        match error {
            rlx_runtime::Error::Graph(error) => Error::Graph(error),
            other => Error::Runtime(other),
        }
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
