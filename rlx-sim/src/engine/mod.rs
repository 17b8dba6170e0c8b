//! Interprets kernels, each statement for many threads at once, and counts what they execute.
//!
//! A GPU's launch is cut into batches of whole teams, whose threads go in lockstep. Where they part
//! at a branch or a loop, each side runs for its own threads. A value that all of them share is
//! computed once. The host's pieces run one at a time, and a column then holds a vector's lanes.

mod access;
mod batch;
mod code;
mod formulas;
#[cfg(target_arch = "x86_64")]
mod fused;
mod registers;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rlx_kernel::ir::Fault;

use crate::memory::{Extent, Region};
use crate::timing::{Processor, Work};
use access::Arrays;
use batch::Batch;
pub(crate) use code::Code;
use registers::Registers;

/// The threads that go in lockstep, unless one team has more. A kernel's columns then fit in cache.
const BATCH_THREADS: usize = 256;

/// Says whether a long kernel may go on.
pub(crate) type Poll<'a> = &'a dyn Fn() -> rlx_runtime::Result<()>;

/// Why a launch did not finish.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    /// The kernel is wrong.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// What the [`Poll`] gave.
    #[error(transparent)]
    Polled(#[from] rlx_runtime::Error),
}

/// What one launch takes beside its code.
pub(crate) struct Call<'a, 'memory> {
    pub regions: &'a mut [Region<'memory>],
    pub arguments: &'a [Extent],
    pub params: &'a [usize],
    pub pieces: Range<usize>,
}

/// The memory that launches reuse.
#[derive(Default)]
pub(crate) struct Engine {
    registers: Registers,
    scratch: Vec<Vec<u8>>,
    folding: [Vec<u64>; 3],
}

impl Engine {
    /// Runs some pieces of a launch. `code` is for this `processor`.
    pub fn launch(
        &mut self,
        processor: &Processor,
        code: &Code,
        Call { regions, arguments, params, pieces }: Call<'_, '_>,
        poll: Poll<'_>,
    ) -> Result<Work, Stop> {
        let most = if processor.vector_bytes == 0 { BATCH_THREADS / code.team } else { 1 };
        let together = most.min(pieces.len()).max(1);
        let threads = together * code.team;
        self.registers.reshape(code.registers, threads * code.lanes);
        let mut batch = Batch {
            code,
            registers: &mut self.registers,
            arrays: Arrays::new(code, regions, arguments, &mut self.scratch, threads),
            params,
            poll,
            pieces: 0..0,
            active: Vec::with_capacity(threads),
            folding: &mut self.folding,
            loop_steps: 0,
            effort: Default::default(),
        };
        let mut work = Work::default();
        for first in pieces.clone().step_by(together) {
            poll()?;
            let pieces = first..pieces.end.min(first + together);
            work.add(pieces.len() * code.team, batch.run(pieces)?);
        }
        work.bytes = batch.arrays.footprint();
        Ok(work)
    }
}
