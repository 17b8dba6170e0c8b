//! Turns a plan's thunks into calls to the driver, with every address filled in.

use std::sync::Arc;

use rlx_kernel::ir::Kernel;
use rlx_runtime::{Launch, Plan, Slot, Thunk};
use rustc_hash::FxHashMap;

use crate::arena::Arena;
use crate::memory::DeviceMemory;
use crate::modules::Function;
use crate::{Blas, DevicePointer, Driver, Error, Gemm, Grid, Result, source};

/// HIP takes fewer than 2^32 threads in one launch.
const THREADS_PER_LAUNCH: usize = 1 << 31;

/// What the arenas of one plan share.
pub(crate) struct Executable {
    pub plan: Arc<Plan>,
    pub driver: Arc<dyn Driver>,
    pub blas: Option<Arc<dyn Blas>>,
    pub functions: FxHashMap<Arc<Kernel>, Function>,
}

/// One call that queues work.
pub(crate) enum Command {
    Launch { function: Function, grid: Grid, parameters: Vec<u64> },
    Multiply(Gemm),
}

impl Executable {
    /// The calls for a thunk, in an arena with these segments.
    pub fn commands(&self, thunk: &Thunk, segments: &[DeviceMemory]) -> Result<Vec<Command>> {
        match thunk {
            Thunk::Launch(launch) => self.launches(launch, segments),
            Thunk::Library(call) => {
                let [left, right, result] = [&call.left, &call.right, &call.result];
                let slots =
                    [start(left, segments)?, start(right, segments)?, start(result, segments)?];
                Ok(vec![Command::Multiply(Gemm::of(&call.product, slots))])
            }
            Thunk::HostOp(_) => Ok(Vec::new()),
            _ => Err(Error::Inexpressible("loops and branches of launches")),
        }
    }

    fn launches(&self, launch: &Launch, segments: &[DeviceMemory]) -> Result<Vec<Command>> {
        let Launch { kernel, slots, pieces, .. } = launch;
        if i32::try_from(*pieces).is_err() {
            return Err(Error::Inexpressible("more pieces than an index can count"));
        }
        let arguments = slots.iter().map(|slot| start(slot, segments));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let most = THREADS_PER_LAUNCH / kernel.team;
        let command = |first: usize| {
            let pieces = first..first + most.min(pieces - first);
            Command::Launch {
                function: self.functions[kernel].clone(),
                grid: source::grid(kernel, pieces.len()),
                parameters: source::parameters(pieces, &arguments),
            }
        };
        Ok((0..*pieces).step_by(most).map(command).collect())
    }
}

fn start(slot: &Slot, segments: &[DeviceMemory]) -> Result<DevicePointer> {
    let address = slot.address().ok_or(Error::Inexpressible("work outside the arena"))?;
    Ok(segments[address.segment.0].region(address.offset.0, slot.ty.bytes())?.start)
}

impl rlx_runtime::Executable for Executable {
    fn allocate(&self) -> rlx_runtime::Result<Box<dyn rlx_runtime::Arena>> {
        Ok(Box::new(Arena::new(self).map_err(|error| error.on(&self.plan.target.name))?))
    }
}
