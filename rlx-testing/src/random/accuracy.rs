//! Bounds on how large a value is, and on how far two correct backends can disagree about it.

use rlx_ir::DType;

use crate::compare::{rounding_error, tolerance};

/// The magnitude past which a float is scaled down.
const MAX_MAGNITUDE: f64 = 8.0;

/// The error of a math function in roundings: 4 ULP, and the interpreter's own.
const FUNCTION_ROUNDINGS: f64 = 9.0;

/// Bounds that hold for every element of a float tensor. Other types have [`Accuracy::INTEGER`].
#[derive(Clone, Copy, Debug)]
pub struct Accuracy {
    pub magnitude: f64,
    pub error: f64,
}

impl Accuracy {
    pub const INTEGER: Accuracy = Accuracy::exact(0.0);

    pub const fn exact(magnitude: f64) -> Accuracy {
        Accuracy { magnitude, error: 0.0 }
    }

    /// The most that any value of the type may have, so that it can be an output.
    pub fn limit(dtype: DType) -> Accuracy {
        Accuracy { magnitude: MAX_MAGNITUDE, error: tolerance(dtype) }
    }

    /// Whether every backend has the same value, so that a discontinuous op may read it.
    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    pub fn is_within(self, limit: Accuracy) -> bool {
        self.magnitude <= limit.magnitude && self.error <= limit.error
    }

    /// Of a value whose elements come from one or the other.
    pub fn either(self, other: Accuracy) -> Accuracy {
        Accuracy {
            magnitude: self.magnitude.max(other.magnitude),
            error: self.error.max(other.error),
        }
    }

    pub fn plus(self, other: Accuracy) -> Accuracy {
        Accuracy { magnitude: self.magnitude + other.magnitude, error: self.error + other.error }
    }

    pub fn times(self, other: Accuracy) -> Accuracy {
        let error = self.error * other.magnitude + other.error * self.magnitude;
        Accuracy { magnitude: self.magnitude * other.magnitude, error }
    }

    pub fn scaled(self, factor: f64) -> Accuracy {
        self.times(Accuracy::exact(factor))
    }

    /// Of a sum of `count` such terms. Its roundings are taken to add up as a random walk.
    pub fn summed(self, count: usize, dtype: DType) -> Accuracy {
        let count = count as f64;
        self.scaled(count).with_roundings(count.sqrt(), dtype.accumulator()).rounded(dtype)
    }

    /// Of a math function with this greatest magnitude and slope.
    pub fn through(self, magnitude: f64, slope: f64, dtype: DType) -> Accuracy {
        let ideal = Accuracy { magnitude, error: self.error * slope };
        ideal.with_roundings(FUNCTION_ROUNDINGS, dtype.accumulator()).rounded(dtype)
    }

    /// After a rounding, which each backend may do to a slightly different value, or skip.
    pub fn rounded(self, dtype: DType) -> Accuracy {
        self.with_roundings(2.0, dtype)
    }

    fn with_roundings(self, count: f64, dtype: DType) -> Accuracy {
        Accuracy { error: self.error + count * rounding_error(dtype) * self.magnitude, ..self }
    }
}
