//! Lets a formula be written with operators: `(x * x + 1.0).sqrt()` adds three nodes.

use std::cell::RefCell;
use std::ops;

use rlx_ir::{BinaryOp, Builder, CompareOp, DType, Error, Op, Result, Tensor, UnaryOp, Value};

use crate::ensure;

/// A builder, and the first error that it gave. After an error nothing more is built.
struct Formula(RefCell<(Builder, Option<Error>)>);

/// A value in a formula. Shapes broadcast as in NumPy.
#[derive(Clone, Copy)]
pub struct Term<'f> {
    formula: &'f Formula,
    pub value: Value,
}

/// A term, or a number that takes the type of the term beside it.
pub trait Operand<'f>: Copy {
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Operand<'f> for Term<'f> {
    fn beside(self, _: Term<'f>) -> Term<'f> {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.then(|b, x| Ok(b.scalar(b.dtype(x), self)))
    }
}

impl<'f> Operand<'f> for u64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.then(|b, x| {
            let ty = rlx_ir::TensorType::new(b.dtype(x), []);
            let bytes = &self.to_le_bytes()[..ty.bytes()];
            Ok(b.constant(Tensor::from_bytes(ty, bytes)?))
        })
    }
}

/// Builds several terms from some values.
pub fn formulas<const N: usize, const M: usize>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl FnOnce([Term<'_>; N]) -> [Term<'_>; M],
) -> Result<[Value; M]> {
    let formula = Formula(RefCell::new((std::mem::take(b), None)));
    let results = build(operands.map(|value| Term { formula: &formula, value })).map(|y| y.value);
    let error;
    (*b, error) = formula.0.into_inner();
    error.map_or(Ok(results), Err)
}

/// Builds one term from some values.
pub fn formula<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl FnOnce([Term<'_>; N]) -> Term<'_>,
) -> Result<Value> {
    formulas(b, operands, |terms| [build(terms)]).map(|[y]| y)
}

/// As [`formula`], for floats. Those of 16 bits are computed in f32, so that they round only once.
pub fn of_floats<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl FnOnce([Term<'_>; N]) -> Term<'_>,
) -> Result<Value> {
    let dtype = b.dtype(operands[0]);
    ensure!(dtype.is_float(), "expected floats, found {}", b.ty(operands[0]));
    formula(b, operands, |terms| build(terms.map(|x| x.to(x.dtype().accumulator()))).to(dtype))
}

macro_rules! methods {
    (unary: $($name:ident $op:ident),*) => {
        $(pub fn $name(self) -> Self {
            self.then(|b, x| b.unary(UnaryOp::$op, x))
        })*
    };
    ($method:ident $kind:ident: $($name:ident $op:ident),*) => {
        $(pub fn $name(self, other: impl Operand<'f>) -> Self {
            let other = other.beside(self).value;
            self.then(|b, x| b.$method($kind::$op, x, other))
        })*
    };
}

impl<'f> Term<'f> {
    methods!(unary: abs Abs, floor Floor, round Round, sqrt Sqrt, exp Exp, expm1 Expm1, log Log);
    methods!(unary: log1p Log1p, sin Sin, cos Cos);
    methods!(binary BinaryOp: max Max, min Min, pow Pow);
    methods!(compare CompareOp: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    /// What any builder method makes of the value.
    pub fn then(self, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        let (builder, error) = &mut *self.formula.0.borrow_mut();
        if error.is_none() {
            match build(builder, self.value) {
                Ok(value) => return Term { value, ..self },
                Err(failure) => *error = Some(failure),
            }
        }
        self
    }

    pub fn dtype(self) -> DType {
        self.formula.0.borrow().0.dtype(self.value)
    }

    /// A number of the same type.
    pub fn like(self, number: impl Operand<'f>) -> Self {
        number.beside(self)
    }

    pub fn to(self, dtype: DType) -> Self {
        self.then(|b, x| b.convert(x, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.then(
            |b, x| if b.dtype(x) == dtype { Ok(x) } else { b.apply(Op::Bitcast(dtype), &[x]) },
        )
    }

    /// This term, but `other` where the condition holds.
    pub fn unless(self, condition: Self, other: impl Operand<'f>) -> Self {
        let other = other.beside(self).value;
        self.then(|b, x| b.select(condition.value, other, x))
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Whether the sign bit of an f32 or f64 is set, as it is in -0.
    pub fn has_sign(self) -> Self {
        self.bitcast(if self.dtype() == DType::F64 { DType::I64 } else { DType::I32 }).lt(0.0)
    }

    /// The first for f32, and the second for f64.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    /// The polynomial with these coefficients, from the constant one up.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&leading, rest) = coefficients.split_last().expect("a polynomial has a coefficient");
        rest.iter().rev().fold(self.like(leading), |sum, &coefficient| sum * self + coefficient)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {
        $(impl<'f, T: Operand<'f>> ops::$operator<T> for Term<'f> {
            type Output = Term<'f>;

            fn $method(self, other: T) -> Term<'f> {
                let other = other.beside(self).value;
                self.then(|b, x| b.binary(BinaryOp::$op, x, other))
            }
        }

        impl<'f> ops::$operator<Term<'f>> for f64 {
            type Output = Term<'f>;

            fn $method(self, other: Term<'f>) -> Term<'f> {
                ops::$operator::$method(self.beside(other), other)
            }
        })*
    };
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl ShiftLeft, Shr shr ShiftRight);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.then(Builder::neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.then(|b, x| b.unary(UnaryOp::Not, x))
    }
}
