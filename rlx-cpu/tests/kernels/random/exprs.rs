//! Random expressions, with their operands brought into their domains.

use rand::Rng;
use rand::seq::IndexedRandom;
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Val};

use super::Generator;
use crate::data;

pub const COMPARISONS: [CompareOp; 6] =
    [CompareOp::Eq, CompareOp::Ne, CompareOp::Lt, CompareOp::Le, CompareOp::Gt, CompareOp::Ge];

/// Whether every emitter rounds `Fma` once, as the evaluator does.
fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

impl Generator {
    /// Usually a recent value, or else a new load or constant.
    pub(super) fn operand(&mut self, scalar: Scalar) -> Val {
        let of_type = self.pool.iter().rev().filter(|&&v| self.builder.ty(v).scalar == scalar);
        let recent: Vec<Val> = of_type.copied().take(4).collect();
        match (recent.choose(&mut self.rng), self.rng.random_range(0..10)) {
            (Some(&value), 0..=5) => value,
            (_, 9) => {
                let bits = data::element(&mut self.rng, scalar.dtype());
                self.builder.expr(Expr::Const(bits), scalar)
            }
            _ => self.load(scalar),
        }
    }

    pub(super) fn expr(&mut self, scalar: Scalar) -> Val {
        match (self.rng.random_range(0..12), scalar) {
            (0, _) => {
                let [condition, a, b] = [Scalar::Bool, scalar, scalar].map(|ty| self.operand(ty));
                self.builder.select(condition, a, b)
            }
            (1, _) => self.masked_load(scalar),
            (2 | 3, _) => self.unary(scalar),
            (4..=6, Scalar::Bool) => {
                let number = self.number();
                let (a, b) = (self.operand(number), self.operand(number));
                self.builder.compare(*COMPARISONS.choose(&mut self.rng).unwrap(), a, b)
            }
            (7..=9, Scalar::Bool) => self.index_comparison(),
            (4 | 5, _) => self.conversion(scalar),
            (6, Scalar::F32 | Scalar::F64) => self.float_only(scalar),
            _ => self.binary(scalar),
        }
    }

    pub(super) fn index_comparison(&mut self) -> Val {
        let index = self.affine_index();
        let (a, b) = (self.builder.index_value(&index), self.uniform());
        let shift = self.rng.random_range(0..16) + index.offset;
        let shift = self.index(shift);
        let b = self.builder.binary(Binary::Add, b, shift);
        let (a, b) = if self.rng.random() { (a, b) } else { (b, a) };
        self.builder.compare(*COMPARISONS.choose(&mut self.rng).unwrap(), a, b)
    }

    /// Makes a float's zero positive, after an op that may give either.
    pub(super) fn settle_zero(&mut self, x: Val) -> Val {
        if self.builder.ty(x).scalar.is_float() { self.with(Binary::Add, x, 0) } else { x }
    }

    pub(super) fn with(&mut self, op: Binary, x: Val, constant: i64) -> Val {
        let constant = self.builder.int(self.builder.ty(x), constant);
        self.builder.binary(op, x, constant)
    }

    fn number(&mut self) -> Scalar {
        std::iter::repeat_with(|| self.scalar()).find(|&scalar| scalar != Scalar::Bool).unwrap()
    }

    fn unary(&mut self, scalar: Scalar) -> Val {
        use Unary::*;
        let ops: &[Unary] = match scalar {
            Scalar::Bool => &[Not],
            Scalar::U32 | Scalar::U64 => &[Neg, Not],
            Scalar::I32 | Scalar::I64 => &[Neg, Not, Abs],
            Scalar::F32 | Scalar::F64 => &[Neg, Abs, Floor, Ceil, Round, Trunc, Sqrt],
        };
        let x = self.operand(scalar);
        self.builder.unary(*ops.choose(&mut self.rng).unwrap(), x)
    }

    fn binary(&mut self, scalar: Scalar) -> Val {
        use Binary::*;
        let ops: &[Binary] = match scalar {
            Scalar::Bool => &[And, Or, Xor],
            Scalar::F32 | Scalar::F64 => &[Add, Sub, Mul, Div, Max, Min, PickGreater, PickLess],
            _ => &[Add, Sub, Mul, Div, Rem, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight],
        };
        let op = *ops.choose(&mut self.rng).unwrap();
        let (a, mut b) = (self.operand(scalar), self.operand(scalar));
        match op {
            ShiftLeft | ShiftRight => b = self.with(And, b, scalar.size() as i64 * 8 - 1),
            // Neither 0 nor -1 ends in the bits 01.
            Div | Rem if scalar.is_integer() => {
                b = self.with(And, b, !2);
                b = self.with(Or, b, 1);
            }
            _ => {}
        }
        let result = self.builder.binary(op, a, b);
        if matches!(op, Max | Min) { self.settle_zero(result) } else { result }
    }

    fn float_only(&mut self, scalar: Scalar) -> Val {
        let [a, b, c] = [scalar; 3].map(|scalar| self.operand(scalar));
        match self.rng.random_range(0..3) {
            0 if scalar == Scalar::F32 => {
                let dtype = if self.rng.random() { DType::F16 } else { DType::BF16 };
                self.builder.expr(Expr::Narrow(dtype, a), scalar)
            }
            1 if self.has_scale => {
                let exponent = self.clamp(b, -200, 200);
                self.builder.expr(Expr::Scale(a, exponent), scalar)
            }
            _ if has_fma() => self.builder.fma(a, b, c),
            _ => a,
        }
    }

    fn conversion(&mut self, to: Scalar) -> Val {
        if self.rng.random_bool(0.2) {
            let index = self.affine_index();
            let position = self.builder.index_value(&index);
            return self.builder.convert(position, to);
        }
        let from = self.number();
        let mut x = self.operand(from);
        if from.size() == to.size() && self.rng.random_bool(0.3) {
            // The bits of a NaN are unspecified.
            x = if from.is_float() { self.clamp(x, -1000, 1000) } else { x };
            return self.builder.bitcast(x, to);
        }
        if from.is_float() && to.is_integer() {
            let most = if to.is_signed() { 1 << 30 } else { 3 << 30 };
            x = self.clamp(x, if to.is_signed() { -most } else { 0 }, most);
        }
        self.builder.convert(x, to)
    }

    /// Also replaces NaN.
    fn clamp(&mut self, x: Val, least: i64, most: i64) -> Val {
        let x = self.with(Binary::PickGreater, x, least);
        self.with(Binary::PickLess, x, most)
    }
}
