//! A word of 64 bits in a kernel, whether or not the device has such integers.

use rlx_kernel::ir::{Binary, KernelBuilder, Scalar, Unary, Val};

#[derive(Clone, Copy)]
pub enum Word {
    Whole(Val),
    /// Two `U32`, the low one first.
    Halves([Val; 2]),
}

impl Word {
    /// `part` is `U64` or `U32`.
    pub fn constant(b: &mut KernelBuilder, part: Scalar, bits: u64) -> Word {
        match part {
            Scalar::U64 => Word::Whole(b.int(part, bits as i64)),
            _ => Word::Halves([bits, bits >> 32].map(|half| b.int(part, half as i64))),
        }
    }

    /// The words that consecutive parts make up.
    pub fn from_parts(b: &KernelBuilder, parts: &[Val]) -> Vec<Word> {
        match parts.first().map(|&part| b.ty(part).scalar) {
            Some(Scalar::U64) => parts.iter().copied().map(Word::Whole).collect(),
            _ => parts.as_chunks().0.iter().copied().map(Word::Halves).collect(),
        }
    }

    /// The values that hold some words, in the order of their bytes.
    pub fn to_parts(words: &[Word]) -> Vec<Val> {
        let parts = words.iter().flat_map(|word| match word {
            Word::Whole(whole) => std::slice::from_ref(whole),
            Word::Halves(halves) => halves,
        });
        parts.copied().collect()
    }

    /// Applies a bitwise function to the matching parts of two words.
    pub fn zip(self, other: Word, mut f: impl FnMut(Val, Val) -> Val) -> Word {
        match (self, other) {
            (Word::Whole(x), Word::Whole(y)) => Word::Whole(f(x, y)),
            (Word::Halves(x), Word::Halves(y)) => Word::Halves([f(x[0], y[0]), f(x[1], y[1])]),
            _ => unreachable!("a kernel has one kind of word"),
        }
    }

    pub fn xor(self, b: &mut KernelBuilder, other: Word) -> Word {
        self.zip(other, |x, y| b.binary(Binary::Xor, x, y))
    }

    /// `!self & other`
    pub fn and_not(self, b: &mut KernelBuilder, other: Word) -> Word {
        self.zip(other, |x, y| {
            let inverse = b.unary(Unary::Not, x);
            b.binary(Binary::And, inverse, y)
        })
    }

    /// `count` is below 64.
    pub fn rotate_left(self, b: &mut KernelBuilder, count: u32) -> Word {
        match self {
            Word::Whole(whole) => Word::Whole(b.rotate_left(whole, count)),
            Word::Halves([low, high]) if count >= 32 => {
                Word::Halves([high, low]).rotate_left(b, count - 32)
            }
            Word::Halves(_) if count == 0 => self,
            Word::Halves([low, high]) => {
                // A GPU's compiler makes one funnel shift of each.
                let [up, down] = [count, 32 - count].map(|count| b.int(Scalar::U32, count.into()));
                self.zip(Word::Halves([high, low]), |own, other| {
                    let kept = b.binary(Binary::ShiftLeft, own, up);
                    let entering = b.binary(Binary::ShiftRight, other, down);
                    b.binary(Binary::Or, kept, entering)
                })
            }
        }
    }
}
