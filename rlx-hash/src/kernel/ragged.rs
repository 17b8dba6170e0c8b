//! Absorbs messages of different sizes.
//!
//! The lanes of a vector keep in step, so the busiest holds up the others. To even that out, each
//! takes a run of messages, a block at each step. A lane with fewer blocks waits before its run,
//! not after it. It can then store a digest at every step, with no mask: the last one stands.
//!
//! ```text
//! lane 0   a a a a b c c
//! lane 1   . . d e e e f
//! ```

use rlx_ir::CompareOp;
use rlx_kernel::Machine;
use rlx_kernel::custom::Item;
use rlx_kernel::ir::{Binary, Control, Index, Scalar, Val};

use super::sponge::{Sponge, number, with};

/// With sizes that are uniform from 0 up, runs this long keep eight lanes 87% busy.
const LONGEST_RUN: usize = 32;

/// Runs are shortened to leave each thread so many vectors of them.
const VECTORS_PER_THREAD: usize = 4;

/// Where an item has got to.
#[derive(Clone, Copy)]
struct Cursor {
    message: Val,
    /// The start of the next block, in the bytes.
    position: Val,
    /// The bytes of the message from there on.
    remaining: Val,
}

/// Gives the number of items.
pub fn write(item: &mut Item<'_>, sponge: Sponge<'_>) -> usize {
    let (batch, run) = (sponge.batch, run_length(item, sponge));
    let index = item.index();
    let first = with(item, Binary::Mul, index, run as i64);
    let own_steps = blocks_in_run(item, sponge, first, run);
    let steps = item.most(own_steps);
    let waiting = item.binary(Binary::Sub, steps, own_steps);

    let (start, size) = extent(item, sponge, first);
    let (zero, empty) = (number(item, 0), sponge.empty(item));
    let initial =
        [&Cursor { message: first, position: start, remaining: size }.values(), &empty[..]];
    let last = item.for_loop(zero, steps, &initial.concat(), |item, step, carries| {
        let (cursor, state) = Cursor::split(carries);
        let is_waiting = item.compare(CompareOp::Lt, step, waiting);
        // Ahead of the permutation, which hides the wait for the next offsets.
        let (next, restarts) = cursor.advance(item, sponge, is_waiting, run > 1);
        let block = load_block(item, sponge, cursor.position);
        let block = pad(item, sponge, &block, cursor.remaining);
        let state = sponge.absorb(item, state, &block);
        if run > 1 {
            let message = clamp(item, cursor.message, batch.count() - 1);
            sponge.squeeze(item, &state, message);
        }
        let state = state.into_iter().map(|part| item.select(restarts, empty[0], part));
        next.values().into_iter().chain(state).collect()
    });
    if run == 1 {
        sponge.squeeze(item, Cursor::split(&last).1, first);
    }
    batch.count().div_ceil(run)
}

impl Cursor {
    fn values(self) -> [Val; 3] {
        [self.message, self.position, self.remaining]
    }

    /// The cursor at the start of a loop's carries, and the rest of them.
    fn split(carries: &[Val]) -> (Cursor, &[Val]) {
        let (&[message, position, remaining], rest) =
            carries.split_first_chunk().expect("the carries start with a cursor");
        (Cursor { message, position, remaining }, rest)
    }

    /// The cursor for the next step, and whether that starts from an empty state.
    fn advance(
        self,
        item: &mut Item<'_>,
        sponge: Sponge<'_>,
        is_waiting: Val,
        has_run: bool,
    ) -> (Cursor, Val) {
        let rate = number(item, sponge.batch.rate());
        let position = item.binary(Binary::Add, self.position, rate);
        let remaining = item.binary(Binary::Sub, self.remaining, rate);
        let (mut next, mut restarts) = (Cursor { position, remaining, ..self }, is_waiting);
        if has_run {
            let message = with(item, Binary::Add, self.message, 1);
            let message = clamp(item, message, sponge.batch.count() - 1);
            let (position, remaining) = extent(item, sponge, message);
            let ends = item.compare(CompareOp::Lt, self.remaining, rate);
            next = Cursor { message, position, remaining }.if_else(item, ends, next);
            restarts = item.binary(Binary::Or, restarts, ends);
        }
        (self.if_else(item, is_waiting, next), restarts)
    }

    fn if_else(self, item: &mut Item<'_>, condition: Val, other: Cursor) -> Cursor {
        Cursor {
            message: item.select(condition, self.message, other.message),
            position: item.select(condition, self.position, other.position),
            remaining: item.select(condition, self.remaining, other.remaining),
        }
    }
}

/// The messages for each item. Runs gain nothing where most messages are one block, and would
/// squeeze a long digest again at every step.
fn run_length(item: &Item<'_>, sponge: Sponge<'_>) -> usize {
    let batch = sponge.batch;
    let is_short = batch.bytes / batch.count() < batch.rate() / 2;
    match item.machine() {
        Machine::Cpu(cpu) if !is_short && batch.squeezes() == 0 => {
            let lanes = cpu.threads * VECTORS_PER_THREAD * (cpu.vector_bytes / 8).max(1);
            (batch.count() / lanes).clamp(1, LONGEST_RUN)
        }
        _ => 1,
    }
}

