//! What a backend implements to run a stream's steps in a resident kernel, with no launch for each.
//!
//! ```text
//! request[ticket] --feeds--> arena <--inputs--- states
//!                      the plan's thunks
//! reply[ticket] <--replies-- arena ---outputs--> states
//! ```
//!
//! The executor numbers the tickets, keeps within the ring, and does all waiting and its deadlines.

use std::sync::Arc;
use std::time::Duration;

use super::{Backend, Binding, Region};
use crate::{Address, Plan, Result};

/// One step of a stream, as it is offered to [`Backend::mailbox`]. All that it borrows outlives the
/// mailbox.
///
/// A step first copies every feed and state into the arena, then runs the thunks, and then copies
/// every reply and state out of it. Inputs that are not listed are in the arena already.
pub struct ResidentStep<'a, B: Backend + ?Sized> {
    /// It has no host op.
    pub plan: &'a Arc<Plan>,
    /// Its constants are in place.
    pub arena: Binding<'a, B>,
    /// The inputs that come from a request.
    pub feeds: &'a [Field],
    /// The outputs that go to a reply. Several may have one address.
    pub replies: &'a [Field],
    /// What each step hands to the next.
    pub states: &'a [Carried<'a, B::Buffer>],
    /// The size of a request: a multiple of [`Field::ALIGNMENT`], and perhaps 0.
    pub request_bytes: usize,
    /// Likewise for a reply.
    pub reply_bytes: usize,
    /// The requests and replies in the ring: a power of two. A ticket's is at `ticket % slots`.
    pub slots: usize,
    /// The ticket of the first step. Each later one is 1 more, and wraps.
    pub first_ticket: u32,
    /// How long the kernel waits for a request before it leaves.
    pub idle: Duration,
    /// How long it may take to start, if the backend launches it at once.
    pub online: Duration,
    /// How long it may take to leave when it is asked to.
    pub stop: Duration,
}

/// A tensor that is copied between the arena and a request or reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// Its slot.
    pub address: Address,
    /// Its place in the request or reply.
    pub offset: usize,
    /// Not 0. Whatever follows up to the next multiple of 4 may be read and overwritten with them.
    pub bytes: usize,
}

impl Field {
    /// Every offset is a multiple of this.
    pub const ALIGNMENT: usize = 16;
}

/// One tensor of a stream's state.
pub struct Carried<'a, Buffer> {
    /// Where it is between steps: the whole of a buffer that is no segment. It is not empty.
    pub home: Region<'a, Buffer>,
    /// Where the thunks read it, unless none does.
    pub input: Option<Address>,
    /// Where they leave its next value. That may be the place of any input or other output.
    pub output: Address,
}

/// How far a resident kernel has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Whether the kernel that was launched last has been seen to start. It stays so once that has left.
    pub is_online: bool,
    /// The first ticket whose reply is not ready.
    pub next: u32,
}

/// The host's end of a resident kernel. No method waits for the device.
///
/// The executor touches the arena and the states only before the first publication, or after
/// [`stop`](Mailbox::stop) has given `true`. So a kernel may keep states on chip until it leaves.
/// A mailbox is dropped only at those times too, or after [`abandon`](Mailbox::abandon).
pub trait Mailbox: Send {
    /// Fills part of a request that is not yet published. The reply that last had its slot has been read.
    fn write(&mut self, ticket: u32, offset: usize, bytes: &[u8]);

    /// Publishes at once every request before `end`, and launches the kernel unless it is running.
    fn publish(&mut self, end: u32) -> Result<()>;

    /// It is called in a tight loop. If the kernel has left with requests open, this launches it again.
    fn progress(&mut self) -> Result<Progress>;

    /// Copies out part of a reply that [`progress`](Mailbox::progress) has shown to be ready.
    fn read(&self, ticket: u32, offset: usize, into: &mut [u8]);

    /// Asks the kernel to leave after the step that it is in, and gives whether none is running any
    /// more. It is called until that is so. A later publication launches the kernel again.
    fn stop(&mut self) -> Result<bool>;

    /// How far the kernel has come, as a clause for the error of a deadline.
    fn whereabouts(&self) -> String;

    /// The kernel has not stopped in time, or the device has failed. From now on, nothing that the
    /// kernel may still use is to be freed, and nothing is to wait for it.
    fn abandon(&mut self);
}
