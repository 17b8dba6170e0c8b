//! What can go wrong in reading or specialising a model.

use std::path::PathBuf;

use rlx_ir::Name;

/// A result whose error is this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model, or the inputs for it, were refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model's file, or a file of its external data, cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A fault in the model that belongs to no one node, described in full.
    #[error("{0}")]
    Invalid(String),
    /// The model uses ops that the importer lacks. All of them are listed.
    #[error("the model uses ops that are not supported: {}", listed(.0))]
    UnknownOps(Vec<UnknownOp>),
    /// An input is missing, unknown, or unlike its declaration.
    #[error("input {name:?}: {problem}")]
    Input {
        /// The input's name.
        name: Name,
        /// What was expected, and what was found.
        problem: String,
    },
    /// A node cannot be imported.
    #[error("{} node {name:?}: {problem}", op.escape_debug())]
    Node {
        /// Its ONNX op type.
        op: Name,
        /// Its name, or that of its first output.
        name: Name,
        /// What was expected, and what was found.
        problem: String,
    },
}

/// An op type that a model uses and the importer lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownOp {
    /// The op type, after its domain if that is not the default one.
    pub op: Name,
    /// How many nodes have it, those of nested graphs included.
    pub count: usize,
    /// The name of the first such node.
    pub first_node: Name,
}

impl Error {
    /// Says which node an error is about, unless it has a place already.
    pub(crate) fn at_node(self, op: &Name, name: &Name) -> Error {
        match self {
            Error::Invalid(problem) => Error::Node { op: op.clone(), name: name.clone(), problem },
            placed => placed,
        }
    }

    /// Says which part of a model or node an error is about, unless it has a place already.
    pub(crate) fn within(self, part: &str, name: &str) -> Error {
        match self {
            Error::Invalid(problem) => invalid!("{part} {name:?}: {problem}"),
            placed => placed,
        }
    }
}

impl From<rlx_ir::Error> for Error {
    fn from(error: rlx_ir::Error) -> Error {
        match error {
            // The ONNX node's own op and name take the place of the primitive's.
            rlx_ir::Error::Node { problem, .. } => Error::Invalid(problem),
            other => Error::Invalid(other.to_string()),
        }
    }
}

fn listed(ops: &[UnknownOp]) -> String {
    let describe = |UnknownOp { op, count, first_node }: &UnknownOp| match count {
        1 => format!("{} (1 node, {first_node:?})", op.escape_debug()),
        _ => format!("{} ({count} nodes, such as {first_node:?})", op.escape_debug()),
    };
    ops.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::Error::Invalid(format!($($message)+))
    };
}
pub(crate) use invalid;

/// Returns [`Error::Invalid`] with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::invalid!($($message)+));
        }
    };
}
pub(crate) use ensure;
