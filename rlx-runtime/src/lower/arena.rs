//! Gives each buffer of the arena an address. Buffers that are never alive together may share bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rlx_kernel::{BufferId, Machine, Target, staggered};

use super::allocator::Allocator;
use super::link::{Home, Linked, Step};
use super::liveness::{Lifetime, lifetimes};
use crate::{ALIGNMENT, Address, Offset, Segment};

/// On a GPU, a constant of this size has a segment to itself, so that programs can share it. A smaller
/// one is not worth an allocation.
const SHARED_CONSTANT_BYTES: usize = 64 << 10;

pub(super) struct Layout {
    /// For each buffer. One that is unused or outside the arena has none.
    pub addresses: Vec<Option<Address>>,
    pub segments: Vec<usize>,
}

/// A buffer that needs an address.
struct Request {
    buffer: BufferId,
    /// Padded, and never 0, so that every slot has an address of its own within a segment.
    bytes: usize,
    lifetime: Lifetime,
}

/// Requests that lie side by side. They are allocated together, and freed one by one.
struct Block {
    requests: Vec<Request>,
    bytes: usize,
    start: usize,
}

pub(super) fn lay_out(linked: &Linked, target: &Target) -> Layout {
    let largest_segment = target.largest_buffer;
    let capacity = match target.machine {
        Machine::Cpu(_) => largest_segment,
        Machine::Gpu(gpu) => largest_segment.min(gpu.segment_bytes),
    };
    let capacity = capacity - capacity % ALIGNMENT;
    let mut lifetimes = lifetimes(linked);
    let shared = shared_constants(linked);
    shared.iter().for_each(|buffer| lifetimes[buffer.0] = None);
    let mut blocks = blocks(linked, lifetimes, target.machine, capacity);
    blocks.sort_by_key(|block| block.start);

    let mut allocator = Allocator::new(capacity);
    let mut addresses = vec![None; linked.buffers.len()];
    let mut alive = BinaryHeap::new();
    for block in blocks {
        while let Some(&Reverse((end, address, bytes))) = alive.peek()
            && end < block.start
        {
            allocator.free(address, bytes);
            alive.pop();
        }
        let mut address = allocator.allocate(block.bytes);
        for Request { buffer, bytes, lifetime } in block.requests {
            addresses[buffer.0] = Some(address);
            alive.push(Reverse((*lifetime.end(), address, bytes)));
            address = address.advanced(bytes);
        }
    }
    // Only padding is cut off here. A buffer that is itself too large fails verification.
    let sizes = allocator.into_segments().into_iter();
    let mut segments: Vec<usize> = sizes.map(|bytes| bytes.min(largest_segment)).collect();
    for buffer in shared {
        addresses[buffer.0] = Some(Address { segment: Segment(segments.len()), offset: Offset(0) });
        segments.push(linked.buffers[buffer.0].ty.bytes());
    }
    Layout { addresses, segments }
}

fn shared_constants(linked: &Linked) -> Vec<BufferId> {
    let is_shared = |buffer: &BufferId| {
        let stored = &linked.buffers[buffer.0];
        stored.home == Home::Resident && stored.ty.bytes() >= SHARED_CONSTANT_BYTES
    };
    linked.constants.iter().map(|constant| constant.0).filter(is_shared).collect()
}

/// Groups the slots of each host op, so that its span is tight. Its resident slots form a block of
/// their own, or the others would have to be allocated from the start too.
fn blocks(
    linked: &Linked,
    mut unclaimed: Vec<Option<Lifetime>>,
    machine: Machine,
    capacity: usize,
) -> Vec<Block> {
    let mut claim = |buffer: BufferId, home: Home| {
        let stored = &linked.buffers[buffer.0];
        let lifetime = unclaimed[buffer.0].take_if(|_| stored.home == home)?;
        let bytes = stored.ty.bytes().max(1).next_multiple_of(ALIGNMENT);
        let bytes = if matches!(machine, Machine::Cpu(_)) { staggered(bytes) } else { bytes };
        Some(Request { buffer, bytes, lifetime })
    };
    let mut blocks = Vec::new();
    for home in [Home::Resident, Home::Temporary] {
        for step in &linked.steps {
            if let Step::HostOp { operands, results, .. } = step {
                let slots = operands.iter().chain(results);
                blocks.extend(side_by_side(slots.filter_map(|&id| claim(id, home)), capacity));
            }
        }
        let rest = (0..linked.buffers.len()).filter_map(|id| claim(BufferId(id), home));
        blocks.extend(rest.map(Block::of));
    }
    blocks
}

/// The requests in order, in as few blocks as the capacity allows.
fn side_by_side(requests: impl Iterator<Item = Request>, capacity: usize) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    for request in requests {
        match blocks.last_mut() {
            Some(block) if request.bytes <= capacity.saturating_sub(block.bytes) => {
                block.bytes += request.bytes;
                block.start = block.start.min(*request.lifetime.start());
                block.requests.push(request);
            }
            _ => blocks.push(Block::of(request)),
        }
    }
    blocks
}

impl Block {
    fn of(request: Request) -> Block {
        Block { bytes: request.bytes, start: *request.lifetime.start(), requests: vec![request] }
    }
}
