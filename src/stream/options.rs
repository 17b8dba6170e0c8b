//! The choices that making a stream takes.

use std::time::Duration;

use rlx_ir::{Name, Tensor};
use rlx_runtime::stream::{Deadlines, Settings};

use super::{SharedState, invalid};
use crate::Result;

/// A resident kernel's ring is allocated whole, and more would only add to a step's wait.
const MAX_DEPTH: usize = 1 << 16;

/// What is state, what a step takes and gives, and how long a [`Stream`](crate::Stream) waits.
#[derive(Clone, Debug)]
pub struct StreamOptions {
    /// Each is an input, and the output that is its value at the next step. With none, the state is
    /// the carries of the model's outermost scans, if it has any.
    pub state: Vec<(Name, Name)>,
    /// The first values of those inputs, or of the inputs that start the carries. By default, zeros.
    pub initial: Vec<(Name, Tensor)>,
    /// Inputs that never change, and so are compiled in as weights are.
    pub constants: Vec<(Name, Tensor)>,
    /// Inputs that take bytes of any length up to a bound.
    pub bytes: Vec<ByteInput>,
    /// Inputs that are another stream's state, from [`Stream::share`](crate::Stream::share).
    pub shared: Vec<(Name, SharedState)>,
    /// What a step gives. By default, every output that `state` does not name.
    pub outputs: Option<Vec<Name>>,
    /// Whether a step is a whole run of the model, even if that has a scan.
    pub stateless: bool,
    /// The most tickets that may be open at once: 1 to 65,536, and by default 64.
    pub depth: usize,
    /// How long it waits for its device.
    pub deadlines: Deadlines,
    /// Whether steps may run in a resident kernel, on CUDA and ROCm. By default they may.
    pub resident: bool,
    /// How long such a kernel waits for a step before it leaves. By default, 100 ms.
    pub idle: Duration,
    /// The number of the first ticket, for tests of wrapping.
    #[doc(hidden)]
    pub first_ticket: u64,
}

/// An input of `u8` that a step fills in part. The rest of it is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteInput {
    /// The input that takes the bytes.
    pub input: Name,
    /// The integer input that the stream sets to their number. If it has two elements, those are the
    /// offsets of the start and the end.
    pub length: Name,
    /// The most bytes. By default, as many as the model declares for the input.
    pub most: Option<usize>,
}

impl Default for StreamOptions {
    fn default() -> StreamOptions {
        StreamOptions {
            state: Vec::new(),
            initial: Vec::new(),
            constants: Vec::new(),
            bytes: Vec::new(),
            shared: Vec::new(),
            outputs: None,
            stateless: false,
            depth: 64,
            deadlines: Deadlines::default(),
            resident: true,
            idle: Duration::from_millis(100),
            first_ticket: 0,
        }
    }
}

impl StreamOptions {
    pub(super) fn settings(&self) -> Result<Settings> {
        let &StreamOptions { depth, deadlines, resident, idle, first_ticket, .. } = self;
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(invalid(format!("expected a depth of 1 to {MAX_DEPTH}, found {depth}")));
        }
        if [deadlines.online, deadlines.ticket, deadlines.stop].contains(&Duration::ZERO) {
            return Err(invalid(format!("expected deadlines above 0, found {deadlines:?}")));
        }
        if self.stateless && !self.state.is_empty() {
            return Err(invalid("a stream that names its state cannot be stateless".into()));
        }
        Ok(Settings { depth, deadlines, resident, idle, first_ticket })
    }
}