fn blocks_in_run(item: &mut Item<'_>, sponge: Sponge<'_>, first: Val, run: usize) -> Val {
    let (count, zero) = (sponge.batch.count(), number(item, 0));
    let left = with(item, Binary::Sub, first, count as i64);
    (0..run).fold(zero, |sum, position| {
        let message = with(item, Binary::Add, first, position as i64);
        let message = with(item, Binary::Min, message, count as i64 - 1);
        let size = extent(item, sponge, message).1;
        let full_blocks = with(item, Binary::Div, size, sponge.batch.rate() as i64);
        let blocks = with(item, Binary::Add, full_blocks, 1);
        // The last run may be short.
        let past_end = with(item, Binary::Add, left, position as i64);
        let exists = item.compare(CompareOp::Lt, past_end, zero);
        let blocks = item.select(exists, blocks, zero);
        item.binary(Binary::Add, sum, blocks)
    })
}

fn clamp(item: &mut Item<'_>, value: Val, most: usize) -> Val {
    let most = match item.ty(value).scalar {
        Scalar::I32 => most.min(i32::MAX as usize),
        Scalar::U32 => most.min(u32::MAX as usize),
        _ => most,
    };
    let value = with(item, Binary::Max, value, 0);
    with(item, Binary::Min, value, most as i64)
}

/// Where a message starts, and its size. Whatever the offsets are, it lies within the bytes.
fn extent(item: &mut Item<'_>, sponge: Sponge<'_>, message: Val) -> (Val, Val) {
    let (offsets, index_type) = (item.operand(1), item.index_type());
    let [start, end] = [0, 1].map(|side| {
        let offset = item.get(offsets, Index::constant(side).plus(&message.into(), 1));
        let offset = clamp(item, offset, sponge.batch.bytes);
        item.convert(offset, index_type)
    });
    let size = item.binary(Binary::Sub, end, start);
    (start, with(item, Binary::Max, size, 0))
}

/// The block at a position. What lies past the end of the bytes is unspecified.
fn load_block(item: &mut Item<'_>, sponge: Sponge<'_>, position: Val) -> Vec<Val> {
    let near_end = |item: &mut Item<'_>| {
        let parts = 0..sponge.block_parts();
        parts.map(|part| load_part(item, sponge, position, part * sponge.part().size())).collect()
    };
    let Some(latest) = sponge.batch.bytes.checked_sub(sponge.batch.rate()) else {
        return near_end(item);
    };
    let within = clamp(item, position, latest);
    let is_near_end = item.compare(CompareOp::Ne, within, position);
    item.if_else(is_near_end, near_end, |item| {
        sponge.load(item, &within.into(), sponge.batch.rate())
    })
}

/// Reads the nearest part that lies within the bytes, and shifts out what comes too early.
fn load_part(item: &mut Item<'_>, sponge: Sponge<'_>, block: Val, offset: usize) -> Val {
    let size = sponge.part().size();
    let readable = size.min(sponge.batch.bytes);
    // Clamped first, so that the sum cannot wrap.
    let block = clamp(item, block, sponge.batch.bytes.saturating_sub(offset));
    let wanted = with(item, Binary::Add, block, offset as i64);
    let nearest = clamp(item, wanted, sponge.batch.bytes - readable);
    let part = sponge.load(item, &nearest.into(), readable)[0];
    let early = item.binary(Binary::Sub, wanted, nearest);
    let bits = bits_within_part(item, sponge, early);
    item.binary(Binary::ShiftRight, part, bits)
}

/// A number of bytes, less any whole parts, as the count of a shift.
fn bits_within_part(item: &mut Item<'_>, sponge: Sponge<'_>, bytes: Val) -> Val {
    let bytes = with(item, Binary::And, bytes, sponge.part().size() as i64 - 1);
    let bits = with(item, Binary::Mul, bytes, 8);
    item.convert(bits, sponge.part())
}

/// Replaces what follows the `remaining` bytes of a message with its padding.
fn pad(item: &mut Item<'_>, sponge: Sponge<'_>, block: &[Val], remaining: Val) -> Vec<Val> {
    let (part, size) = (sponge.part(), sponge.part().size());
    let [zero, one, suffix, last_bit] =
        [0, 1, sponge.suffix(), sponge.last_bit()].map(|bits| item.int(part, bits));
    let bits = bits_within_part(item, sponge, remaining);
    let suffix = item.binary(Binary::ShiftLeft, suffix, bits);
    let limit = item.binary(Binary::ShiftLeft, one, bits);
    let kept = item.binary(Binary::Sub, limit, one);
    let reaches = |item: &mut Item<'_>, position: usize| {
        let start = number(item, position * size);
        item.compare(CompareOp::Ge, remaining, start)
    };
    let mut padded = Vec::new();
    for (position, &whole) in block.iter().enumerate() {
        let (is_reached, is_passed) = (reaches(item, position), reaches(item, position + 1));
        let cut = item.binary(Binary::And, whole, kept);
        let ending = item.binary(Binary::Or, cut, suffix);
        let mut ending = item.select(is_reached, ending, zero);
        if position == block.len() - 1 {
            ending = item.binary(Binary::Or, ending, last_bit);
        }
        padded.push(item.select(is_passed, whole, ending));
    }
    padded
}
