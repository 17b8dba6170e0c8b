//! The faults that can be injected, and the count of calls that times them.

use serde::{Deserialize, Serialize};

/// A way for the device to fail. Each can strike at some kinds of call only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Any call up to a submission has no memory: compiling, allocating, queueing or submitting.
    OutOfMemory,
    /// The device dies in a wait, with half of the submission's commands done.
    DeviceLost,
    /// A readback breaks off after half of its regions.
    ReadbackFailure,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Fault; 3] = [Fault::OutOfMemory, Fault::DeviceLost, Fault::ReadbackFailure];
}

/// A fault that strikes once: at a given call to the device, or at the first after it where it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Injection {
    /// What happens.
    pub kind: Fault,
    /// The first call at which it may happen, counted from 1.
    pub call: usize,
}

#[derive(Default)]
pub(crate) struct Calls {
    pub made: usize,
    pub faults: usize,
    /// Its call is counted from when the device was opened.
    pending: Option<Injection>,
}

impl Calls {
    /// Replaces the pending fault with one whose call is counted from now.
    pub fn arm(&mut self, injection: Option<Injection>) {
        let from_start =
            |Injection { kind, call }| Injection { kind, call: self.made.saturating_add(call) };
        self.pending = injection.map(from_start);
    }

    /// Counts a call at which this fault can strike, and says whether it does.
    pub fn strikes(&mut self, possible: Fault) -> bool {
        self.made += 1;
        let is_due =
            |pending: &mut Injection| pending.kind == possible && pending.call <= self.made;
        let strikes = self.pending.take_if(is_due).is_some();
        self.faults += usize::from(strikes);
        strikes
    }
}
