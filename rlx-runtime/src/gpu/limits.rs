//! The bounds on a GPU's queues and memory, as plain data.

use std::num::NonZeroUsize;
use std::time::Duration;

use rlx_kernel::{Machine, Target};

/// What a device states about itself. Each arena has a queue of its own, and they share the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The commands that a queue holds before they are submitted: at least 1.
    pub queue_depth: usize,
    /// The bytes of the uploads among those. A larger upload goes in parts of at least 64 bytes.
    pub queue_bytes: usize,
    /// What a run does with a command for which its queue has no room.
    pub when_full: WhenFull,
    /// The submissions of a queue that may be unfinished at once: at least 1.
    pub submissions_in_flight: usize,
    /// How long one submission may take. A command that is by itself more work than a submission
    /// should hold gets longer, in proportion.
    pub submission_deadline: Duration,
    /// The bytes of all arenas, constants and arrays together.
    pub resident_bytes: usize,
}

/// What a run does with a command for which its queue has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// It submits what is queued, and goes on.
    #[default]
    Flush,
    /// It fails with [`Error::QueueFull`](crate::Error::QueueFull).
    Refuse,
}

impl Limits {
    /// What suits a real GPU, whose memory is bounded by its driver.
    pub const HARDWARE: Limits = Limits {
        // The device starts on a long plan while the rest is being queued.
        queue_depth: 1024,
        // Copying this much takes far longer than the wait between two parts.
        queue_bytes: 32 << 20,
        when_full: WhenFull::Flush,
        submissions_in_flight: 3,
        // A submission is a few seconds of work on the slowest device. The rest is for a busy
        // machine, and for drivers that compile a kernel when it first runs.
        submission_deadline: Duration::from_secs(120),
        resident_bytes: usize::MAX,
    };
}

/// A user's changes to a GPU's [`Limits`] and [`Target`]. A size or a count can only be lowered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LimitOverrides {
    /// See [`Limits::queue_depth`].
    pub queue_depth: Option<NonZeroUsize>,
    /// See [`Limits::queue_bytes`].
    pub queue_bytes: Option<usize>,
    /// See [`Limits::when_full`].
    pub when_full: Option<WhenFull>,
    /// See [`Limits::submissions_in_flight`].
    pub submissions_in_flight: Option<NonZeroUsize>,
    /// See [`Limits::submission_deadline`].
    pub submission_deadline: Option<Duration>,
    /// See [`Limits::resident_bytes`].
    pub resident_bytes: Option<usize>,
    /// The bytes of the largest tensor that a kernel takes. An op on a larger one is a host op.
    pub largest_binding: Option<usize>,
    /// The bytes at which an arena is split. A tensor that is larger has a segment to itself.
    pub segment_bytes: Option<usize>,
}

impl LimitOverrides {
    pub(super) fn limits(&self, own: Limits) -> Limits {
        let count = |own, given: Option<NonZeroUsize>| lowered(own, given.map(usize::from)).max(1);
        Limits {
            queue_depth: count(own.queue_depth, self.queue_depth),
            queue_bytes: lowered(own.queue_bytes, self.queue_bytes),
            when_full: self.when_full.unwrap_or(own.when_full),
            submissions_in_flight: count(own.submissions_in_flight, self.submissions_in_flight),
            submission_deadline: self.submission_deadline.unwrap_or(own.submission_deadline),
            resident_bytes: lowered(own.resident_bytes, self.resident_bytes),
        }
    }

    /// The target to plan for, given the device's own. A CPU's is unchanged.
    pub fn target(&self, mut target: Target) -> Target {
        if let Machine::Gpu(gpu) = &mut target.machine {
            target.largest_buffer = lowered(target.largest_buffer, self.largest_binding);
            gpu.segment_bytes = lowered(gpu.segment_bytes, self.segment_bytes);
        }
        target
    }
}

fn lowered(own: usize, given: Option<usize>) -> usize {
    given.map_or(own, |given| given.min(own))
}
