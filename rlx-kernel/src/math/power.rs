//! pow, as `exp(y log(x))` with the exponent held in two floats.
//!
//! The exponent reaches the hundreds, and its absolute error becomes the result's relative error.
//! The extra bits also make a power that is a float, such as `3^6`, come out exactly.

use rlx_ir::CompareOp;

use super::Math;
use super::logarithm::Split;
use crate::arithmetic::Arithmetic;
use crate::ir::{Expr, Unary, Val};

/// Up to this constant exponent, repeated multiplication stays within 4 ULP.
const LARGEST_MULTIPLIED: u64 = 4;

/// `high + low`, where `low` is much the smaller.
#[derive(Clone, Copy)]
struct Pair {
    high: Val,
    low: Val,
}

impl Math<'_> {
    pub fn pow(&mut self, x: Val, y: Val) -> Val {
        let y_is = |value: f64| {
            self.builder.definition(y) == Some(&Expr::Const(self.format.bits(value) as u64))
        };
        if let Some(exponent) = (0..=LARGEST_MULTIPLIED).find(|&exponent| y_is(exponent as f64)) {
            return self.power(x, exponent);
        }
        let base = self.unary(Unary::Abs, x);
        let log = self.precise_log(base);
        let product = self.exact_product(log.high, y);
        let low = self.fma(log.low, y, product.low);
        let magnitude = self.precise_exp(Pair { low, ..product });
        self.with_sign_and_special_powers(x, y, magnitude)
    }

    fn precise_log(&mut self, x: Val) -> Pair {
        let format = self.format;
        let Split { exponent, fraction } = self.split(x);
        let two = self.like(x, 2.0);
        let divisor = self.exact_sum(two, fraction);
        let s = self.quotient(fraction, divisor);

        // s (2 + s^2 (2/3 + s^2 p(s^2)))
        let square = self.product(s, s);
        let series = self.polynomial(square.high, format.precise_log);
        let tail = self.fma(square.high, series, format.two_thirds[1]);
        let two_thirds = self.like(x, format.two_thirds[0]);
        let inner = self.exact_sum(two_thirds, tail);
        let excess = self.product(square, inner);
        let ratio = self.sum(two, excess);
        let log_fraction = self.product(s, ratio);

        let leading = self.mul(exponent, format.ln2[0]);
        let low = self.fma(exponent, format.ln2[1], log_fraction.low);
        let log = self.sum(leading, Pair { low, ..log_fraction });
        Pair { high: self.with_special_logs(x, log.high), ..log }
    }

    fn precise_exp(&mut self, x: Pair) -> Val {
        let (least, greatest) = self.exp_range();
        let high = self.clamp(x.high, least, greatest);
        // Out of range, the low part may be huge or NaN.
        let is_clamped = self.compare(CompareOp::Ne, high, x.high);
        let low = self.select(is_clamped, 0.0, x.low);
        let n = self.exponent_of_exp(high);
        let [high, low] = [(high, 0), (low, 1)]
            .map(|(part, position)| self.reduce(part, n.float, &[self.format.ln2[position]]));
        let r = self.exact_sum(high, low);

        let one = self.like(high, 1.0);
        let linear = self.sum(one, r);
        let cross_term = self.fma(r.high, r.low, linear.low);
        let rest = self.expm1_series(r.high, cross_term);
        let exp_r = self.add(linear.high, rest);
        self.scale(exp_r, n)
    }

    fn with_sign_and_special_powers(&mut self, x: Val, y: Val, magnitude: Val) -> Val {
        use CompareOp::{Eq, Gt, Lt, Ne};
        let [x_size, y_size] = [x, y].map(|value| self.unary(Unary::Abs, value));
        let (unit_base, infinite_y) =
            (self.compare(Eq, x_size, 1.0), self.compare(Eq, y_size, f64::INFINITY));
        let ones =
            [self.and(unit_base, infinite_y), self.compare(Eq, x, 1.0), self.compare(Eq, y, 0.0)];
        let magnitude = ones.into_iter().fold(magnitude, |rest, one| self.select(one, 1.0, rest));

        let half = self.mul(y, 0.5);
        let [is_fractional, is_not_even] = [y, half].map(|value| {
            let whole = self.unary(Unary::Trunc, value);
            self.compare(Ne, whole, value)
        });
        let is_whole = self.unary(Unary::Not, is_fractional);
        let is_odd = self.and(is_whole, is_not_even);
        let sign = self.sign(x);
        let signed = self.flip(magnitude, sign);
        let result = self.select(is_odd, signed, magnitude);

        let (is_negative, is_finite) =
            (self.compare(Lt, x, 0.0), self.compare(Gt, x, f64::NEG_INFINITY));
        let has_no_roots = self.and(is_negative, is_finite);
        let is_complex = self.and(has_no_roots, is_fractional);
        self.select(is_complex, f64::NAN, result)
    }

    /// Exact if `larger` is 0 or the larger in magnitude.
    fn exact_sum(&mut self, larger: Val, smaller: Val) -> Pair {
        let high = self.add(larger, smaller);
        let absorbed = self.sub(high, larger);
        Pair { high, low: self.sub(smaller, absorbed) }
    }

    fn sum(&mut self, larger: Val, smaller: Pair) -> Pair {
        let sum = self.exact_sum(larger, smaller.high);
        Pair { low: self.add(sum.low, smaller.low), ..sum }
    }

    fn exact_product(&mut self, a: Val, b: Val) -> Pair {
        let high = self.mul(a, b);
        let negated = self.unary(Unary::Neg, high);
        if self.on_cpu() {
            return Pair { high, low: self.fma(a, b, negated) };
        }
        // Halves have exact products, fused or not.
        let (a, b) = (self.halves(a), self.halves(b));
        let factors = [(a.high, b.high), (a.high, b.low), (a.low, b.high), (a.low, b.low)];
        Pair { high, low: factors.into_iter().fold(negated, |sum, (a, b)| self.fma(a, b, sum)) }
    }

    fn halves(&mut self, x: Val) -> Pair {
        let bits = self.bits(x);
        let upper = self.and(bits, -1 << (self.format.fraction_bits() / 2 + 1));
        let high = self.float_with_bits(upper);
        Pair { high, low: self.sub(x, high) }
    }

    fn product(&mut self, a: Pair, b: Pair) -> Pair {
        let Pair { high, low } = self.exact_product(a.high, b.high);
        let low = self.fma(a.high, b.low, low);
        Pair { high, low: self.fma(a.low, b.high, low) }
    }

    fn quotient(&mut self, dividend: Val, divisor: Pair) -> Pair {
        let high = self.div(dividend, divisor.high);
        let covered = self.exact_product(high, divisor.high);
        let covered_low = self.fma(high, divisor.low, covered.low);
        let left = self.sub(dividend, covered.high);
        let left = self.sub(left, covered_low);
        Pair { high, low: self.div(left, divisor.high) }
    }
}
