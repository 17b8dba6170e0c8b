//! What the executor runs on. The CPU implements these, and [`GpuDevice`](crate::gpu::GpuDevice)
//! does so for every GPU.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rlx_ir::{Graph, Tensor};
use rlx_kernel::Target;

use crate::gpu::{Evictable, Statistics};
use crate::stream::ports::StepQueue;
use crate::{Address, Cancel, Error, ForeignMemory, HostOpSpan, Plan, Program, Result};

/// Something that runs kernels.
pub trait Device: Any + Send + Sync {
    /// What lowering needs to know about it.
    fn target(&self) -> &Target;

    /// Compiles the kernels of a verified plan for [`target`](Device::target).
    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>>;

    /// Where it keeps users' arrays: always the same one, or none if that is the host's memory.
    fn memory(&self) -> Option<Arc<dyn Memory>> {
        None
    }

    /// The time on its own clock, by which its work and its host ops are measured. That is the real
    /// time, except on a simulator.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// The pool that holds a device's arenas, its constants and users' arrays.
pub trait Memory: Send + Sync {
    /// Room for an array. `bytes` is not 0, and at most [`Target::largest_buffer`].
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Box<dyn Buffer>>;

    /// Another library's memory, as a buffer that is only read. It takes no part of the pool.
    fn borrow(self: Arc<Self>, memory: ForeignMemory) -> Result<Box<dyn Buffer>>;

    /// Adds to those whom it may ask for room, for as long as that one lives.
    fn watch(&self, owner: Weak<dyn Evictable>);

    /// A number that is larger with each call, and so orders the uses of memory.
    fn tick(&self) -> u64;

    /// The device's counters, as they are now.
    fn statistics(&self) -> Statistics;

    /// The bytes that could be allocated with nothing evicted, if the driver or a limit says.
    fn free_bytes(&self) -> Option<usize>;
}

/// One allocation of a [`Memory`]. Each method moves the whole of it.
///
/// An arena that it is given is one of the same device. The caller keeps the buffer, and uses it in
/// no other way, until that arena has been waited for or dropped.
pub trait Buffer: Any + Send + Sync {
    /// Where it starts, on a device whose memory has addresses that other libraries can use.
    fn address(&self) -> Option<u64>;

    /// Fills it from the host, and waits for that.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Copies it to the host.
    fn read(&self, into: &mut [u8]) -> Result<()>;

    /// Queues a copy to the slot at `to`.
    fn copy_to(&self, arena: &mut dyn Arena, to: Address) -> Result<()>;

    /// Queues a copy from the slot at `from`.
    fn copy_from(&mut self, arena: &mut dyn Arena, from: Address) -> Result<()>;
}

/// The compiled kernels of one plan.
pub trait Executable: Send + Sync {
    /// Allocates the plan's segments with their constants, and whatever else one run at a time needs.
    fn allocate(&self) -> Result<Box<dyn Arena>>;
}

/// A device's memory for one plan, and its queue of work on that memory.
///
/// Calls take effect in order, but may return before they have. An arena serves many runs, keeps
/// its contents between them, and is dropped after an error. A plan for a CPU uses its tensors in
/// place, so such a device implements only [`run`](Arena::run), and finishes the work there.
pub trait Arena: Any + Send {
    /// Starts a range of [`Plan::thunks`], and gives the number of launches that it makes.
    ///
    /// A range is the longest that holds no host op, or one thunk in a trace. The tensors are the caller's, of
    /// the plan's types, for a device whose launches use them in place; others ignore them.
    fn run(
        &mut self,
        thunks: Range<usize>,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
        cancel: &Cancel,
    ) -> Result<usize>;

    /// Fills the slot at an address. The bytes are not empty, and the slot's padding may be overwritten.
    fn write(&mut self, _to: Address, _bytes: &[u8]) -> Result<()> {
        Err(Error::InvalidPlan("this device takes no uploads".into()))
    }

    /// Waits for earlier work, then hands over each span's contents. There is at least one span.
    ///
    /// A span may come in parts, each with its offset from the start of the span.
    fn read(
        &mut self,
        _spans: &[HostOpSpan],
        _receive: &mut dyn FnMut(&HostOpSpan, usize, &[u8]),
    ) -> Result<()> {
        Err(Error::InvalidPlan("this device has nothing to read back".into()))
    }

    /// Waits until all earlier work has finished.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    /// What a stream needs of it, if it is a GPU's.
    #[doc(hidden)]
    fn step_queue(&mut self) -> Option<&mut dyn StepQueue> {
        None
    }
}

/// What runs the host ops of every device.
pub trait Host: Send + Sync {
    /// Compiles the body of a host op, which has been optimised already.
    fn compile_body(&self, body: &Graph) -> Result<Program>;
}
