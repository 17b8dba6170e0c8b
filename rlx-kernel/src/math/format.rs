//! The layout of a float type, and the constants that the math functions use with it.

use crate::ir::Scalar;

/// A polynomial's coefficients, from the constant term up.
type Polynomial = &'static [f64];

/// f32 or f64. In each formula, `p` is the field's polynomial.
pub(super) struct Format {
    pub float: Scalar,
    /// `exp(r) = 1 + r p(r)` for `|r| <= ln(2) / 2`.
    pub exp: Polynomial,
    /// `exp(r) = 1 + r + r^2 p(r)` on the same range.
    pub expm1: Polynomial,
    /// `tanh(r) = r + r^3 p(r^2)` on half of that range.
    pub tanh: Polynomial,
    /// `r coth(r / 2) = 2 + r^2 p(r^2)` for `|r| <= ln(2) / 2`.
    pub coth: Polynomial,
    /// `2 atanh(s) = 2 s - s^3 p(s^2)` for `|s| <= 3 - 2 sqrt(2)`.
    pub log: Polynomial,
    /// `2 atanh(s) = 2 s + 2/3 s^3 + s^5 p(s^2)` on the same range, to about ten more bits.
    pub precise_log: Polynomial,
    /// `sin(r) = r + r^3 p(r^2)` for `|r| <= pi / 2`.
    pub sin: Polynomial,
    /// `erf(x) = x + x p(x^2)` for `|x| <= 1`.
    pub erf: Polynomial,
    /// `erf(x) = 1 - exp(p(x - 1))` from 1 until it rounds to 1.
    pub log_erfc: Polynomial,
    /// Parts of ln(2). The first has an exact product with any exponent.
    pub ln2: [f64; 2],
    /// Parts of 2/3.
    pub two_thirds: [f64; 2],
    /// Parts of pi. All are positive, so that subtracting no multiples keeps a zero's sign.
    pub pi: [f64; 3],
    /// The bits of 1/pi in words as wide as the float. The first word is the integer part.
    pub inverse_pi: &'static [u64],
}

impl Format {
    /// Chooses by the type.
    pub fn either<T>(&self, single: T, double: T) -> T {
        if self.float == Scalar::F32 { single } else { double }
    }

    pub fn unsigned(&self) -> Scalar {
        self.either(Scalar::U32, Scalar::U64)
    }

    pub fn signed(&self) -> Scalar {
        self.either(Scalar::I32, Scalar::I64)
    }

    /// The size in bits.
    pub fn width(&self) -> i64 {
        self.either(32, 64)
    }

    /// The number of bits below the exponent.
    pub fn fraction_bits(&self) -> i64 {
        self.either(23, 52)
    }

    /// The exponent field of 1.
    pub fn bias(&self) -> i64 {
        self.either(127, 1023)
    }

    /// The bit that is the sign.
    pub fn sign_mask(&self) -> i64 {
        1 << (self.width() - 1)
    }

    /// The bits below the exponent.
    pub fn fraction_mask(&self) -> i64 {
        (1 << self.fraction_bits()) - 1
    }

    /// The least number from which all floats are integers.
    pub fn integers_from(&self) -> f64 {
        power_of_two(self.fraction_bits())
    }

    pub fn least_normal(&self) -> f64 {
        power_of_two(1 - self.bias())
    }

    /// The bits of the float nearest to `value`.
    pub fn bits(&self, value: f64) -> i64 {
        self.either((value as f32).to_bits().into(), value.to_bits() as i64)
    }
}

/// Exact, unlike `powi`.
pub(super) fn power_of_two(exponent: i64) -> f64 {
    libm::scalbn(1.0, exponent as i32)
}
