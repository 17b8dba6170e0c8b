//! The elementwise ops on words: eight bytes, or four integers of 16 bits, side by side in a `U64`.
//!
//! A bool is a 0 or a 1, as wide as the integers beside it.

use rlx_ir::{BinaryOp, CompareOp, DType, Op, UnaryOp};

use super::Elements;
use crate::arithmetic::Arithmetic;
use crate::ir::{Binary, Expr, KernelBuilder, Scalar, Unary, Val};

/// The size of a word.
pub(crate) const WORD_BYTES: usize = 8;

/// Whether [`Words::apply`] has an op, on integers and bools.
pub(crate) fn has_word_form(op: &Op) -> bool {
    use BinaryOp::{Add, And, Max, Min, Mul, Or, Sub, Xor};
    matches!(
        op,
        Op::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not)
            | Op::Binary(Add | Sub | Mul | Max | Min | And | Or | Xor)
            | Op::Compare(_)
            | Op::Select
            | Op::Convert(_)
            | Op::Bitcast(_)
    )
}

/// Builds the code for words.
pub(crate) struct Words<'a> {
    pub elements: Elements<'a>,
    /// `U8` or `U16`: the unsigned type of the same size as the elements.
    pub part: DType,
}

impl AsMut<KernelBuilder> for Words<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self.elements.builder
    }
}

impl Arithmetic for Words<'_> {}

