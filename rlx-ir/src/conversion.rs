//! Converts a user's array to the type that a model takes, unless that would change what it says.

use crate::number::Number;
use crate::{DType, Error, Result, Tensor, TensorType, row_major_strides};

impl Tensor {
    /// The same numbers as another type.
    ///
    /// A float may be rounded to the nearest narrower float, but not from finite to infinite. Every
    /// other element has to keep its value exactly, where a bool is 0 or 1. The error names the
    /// first one that does not.
    pub fn convert_checked(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let mut converted = Tensor::zeros(TensorType::new(dtype, self.shape()))?;
        let elements = converted.bytes_mut().chunks_exact_mut(dtype.size());
        for (position, (number, bytes)) in self.numbers().zip(elements).enumerate() {
            write_nearest(number, dtype, bytes);
            if !is_faithful(number, Number::read(dtype, bytes)) {
                return Err(Error::Invalid(format!(
                    "expected numbers that {dtype} can hold, found {} at {:?} of {}",
                    number.spelled(self.dtype()),
                    index_of(position, self.shape()),
                    self.ty()
                )));
            }
        }
        Ok(converted)
    }
}

fn write_nearest(number: Number, dtype: DType, bytes: &mut [u8]) {
    match (number, dtype) {
        (Number::Float(float), DType::F16 | DType::BF16) => {
            Number::Float(rounded_to_odd(float).into()).write(dtype, bytes);
        }
        _ => number.write(dtype, bytes),
    }
}

/// The neighbouring f32 whose last bit is set, unless one is exact. Rounding that again gives what
/// rounding once would, whereas the nearest f32 may be a tie that the f64 was not.
fn rounded_to_odd(float: f64) -> f32 {
    let nearest = float as f32;
    if f64::from(nearest) == float || !nearest.is_finite() || nearest.to_bits() % 2 == 1 {
        return nearest;
    }
    if f64::from(nearest) < float { nearest.next_up() } else { nearest.next_down() }
}

fn is_faithful(before: Number, after: Number) -> bool {
    use Number::{Float, Integer};
    match (before, after) {
        (Float(before), Float(after)) => before.is_finite() == after.is_finite(),
        (Integer(before), Integer(after)) => before == after,
        (Integer(integer), Float(float)) | (Float(float), Integer(integer)) => {
            float.fract() == 0.0 && float as i128 == integer
        }
    }
}

fn index_of(position: usize, shape: &[usize]) -> Vec<usize> {
    let strides = row_major_strides(shape);
    strides.iter().zip(shape).map(|(stride, extent)| position / stride % extent).collect()
}
