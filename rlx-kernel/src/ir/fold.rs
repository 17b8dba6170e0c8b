//! The simplifications that the builder makes. Each is exact, NaN and signed zeros included.

use rlx_ir::CompareOp;

use super::{Binary, Expr, KernelBuilder, Scalar, Type, Unary, Val};

impl KernelBuilder {
    /// A simpler value that equals the expression, if there is one.
    pub(super) fn fold(&mut self, expr: &Expr, ty: Type) -> Option<Val> {
        match *expr {
            Expr::Binary(op, a, b) if ty.scalar.is_float() => match op {
                Binary::Mul if self.is_one(a) => Some(b),
                Binary::Mul | Binary::Div if self.is_one(b) => Some(a),
                _ => None,
            },
            Expr::Binary(op, a, b) => self.fold_integers(op, a, b, ty),
            Expr::Unary(Unary::Not, x) if ty.scalar == Scalar::Bool => {
                self.as_int(x).map(|x| self.int(ty, 1 - x))
            }
            Expr::Compare(op, a, b) if self.ty(a).scalar != Scalar::U64 => {
                let holds = holds(op, self.as_int(a)?, self.as_int(b)?);
                Some(self.int(ty, holds.into()))
            }
            Expr::Select(_, a, b) if a == b => Some(a),
            Expr::Select(condition, a, b) => Some(if self.as_int(condition)? != 0 { a } else { b }),
            Expr::Fma(a, b, c) if self.is_one(a) => Some(self.binary(Binary::Add, b, c)),
            Expr::Fma(a, b, c) if self.is_one(b) => Some(self.binary(Binary::Add, a, c)),
            Expr::Convert(x) | Expr::Bitcast(x) if self.ty(x) == ty => Some(x),
            Expr::Convert(x) if ty.scalar.is_integer() => self.as_int(x).map(|x| self.int(ty, x)),
            Expr::Bitcast(x) | Expr::Splat(x) => match *self.definition(x)? {
                Expr::Const(bits) => Some(self.expr(Expr::Const(bits), ty)),
                _ => None,
            },
            Expr::Extract(vector, lane) => match *self.definition(vector)? {
                Expr::Const(bits) => Some(self.expr(Expr::Const(bits), ty)),
                Expr::Splat(scalar) => Some(scalar),
                Expr::Pack(ref lanes) => Some(lanes[lane]),
                _ => None,
            },
            Expr::LanesBelow(bound) => match self.as_int(bound)? {
                ..=0 => Some(self.int(ty, 0)),
                bound if bound >= ty.lanes as i64 => Some(self.int(ty, 1)),
                _ => None,
            },
            _ => None,
        }
    }

    fn is_one(&self, value: Val) -> bool {
        let one = match self.ty(value).scalar {
            Scalar::F32 => u64::from(1f32.to_bits()),
            _ => 1f64.to_bits(),
        };
        self.definition(value) == Some(&Expr::Const(one))
    }

    fn fold_integers(&mut self, op: Binary, a: Val, b: Val, ty: Type) -> Option<Val> {
        use Binary::*;
        let is_bool = ty.scalar == Scalar::Bool;
        match (op, self.as_int(a), self.as_int(b)) {
            (_, Some(x), Some(y)) if ty.scalar != Scalar::U64 => {
                let value = match op {
                    Add => x.wrapping_add(y),
                    Sub => x.wrapping_sub(y),
                    Mul => x.wrapping_mul(y),
                    Div => x.checked_div(y)?,
                    Rem => x.checked_rem(y)?,
                    Max => x.max(y),
                    Min => x.min(y),
                    And => x & y,
                    Or => x | y,
                    Xor => x ^ y,
                    ShiftLeft => x.checked_shl(y.try_into().ok()?)?,
                    ShiftRight => x.checked_shr(y.try_into().ok()?)?,
                    PickGreater | PickLess => return None,
                };
                Some(self.int(ty, value))
            }
            (Add | Or | Xor, Some(0), _) | (Mul, Some(1), _) | (Mul | And, _, Some(0)) => Some(b),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight, _, Some(0)) => Some(a),
            (Mul | Div, _, Some(1)) | (Mul | And, Some(0), _) => Some(a),
            (And, Some(1), _) | (Or, _, Some(1)) if is_bool => Some(b),
            (And, _, Some(1)) | (Or, Some(1), _) if is_bool => Some(a),
            _ => None,
        }
    }
}

fn holds(op: CompareOp, a: i64, b: i64) -> bool {
    match op {
        CompareOp::Eq => a == b,
        CompareOp::Ne => a != b,
        CompareOp::Lt => a < b,
        CompareOp::Le => a <= b,
        CompareOp::Gt => a > b,
        CompareOp::Ge => a >= b,
    }
}
