//! Absorbs messages of one size, a message for each item.

use rlx_ir::CompareOp;
use rlx_kernel::custom::Item;
use rlx_kernel::ir::{Binary, Control, Index, Val};

use super::sponge::{Sponge, number, scaled, with};

/// Gives the number of items.
pub fn write(item: &mut Item<'_>, sponge: Sponge<'_>, message_bytes: usize) -> usize {
    let (message, rate) = (item.index(), sponge.batch.rate());
    let (start, full_blocks) = (scaled(message, message_bytes), message_bytes / rate);
    let last_block = |item: &mut Item<'_>| {
        let start = Index::constant((full_blocks * rate) as i64).plus(&start, 1);
        padded_block(item, sponge, &start, message_bytes % rate)
    };
    let empty = sponge.empty(item);
    let state = if full_blocks == 0 {
        let block = last_block(item);
        sponge.absorb(item, &empty, &block)
    } else {
        // The last block is in the loop too, so that the permutation is compiled once.
        let [first, last, end] = [0, full_blocks, full_blocks + 1].map(|n| number(item, n));
        item.for_loop(first, end, &empty, |item, step, state| {
            let full_block = |item: &mut Item<'_>| {
                // This changes nothing, but proves that the loads need no guards.
                let step = with(item, Binary::Min, step, full_blocks as i64 - 1);
                sponge.load(item, &scaled(step, rate).plus(&start, 1), rate)
            };
            let is_full = item.compare(CompareOp::Lt, step, last);
            let block = item.if_else(is_full, full_block, last_block);
            sponge.absorb(item, state, &block)
        })
    };
    sponge.squeeze(item, &state, message);
    sponge.batch.count()
}

fn padded_block(item: &mut Item<'_>, sponge: Sponge<'_>, start: &Index, bytes: usize) -> Vec<Val> {
    let mut block = sponge.load(item, start, bytes);
    let size = sponge.part().size();
    let suffix = (bytes / size, sponge.suffix() << (bytes % size * 8));
    for (position, bits) in [suffix, (block.len() - 1, sponge.last_bit())] {
        block[position] = with(item, Binary::Or, block[position], bits);
    }
    block
}
