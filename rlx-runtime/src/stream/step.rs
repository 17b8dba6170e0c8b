//! One kind of step, and how long it may keep the thread that takes it.

use std::time::Duration;

use rlx_kernel::Costs;

use crate::{Program, Thunk, cost};

/// No estimate is taken to be too low by more than this factor. Subnormals alone can cost 100.
const DOUBT: u32 = 1000;

/// Beside a longer step, it costs little to hand over a lock and take it back.
const BRIEF: Duration = Duration::from_micros(4);
/// Likewise beside copying more bytes in and out.
const BRIEF_BYTES: usize = 32 << 10;

/// One kind of step.
pub struct Step {
    /// It takes the fed inputs, the shared ones and the state, and gives the results and the next
    /// state. Its plan has been through [`Plan::for_streaming`](crate::Plan::for_streaming).
    pub program: Program,
    /// Whether it has a loop that only its data can end.
    pub may_not_end: bool,
}

impl Step {
    /// Whether it runs on the CPU, calls no function, and takes a few microseconds at most.
    pub fn is_brief(&self) -> bool {
        let plan = self.program.plan();
        let bytes = plan.inputs.iter().chain(&plan.outputs).map(|slot| slot.ty.bytes());
        self.program.memory().is_none()
            && bytes.fold(0, usize::saturating_add) <= BRIEF_BYTES
            && self.host_time().is_some_and(|time| time <= BRIEF)
    }

    /// Whether the host's part of it could take this long. Others are spared a thread and a clock.
    pub(super) fn may_take(&self, time: Duration) -> bool {
        self.host_time().is_none_or(|own| own.saturating_mul(DOUBT) >= time)
    }

    /// An estimate, unless the data decides. What runs on a GPU alone has its queue's deadline.
    fn host_time(&self) -> Option<Duration> {
        let plan = self.program.plan();
        let has_host_op = plan.thunks.iter().any(|thunk| matches!(thunk, Thunk::HostOp(_)));
        match self.program.memory() {
            _ if self.may_not_end => None,
            Some(_) if !has_host_op => Some(Duration::ZERO),
            None if !is_straight(&plan.thunks) => None,
            _ => cost::run_time(plan, &plan.target.costs().unwrap_or(Costs::DESKTOP)).ok(),
        }
    }
}

/// Whether they make the same launches on any data, and do nothing else.
fn is_straight(thunks: &[Thunk]) -> bool {
    thunks.iter().all(|thunk| match thunk {
        Thunk::Launch(_) => true,
        Thunk::Repeat { body, .. } => is_straight(body),
        _ => false,
    })
}
