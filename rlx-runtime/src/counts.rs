//! What one run does, as counted or as planned.

use crate::{Plan, Thunk};

/// The work and traffic of one run whose inputs are on the device, and whose outputs stay there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Round trips to the host.
    pub host_ops: usize,
    /// Kernel launches and library calls on the device. Those within a host op are not counted.
    pub launches: usize,
    /// Bytes that host ops read back.
    pub bytes_to_host: usize,
    /// Bytes that host ops send.
    pub bytes_to_device: usize,
}

impl Plan {
    /// What a run will count, if each while loop takes one step and each branch its longer side.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts { launches: planned_launches(&self.thunks), ..Counts::default() };
        for thunk in &self.thunks {
            if let Thunk::HostOp(op) = thunk {
                counts.host_ops += 1;
                counts.bytes_to_host += op.bytes_to_host();
                counts.bytes_to_device += op.bytes_to_device();
            }
        }
        counts
    }
}

fn planned_launches(thunks: &[Thunk]) -> usize {
    let of_thunk = |thunk: &Thunk| match thunk {
        Thunk::Launch(_) | Thunk::Library(_) => 1,
        Thunk::Repeat { steps, body, .. } => planned_launches(body).saturating_mul(*steps),
        Thunk::While { test, body, .. } => {
            planned_launches(test).saturating_mul(2).saturating_add(planned_launches(body))
        }
        Thunk::Branch { then_thunks, else_thunks, .. } => {
            planned_launches(then_thunks).max(planned_launches(else_thunks))
        }
        Thunk::Function(_) | Thunk::HostOp(_) => 0,
    };
    thunks.iter().map(of_thunk).fold(0, usize::saturating_add)
}
