//! The integer ops that the graph defines for more operands than the kernel IR does.

use rlx_ir::{CompareOp, DType};

use super::Elements;
use crate::Machine;
use crate::arithmetic::Arithmetic;
use crate::ir::{Binary, Scalar, Unary, Val};

/// What is known about a divisor when the kernel is built.
enum Divisor {
    Zero,
    MinusOne,
    /// The exponent.
    PowerOfTwo(i64),
    OtherConstant,
    Unknown,
}

impl Elements<'_> {
    pub(super) fn integer_quotient(&mut self, dtype: DType, a: Val, b: Val) -> Val {
        match self.divisor(dtype, b) {
            Divisor::Zero => b,
            Divisor::MinusOne => self.unary(Unary::Neg, a),
            Divisor::PowerOfTwo(exponent) => {
                let biased = self.biased_toward_zero(dtype, a, exponent);
                self.shift_right(biased, exponent)
            }
            Divisor::OtherConstant => self.divide(Binary::Div, dtype, a, b),
            Divisor::Unknown => {
                let (is_forbidden, allowed) = self.allowed_divisor(dtype, b);
                let quotient = self.divide(Binary::Div, dtype, a, allowed);
                // Dividing by 0 or -1 gives the same as multiplying.
                let product = if dtype.is_signed() { self.mul(a, b) } else { b };
                self.select(is_forbidden, product, quotient)
            }
        }
    }

    pub(super) fn integer_remainder(&mut self, dtype: DType, a: Val, b: Val) -> Val {
        match self.divisor(dtype, b) {
            Divisor::Zero => a,
            Divisor::MinusOne => self.like(a, 0),
            Divisor::PowerOfTwo(exponent) if dtype.is_signed() => {
                let biased = self.biased_toward_zero(dtype, a, exponent);
                let multiple = self.and(biased, -1 << exponent);
                self.sub(a, multiple)
            }
            Divisor::PowerOfTwo(exponent) => self.and(a, !(-1 << exponent)),
            Divisor::OtherConstant => self.divide(Binary::Rem, dtype, a, b),
            Divisor::Unknown => {
                let (_, allowed) = self.allowed_divisor(dtype, b);
                let remainder = self.divide(Binary::Rem, dtype, a, allowed);
                let is_zero = self.compare(CompareOp::Eq, b, 0);
                self.select(is_zero, a, remainder)
            }
        }
    }

    /// `op` is `Div` or `Rem`, and the kernel IR allows the divisor.
    ///
    /// A CPU's vectors divide only floats. A quotient of n-bit integers is whole, or a part in 2^n
    /// short of the next whole number. So one that is made too large by less than that, but by more
    /// than two roundings, truncates to the exact result.
    fn divide(&mut self, op: Binary, dtype: DType, a: Val, b: Val) -> Val {
        let (float, excess) = match (self.machine, dtype.size()) {
            (Machine::Cpu(_), 1 | 2) => (Scalar::F32, 2f64.powi(-20)),
            (Machine::Cpu(_), 4) => (Scalar::F64, 2f64.powi(-40)),
            _ => return self.binary(op, a, b),
        };
        let (dividend, divisor) = (self.convert(a, float), self.convert(b, float));
        let one = self.like(divisor, 1.0 + excess);
        let reciprocal = self.div(one, divisor);
        let quotient = self.mul(dividend, reciprocal);
        let quotient = self.convert(quotient, Scalar::holding(dtype));
        if op == Binary::Div {
            return quotient;
        }
        let multiple = self.mul(quotient, b);
        self.sub(a, multiple)
    }

    /// `op` is `ShiftLeft` or `ShiftRight`.
    pub(super) fn shift(&mut self, op: Binary, dtype: DType, a: Val, count: Val) -> Val {
        let last_bit = 8 * dtype.size() as i64 - 1;
        let keeps_sign = op == Binary::ShiftRight && dtype.is_signed();
        match self.builder.as_int(count) {
            Some(known) if (0..=last_bit).contains(&known) => return self.binary(op, a, count),
            Some(_) if keeps_sign => return self.binary(op, a, last_bit),
            Some(_) => return self.like(a, 0),
            None => {}
        }
        let unsigned =
            self.bitcast(count, if dtype.size() == 8 { Scalar::U64 } else { Scalar::U32 });
        let is_too_far = self.compare(CompareOp::Gt, unsigned, last_bit);
        if keeps_sign {
            let count = self.select(is_too_far, last_bit, count);
            return self.binary(op, a, count);
        }
        let shifted = self.binary(op, a, count);
        self.select(is_too_far, 0, shifted)
    }

    pub(super) fn integer_power(&mut self, dtype: DType, base: Val, exponent: Val) -> Val {
        if let Some(known @ 0..) = self.builder.as_int(exponent) {
            return self.power(base, known as u64);
        }
        let initial = [self.like(base, 1), base, exponent];
        let width = 8 * dtype.size() as i64;
        let [power, ..] = self.repeat(width, initial, |this, [power, square, bits]| {
            let lowest = this.and(bits, 1);
            let is_set = this.compare(CompareOp::Ne, lowest, 0);
            let grown = this.mul(power, square);
            [this.select(is_set, grown, power), this.mul(square, square), this.shift_right(bits, 1)]
        });
        if !dtype.is_signed() {
            return power;
        }
        // The powers of 1 and -1 depend on the lowest bit alone, so the loop got them right.
        let magnitude = self.unary(Unary::Abs, base);
        let is_not_unit = self.compare(CompareOp::Ne, magnitude, 1);
        let is_negative = self.compare(CompareOp::Lt, exponent, 0);
        let vanishes = self.and(is_not_unit, is_negative);
        self.select(vanishes, 0, power)
    }

    fn divisor(&self, dtype: DType, value: Val) -> Divisor {
        match self.builder.as_int(value) {
            None => Divisor::Unknown,
            Some(0) => Divisor::Zero,
            Some(-1) if dtype.is_signed() => Divisor::MinusOne,
            Some(..0) if dtype.is_signed() => Divisor::OtherConstant,
            Some(bits) if bits.count_ones() == 1 => {
                Divisor::PowerOfTwo(bits.trailing_zeros().into())
            }
            Some(_) => Divisor::OtherConstant,
        }
    }

    /// Whether the kernel IR forbids this divisor, and the divisor with 1 in place of those.
    fn allowed_divisor(&mut self, dtype: DType, divisor: Val) -> (Val, Val) {
        let mut is_forbidden = self.compare(CompareOp::Eq, divisor, 0);
        if dtype.is_signed() {
            let is_minus_one = self.compare(CompareOp::Eq, divisor, -1);
            is_forbidden = self.or(is_forbidden, is_minus_one);
        }
        (is_forbidden, self.select(is_forbidden, 1, divisor))
    }

    /// Raises a negative `x`, so that dropping its low bits rounds toward zero instead of down.
    fn biased_toward_zero(&mut self, dtype: DType, x: Val, low_bits: i64) -> Val {
        if !dtype.is_signed() {
            return x;
        }
        let sign = self.shift_right(x, 8 * dtype.size() as i64 - 1);
        let bias = self.and(sign, !(-1 << low_bits));
        self.add(x, bias)
    }
}
