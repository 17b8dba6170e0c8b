//! Math functions for f32 and f64, as scalar code in the kernel IR.
//!
//! Each is within 4 ULP over its whole range, and treats subnormals, infinities, NaN and signed
//! zeros as C does. They are often a loop's hottest code, so they spend that allowance on speed. No
//! function uses a type wider than its argument, which would shorten the vectors around it.
//!
//! On a CPU they count on `Fma` rounding once. On a GPU they do not, and they round with `Round`,
//! since a shader compiler may cancel a constant that is added and then subtracted.

mod coefficients;
mod exponential;
mod format;
mod logarithm;
mod power;
mod remainder;
#[cfg(test)]
mod tests;
mod trigonometry;

use self::format::Format;
use crate::Machine;
use crate::arithmetic::{Arithmetic, Operand};
use crate::ir::{Binary, KernelBuilder, Scalar, Unary, Val};

/// Up to this many terms, Horner's rule is short enough that a second chain is not worth a product.
const LONGEST_CHAIN: usize = 7;

/// Builds functions of one float type.
pub(crate) struct Math<'a> {
    builder: &'a mut KernelBuilder,
    machine: Machine,
    format: &'static Format,
}

impl AsMut<KernelBuilder> for Math<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self.builder
    }
}

impl Arithmetic for Math<'_> {}

/// A whole number, held in two ways.
#[derive(Clone, Copy)]
struct Whole {
    float: Val,
    /// An unsigned integer. Its low 16 bits are those of the number plus an offset.
    bits: Val,
}

impl<'a> Math<'a> {
    /// `float` is `F32` or `F64`.
    pub fn new(builder: &'a mut KernelBuilder, machine: Machine, float: Scalar) -> Self {
        debug_assert!(float.is_float());
        let format =
            if float == Scalar::F32 { &coefficients::SINGLE } else { &coefficients::DOUBLE };
        Math { builder, machine, format }
    }

    fn on_cpu(&self) -> bool {
        matches!(self.machine, Machine::Cpu(_))
    }

    fn bits(&mut self, x: Val) -> Val {
        self.bitcast(x, self.format.unsigned())
    }

    fn float_with_bits(&mut self, bits: Val) -> Val {
        self.bitcast(bits, self.format.float)
    }

    /// The sign bit of `x`, in place.
    fn sign(&mut self, x: Val) -> Val {
        let bits = self.bits(x);
        self.and(bits, self.format.sign_mask())
    }

    /// `x`, negated if `sign` has the sign bit. It has no other.
    fn flip(&mut self, x: Val, sign: Val) -> Val {
        let bits = self.bits(x);
        let flipped = self.xor(bits, sign);
        self.float_with_bits(flipped)
    }

    /// The float with this exponent field and no fraction. Bits past the sign's place fall off.
    fn with_exponent(&mut self, field: Val) -> Val {
        let bits = self.shift_left(field, self.format.fraction_bits());
        self.float_with_bits(bits)
    }

    /// NaN passes through.
    fn clamp(&mut self, x: Val, low: f64, high: f64) -> Val {
        let (low, high) = (self.like(x, low), self.like(x, high));
        let raised = self.binary(Binary::PickGreater, low, x);
        self.binary(Binary::PickLess, high, raised)
    }

    /// The whole number nearest to `x * factor`, which is far below `integers_from`. Never -0.
    fn nearest(&mut self, x: Val, factor: f64, offset: i64) -> Whole {
        if self.on_cpu() {
            // A sum this large has no bits below 1, so its low bits are the number's.
            let shift = 1.5 * self.format.integers_from() + offset as f64;
            let shifted = self.fma(x, factor, shift);
            return Whole { float: self.sub(shifted, shift), bits: self.bits(shifted) };
        }
        let product = self.mul(x, factor);
        let rounded = self.unary(Unary::Round, product);
        let integer = self.convert(rounded, self.format.signed());
        let bits = self.add(integer, offset);
        Whole { float: self.convert(integer, self.format.float), bits: self.bits(bits) }
    }

    /// `x - count * (the sum of parts)`, one part at a time.
    fn reduce(&mut self, x: Val, count: Val, parts: &[f64]) -> Val {
        parts.iter().fold(x, |rest, &part| self.fma(count, -part, rest))
    }

    /// The coefficients go from the constant term up.
    fn polynomial(&mut self, x: Val, coefficients: &[f64]) -> Val {
        if coefficients.len() <= LONGEST_CHAIN {
            return self.horner(x, coefficients.iter());
        }
        let square = self.mul(x, x);
        let even = self.horner(square, coefficients.iter().step_by(2));
        let odd = self.horner(square, coefficients.iter().skip(1).step_by(2));
        self.fma(odd, x, even)
    }

    /// `constant + x * polynomial(x)`
    fn polynomial_after(&mut self, constant: impl Operand, x: Val, coefficients: &[f64]) -> Val {
        let rest = self.polynomial(x, coefficients);
        self.fma(rest, x, constant)
    }

    fn horner<'c>(&mut self, x: Val, terms: impl DoubleEndedIterator<Item = &'c f64>) -> Val {
        let mut descending = terms.rev();
        let highest = self.like(x, *descending.next().expect("a polynomial has a term"));
        descending.fold(highest, |sum, &coefficient| self.fma(sum, x, coefficient))
    }
}
