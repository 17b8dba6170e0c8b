//! What can go wrong in lowering, loading or running a graph.

use crate::ByteSize;

/// A result whose error is this crate's [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a graph did not compile or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The graph or its inputs were refused.
    #[error(transparent)]
    Graph(#[from] rlx_ir::Error),
    /// An op has to be a host op, and the placement forbids that.
    #[error(
        "{node} cannot run on {device}: {reason}\n  \
         help: with placement `auto` or `host` it runs on the CPU as a host op"
    )]
    Placement {
        /// The op, with its name in the user's model.
        node: String,
        /// The target's name.
        device: String,
        /// What the device lacks.
        reason: String,
    },
    /// A plan breaks one of its invariants, which is a bug in lowering.
    #[error("internal error: invalid plan: {0}")]
    InvalidPlan(String),
    /// A device has no room for an arena.
    #[error("out of memory: cannot allocate {} on {device}", ByteSize(*bytes))]
    OutOfMemory {
        /// The target's name.
        device: String,
        /// The size of the request.
        bytes: usize,
    },
    /// A device is unavailable, or its compiler or driver failed.
    #[error("{device}: {problem}")]
    Device {
        /// The target's name.
        device: String,
        /// What happened.
        problem: String,
    },
}
