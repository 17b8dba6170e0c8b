//! Keccak-f\[1600\], as FIPS 202 defines it, in the kernel IR.

use std::array;

use rlx_ir::CompareOp;
use rlx_kernel::ir::{Control, KernelBuilder, Scalar, Val};

use super::word::Word;

pub const ROUNDS: usize = 24;

/// The words of the state. That in column `x` and row `y` is at `x + 5 * y`.
pub const WORDS: usize = 25;

/// How the permutation is laid out for a device.
#[derive(Clone, Copy)]
pub struct Permutation {
    /// What holds the state: `U64`, or `U32` for halves.
    pub part: Scalar,
    /// The rounds in one step of its loop. It divides [`ROUNDS`], and with all there is no loop.
    pub unrolled: usize,
    /// Whether an xor of three values costs no more than one of two.
    pub has_three_input_logic: bool,
}

impl Permutation {
    /// The iterations of its loop, if it has one.
    pub fn iterations(self) -> usize {
        if self.steps() == 1 { 0 } else { self.steps() }
    }

    fn steps(self) -> usize {
        ROUNDS / self.unrolled
    }

    /// The state is given, and returned, as the parts of its words.
    pub fn apply(self, b: &mut KernelBuilder, state: &[Val]) -> Vec<Val> {
        let [start, end] = [0, self.steps()].map(|bound| b.int(b.index_type(), bound as i64));
        let step = |b: &mut KernelBuilder, step: Val, state: &[Val]| {
            let mut words = Word::from_parts(b, state);
            for round in 0..self.unrolled {
                words = self.round(b, &words);
                let constant = self.round_constant(b, step, round);
                words[0] = words[0].xor(b, constant);
            }
            Word::to_parts(&words)
        };
        if self.steps() == 1 { step(b, start, state) } else { b.for_loop(start, end, state, step) }
    }

    /// θ, ρ, π and χ. Each row of the result is finished before the next is begun, so that few
    /// words beyond the state are live.
    fn round(self, b: &mut KernelBuilder, state: &[Word]) -> Vec<Word> {
        let parities: [Word; 5] =
            array::from_fn(|x| (1..5).fold(state[x], |sum, y| sum.xor(b, state[x + 5 * y])));
        let mut mixed = state.to_vec();
        for x in 0..5 {
            let (left, right) = (parities[(x + 4) % 5], parities[(x + 1) % 5].rotate_left(b, 1));
            for word in mixed[x..].iter_mut().step_by(5) {
                let (first, second) = match self.has_three_input_logic {
                    true => (word.xor(b, left), right),
                    false => (*word, left.xor(b, right)),
                };
                *word = first.xor(b, second);
            }
        }
        let rotations = rotations();
        let mut next = Vec::with_capacity(WORDS);
        for y in 0..5 {
            let row: [Word; 5] = array::from_fn(|x| {
                let source = (x + 3 * y) % 5 + 5 * x;
                mixed[source].rotate_left(b, rotations[source])
            });
            next.extend((0..5).map(|x| {
                let flips = row[(x + 1) % 5].and_not(b, row[(x + 2) % 5]);
                row[x].xor(b, flips)
            }));
        }
        next
    }

    /// ι's constant for a round within a step. A kernel has no tables, so this is a chain of selects.
    fn round_constant(self, b: &mut KernelBuilder, step: Val, round: usize) -> Word {
        let constants = round_constants();
        let first = Word::constant(b, self.part, constants[round]);
        (1..self.steps()).fold(first, |earlier, candidate| {
            let own = Word::constant(b, self.part, constants[candidate * self.unrolled + round]);
            let candidate = b.int(b.index_type(), candidate as i64);
            let is_now = b.compare(CompareOp::Eq, step, candidate);
            own.zip(earlier, |own, earlier| b.select(is_now, own, earlier))
        })
    }
}

/// ρ's count for each word: the triangular numbers, along the path that π moves a word on.
fn rotations() -> [u32; WORDS] {
    let (mut counts, mut x, mut y) = ([0; WORDS], 1, 0);
    for position in 1..WORDS as u32 {
        counts[x + 5 * y] = position * (position + 1) / 2 % 64;
        (x, y) = (y, (2 * x + 3 * y) % 5);
    }
    counts
}

/// Bit `2^j - 1` of each comes from a shift register with the polynomial x⁸ + x⁶ + x⁵ + x⁴ + 1.
fn round_constants() -> [u64; ROUNDS] {
    let mut register = 1u8;
    array::from_fn(|_| {
        (0..7).fold(0, |constant, j| {
            let bit = u64::from(register & 1);
            register = register << 1 ^ if register & 0x80 == 0 { 0 } else { 0x71 };
            constant | bit << ((1 << j) - 1)
        })
    })
}
