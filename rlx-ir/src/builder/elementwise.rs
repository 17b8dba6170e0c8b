//! Builds elementwise ops, with NumPy's broadcasting.

use super::Builder;
use crate::{BinaryOp, CompareOp, DType, Op, Result, UnaryOp, Value};

impl Builder {
    /// A function of each element.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.apply(Op::Unary(op), &[x])
    }

    /// A function of each pair of elements. The shapes broadcast as in NumPy.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result<Value> {
        self.apply_broadcasting(Op::Binary(op), &[a, b])
    }

    /// A comparison of each pair of elements. The shapes broadcast as in NumPy.
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Result<Value> {
        self.apply_broadcasting(Op::Compare(op), &[a, b])
    }

    /// `a` where `condition` holds, and `b` elsewhere. The shapes broadcast as in NumPy.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.apply_broadcasting(Op::Select, &[condition, a, b])
    }

    /// The elements as another type: see [`Op::Convert`].
    pub fn convert(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let is_identity = self.operand_type("convert", x)?.dtype == dtype;
        self.apply_unless(is_identity, Op::Convert(dtype), &[x])
    }

    /// `a + b`, with broadcasting.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Add, a, b)
    }

    /// `a - b`, with broadcasting.
    pub fn sub(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Sub, a, b)
    }

    /// `a * b`, with broadcasting.
    pub fn mul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// `a / b`, with broadcasting.
    pub fn div(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Div, a, b)
    }

    /// The greater of `a` and `b`, with broadcasting.
    pub fn max(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Max, a, b)
    }

    /// The lesser of `a` and `b`, with broadcasting.
    pub fn min(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Min, a, b)
    }

    /// `-x`
    pub fn neg(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Neg, x)
    }

    /// The exponential.
    pub fn exp(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Exp, x)
    }

    /// The natural logarithm.
    pub fn log(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Log, x)
    }

    /// The hyperbolic tangent.
    pub fn tanh(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Tanh, x)
    }

    /// `1 / (1 + exp(-x))`
    pub fn logistic(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Logistic, x)
    }

    /// The square root.
    pub fn sqrt(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Sqrt, x)
    }

    /// The sine.
    pub fn sin(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Sin, x)
    }

    /// The cosine.
    pub fn cos(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Cos, x)
    }

    pub(crate) fn apply_broadcasting(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let types = self.operand_types(op.name(), operands)?;
        let Some(shape) = common_shape(types.iter().map(|ty| &ty.shape[..])) else {
            let found: Vec<String> = types.iter().map(ToString::to_string).collect();
            let problem = format!("the shapes of {} do not broadcast", found.join(" and "));
            return Err(self.refusal(op.name(), problem));
        };
        let stretched = operands.iter().map(|&operand| self.broadcast_to(operand, &shape));
        let operands = stretched.collect::<Result<Vec<Value>>>()?;
        self.apply(op, &operands)
    }
}

/// The shape that all of `shapes` broadcast to by NumPy's rules, if there is one.
pub fn common_shape<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Option<Vec<usize>> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        for (common, &extent) in reversed.iter_mut().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = extent;
            } else if extent != 1 && extent != *common {
                return None;
            }
        }
    }
    reversed.reverse();
    Some(reversed)
}
