//! What can go wrong in lowering, loading or running a graph.

use std::sync::Arc;
use std::time::Duration;

use rlx_ir::wording::counted;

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
    /// A stream has no room for more open tickets. Nothing was submitted.
    #[error(
        "the stream's ring is full: {open} of its {depth} tickets are open, and {steps} more do not fit\n  \
         help: wait for an open ticket first, or raise the stream's depth"
    )]
    RingFull {
        /// The most tickets that may be open.
        depth: usize,
        /// Those that are.
        open: usize,
        /// The steps that were to be submitted.
        steps: usize,
    },
    /// One of a stream's deadlines has passed.
    #[error("{device}: expected {expected} within {limit:?}, but {progress}")]
    Late {
        /// The target's name.
        device: String,
        /// What was waited for.
        expected: &'static str,
        /// The time that it had.
        limit: Duration,
        /// How far it got.
        progress: String,
    },
    /// A stream has lost its state. Its open tickets and its later steps give this error.
    #[error(
        "the stream has failed after {}: {cause}\n  \
         help: reset it or restore a saved state, in a new stream if the device is lost",
        counted(*steps as usize, "step")
    )]
    StreamFailed {
        /// Those that it has finished.
        steps: u64,
        /// What happened.
        cause: Arc<Error>,
    },
    /// The stream whose state a step reads has failed. The step was not taken.
    #[error("cannot read the state of another stream: {0}")]
    SharedState(Box<Error>),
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
            StreamFailed { cause, .. } => cause.is_of_device(),
            RingFull { .. } | Late { .. } | SharedState(_) => false,
            Graph(_) | Placement { .. } | InvalidPlan(_) | Cancelled | DeadlinePassed => false,
        }
    }
}

fn amount(bytes: usize) -> String {
    if bytes == 0 { "what the driver needs".to_owned() } else { ByteSize(bytes).to_string() }
}
