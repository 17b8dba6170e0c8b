//! log and log1p, from the split `x = 2^e (1 + f)` and `log(1 + f) = 2 atanh(f / (2 + f))`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use rlx_ir::CompareOp;

use super::Math;
use crate::arithmetic::Arithmetic;
use crate::ir::{Scalar, Val};

/// `2^exponent * (1 + fraction)`, with `1 + fraction` between `sqrt(1/2)` and `sqrt(2)`.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub exponent: Val,
    pub fraction: Val,
}

impl Math<'_> {
    pub fn log(&mut self, x: Val) -> Val {
        let split = self.split_normal(x);
        let usual = self.log_of_split(split);
        let is_unusual = self.is_not_positive_normal(x);
        let unusual = |this: &mut Self| {
            let split = this.split(x);
            let log = this.log_of_split(split);
            this.with_special_logs(x, log)
        };
        self.rarely(is_unusual, unusual, usual)
    }

    pub fn log1p(&mut self, x: Val) -> Val {
        // Rounding the sum costs little once the exponent is not 0. Until then `x` is the fraction.
        let sum = self.add(x, 1.0);
        let Split { exponent, fraction } = self.split_normal(sum);
        let is_small = self.compare(CompareOp::Eq, exponent, 0.0);
        let fraction = self.select(is_small, x, fraction);
        let log_fraction = self.log1p_of_fraction(fraction);
        let large = self.fma(exponent, LN_2, log_fraction);
        // Adding no multiples of ln(2) would lose the sign of a zero.
        let usual = self.select(is_small, log_fraction, large);
        let is_unusual = self.is_not_positive_normal(sum);
        self.rarely(is_unusual, |this| this.with_special_logs(sum, usual), usual)
    }

    /// Takes apart a positive finite number.
    pub(super) fn split(&mut self, x: Val) -> Split {
        let is_subnormal = self.compare(CompareOp::Lt, x, self.format.least_normal());
        let enlarged = self.mul(x, self.format.integers_from());
        let normal = self.select(is_subnormal, enlarged, x);
        let Split { exponent, fraction } = self.split_normal(normal);
        let lowered = self.sub(exponent, self.format.fraction_bits());
        Split { exponent: self.select(is_subnormal, lowered, exponent), fraction }
    }

    /// `log`, corrected where `x` is not positive and finite.
    pub(super) fn with_special_logs(&mut self, x: Val, log: Val) -> Val {
        let cases = [
            (self.compare(CompareOp::Eq, x, 0.0), f64::NEG_INFINITY),
            (self.compare(CompareOp::Eq, x, f64::INFINITY), f64::INFINITY),
            (self.compare(CompareOp::Lt, x, 0.0), f64::NAN),
            (self.is_nan(x), f64::NAN),
        ];
        cases.into_iter().fold(log, |log, (applies, value)| self.select(applies, value, log))
    }

    fn is_not_positive_normal(&mut self, x: Val) -> Val {
        let least = self.format.bits(self.format.least_normal());
        let bits = self.bits(x);
        let distance = self.sub(bits, least);
        self.compare(CompareOp::Ge, distance, self.format.bits(f64::INFINITY) - least)
    }

    fn split_normal(&mut self, x: Val) -> Split {
        let format = self.format;
        let threshold = format.bits(FRAC_1_SQRT_2);
        let bits = self.bits(x);
        let (moved, exponent) = if format.float == Scalar::F32 {
            let moved = self.sub(bits, threshold);
            let signed = self.bitcast(moved, Scalar::I32);
            let exponent = self.shift_right(signed, format.fraction_bits());
            (moved, self.convert(exponent, Scalar::F32))
        } else {
            // Few vector units convert 64-bit integers, so the field becomes a float's low bits.
            let moved = self.add(bits, format.bits(1.0) - threshold);
            let field = self.shift_right(moved, format.fraction_bits());
            let shifted = self.or(field, format.bits(format.integers_from()));
            let shifted = self.float_with_bits(shifted);
            (moved, self.sub(shifted, format.integers_from() + format.bias() as f64))
        };
        let above_threshold = self.and(moved, format.fraction_mask());
        let mantissa = self.add(above_threshold, threshold);
        let mantissa = self.float_with_bits(mantissa);
        Split { exponent, fraction: self.sub(mantissa, 1.0) }
    }

    fn log_of_split(&mut self, split: Split) -> Val {
        let log_fraction = self.log1p_of_fraction(split.fraction);
        self.fma(split.exponent, LN_2, log_fraction)
    }

    /// The series' first term `2 s` is written as `f - s f`, so the error of `s` hardly counts.
    fn log1p_of_fraction(&mut self, fraction: Val) -> Val {
        let divisor = self.subtract_from(-2.0, fraction);
        let minus_s = self.div(fraction, divisor);
        let square = self.mul(minus_s, minus_s);
        let series = self.polynomial_after(fraction, square, self.format.log);
        self.fma(minus_s, series, fraction)
    }
}
