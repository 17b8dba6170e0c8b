//! Divides vectors of 64-bit integers through f64, which beats taking their lanes one by one.
//!
//! An estimate is always a little too small. The first is within a part in 2^49, so it leaves under
//! 2^16 divisors. The second leaves under two, and a comparison takes the last.

use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Val};

use super::Legalizer;

/// Twice what the four roundings of an estimate can add to it.
const SHORTFALL: f64 = 1.0 / (1u64 << 50) as f64;

/// With fewer lanes, the scalar instruction is as fast.
const FEWEST_LANES: usize = 4;

impl Legalizer<'_> {
    pub(super) fn divides_by_floats(&self, dividend: Val) -> bool {
        let ty = self.builder.ty(dividend);
        ty.scalar.size() == 8
            && ty.lanes >= FEWEST_LANES
            && self.support.expr(&self.builder, &Expr::Convert(dividend), ty.with(Scalar::F64))
    }

    /// `op` is `Div` or `Rem`.
    pub(super) fn divide(&mut self, op: Binary, a: Val, b: Val) -> Val {
        let ty = self.builder.ty(a);
        if !ty.scalar.is_signed() {
            return self.divide_unsigned(op, a, b);
        }
        let [dividend, divisor] = [a, b].map(|x| {
            let magnitude = self.expr(Expr::Unary(Unary::Abs, x), ty);
            self.bitcast(magnitude, Scalar::U64)
        });
        let magnitude = self.divide_unsigned(op, dividend, divisor);
        let magnitude = self.bitcast(magnitude, ty.scalar);
        let sign = if op == Binary::Div { self.binary(Binary::Xor, a, b) } else { a };
        let sign = self.with_constant(Binary::ShiftRight, sign, 63);
        let flipped = self.binary(Binary::Xor, magnitude, sign);
        self.binary(Binary::Sub, flipped, sign)
    }

    fn divide_unsigned(&mut self, op: Binary, a: Val, b: Val) -> Val {
        let ty = self.builder.ty(a);
        let floats = ty.with(Scalar::F64);
        let (nearly_one, divisor) =
            (self.builder.float(floats, 1.0 - SHORTFALL), self.expr(Expr::Convert(b), floats));
        let reciprocal = self.binary(Binary::Div, nearly_one, divisor);
        let (mut quotient, mut rest) = (self.constant_like(a, 0), a);
        for _ in 0..2 {
            let dividend = self.expr(Expr::Convert(rest), floats);
            let estimate = self.binary(Binary::Mul, dividend, reciprocal);
            let estimate = self.expr(Expr::Convert(estimate), ty);
            let covered = self.binary(Binary::Mul, estimate, b);
            quotient = self.binary(Binary::Add, quotient, estimate);
            rest = self.binary(Binary::Sub, rest, covered);
        }
        let holds_another = self.compare(CompareOp::Ge, rest, b);
        let (corrected, result) = match op {
            Binary::Div => (self.with_constant(Binary::Add, quotient, 1), quotient),
            _ => (self.binary(Binary::Sub, rest, b), rest),
        };
        self.select(holds_another, corrected, result)
    }
}
