//! What can go wrong in building, reading or running a graph.

use std::path::PathBuf;

use crate::{Name, TensorType};

/// A result whose error is this crate's [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tensor or a graph was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A request that makes no sense, described in full.
    #[error("{0}")]
    Invalid(String),
    /// A node that cannot be built.
    #[error("{op}{}: {problem}", quoted_after_space(name))]
    Node {
        /// The op or builder function.
        op: &'static str,
        /// The node's name in the user's model. It may be empty.
        name: Name,
        /// What was expected, and what was found.
        problem: String,
    },
    /// A custom op that is unknown or misused, or whose own code failed.
    #[error("custom op {op:?}: {problem}")]
    Custom {
        /// The name that it is registered under.
        op: Name,
        /// What happened.
        problem: String,
    },
    /// An input that is missing or has the wrong type.
    #[error("input {}: expected {expected}, found {}", label(name, *position), or_nothing(found))]
    Input {
        /// The input's name. It may be empty.
        name: Name,
        /// Its place among the inputs, from 0.
        position: usize,
        /// The type that the graph takes.
        expected: TensorType,
        /// The type that was passed, if anything was.
        found: Option<TensorType>,
    },
    /// The system has no room for a tensor.
    #[error("out of memory: a tensor of type {0} needs {bytes} bytes", bytes = .0.bytes())]
    OutOfMemory(TensorType),
    /// A file that tensors are mapped from has been written to.
    #[error(
        "{} has changed since the model was loaded, and its weights are needed\n  \
         help: load the model again; to replace one that is in use, rename a new file over it",
        .0.display()
    )]
    FileChanged(PathBuf),
    /// The interpreter needs more work than its [`Budget`](crate::Budget) allows.
    #[error("the interpreter ran out of its budget of work")]
    OverBudget,
    /// A mistake in the text form.
    #[error("line {line}: {}", around_source(problem, text))]
    Syntax {
        /// The line's number, from 1.
        line: usize,
        /// The line, shortened if it is long.
        text: String,
        /// What was expected, and what was found.
        problem: String,
    },
}

impl Error {
    /// Says which node an error is about, unless it has a place already.
    pub(crate) fn at_node(self, op: &'static str, name: &Name) -> Error {
        match self {
            Error::Invalid(problem) => Error::Node { op, name: name.clone(), problem },
            placed => placed,
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// How a message refers to a port: by its name, or by its position if it has none.
pub(crate) fn label(name: &str, position: usize) -> String {
    if name.is_empty() { position.to_string() } else { format!("{name:?}") }
}

fn quoted_after_space(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!(" {name:?}") }
}

/// The problem's first line, then the source, then the problem's details and help.
fn around_source(problem: &str, source: &str) -> String {
    let (first, rest) = problem.split_at(problem.find('\n').unwrap_or(problem.len()));
    format!("{first}\n  | {source}{rest}")
}

fn or_nothing(found: &Option<TensorType>) -> String {
    found.as_ref().map_or("nothing".into(), TensorType::to_string)
}
