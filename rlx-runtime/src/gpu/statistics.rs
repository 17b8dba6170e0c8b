//! What the queues and the memory of an open GPU have done, and hold.

/// The counters of one open GPU, over all its programs and arrays.
///
/// A command is a launch or a part of one, a replayed block, an upload or a part of one, a copy, or a
/// readback. Each that was accepted is queued, in flight, completed or discarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Commands that a queue has taken.
    pub accepted: usize,
    /// Commands that have not been submitted.
    pub queued: usize,
    /// The bytes of the uploads among those.
    pub queued_bytes: usize,
    /// Commands that have been submitted, and not waited for.
    pub in_flight: usize,
    /// Commands that are known to have finished.
    pub completed: usize,
    /// Commands that were given up after an error.
    pub discarded: usize,
    /// Commands that a full queue did not take.
    pub refused: usize,
    /// Batches of commands that were handed to the device.
    pub submissions: usize,
    /// The submissions that were made because a queue had its fill, and not for a wait.
    pub automatic_flushes: usize,
    /// Launches and library calls that were queued.
    pub launches: usize,
    /// Readbacks that reached the host.
    pub readbacks: usize,
    /// Readbacks that did not.
    pub failed_readbacks: usize,
    /// The bytes of all uploads.
    pub bytes_to_device: usize,
    /// The bytes of the readbacks that reached the host.
    pub bytes_to_host: usize,
    /// Allocations that were made.
    pub allocations: usize,
    /// Allocations that have not been freed.
    pub live_allocations: usize,
    /// The live allocations that are segments of arenas. A shared constant is one.
    pub segments: usize,
    /// The bytes of the live allocations.
    pub resident_bytes: usize,
    /// The most that `resident_bytes` has been.
    pub peak_resident_bytes: usize,
    /// Idle arenas and cached constants that were freed to make room.
    pub evictions: usize,
}
