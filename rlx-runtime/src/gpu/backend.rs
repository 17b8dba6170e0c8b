//! What a GPU's backend implements: memory, kernels and a queue, with no policy of its own.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rlx_kernel::{Counter, Target};

use super::{Limits, Mailbox, ResidentStep};
use crate::{Call, ForeignMemory, Plan, Result};

/// One open GPU, which [`GpuDevice`](super::GpuDevice) makes a [`Device`](crate::Device) of.
///
/// After [`Error::DeviceLost`](crate::Error::DeviceLost) or a late submission, nothing more is asked
/// of it or of its queues, and what it has made is only dropped.
pub trait Backend: Send + Sync + 'static {
    /// One allocation of device memory. It is dropped only when no queue can still use it.
    type Buffer: Send + Sync;
    /// The compiled kernels of one plan.
    type Kernels: Send + Sync;
    /// Its queues of work.
    type Queue: Queue<Self::Buffer>;

    /// The most commands in a [`Block`]. With 0, [`Queue::replay`] is never called.
    const BLOCK_COMMANDS: usize = 0;

    /// What lowering needs to know about it.
    fn target(&self) -> &Target;

    /// Its own limits, which users may override.
    fn limits(&self) -> Limits;

    /// Compiles the kernels of a verified plan.
    fn compile(&self, plan: &Arc<Plan>) -> Result<Self::Kernels>;

    /// The commands that make up the call at `position` in [`Plan::calls`].
    fn parts(&self, _kernels: &Self::Kernels, _position: usize, call: Call<'_>) -> Vec<Part> {
        vec![Part { pieces: 0..call.pieces(), share: 0.0 }]
    }

    /// `bytes` is not 0, and at most [`Target::largest_buffer`]. After
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) it is asked again, if memory can be evicted.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Where a buffer starts, if other libraries can use that address.
    fn address(_buffer: &Self::Buffer) -> Option<u64> {
        None
    }

    /// Another library's memory, once the work on the default stream has finished. It is only ever
    /// copied from, as a whole, and has no alignment or padding.
    fn borrow(&self, _memory: ForeignMemory) -> Result<Self::Buffer> {
        let problem = "it cannot read another library's memory".to_owned();
        Err(crate::Error::Device { device: self.target().name.clone(), problem })
    }

    /// The memory that no process has allocated, if the driver can tell.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// A queue for an arena, or with none a queue that only copies.
    fn queue(&self, arena: Option<Binding<'_, Self>>) -> Result<Self::Queue>;

    /// Offers to run a stream's steps in a resident kernel, which touches neither the arena nor a
    /// state before the first request. With no offer they go through a queue.
    fn mailbox(&self, _step: ResidentStep<'_, Self>) -> Result<Option<Box<dyn Mailbox>>> {
        Ok(None)
    }
}

/// What the launches of a queue run, and on what. Both outlive the queue.
pub struct Binding<'a, B: Backend + ?Sized> {
    /// Those of the plan.
    pub kernels: &'a B::Kernels,
    /// One for each of [`Plan::segments`].
    pub segments: &'a [&'a B::Buffer],
}

/// What one command does of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// Its pieces. A library's call has one.
    pub pieces: Range<usize>,
    /// An upper bound on its work, where 1 is as much as one submission should hold.
    pub share: f64,
}

/// Bytes of a buffer. They start at a multiple of [`ALIGNMENT`](crate::ALIGNMENT), and whatever
/// follows them up to the next multiple of 4 may be read and overwritten with them.
pub struct Region<'a, Buffer> {
    /// The allocation that holds them.
    pub buffer: &'a Buffer,
    /// From its start to theirs.
    pub offset: usize,
    /// How many there are.
    pub bytes: usize,
}

/// Some steps of a loop that has nothing but calls in it.
#[derive(Clone, Debug)]
pub struct Block {
    /// Tells apart the blocks of one plan.
    pub number: usize,
    /// The loop's counter.
    pub counter: Counter,
    /// How many steps it takes.
    pub steps: usize,
    /// The commands of one step: a position in [`Plan::calls`], and a range of its pieces.
    pub commands: Vec<(usize, Range<usize>)>,
}

/// How a wait has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waited {
    /// The submission is done.
    Finished,
    /// It is not done, and the time is up.
    Late,
}

/// Commands that take effect in order. None has to start before it is submitted, and no method but
/// [`wait`](Queue::wait) waits. A queue is dropped after an error, with any commands that it holds.
///
/// The methods are for the executor alone, which keeps to what each states.
pub trait Queue<Buffer>: Send {
    /// Queues some pieces of the call at this position in [`Plan::calls`]. `counters` has the value of
    /// each of the plan's counters.
    fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()>;

    /// Queues the steps of a block, of which `counters` describes the first. It is asked for the same
    /// block many times, so it may record the commands.
    fn replay(&mut self, block: &Block, counters: &[usize]) -> Result<()> {
        block.launch_each(counters, |call, pieces, counters| self.launch(call, pieces, counters))
    }

    /// Queues a copy of `bytes` to a region of their size. No submission is in flight.
    fn upload(&mut self, to: Region<'_, Buffer>, bytes: &[u8]) -> Result<()>;

    /// Queues a copy between two regions of one size, in different buffers.
    fn copy(&mut self, to: Region<'_, Buffer>, from: Region<'_, Buffer>) -> Result<()>;

    /// Queues copies to the host. Next come a submission, the waits, and [`receive`](Queue::receive).
    fn download(&mut self, regions: &[Region<'_, Buffer>]) -> Result<()>;

    /// Hands over the position and the contents of each region of the last download.
    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()>;

    /// Submits the commands that are queued. There is at least one.
    fn submit(&mut self) -> Result<()>;

    /// Whether a wait for the oldest submission would end at once. A device that works only while it
    /// is waited for always says so.
    fn is_finished(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Waits for the oldest submission that has not been waited for, for at most `limit`.
    fn wait(&mut self, limit: Duration) -> Result<Waited>;
}

impl Block {
    /// Hands each command of each step to `launch`, as [`Queue::launch`] takes it.
    pub fn launch_each<E>(
        &self,
        counters: &[usize],
        mut launch: impl FnMut(usize, Range<usize>, &[usize]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut counters = counters.to_vec();
        for _ in 0..self.steps {
            for (call, pieces) in &self.commands {
                launch(*call, pieces.clone(), &counters)?;
            }
            counters[self.counter.0] += 1;
        }
        Ok(())
    }
}
