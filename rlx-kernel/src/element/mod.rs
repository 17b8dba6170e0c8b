//! What the graph's elementwise ops mean on one element, in scheduled form.
//!
//! A register always holds a value of its element type, though it may be wider than that type.

mod convert;
mod cost;
#[cfg(test)]
pub(crate) mod harness;
mod integer;
#[cfg(test)]
mod tests;
mod words;

pub use cost::cost;
use rlx_ir::{BinaryOp, CompareOp, DType, Op, ReduceOp, Tensor, UnaryOp};
pub(crate) use words::{WORD_BYTES, Words, has_word_form};

use crate::Machine;
use crate::arithmetic::Arithmetic;
use crate::ir::{Binary, Expr, KernelBuilder, Scalar, Unary, Val, Word};
use crate::math::Math;

/// Builds the code for single elements.
pub(crate) struct Elements<'a> {
    pub builder: &'a mut KernelBuilder,
    pub machine: Machine,
}

impl AsMut<KernelBuilder> for Elements<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self.builder
    }
}

impl Arithmetic for Elements<'_> {}

impl Elements<'_> {
    /// The result of an elementwise op. `dtype` is the type of its last operand.
    pub fn apply(&mut self, op: &Op, dtype: DType, operands: &[Val]) -> Val {
        match (op, operands) {
            (&Op::Unary(op), &[x]) => self.apply_unary(op, dtype, x),
            (&Op::Binary(op), &[a, b]) => self.apply_binary(op, dtype, a, b),
            (&Op::Compare(op), &[a, b]) if dtype == DType::Bool => self.compare_bools(op, a, b),
            (&Op::Compare(op), &[a, b]) => self.compare(op, a, b),
            (Op::Select, &[condition, a, b]) => self.select(condition, a, b),
            (&Op::Convert(to), &[x]) => self.convert_element(x, dtype, to),
            (&Op::Bitcast(to), &[x]) => {
                let bits = self.bitcast(x, Scalar::holding(to));
                self.fit(to, bits)
            }
            _ => unreachable!("{} is not elementwise on {} operands", op.name(), operands.len()),
        }
    }

    /// The element of a tensor at a row-major position.
    pub fn constant(&mut self, tensor: &Tensor, position: usize) -> Val {
        let size = tensor.dtype().size();
        let word = Word::load(tensor.dtype(), &tensor.bytes()[position * size..][..size]);
        self.builder.expr(Expr::Const(word.bits), word.scalar)
    }

    /// The op that combines two elements of a reduction. Its result may need [`Self::fit`].
    pub fn combiner(op: ReduceOp, dtype: DType) -> Binary {
        match (op, dtype) {
            (ReduceOp::Sum | ReduceOp::Max, DType::Bool) => Binary::Or,
            (ReduceOp::Product | ReduceOp::Min, DType::Bool) => Binary::And,
            (ReduceOp::Sum, _) => Binary::Add,
            (ReduceOp::Product, _) => Binary::Mul,
            (ReduceOp::Max, _) => Binary::Max,
            (ReduceOp::Min, _) => Binary::Min,
        }
    }

    /// The result of a reduction over no elements.
    pub fn identity(&mut self, op: ReduceOp, dtype: DType) -> Val {
        let identity = Tensor::from_f64(dtype, [], &[op.identity(dtype)]);
        self.constant(&identity.expect("a scalar has one element"), 0)
    }

    /// Wraps or rounds the contents of a register to a narrower element type.
    pub fn fit(&mut self, dtype: DType, x: Val) -> Val {
        let width = 8 * dtype.size() as i64;
        match dtype {
            DType::F16 | DType::BF16 => self.builder.expr(Expr::Narrow(dtype, x), Scalar::F32),
            DType::U8 | DType::U16 => self.and(x, (1 << width) - 1),
            DType::I8 | DType::I16 => {
                let raised = self.shift_left(x, 32 - width);
                self.shift_right(raised, 32 - width)
            }
            _ => x,
        }
    }

    fn math(&mut self, dtype: DType) -> Math<'_> {
        Math::new(self.builder, self.machine, Scalar::holding(dtype))
    }

    fn apply_unary(&mut self, op: UnaryOp, dtype: DType, x: Val) -> Val {
        // The arms that return give a value that fits already.
        let result = match op {
            UnaryOp::Neg if dtype.is_float() => return self.unary(Unary::Neg, x),
            UnaryOp::Abs if dtype.is_float() => return self.unary(Unary::Abs, x),
            UnaryOp::Abs if !dtype.is_signed() => return x,
            UnaryOp::Sign => return self.signum(dtype, x),
            UnaryOp::Floor => return self.unary(Unary::Floor, x),
            UnaryOp::Ceil => return self.unary(Unary::Ceil, x),
            UnaryOp::Round => return self.unary(Unary::Round, x),
            UnaryOp::Neg => self.unary(Unary::Neg, x),
            UnaryOp::Abs => self.unary(Unary::Abs, x),
            UnaryOp::Not => self.unary(Unary::Not, x),
            UnaryOp::Sqrt => self.unary(Unary::Sqrt, x),
            UnaryOp::Exp => self.math(dtype).exp(x),
            UnaryOp::Expm1 => self.math(dtype).expm1(x),
            UnaryOp::Log => self.math(dtype).log(x),
            UnaryOp::Log1p => self.math(dtype).log1p(x),
            UnaryOp::Tanh => self.math(dtype).tanh(x),
            UnaryOp::Logistic => self.math(dtype).logistic(x),
            UnaryOp::Sin => self.math(dtype).sin(x),
            UnaryOp::Cos => self.math(dtype).cos(x),
            UnaryOp::Erf => self.math(dtype).erf(x),
        };
        self.fit(dtype, result)
    }

    fn apply_binary(&mut self, op: BinaryOp, dtype: DType, a: Val, b: Val) -> Val {
        // The arms that return give a value that fits already.
        let result = match op {
            BinaryOp::Max => return self.binary(Self::combiner(ReduceOp::Max, dtype), a, b),
            BinaryOp::Min => return self.binary(Self::combiner(ReduceOp::Min, dtype), a, b),
            BinaryOp::And => return self.and(a, b),
            BinaryOp::Or => return self.or(a, b),
            BinaryOp::Xor => return self.xor(a, b),
            BinaryOp::Rem if dtype.is_float() => return self.math(dtype).rem(a, b),
            BinaryOp::Rem => return self.integer_remainder(dtype, a, b),
            BinaryOp::ShiftRight => return self.shift(Binary::ShiftRight, dtype, a, b),
            BinaryOp::ShiftLeft => self.shift(Binary::ShiftLeft, dtype, a, b),
            BinaryOp::Add => self.add(a, b),
            BinaryOp::Sub => self.sub(a, b),
            BinaryOp::Mul => self.mul(a, b),
            BinaryOp::Div if dtype.is_float() => self.div(a, b),
            BinaryOp::Div => self.integer_quotient(dtype, a, b),
            BinaryOp::Pow if dtype.is_float() => self.math(dtype).pow(a, b),
            BinaryOp::Pow => self.integer_power(dtype, a, b),
        };
        self.fit(dtype, result)
    }

    fn signum(&mut self, dtype: DType, x: Val) -> Val {
        if dtype.is_float() {
            let is_positive = self.compare(CompareOp::Gt, x, 0.0);
            let is_negative = self.compare(CompareOp::Lt, x, 0.0);
            let unless_positive = self.select(is_negative, -1.0, x);
            return self.select(is_positive, 1.0, unless_positive);
        }
        let capped = self.binary(Binary::Min, x, 1);
        if dtype.is_signed() { self.binary(Binary::Max, capped, -1) } else { capped }
    }

    fn compare_bools(&mut self, op: CompareOp, a: Val, b: Val) -> Val {
        let (combine, negated, kept) = match op {
            CompareOp::Ne => return self.xor(a, b),
            CompareOp::Eq => (Binary::Xor, a, b),
            CompareOp::Lt => (Binary::And, a, b),
            CompareOp::Le => (Binary::Or, a, b),
            CompareOp::Gt => (Binary::And, b, a),
            CompareOp::Ge => (Binary::Or, b, a),
        };
        let opposite = self.unary(Unary::Not, negated);
        self.binary(combine, opposite, kept)
    }
}
