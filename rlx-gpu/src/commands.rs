//! Turns a plan's calls into calls to the driver, with every address filled in.

use std::sync::Arc;

use rlx_kernel::Counter;
use rlx_kernel::ir::Kernel;
use rlx_runtime::gpu::{Budget, Part};
use rlx_runtime::{Call, Plan, Slot};
use rustc_hash::FxHashMap;

use crate::memory::DeviceMemory;
use crate::modules::Function;
use crate::{DevicePointer, Error, Gemm, Result};

/// HIP takes fewer than 2^32 threads in one launch.
const THREADS_PER_LAUNCH: usize = 1 << 31;

/// Estimates of a few seconds on a small GPU. Nothing is cut to fit: they only say how often the host
/// marks the stream, and so bound a wait, and the time that a cancelled run takes to end.
const BUDGET: Budget = Budget { statements: 1 << 40, in_sequence: 1 << 28 };

/// However little it does, a launch takes a few microseconds.
const LEAST_SHARE: f64 = 1.0 / 16_384.0;

/// The compiled kernels of one plan.
pub struct Kernels {
    pub(crate) plan: Arc<Plan>,
    pub(crate) functions: FxHashMap<Arc<Kernel>, Function>,
}

/// One of [`Plan::calls`], in one arena.
pub(crate) enum Command {
    Launch {
        kernel: Arc<Kernel>,
        function: Function,
        arguments: Vec<DevicePointer>,
        params: Vec<Counter>,
    },
    Multiply(Gemm),
}

impl Kernels {
    pub(crate) fn parts(&self, call: Call<'_>) -> Vec<Part> {
        let mut parts = match call {
            Call::Launch(launch) => {
                let (work, team) = (self.functions[&launch.kernel].entry.work, launch.kernel.team);
                BUDGET.parts(work, team, launch.pieces, THREADS_PER_LAUNCH / team)
            }
            Call::Library(call) => {
                let rlx_kernel::Product { batch, rows, depth, columns, .. } = call.product;
                vec![Part {
                    pieces: 0..1,
                    share: BUDGET.share(depth as u64, batch * rows * columns),
                }]
            }
        };
        parts.iter_mut().for_each(|part| part.share = part.share.max(LEAST_SHARE));
        parts
    }

    pub(crate) fn commands(&self, segments: &[&DeviceMemory]) -> Result<Vec<Command>> {
        let start = |slot: &Slot| {
            let address = slot.address().ok_or(Error::Inexpressible("work outside the arena"))?;
            segments[address.segment.0].at(address.offset.0, slot.ty.bytes())
        };
        let command = |call| match call {
            Call::Launch(launch) if i32::try_from(launch.pieces).is_err() => {
                Err(Error::Inexpressible("more pieces than an index can count"))
            }
            Call::Launch(launch) => Ok(Command::Launch {
                kernel: launch.kernel.clone(),
                function: self.functions[&launch.kernel].clone(),
                arguments: launch.slots.iter().map(start).collect::<Result<_>>()?,
                params: launch.params.clone(),
            }),
            Call::Library(call) => {
                let slots = [start(&call.left)?, start(&call.right)?, start(&call.result)?];
                Ok(Command::Multiply(Gemm::of(&call.product, slots)))
            }
        };
        self.plan.calls().into_iter().map(command).collect()
    }
}