impl Words<'_> {
    /// A word with this element in every part.
    pub fn spread(&mut self, x: Val) -> Val {
        let ones = self.repeated(1);
        if self.as_mut().ty(x).scalar == Scalar::Bool {
            let zeros = self.repeated(0);
            return self.select(x, ones, zeros);
        }
        let low = self.and(x, self.all_bits());
        let low = self.convert(low, Scalar::U64);
        self.mul(low, ones)
    }

    /// As [`Elements::apply`].
    pub fn apply(&mut self, op: &Op, dtype: DType, operands: &[Val]) -> Val {
        let ordered = if dtype == DType::Bool { self.part } else { dtype };
        let (zeros, ones) = (self.repeated(0), self.repeated(1));
        match (op, operands) {
            (Op::Unary(UnaryOp::Not), &[x]) if dtype == DType::Bool => self.xor(x, ones),
            (Op::Unary(UnaryOp::Not), &[x]) => self.unary(Unary::Not, x),
            (Op::Unary(UnaryOp::Neg), &[x]) => self.packed(ordered, Binary::Sub, zeros, x),
            (Op::Unary(UnaryOp::Abs), &[x]) if dtype.is_signed() => {
                let negated = self.packed(ordered, Binary::Sub, zeros, x);
                self.packed(ordered, Binary::Max, x, negated)
            }
            (Op::Convert(DType::Bool), &[x]) => self.packed(self.part, Binary::Min, x, ones),
            (Op::Unary(UnaryOp::Abs) | Op::Convert(_) | Op::Bitcast(_), &[x]) => x,
            (Op::Binary(BinaryOp::And), &[a, b]) => self.and(a, b),
            (Op::Binary(BinaryOp::Or), &[a, b]) => self.or(a, b),
            (Op::Binary(BinaryOp::Xor), &[a, b]) => self.xor(a, b),
            (Op::Binary(BinaryOp::Add), &[a, b]) => self.packed(ordered, Binary::Add, a, b),
            (Op::Binary(BinaryOp::Sub), &[a, b]) => self.packed(ordered, Binary::Sub, a, b),
            (Op::Binary(BinaryOp::Max), &[a, b]) => self.packed(ordered, Binary::Max, a, b),
            (Op::Binary(BinaryOp::Min), &[a, b]) => self.packed(ordered, Binary::Min, a, b),
            (Op::Binary(BinaryOp::Mul), &[a, b]) => self.multiply(a, b),
            (&Op::Compare(op), &[a, b]) => self.holds(op, ordered, a, b),
            (Op::Select, &[condition, a, b]) => {
                let mask = self.packed(self.part, Binary::Sub, zeros, condition);
                let difference = self.xor(a, b);
                let change = self.and(difference, mask);
                self.xor(b, change)
            }
            _ => unreachable!("{} has no form for words", op.name()),
        }
    }

    /// Combines two words with the [`Elements::combiner`] of a maximum or a minimum.
    pub fn combine(&mut self, op: Binary, dtype: DType, a: Val, b: Val) -> Val {
        if dtype == DType::Bool { self.binary(op, a, b) } else { self.packed(dtype, op, a, b) }
    }

    /// Likewise combines the parts of one word, and gives an element.
    pub fn fold(&mut self, op: Binary, dtype: DType, mut word: Val) -> Val {
        for distance in [32, 16, 8].into_iter().filter(|&bits| bits >= 8 * dtype.size() as i64) {
            let upper = self.shift_right(word, distance);
            word = self.combine(op, dtype, word, upper);
        }
        if dtype == DType::Bool {
            let lowest = self.and(word, 1);
            return self.compare(CompareOp::Ne, lowest, 0);
        }
        let low = self.convert(word, Scalar::holding(dtype));
        self.elements.fit(dtype, low)
    }

    /// Shifts every part by one count, which is an element and not a word.
    pub fn shift(&mut self, op: BinaryOp, dtype: DType, x: Val, count: Val) -> Val {
        let op = if op == BinaryOp::ShiftLeft { Binary::ShiftLeft } else { Binary::ShiftRight };
        let count = self.bitcast(count, Scalar::U32);
        let bounded = self.binary(Binary::Min, count, 8 * self.part.size() as i64 - 1);
        let wide = self.convert(bounded, Scalar::U64);
        let shifted = self.binary(op, x, wide);
        // The bits that came from the same part, and where its sign has gone.
        let moved = |this: &mut Self, bits: i64, count: Val| {
            let bits = this.like(count, bits);
            let bits = this.elements.shift(op, this.part, bits, count);
            this.spread(bits)
        };
        let (all, keeps_sign) = (self.all_bits(), op == Binary::ShiftRight && dtype.is_signed());
        let own = moved(self, all, if keeps_sign { bounded } else { count });
        let kept = self.and(shifted, own);
        if !keeps_sign {
            return kept;
        }
        let sign = moved(self, (all + 1) / 2, bounded);
        let flipped = self.xor(kept, sign);
        self.packed(dtype, Binary::Sub, flipped, sign)
    }

    /// Only 16 bits have a product, so the low and the high bytes of those take turns.
    fn multiply(&mut self, a: Val, b: Val) -> Val {
        const LOW_BYTES: i64 = 0x00ff_00ff_00ff_00ff;
        let whole = self.packed(DType::U16, Binary::Mul, a, b);
        if self.part == DType::U16 {
            return whole;
        }
        let (lowered, upper) = (self.shift_right(a, 8), self.and(b, !LOW_BYTES));
        let (low, high) =
            (self.and(whole, LOW_BYTES), self.packed(DType::U16, Binary::Mul, lowered, upper));
        self.or(low, high)
    }

    /// `a > b` is whether their maximum differs from `b`.
    fn holds(&mut self, op: CompareOp, dtype: DType, a: Val, b: Val) -> Val {
        let compared = match op {
            CompareOp::Eq | CompareOp::Ne => a,
            CompareOp::Gt | CompareOp::Le => self.packed(dtype, Binary::Max, a, b),
            CompareOp::Lt | CompareOp::Ge => self.packed(dtype, Binary::Min, a, b),
        };
        let (difference, ones) = (self.xor(compared, b), self.repeated(1));
        let differs = self.packed(self.part, Binary::Min, difference, ones);
        match op {
            CompareOp::Ne | CompareOp::Gt | CompareOp::Lt => differs,
            CompareOp::Eq | CompareOp::Le | CompareOp::Ge => self.xor(differs, ones),
        }
    }

    fn packed(&mut self, dtype: DType, op: Binary, a: Val, b: Val) -> Val {
        self.as_mut().expr(Expr::Packed(dtype, op, a, b), Scalar::U64)
    }

    fn repeated(&mut self, part: u64) -> Val {
        let bits = u64::MAX / self.all_bits() as u64 * part;
        self.as_mut().expr(Expr::Const(bits), Scalar::U64)
    }

    fn all_bits(&self) -> i64 {
        (1 << (8 * self.part.size())) - 1
    }
}
