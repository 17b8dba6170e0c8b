//! A stream's step as plain data, from which its kernel can be printed with no device.

use rlx_runtime::gpu::Field;
use rlx_runtime::{Address, Plan};

/// A [`ResidentStep`](rlx_runtime::gpu::ResidentStep) without its buffers.
pub struct Step<'a> {
    /// It has no host op.
    pub plan: &'a Plan,
    /// The inputs that come from a request.
    pub feeds: &'a [Field],
    /// The outputs that go to a reply.
    pub replies: &'a [Field],
    /// What each step hands to the next.
    pub states: Vec<State>,
    /// The size of a request.
    pub request_bytes: usize,
    /// The size of a reply.
    pub reply_bytes: usize,
    /// The requests and replies in the ring: a power of two.
    pub slots: usize,
}

/// Likewise a [`Carried`](rlx_runtime::gpu::Carried).
#[derive(Clone, Copy, Debug)]
pub struct State {
    /// Where the thunks read it, unless none does.
    pub input: Option<Address>,
    /// Where they leave its next value.
    pub output: Address,
    /// Its size.
    pub bytes: usize,
}
