//! exp, and the functions built on its reduction `x = n ln(2) + r`.

use std::f64::consts::{LN_2, LOG2_E};

use rlx_ir::CompareOp;

use super::{Math, Whole};
use crate::Machine;
use crate::arithmetic::Arithmetic;
use crate::ir::{Expr, Unary, Val};

impl Math<'_> {
    pub fn exp(&mut self, x: Val) -> Val {
        let (low, high) = self.exp_range();
        let x = self.clamp(x, low, high);
        self.exp_in_range(x)
    }

    pub fn expm1(&mut self, x: Val) -> Val {
        let format = self.format;
        let clamped = self.clamp(x, -self.negligible_exponent(), self.exp_range().1);
        let n = self.nearest(clamped, LOG2_E, format.bias() - 1);
        let r = self.reduce(clamped, n.float, &format.ln2);
        let expm1_r = self.expm1_series(r, r);

        // 2^n expm1(r) + 2^n - 1 is computed at half its size, since 2^n alone may overflow.
        let half_scale = self.with_exponent(n.bits);
        let half_offset = self.sub(half_scale, 0.5);
        let half = self.fma(half_scale, expm1_r, half_offset);
        let result = self.add(half, half);

        let magnitude = self.unary(Unary::Abs, x);
        let is_tiny = self.compare(CompareOp::Lt, magnitude, 0.25 / format.integers_from());
        self.select(is_tiny, x, result)
    }

    /// With `x = n ln(2) / 2 + r`, `s = 2^n` and `t = tanh(r)`, the addition formula gives
    /// `((s + 1) t + (s - 1)) / ((s - 1) t + (s + 1))`.
    ///
    /// That needs fewer multiplications than one ratio of polynomials over the whole range, is
    /// exactly odd, and never passes 1.
    pub fn tanh(&mut self, x: Val) -> Val {
        let limit = self.negligible_exponent() / 2.0;
        let x = self.clamp(x, -limit, limit);
        let n = self.nearest(x, 2.0 * LOG2_E, self.format.bias());
        // One part is enough: its error grows with `n` far more slowly than the slope falls.
        let r = self.reduce(x, n.float, &[LN_2 / 2.0]);
        let square = self.mul(r, r);
        let ratio = self.polynomial_after(1.0, square, self.format.tanh);
        let tanh_r = self.mul(r, ratio);

        let scale = self.with_exponent(n.bits);
        let above = self.add(scale, 1.0);
        // Unlike `s - 1`, this is -0 when `n` is 0, which keeps the sign of a zero.
        let shortfall = self.subtract_from(1.0, scale);
        let below = self.unary(Unary::Neg, shortfall);
        let numerator = self.fma(above, tanh_r, below);
        let denominator = self.fma(below, tanh_r, above);
        self.div(numerator, denominator)
    }

    /// With `c = r coth(r / 2)`, `exp(x)` is `2^n (c + r) / (c - r)`, whose division merges with
    /// the one in `exp(x) / (exp(x) + 1)`.
    pub fn logistic(&mut self, x: Val) -> Val {
        let x = self.clamp(x, self.exp_range().0, self.negligible_exponent());
        let n = self.exponent_of_exp(x);
        let r = self.reduce(x, n.float, &self.format.ln2);
        let square = self.mul(r, r);
        let even = self.polynomial_after(2.0, square, self.format.coth);
        let (rising, falling) = (self.add(even, r), self.sub(even, r));
        let numerator = self.scale(rising, n);
        let denominator = self.add(numerator, falling);
        self.div(numerator, denominator)
    }

    pub fn erf(&mut self, x: Val) -> Val {
        let square = self.mul(x, x);
        let excess = self.polynomial(square, self.format.erf);
        let near = self.fma(x, excess, x);

        let magnitude = self.unary(Unary::Abs, x);
        let beyond = self.sub(magnitude, 1.0);
        let beyond = self.clamp(beyond, 0.0, self.format.either(3.0, 5.0));
        let log_erfc = self.polynomial(beyond, self.format.log_erfc);
        let erfc = self.exp_in_range(log_erfc);
        let far = self.subtract_from(1.0, erfc);
        let sign = self.sign(x);
        let far = self.flip(far, sign);

        let is_far = self.compare(CompareOp::Gt, magnitude, 1.0);
        self.select(is_far, far, near)
    }

    /// At these bounds `exp` has become 0 and infinity.
    pub(super) fn exp_range(&self) -> (f64, f64) {
        self.format.either((-105.0, 89.0), (-747.0, 710.0))
    }

    /// From here on, adding 1 to `exp(x)` does not change it.
    fn negligible_exponent(&self) -> f64 {
        self.format.either(20.0, 40.0)
    }

    fn exp_in_range(&mut self, x: Val) -> Val {
        let n = self.exponent_of_exp(x);
        let r = self.reduce(x, n.float, &self.format.ln2);
        let exp_r = self.polynomial_after(1.0, r, self.format.exp);
        self.scale(exp_r, n)
    }

    /// `addend + expm1(r) - r`
    pub(super) fn expm1_series(&mut self, r: Val, addend: Val) -> Val {
        let square = self.mul(r, r);
        let series = self.polynomial(r, self.format.expm1);
        self.fma(square, series, addend)
    }

    /// The `n` of `x`, in the form that `scale` takes.
    pub(super) fn exponent_of_exp(&mut self, x: Val) -> Whole {
        self.nearest(x, LOG2_E, 2 * self.format.bias())
    }

    /// `x * 2^n` for an `x` near 1, rounded once.
    pub(super) fn scale(&mut self, x: Val, n: Whole) -> Val {
        if matches!(self.machine, Machine::Cpu(cpu) if cpu.has_scale) {
            return self.builder.expr(Expr::Scale(x, n.float), self.format.float);
        }
        // 2^n may not be a normal float, but two factors that share `n` are.
        let first = self.shift_right(n.bits, 1);
        let second = self.sub(n.bits, first);
        [first, second].into_iter().fold(x, |product, field| {
            let factor = self.with_exponent(field);
            self.mul(product, factor)
        })
    }
}
