//! What each expression means for one lane, for the reference evaluator and the simulator.
//!
//! The simulator calls these with a constant op and type, so they are inlined to fold to one case.

use std::cmp::Ordering;

use half::{bf16, f16};
use rlx_ir::{CompareOp, DType};

use super::{Binary, Scalar, Unary};

/// What stands in for an unspecified value. As a float of either width it is huge and negative.
const GARBAGE: u64 = 0xDEAD_BEEF_DEAD_BEEF;

/// One scalar, as its zero-extended bits.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    /// Its type.
    pub scalar: Scalar,
    /// Its value.
    pub bits: u64,
}

impl Word {
    /// Keeps the low bits that the type has.
    #[inline(always)]
    pub fn new(scalar: Scalar, bits: u64) -> Word {
        Word { scalar, bits: bits & (u64::MAX >> (64 - width(scalar))) }
    }

    /// The value of an expression outside its domain.
    #[inline(always)]
    pub fn unspecified(scalar: Scalar) -> Word {
        Word::new(scalar, GARBAGE)
    }

    /// Rounding twice is harmless here: f64 has over twice the digits of f32.
    #[inline(always)]
    fn from_float(scalar: Scalar, value: f64) -> Word {
        if scalar == Scalar::F32 {
            (value as f32).into()
        } else {
            Word::new(scalar, value.to_bits())
        }
    }

    /// The value of a bool.
    #[inline(always)]
    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// The value of an integer.
    #[inline(always)]
    pub fn integer(self) -> i128 {
        match self.scalar {
            Scalar::I32 => (self.bits as i32).into(),
            Scalar::I64 => (self.bits as i64).into(),
            _ => self.bits.into(),
        }
    }

    #[inline(always)]
    fn single(self) -> f32 {
        f32::from_bits(self.bits as u32)
    }

    #[inline(always)]
    fn float(self) -> f64 {
        if self.scalar == Scalar::F32 { self.single().into() } else { f64::from_bits(self.bits) }
    }

    /// Widens the little-endian bytes of an element.
    #[inline(always)]
    pub fn load(dtype: DType, element: &[u8]) -> Word {
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match dtype {
            DType::Bool => (bits != 0).into(),
            DType::I8 => Word::new(Scalar::I32, bits as i8 as u64),
            DType::I16 => Word::new(Scalar::I32, bits as i16 as u64),
            DType::F16 => f16::from_bits(bits as u16).to_f32().into(),
            DType::BF16 => bf16::from_bits(bits as u16).to_f32().into(),
            _ => Word::new(Scalar::holding(dtype), bits),
        }
    }

    /// Narrows to the little-endian bytes of an element.
    #[inline(always)]
    pub fn store(self, dtype: DType, element: &mut [u8]) {
        let bits = match dtype {
            DType::F16 => f16::from_f32(self.single()).to_bits().into(),
            DType::BF16 => bf16::from_f32(self.single()).to_bits().into(),
            _ => self.bits,
        };
        element.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }

    /// See [`Expr::Narrow`](super::Expr::Narrow).
    #[inline(always)]
    pub fn narrow(self, dtype: DType) -> Word {
        let mut element = [0; 2];
        self.store(dtype, &mut element);
        Word::load(dtype, &element)
    }

    /// See [`Unary`].
    #[inline(always)]
    pub fn unary(self, op: Unary) -> Word {
        let scalar = self.scalar;
        let sign = 1 << (width(scalar) - 1);
        match op {
            Unary::Neg if scalar.is_float() => Word::new(scalar, self.bits ^ sign),
            Unary::Abs if scalar.is_float() => Word::new(scalar, self.bits & !sign),
            Unary::Neg => Word::new(scalar, self.bits.wrapping_neg()),
            Unary::Abs => Word::new(scalar, self.integer().unsigned_abs() as u64),
            Unary::Not => Word::new(scalar, !self.bits),
            Unary::Floor => Word::from_float(scalar, self.float().floor()),
            Unary::Ceil => Word::from_float(scalar, self.float().ceil()),
            Unary::Round => Word::from_float(scalar, self.float().round_ties_even()),
            Unary::Trunc => Word::from_float(scalar, self.float().trunc()),
            Unary::Sqrt => Word::from_float(scalar, self.float().sqrt()),
        }
    }

