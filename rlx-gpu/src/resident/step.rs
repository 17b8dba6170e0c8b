//! A stream's step as plain data, from which its kernel can be printed with no device.

use rlx_runtime::gpu::Field;
use rlx_runtime::{Address, Plan};

/// A [`ResidentStep`](rlx_runtime::gpu::ResidentStep) without its buffers.
#[allow(missing_docs)]
pub struct Step<'a> {
    pub plan: &'a Plan,
    pub feeds: &'a [Field],
    pub replies: &'a [Field],
    pub states: Vec<State>,
    pub request_bytes: usize,
    pub reply_bytes: usize,
    pub slots: usize,
}

/// Likewise a [`Carried`](rlx_runtime::gpu::Carried).
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct State {
    pub input: Option<Address>,
    pub output: Address,
    pub bytes: usize,
}
