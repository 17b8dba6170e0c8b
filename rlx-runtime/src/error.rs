//! What can go wrong in lowering, loading or running a graph.

use std::time::Duration;

use crate::ByteSize;

const REOPEN: &str = "help: the device must be reopened, and its programs and arrays made again";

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
    /// A device has no room, even with all evicted that can be.
    #[error("out of memory: cannot allocate {} on {device}", amount(*bytes))]
    OutOfMemory {
        /// The target's name.
        device: String,
        /// The size of the request, or 0 if the driver has made it for itself.
        bytes: usize,
    },
    /// A device was reset or removed, or has faulted. Every later call to it gives this error too.
    #[error("{device}: the device was lost: {problem}\n  {REOPEN}")]
    DeviceLost {
        /// The target's name.
        device: String,
        /// What the driver said.
        problem: String,
    },
    /// A submission has not finished by its deadline. From then on the device is lost.
    #[error("{device}: a submission has not finished in {limit:?}\n  {REOPEN}")]
    TimedOut {
        /// The target's name.
        device: String,
        /// The time that it had.
        limit: Duration,
    },
    /// Results did not reach the host. The device still works.
    #[error("{device}: a readback failed: {problem}")]
    ReadbackFailed {
        /// The target's name.
        device: String,
        /// What the driver said.
        problem: String,
    },
    /// A queue has no room for a command, and its limits say to refuse that.
    #[error(
        "{device}: the queue is full, with {commands} commands and {} of uploads\n  \
         help: raise the queue's limits, or let a full queue flush", ByteSize(*bytes)
    )]
    QueueFull {
        /// The target's name.
        device: String,
        /// The commands that it holds.
        commands: usize,
        /// The bytes of the uploads among those.
        bytes: usize,
    },
    /// The run's token was cancelled.
    #[error("the run was cancelled")]
    Cancelled,
    /// The deadline of the run's token has passed.
    #[error("the run has not finished by its deadline")]
    DeadlinePassed,
    /// A device is unavailable, or its compiler or driver failed.
    #[error("{device}: {problem}")]
    Device {
        /// The target's name.
        device: String,
        /// What happened.
        problem: String,
    },
}

impl Error {
    /// Whether the device is at fault, and not the graph or the caller, so that another may do.
    pub fn is_of_device(&self) -> bool {
        use Error::*;
        match self {
            OutOfMemory { .. } | DeviceLost { .. } | TimedOut { .. } => true,
            ReadbackFailed { .. } | QueueFull { .. } | Device { .. } => true,
            Graph(_) | Placement { .. } | InvalidPlan(_) | Cancelled | DeadlinePassed => false,
        }
    }
}

fn amount(bytes: usize) -> String {
    if bytes == 0 { "what the driver needs".to_owned() } else { ByteSize(bytes).to_string() }
}