    /// `None` for an integer divisor that could trap.
    #[inline(always)]
    pub fn binary(self, op: Binary, other: Word) -> Option<Word> {
        use Binary::*;
        let scalar = self.scalar;
        let pick = |order| if self.compare(order, other) { self } else { other };
        let on_floats = |value| Word::from_float(scalar, value);
        let on_integers = |value: i128| Word::new(scalar, value as u64);
        let (x, y) = (self.float(), other.float());
        let (a, b) = (self.integer(), other.integer());
        Some(match op {
            Add if scalar.is_float() => on_floats(x + y),
            Sub if scalar.is_float() => on_floats(x - y),
            Mul if scalar.is_float() => on_floats(x * y),
            Div if scalar.is_float() => on_floats(x / y),
            Max | Min if scalar.is_float() && x.is_nan() => self,
            Max | PickGreater => pick(CompareOp::Gt),
            Min | PickLess => pick(CompareOp::Lt),
            Add => on_integers(a + b),
            Sub => on_integers(a - b),
            Mul => on_integers(a.wrapping_mul(b)),
            Div | Rem if b == 0 || b == -1 => return None,
            Div => on_integers(a / b),
            Rem => on_integers(a % b),
            And => on_integers(a & b),
            Or => on_integers(a | b),
            Xor => on_integers(a ^ b),
            ShiftLeft | ShiftRight if other.bits >= width(scalar) => Word::unspecified(scalar),
            ShiftLeft => on_integers(a << b),
            ShiftRight => on_integers(a >> b),
        })
    }

    /// See [`Expr::Compare`](super::Expr::Compare).
    #[inline(always)]
    pub fn compare(self, op: CompareOp, other: Word) -> bool {
        let order = if self.scalar.is_float() {
            self.float().partial_cmp(&other.float())
        } else {
            Some(self.integer().cmp(&other.integer()))
        };
        match op {
            CompareOp::Eq => order.is_some_and(Ordering::is_eq),
            CompareOp::Ne => order.is_none_or(Ordering::is_ne),
            CompareOp::Lt => order.is_some_and(Ordering::is_lt),
            CompareOp::Le => order.is_some_and(Ordering::is_le),
            CompareOp::Gt => order.is_some_and(Ordering::is_gt),
            CompareOp::Ge => order.is_some_and(Ordering::is_ge),
        }
    }

    /// `self * factor + addend`, rounded once.
    #[inline(always)]
    pub fn fma(self, factor: Word, addend: Word) -> Word {
        match self.scalar {
            Scalar::F32 => self.single().mul_add(factor.single(), addend.single()).into(),
            scalar => {
                Word::from_float(scalar, self.float().mul_add(factor.float(), addend.float()))
            }
        }
    }

    /// See [`Expr::DotBytes`](super::Expr::DotBytes).
    pub fn dot_bytes(self, signed: Word, addend: Word) -> Word {
        let [unsigned, signed] = [self, signed].map(|word| (word.bits as u32).to_le_bytes());
        let products =
            unsigned.into_iter().zip(signed).map(|(a, b)| i32::from(a) * i32::from(b as i8));
        let sum = products.fold(addend.bits as i32, i32::wrapping_add);
        Word::new(addend.scalar, sum as u64)
    }

    /// See [`Expr::Packed`](super::Expr::Packed).
    pub fn packed(self, dtype: DType, op: Binary, other: Word) -> Word {
        let (mut own, others) = (self.bits.to_le_bytes(), other.bits.to_le_bytes());
        for (a, b) in own.chunks_mut(dtype.size()).zip(others.chunks(dtype.size())) {
            let result = Word::load(dtype, a).binary(op, Word::load(dtype, b));
            result.expect("it does not divide").store(dtype, a);
        }
        Word::new(self.scalar, u64::from_le_bytes(own))
    }

    /// See [`Expr::Scale`](super::Expr::Scale).
    #[inline(always)]
    pub fn scale(self, exponent: Word) -> Word {
        let (x, exponent) = (self.float(), exponent.float().floor());
        let scaled = if exponent.is_finite() {
            libm::scalbn(x, exponent as i32)
        } else {
            x * exponent.exp2()
        };
        Word::from_float(self.scalar, scaled)
    }

    /// See [`Expr::Convert`](super::Expr::Convert).
    #[inline(always)]
    pub fn convert(self, to: Scalar) -> Word {
        match (self.scalar.is_float(), to) {
            (true, Scalar::F32 | Scalar::F64) => Word::from_float(to, self.float()),
            (true, _) => {
                let whole = self.float() as i128;
                let converted = Word::new(to, whole as u64);
                let fits = converted.integer() == whole && !self.float().is_nan();
                if fits { converted } else { Word::unspecified(to) }
            }
            (false, Scalar::F32) => (self.integer() as f32).into(),
            (false, Scalar::F64) => Word::from_float(to, self.integer() as f64),
            (false, _) => Word::new(to, self.integer() as u64),
        }
    }
}

impl From<bool> for Word {
    #[inline(always)]
    fn from(value: bool) -> Word {
        Word::new(Scalar::Bool, value.into())
    }
}

impl From<f32> for Word {
    #[inline(always)]
    fn from(value: f32) -> Word {
        Word::new(Scalar::F32, value.to_bits().into())
    }
}

#[inline(always)]
fn width(scalar: Scalar) -> u64 {
    match scalar {
        Scalar::Bool => 1,
        Scalar::I32 | Scalar::U32 | Scalar::F32 => 32,
        Scalar::I64 | Scalar::U64 | Scalar::F64 => 64,
    }
}
