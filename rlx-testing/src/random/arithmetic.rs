//! Adds random elementwise ops.

use rlx_ir::DType::{self, *};
use rlx_ir::{BinaryOp, Builder, CompareOp, Op, Result, TensorType, UnaryOp};

use super::operands::Need;
use super::{Accuracy, Generator, Item};

impl Generator {
    pub(super) fn unary(&mut self, b: &mut Builder) -> Result<()> {
        use UnaryOp::*;
        let mut x = self.any(b, Need::Close)?;
        let dtype = x.ty.dtype;
        let is_continuous = |op| !matches!(op, Sign | Floor | Ceil | Round);
        let allowed =
            |&op: &UnaryOp| op.accepts(dtype) && (is_continuous(op) || x.accuracy.is_exact());
        let op = self.choose(&UnaryOp::ALL.into_iter().filter(allowed).collect::<Vec<_>>());
        match op {
            Sqrt | Log | Log1p => x = at_least_one(b, &x)?,
            Exp | Expm1 => {
                x = x.scaled_to(b, Accuracy { magnitude: 1.0, ..Accuracy::limit(dtype) })?
            }
            _ => {}
        }
        let magnitude = x.accuracy.magnitude;
        let accuracy = match op {
            Neg | Abs | Not => x.accuracy,
            Sign | Floor | Ceil | Round => Accuracy::exact(magnitude.ceil()),
            Sqrt => x.accuracy.through(magnitude.sqrt(), 0.5, dtype),
            Log | Log1p => x.accuracy.through(magnitude.ln_1p(), 1.0, dtype),
            Exp | Expm1 => x.accuracy.through(magnitude.exp(), magnitude.exp(), dtype),
            Tanh | Sin | Cos => x.accuracy.through(1.0, 1.0, dtype),
            Logistic => x.accuracy.through(1.0, 0.25, dtype),
            Erf => x.accuracy.through(1.0, std::f64::consts::FRAC_2_SQRT_PI, dtype),
        };
        self.emit(b, Op::Unary(op), &[&x], accuracy)
    }

    pub(super) fn binary(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any(b, Need::Close)?;
        let y = self.of_type(b, &x.ty, Need::Close)?;
        let result = self.combine(b, x, y)?;
        self.offer(b, result.value, result.accuracy)
    }

    /// Some function of two items of one type.
    pub(super) fn combine(&mut self, b: &mut Builder, mut x: Item, mut y: Item) -> Result<Item> {
        use BinaryOp::*;
        let dtype = x.ty.dtype;
        let are_exact = x.accuracy.is_exact() && y.accuracy.is_exact();
        let favoured = [Add, Add, Add, Sub, Mul, Mul].into_iter().chain(BinaryOp::ALL);
        let allowed = |&op: &BinaryOp| op.accepts(dtype) && (op != Rem || are_exact);
        let op = self.choose(&favoured.filter(allowed).collect::<Vec<_>>());
        match op {
            Div if dtype.is_float() => y = at_least_one(b, &y)?,
            Rem if dtype.is_float() => {
                let floor = b.scalar(dtype, 0.375);
                y.value = b.max(y.value, floor)?;
            }
            Pow if dtype.is_float() => {
                x = at_least_one(b, &x)?;
                y = y.scaled_to(b, Accuracy { magnitude: 1.0, ..Accuracy::limit(dtype) })?;
            }
            _ => {}
        }
        let (left, right) = (x.accuracy, y.accuracy);
        let accuracy = match op {
            Add | Sub => left.plus(right).rounded(dtype),
            Mul => left.times(right).rounded(dtype),
            Div => {
                left.times(Accuracy { magnitude: 1.0, ..right }).through(left.magnitude, 1.0, dtype)
            }
            Pow => {
                left.plus(right.scaled(left.magnitude.powi(2))).through(left.magnitude, 1.0, dtype)
            }
            _ => left.either(right),
        };
        let value = b.binary(op, x.value, y.value)?;
        Ok(Item::new(b, value, accuracy))
    }

    pub(super) fn compare(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any(b, Need::Exact)?;
        let y = self.of_type(b, &x.ty, Need::Exact)?;
        let op = self.choose(&CompareOp::ALL);
        self.emit(b, Op::Compare(op), &[&x, &y], Accuracy::INTEGER)
    }

    pub(super) fn select(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any(b, Need::Close)?;
        let y = self.of_type(b, &x.ty, Need::Close)?;
        let condition = self.of_type(b, &TensorType::new(Bool, x.ty.shape.clone()), Need::Exact)?;
        self.emit(b, Op::Select, &[&condition, &x, &y], x.accuracy.either(y.accuracy))
    }

    pub(super) fn convert(&mut self, b: &mut Builder) -> Result<()> {
        let dtype = self.any_dtype();
        let Some(x) =
            self.pick(|item| item.ty.dtype != dtype && item.converts_to(dtype, Need::Close))
        else {
            return self.binary(b);
        };
        let result = x.converted(b, dtype)?;
        self.offer(b, result.value, result.accuracy)
    }

    /// Between integers alone: a float's bits would show which zero `max` gave.
    pub(super) fn bitcast(&mut self, b: &mut Builder) -> Result<()> {
        let Some(x) = self.pick(|item| item.ty.dtype.is_integer()) else { return self.binary(b) };
        let from = x.ty.dtype;
        let is_twin = |to: &DType| to.is_integer() && to.size() == from.size() && *to != from;
        let twin = DType::ALL.into_iter().find(is_twin).expect("each width is signed and unsigned");
        self.emit(b, Op::Bitcast(twin), &[&x], Accuracy::INTEGER)
    }
}

/// `|x| + 1`, which is safe as a divisor, a base, or the argument of a logarithm.
fn at_least_one(b: &mut Builder, x: &Item) -> Result<Item> {
    let (magnitude, one) = (b.unary(UnaryOp::Abs, x.value)?, b.scalar(x.ty.dtype, 1.0));
    let value = b.add(magnitude, one)?;
    Ok(Item::new(b, value, x.accuracy.plus(Accuracy::exact(1.0)).rounded(x.ty.dtype)))
}
