//! Keeps the memory of outputs that their owners have dropped, for later outputs.
//!
//! The system zeroes and maps a fresh page on its first use, which takes longer than a fast loop
//! takes to fill it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rlx_ir::{DType, Tensor, TensorType};

use crate::{Cancel, Program, Result};

/// Below this the allocator reuses memory by itself, and zeroing it takes under 0.1 µs.
const SMALLEST_BYTES: usize = 4 << 10;

/// The most idle blocks, which keeps a search short.
const MOST_BLOCKS: usize = 1024;

/// A source of room for results. Clones are the same pool.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Shelf>);

#[derive(Debug)]
struct Shelf {
    limit: usize,
    /// Nobody waits for this lock, so one that was held across a fork does no harm.
    idle: Mutex<Idle>,
}

#[derive(Debug, Default)]
struct Idle {
    /// The latest last.
    blocks: VecDeque<Tensor>,
    bytes: usize,
}

/// The start of a block, which goes back to its pool when it is dropped.
struct Lease {
    block: Option<Tensor>,
    bytes: usize,
    shelf: Arc<Shelf>,
}

impl Pool {
    /// A pool that keeps at most `limit` bytes that nothing uses, and frees the oldest first.
    pub fn new(limit: usize) -> Pool {
        Pool(Arc::new(Shelf { limit, idle: Mutex::default() }))
    }

    /// A tensor whose contents are left over from any earlier use, to be overwritten in full.
    pub fn tensor(&self, ty: TensorType) -> Result<Tensor> {
        ty.check()?;
        let bytes = ty.bytes();
        // Sizes within an eighth of each other share their blocks.
        let room = bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(1));
        if bytes < SMALLEST_BYTES || room > self.0.limit {
            return Ok(Tensor::zeros(ty)?);
        }
        let block = match self.take(room) {
            Some(block) => block,
            None => Tensor::zeros(TensorType::new(DType::U8, [room]))
                .map_err(|_| rlx_ir::Error::OutOfMemory(ty.clone()))?,
        };
        Ok(Tensor::within(ty, Lease { block: Some(block), bytes, shelf: self.0.clone() })?)
    }

    /// As [`Program::run`], with the outputs in this pool's memory. It ends early if `cancel` fires.
    pub fn run(
        &self,
        program: &Program,
        inputs: &[Tensor],
        cancel: &Cancel,
    ) -> Result<Vec<Tensor>> {
        run_pooled(program, inputs, cancel, Some(self))
    }

    /// Frees the memory that nothing uses, and gives its size.
    pub fn release(&self) -> usize {
        let idle = self.0.idle.try_lock().map(|mut idle| std::mem::take(&mut *idle));
        idle.map_or(0, |idle| idle.bytes)
    }

    /// The latest is the likeliest to be in a cache.
    fn take(&self, room: usize) -> Option<Tensor> {
        let mut idle = self.0.idle.try_lock().ok()?;
        let position = idle.blocks.iter().rposition(|block| block.shape()[0] == room)?;
        idle.bytes -= room;
        idle.blocks.remove(position)
    }
}

/// `pool`'s tensor, or zeros if there is no pool.
pub(crate) fn room(pool: Option<&Pool>, ty: &TensorType) -> Result<Tensor> {
    pool.map_or_else(|| Ok(Tensor::zeros(ty.clone())?), |pool| pool.tensor(ty.clone()))
}

pub(crate) fn run_pooled(
    program: &Program,
    inputs: &[Tensor],
    cancel: &Cancel,
    pool: Option<&Pool>,
) -> Result<Vec<Tensor>> {
    let slots = &program.plan().outputs;
    let mut outputs = Vec::with_capacity(slots.len());
    for slot in slots {
        outputs.push(room(pool, &slot.ty)?);
    }
    program.until(cancel).run_into(inputs, &mut outputs)?;
    Ok(outputs)
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.bytes()[..self.bytes])
    }
}

impl AsMut<[u8]> for Lease {
    fn as_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], |block| &mut block.bytes_mut()[..self.bytes])
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(block), Ok(mut idle)) = (self.block.take(), self.shelf.idle.try_lock()) else {
            return;
        };
        idle.bytes += block.shape()[0];
        idle.blocks.push_back(block);
        while (idle.bytes > self.shelf.limit || idle.blocks.len() > MOST_BLOCKS)
            && let Some(oldest) = idle.blocks.pop_front()
        {
            idle.bytes -= oldest.shape()[0];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(pool: &Pool, bytes: usize, mark: u8) -> Tensor {
        let mut tensor = pool.tensor(TensorType::new(DType::U8, [bytes])).unwrap();
        tensor.bytes_mut().fill(mark);
        tensor
    }

    fn mark_of_next(pool: &Pool, bytes: usize) -> u8 {
        pool.tensor(TensorType::new(DType::U8, [bytes])).unwrap().bytes()[0]
    }

    #[test]
    fn memory_is_reused_once_its_last_owner_has_dropped_it() {
        let pool = Pool::new(1 << 20);
        let first = marked(&pool, 8192, 7);
        let clone = first.clone();
        drop(first);
        assert_eq!(mark_of_next(&pool, 8192), 0);
        drop(clone);
        assert_eq!(mark_of_next(&pool, 8000), 7);
    }

    #[test]
    fn the_oldest_memory_is_freed_at_the_limit() {
        let pool = Pool::new(20 << 10);
        drop([marked(&pool, 8 << 10, 1), marked(&pool, 16 << 10, 2), marked(&pool, 32 << 10, 3)]);
        assert_eq!(mark_of_next(&pool, 16 << 10), 2);
        assert_eq!((pool.release(), pool.release()), (16 << 10, 0));
    }
}
