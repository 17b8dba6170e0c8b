//! Converts a user's array to the type that a model takes, unless that would change what it says.

use bytemuck::Pod;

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
        if self.convert_quickly(dtype, converted.bytes_mut()) {
            return Ok(converted);
        }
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

    /// Converts between the types that NumPy and models most often disagree on. It gives up on other
    /// types, and on an element that would be refused.
    fn convert_quickly(&self, dtype: DType, into: &mut [u8]) -> bool {
        let from = self.aligned_bytes();
        match (self.dtype(), dtype) {
            (DType::F64, DType::F32) => convert_each(from, into, |x: f64| {
                (x as f32, (x as f32).is_finite() == x.is_finite())
            }),
            (DType::F32, DType::F64) => convert_each(from, into, |x: f32| (f64::from(x), true)),
            (DType::I64, DType::I32) => {
                convert_each(from, into, |x: i64| (x as i32, i32::try_from(x).is_ok()))
            }
            (DType::I32, DType::I64) => convert_each(from, into, |x: i32| (i64::from(x), true)),
            _ => false,
        }
    }
}

/// Whether `convert` was faithful to every element.
fn convert_each<A: Pod, B: Pod>(
    from: &[u8],
    into: &mut [u8],
    convert: impl Fn(A) -> (B, bool),
) -> bool {
    let pairs = bytemuck::cast_slice::<_, A>(from).iter().zip(bytemuck::cast_slice_mut(into));
    pairs.fold(true, |all, (&before, after)| {
        let is_faithful;
        (*after, is_faithful) = convert(before);
        all & is_faithful
    })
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
