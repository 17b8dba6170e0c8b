//! What equal and ragged batches share: a state, and how blocks go in and digests come out.
//!
//! A state and a block are lists of parts: whole words, or their halves.

use rlx_kernel::custom::Item;
use rlx_kernel::ir::{Access, Binary, Control, Index, Scalar, Val};

use super::permutation::{Permutation, WORDS};
use crate::batch::Batch;

#[derive(Clone, Copy)]
pub struct Sponge<'a> {
    pub batch: &'a Batch,
    pub permutation: Permutation,
}

/// A constant of the index type.
pub fn number(item: &mut Item<'_>, value: usize) -> Val {
    let ty = item.index_type();
    item.int(ty, value as i64)
}

/// `a op constant`, in the type of `a`.
pub fn with(item: &mut Item<'_>, op: Binary, a: Val, constant: i64) -> Val {
    let ty = item.ty(a);
    let constant = item.int(ty, constant);
    item.binary(op, a, constant)
}

/// `value * stride`
pub fn scaled(value: Val, stride: usize) -> Index {
    Index::default().plus(&value.into(), stride as i64)
}

fn after(start: &Index, bytes: usize) -> Index {
    start.clone().plus(&Index::constant(bytes as i64), 1)
}

impl Sponge<'_> {
    pub fn part(self) -> Scalar {
        self.permutation.part
    }

    pub fn block_parts(self) -> usize {
        self.batch.rate() / self.part().size()
    }

    pub fn empty(self, item: &mut Item<'_>) -> Vec<Val> {
        vec![item.int(self.part(), 0); WORDS * 8 / self.part().size()]
    }

    /// The byte that follows a message.
    pub fn suffix(self) -> i64 {
        self.batch.function.algorithm().suffix().into()
    }

    /// The bit that ends the padding, as it lies in the last part of a block.
    pub fn last_bit(self) -> i64 {
        1 << (8 * self.part().size() - 1)
    }

    pub fn absorb(self, item: &mut Item<'_>, state: &[Val], block: &[Val]) -> Vec<Val> {
        let mut state = state.to_vec();
        for (part, &input) in state.iter_mut().zip(block) {
            *part = item.binary(Binary::Xor, *part, input);
        }
        self.permutation.apply(item, &state)
    }

    /// So many bytes of the messages, up to a block, and then zeros.
    pub fn load(self, item: &mut Item<'_>, start: &Index, bytes: usize) -> Vec<Val> {
        let (array, part, size) = (item.operand(0), self.part(), self.part().size());
        let mut block = vec![item.int(part, 0); self.block_parts()];
        for (position, word) in block[..bytes / size].iter_mut().enumerate() {
            *word = item.load_word(Access::new(array, after(start, position * size)), part);
        }
        for position in bytes / size * size..bytes {
            let byte = item.get(array, after(start, position));
            let byte = item.convert(byte, part);
            let placed = with(item, Binary::ShiftLeft, byte, (position % size * 8) as i64);
            block[position / size] = item.binary(Binary::Or, block[position / size], placed);
        }
        block
    }

    /// Stores the digest of a message whose last block has been absorbed.
    pub fn squeeze(self, item: &mut Item<'_>, state: &[Val], message: Val) {
        let (rate, length) = (self.batch.rate(), self.batch.function.length());
        let (start, squeezes) = (scaled(message, length), self.batch.squeezes());
        let mut state = state.to_vec();
        if squeezes > 0 {
            let (first, end) = (number(item, 0), number(item, squeezes));
            state = item.for_loop(first, end, &state, |item, block, state| {
                self.store(item, state, &scaled(block, rate).plus(&start, 1), rate);
                self.permutation.apply(item, state)
            });
        }
        self.store(item, &state, &after(&start, squeezes * rate), length - squeezes * rate);
    }

    fn store(self, item: &mut Item<'_>, state: &[Val], start: &Index, bytes: usize) {
        let (array, size) = (item.result(0), self.part().size());
        for (position, &word) in state[..bytes / size].iter().enumerate() {
            item.store_word(Access::new(array, after(start, position * size)), word);
        }
        for position in bytes / size * size..bytes {
            let bits = (position % size * 8) as i64;
            let shifted = with(item, Binary::ShiftRight, state[position / size], bits);
            let byte = item.convert(shifted, Scalar::U32);
            item.set(array, after(start, position), byte);
        }
    }
}
