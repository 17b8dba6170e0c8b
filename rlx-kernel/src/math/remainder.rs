//! The exact remainder of two floats, as C's `fmod`.

use rlx_ir::CompareOp;

use super::Math;
use crate::arithmetic::Arithmetic;
use crate::ir::{Binary, Unary, Val};

impl Math<'_> {
    pub fn rem(&mut self, dividend: Val, divisor: Val) -> Val {
        let [a, b] = [dividend, divisor].map(|x| self.unary(Unary::Abs, x));
        let is_smaller = self.compare(CompareOp::Lt, a, b);
        let (is_easy, easy) = if self.on_cpu() {
            let quotient = self.div(a, b);
            let rest = self.subtract_multiple(a, b, quotient);
            let is_small = self.compare(CompareOp::Lt, quotient, self.format.integers_from());
            (is_small, self.select(is_smaller, a, rest))
        } else {
            (is_smaller, a)
        };
        let is_hard = self.unary(Unary::Not, is_easy);
        let magnitude = self.rarely(is_hard, |this| this.long_division(a, b), easy);
        let sign = self.sign(dividend);
        self.flip(magnitude, sign)
    }

    /// Exact while the quotient's whole part is. Rounding may have made that one too large.
    fn subtract_multiple(&mut self, a: Val, b: Val, quotient: Val) -> Val {
        let times = self.unary(Unary::Trunc, quotient);
        let negated = self.unary(Unary::Neg, times);
        let rest = self.fma(negated, b, a);
        let overshot = self.compare(CompareOp::Lt, rest, 0.0);
        let restored = self.add(rest, b);
        self.select(overshot, restored, rest)
    }

    /// Divides the significands as integers, bringing down as many zeros a step as a word has room
    /// for. Neither operand is negative, and `a` is not the smaller.
    fn long_division(&mut self, a: Val, b: Val) -> Val {
        let format = self.format;
        let room = format.width() - format.fraction_bits() - 1;
        let [(a_digits, a_field), (b_digits, b_field)] = [a, b].map(|x| self.significand(x));
        let modulus = self.binary(Binary::Max, b_digits, 1);
        let zeros = self.sub(a_field, b_field);
        let steps = 2 * format.bias() / room + 1;
        let [digits, _] = self.repeat(steps, [a_digits, zeros], |this, [digits, zeros]| {
            let count = this.binary(Binary::Min, zeros, room);
            let extended = this.shift_left(digits, count);
            [this.binary(Binary::Rem, extended, modulus), this.sub(zeros, count)]
        });
        let digits = self.bitcast(digits, format.signed());
        let digits = self.convert(digits, format.float);
        let fraction = self.mul(digits, 1.0 / format.integers_from());
        let scale = self.with_exponent(b_field);
        let rest = self.mul(fraction, scale);

        let undefined = [
            self.compare(CompareOp::Eq, a, f64::INFINITY),
            self.compare(CompareOp::Eq, b, 0.0),
            self.is_nan(a),
            self.is_nan(b),
        ];
        undefined.into_iter().fold(rest, |rest, applies| self.select(applies, f64::NAN, rest))
    }

    /// The significand as an integer, and the exponent field, which counts as 1 for a subnormal.
    fn significand(&mut self, magnitude: Val) -> (Val, Val) {
        let bits = self.bits(magnitude);
        let field = self.shift_right(bits, self.format.fraction_bits());
        let field = self.binary(Binary::Max, field, 1);
        let above_one = self.sub(field, 1);
        let exponent_bits = self.shift_left(above_one, self.format.fraction_bits());
        (self.sub(bits, exponent_bits), field)
    }
}
