//! Short spellings for building formulas, in which a literal takes the type of the value beside it.

use rlx_ir::CompareOp;

use crate::ir::{Binary, Control, KernelBuilder, Scalar, Unary, Val};

/// A value, or a literal.
pub(crate) trait Operand: Copy {
    /// The operand as a value. A literal gets the type of `like`.
    fn value(self, builder: &mut KernelBuilder, like: Val) -> Val;
}

impl Operand for Val {
    fn value(self, _: &mut KernelBuilder, _: Val) -> Val {
        self
    }
}

impl Operand for f64 {
    fn value(self, builder: &mut KernelBuilder, like: Val) -> Val {
        builder.float(builder.ty(like), self)
    }
}

impl Operand for i64 {
    fn value(self, builder: &mut KernelBuilder, like: Val) -> Val {
        builder.int(builder.ty(like), self)
    }
}

/// Scalar arithmetic, for anything that holds a [`KernelBuilder`].
pub(crate) trait Arithmetic: Control {
    fn like(&mut self, like: Val, operand: impl Operand) -> Val {
        operand.value(self.as_mut(), like)
    }

    fn binary(&mut self, op: Binary, a: Val, b: impl Operand) -> Val {
        let b = self.like(a, b);
        self.as_mut().binary(op, a, b)
    }

    fn compare(&mut self, op: CompareOp, a: Val, b: impl Operand) -> Val {
        let b = self.like(a, b);
        self.as_mut().compare(op, a, b)
    }

    fn select(&mut self, condition: Val, if_true: impl Operand, if_false: Val) -> Val {
        let if_true = self.like(if_false, if_true);
        self.as_mut().select(condition, if_true, if_false)
    }

    fn fma(&mut self, a: Val, b: impl Operand, c: impl Operand) -> Val {
        let (b, c) = (self.like(a, b), self.like(a, c));
        self.as_mut().fma(a, b, c)
    }

    fn unary(&mut self, op: Unary, x: Val) -> Val {
        self.as_mut().unary(op, x)
    }

    fn convert(&mut self, x: Val, to: Scalar) -> Val {
        self.as_mut().convert(x, to)
    }

    fn bitcast(&mut self, x: Val, to: Scalar) -> Val {
        self.as_mut().bitcast(x, to)
    }

    fn add(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Add, a, b)
    }

    fn sub(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Sub, a, b)
    }

    fn mul(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Mul, a, b)
    }

    fn div(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Div, a, b)
    }

    fn and(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::And, a, b)
    }

    fn or(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Or, a, b)
    }

    fn xor(&mut self, a: Val, b: impl Operand) -> Val {
        self.binary(Binary::Xor, a, b)
    }

    fn shift_left(&mut self, a: Val, count: impl Operand) -> Val {
        self.binary(Binary::ShiftLeft, a, count)
    }

    fn shift_right(&mut self, a: Val, count: impl Operand) -> Val {
        self.binary(Binary::ShiftRight, a, count)
    }

    /// `literal - x`
    fn subtract_from(&mut self, literal: impl Operand, x: Val) -> Val {
        let minuend = self.like(x, literal);
        self.sub(minuend, x)
    }

    /// The one spelling of this test that every backend keeps.
    fn is_nan(&mut self, x: Val) -> Val {
        self.compare(CompareOp::Ne, x, x)
    }

    /// `x` to a fixed power, by squaring.
    fn power(&mut self, x: Val, exponent: u64) -> Val {
        let mut result = self.like(x, 1);
        for bit in (0..u64::BITS - exponent.leading_zeros()).rev() {
            result = self.mul(result, result);
            if exponent >> bit & 1 == 1 {
                result = self.mul(result, x);
            }
        }
        result
    }

    /// `rare` where `condition` holds, and `usual` elsewhere. Code for `rare` is mostly skipped.
    fn rarely(&mut self, condition: Val, rare: impl FnOnce(&mut Self) -> Val, usual: Val) -> Val {
        self.if_else(condition, |this| vec![rare(this)], |_| vec![usual])[0]
    }

    /// Applies `step` to a state a fixed number of times, in a loop.
    fn repeat<const N: usize>(
        &mut self,
        times: i64,
        initial: [Val; N],
        step: impl FnOnce(&mut Self, [Val; N]) -> [Val; N],
    ) -> [Val; N] {
        let builder = self.as_mut();
        let [start, end] = [0, times].map(|bound| builder.int(builder.index_type(), bound));
        let state = |values: &[Val]| std::array::from_fn(|position| values[position]);
        state(&self.for_loop(start, end, &initial, |this, _, now| step(this, state(now)).to_vec()))
    }
}
