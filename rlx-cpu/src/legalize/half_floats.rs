//! Converts between `F32` and the bits of f16 or bf16, with integer operations.
//!
//! The 16 bits are the low half of an `I32`, whose high half is ignored.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Val};

use super::Legalizer;

const F32_MAGNITUDE: i64 = 0x7fff_ffff;
const F32_INFINITY: i64 = 0x7f80_0000;
const F16_SIGN: i64 = 0x8000;
const F16_INFINITY: i64 = 0x7c00;
const F16_NAN: i64 = 0x7e00;
const BF16_QUIET: i64 = 0x40;

/// How many more bits of fraction f32 has than f16.
const EXTRA_FRACTION: i64 = 13;

/// The difference between the two exponent biases, in the place of f32's exponent.
const REBIAS: i64 = (127 - 15) << 23;

/// How far back to look for proof that a value needs no rounding: past a transposition of 16 lanes.
const PROOF_DEPTH: usize = 7;

/// The bits of the f32 `2^exponent`.
const fn power_of_two(exponent: i64) -> i64 {
    (127 + exponent) << 23
}

impl Legalizer<'_> {
    /// The `F32` that these bits stand for.
    pub(super) fn widen_bits(&mut self, dtype: DType, bits: Val) -> Val {
        let wide = match dtype {
            DType::BF16 => self.with_constant(Binary::ShiftLeft, bits, 16),
            _ => self.widen_f16(bits),
        };
        self.bitcast(wide, Scalar::F32)
    }

    /// What memory holds for `x`. A bf16 that was only moved, or is rounded already, is just cut short.
    pub(super) fn stored_bits(&mut self, dtype: DType, mut x: Val) -> Val {
        if dtype == DType::F16 {
            return self.round_to_bits(dtype, x);
        }
        if !self.has_no_low_half(x, PROOF_DEPTH) {
            x = self.expr(Expr::Narrow(dtype, x), self.builder.ty(x));
        }
        if let Some(&Expr::Bitcast(raised)) = self.builder.definition(x)
            && let Some((bits, 16)) = self.operand_of(Binary::ShiftLeft, raised)
            && self.builder.ty(bits).scalar == Scalar::I32
        {
            return bits;
        }
        let bits = self.bitcast(x, Scalar::I32);
        self.with_constant(Binary::ShiftRight, bits, 16)
    }

    fn has_no_low_half(&self, x: Val, depth: usize) -> bool {
        let has_none = |x: Val| depth > 0 && self.has_no_low_half(x, depth - 1);
        match self.builder.definition(x) {
            Some(Expr::Narrow(DType::BF16, _)) => true,
            Some(Expr::Const(bits)) => bits.trailing_zeros() >= 16,
            Some(&(Expr::Bitcast(x) | Expr::Splat(x) | Expr::Extract(x, _))) => has_none(x),
            Some(&Expr::Unary(Unary::Neg | Unary::Abs, x)) => has_none(x),
            Some(&(Expr::Shuffle(a, b, _) | Expr::Select(_, a, b))) => has_none(a) && has_none(b),
            Some(Expr::Pack(lanes)) => lanes.iter().copied().all(has_none),
            _ => matches!(self.operand_of(Binary::ShiftLeft, x), Some((_, 16))),
        }
    }

    /// The bits of the nearest f16 or bf16, ties to even.
    pub(super) fn round_to_bits(&mut self, dtype: DType, x: Val) -> Val {
        let bits = self.bitcast(x, Scalar::I32);
        let magnitude = self.with_constant(Binary::And, bits, F32_MAGNITUDE);
        let is_nan = self.exceeds(magnitude, F32_INFINITY);
        let high_half = self.with_constant(Binary::ShiftRight, bits, 16);
        if dtype == DType::BF16 {
            let nan = self.with_constant(Binary::Or, high_half, BF16_QUIET);
            let number = self.shift_right_to_nearest(bits, 16);
            return self.select(is_nan, nan, number);
        }
        let (nan, number) = (self.constant_like(bits, F16_NAN), self.round_f16(magnitude));
        let unsigned = self.select(is_nan, nan, number);
        let sign = self.with_constant(Binary::And, high_half, F16_SIGN);
        self.binary(Binary::Or, unsigned, sign)
    }

    fn widen_f16(&mut self, bits: Val) -> Val {
        let magnitude = self.with_constant(Binary::And, bits, F16_SIGN - 1);
        let aligned = self.with_constant(Binary::ShiftLeft, magnitude, EXTRA_FRACTION);
        let normal = self.with_constant(Binary::Add, aligned, REBIAS);
        let not_finite = self.with_constant(Binary::Or, aligned, F32_INFINITY);
        // A subnormal's fraction is put under the least normal exponent, and its leading 1 taken off.
        let with_leading_one = self.with_constant(Binary::Add, aligned, power_of_two(-14));
        let subnormal = self.as_floats(Binary::Sub, with_leading_one, power_of_two(-14));

        let has_exponent = self.exceeds(magnitude, 0x3ff);
        let finite = self.select(has_exponent, normal, subnormal);
        let is_not_finite = self.exceeds(magnitude, F16_INFINITY - 1);
        let unsigned = self.select(is_not_finite, not_finite, finite);
        let sign = self.with_constant(Binary::And, bits, F16_SIGN);
        let sign = self.with_constant(Binary::ShiftLeft, sign, 16);
        self.binary(Binary::Or, unsigned, sign)
    }

    /// For the bits of an f32 that is not negative or NaN.
    fn round_f16(&mut self, magnitude: Val) -> Val {
        let rebiased = self.with_constant(Binary::Sub, magnitude, REBIAS);
        let normal = self.shift_right_to_nearest(rebiased, EXTRA_FRACTION);
        // The last place of 0.5 is that of an f16 subnormal, so adding it does the rounding.
        let plus_half = self.as_floats(Binary::Add, magnitude, power_of_two(-1));
        let subnormal = self.with_constant(Binary::Sub, plus_half, power_of_two(-1));

        let is_normal = self.exceeds(magnitude, power_of_two(-14) - 1);
        let finite = self.select(is_normal, normal, subnormal);
        let overflows = self.exceeds(magnitude, power_of_two(16) - 1);
        let infinity = self.constant_like(magnitude, F16_INFINITY);
        self.select(overflows, infinity, finite)
    }

    /// Drops `count` bits, with ties to even.
    fn shift_right_to_nearest(&mut self, bits: Val, count: i64) -> Val {
        let kept = self.with_constant(Binary::ShiftRight, bits, count);
        let odd = self.with_constant(Binary::And, kept, 1);
        let under_half = self.with_constant(Binary::Add, bits, (1 << (count - 1)) - 1);
        let rounded = self.binary(Binary::Add, under_half, odd);
        self.with_constant(Binary::ShiftRight, rounded, count)
    }

    /// An op on two floats that are given, like its result, as bits.
    fn as_floats(&mut self, op: Binary, bits: Val, constant: i64) -> Val {
        let constant = self.constant_like(bits, constant);
        let (a, b) = (self.bitcast(bits, Scalar::F32), self.bitcast(constant, Scalar::F32));
        let result = self.binary(op, a, b);
        self.bitcast(result, Scalar::I32)
    }

    fn exceeds(&mut self, x: Val, number: i64) -> Val {
        let constant = self.constant_like(x, number);
        self.compare(CompareOp::Gt, x, constant)
    }
}
