//! The discrete Fourier transform of any length, in O(n log n), along the last axis.
//!
//! A short one is a product with a table. A longer one splits into transforms of two factors of its
//! length, and a prime one becomes a convolution of a length that splits (Bluestein's algorithm).

use std::f64::consts::TAU;

use rlx_ir::{BinaryOp, Builder, DType, Value};

use crate::Result;
use crate::ops::axes::{fit_axis, split_axis};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{Numbers, check_table, table};

/// The longest transform that is one product. Its factors would be too short to fill vectors.
const LONGEST_PRODUCT: usize = 128;

/// The same for a prime length, for which the other way takes two transforms of over twice that.
const LONGEST_PRIME_PRODUCT: usize = 512;

/// Complex numbers as two tensors of one shape.
#[derive(Clone, Copy)]
pub struct Complex {
    pub real: Value,
    /// Real numbers have none, which saves half of a product's work.
    pub imaginary: Option<Value>,
}

impl Complex {
    /// Applies a linear function to both parts.
    pub fn map(self, mut function: impl FnMut(Value) -> Result<Value>) -> Result<Complex> {
        let real = function(self.real)?;
        Ok(Complex { real, imaginary: self.imaginary.map(function).transpose()? })
    }

    /// The numbers with their imaginary parts negated.
    pub fn conjugate(self, b: &mut Builder) -> Result<Complex> {
        Ok(Complex { imaginary: self.imaginary.map(|part| b.neg(part)).transpose()?, ..self })
    }

    /// The imaginary parts, which are zeros for real numbers.
    pub fn imaginary_or_zero(self, b: &mut Builder) -> Result<Value> {
        Ok(self.imaginary.map_or_else(|| b.full(b.ty(self.real).clone(), 0.0), Ok)?)
    }

    /// The complex form of `product`, which is elementwise or of matrices.
    fn times(
        self,
        b: &mut Builder,
        other: Complex,
        product: fn(&mut Builder, Value, Value) -> rlx_ir::Result<Value>,
    ) -> Result<Complex> {
        let other_imaginary = other.imaginary_or_zero(b)?;
        let mut real = product(b, self.real, other.real)?;
        let mut imaginary = product(b, self.real, other_imaginary)?;
        if let Some(own) = self.imaginary {
            let (lost, gained) = (product(b, own, other_imaginary)?, product(b, own, other.real)?);
            (real, imaginary) = (b.sub(real, lost)?, b.add(imaginary, gained)?);
        }
        Ok(Complex { real, imaginary: Some(imaginary) })
    }
}

/// The first `bins` frequencies of `x`.
pub fn transform(b: &mut Builder, x: Complex, bins: usize) -> Result<Complex> {
    let (dtype, last) = (b.dtype(x.real), b.ty(x.real).rank() - 1);
    let length = b.shape(x.real)[last];
    check_table(&[length])?;
    let factor = (2..=length.isqrt()).rev().find(|&factor| length.is_multiple_of(factor));
    let whole = match factor {
        Some(factor) if length > LONGEST_PRODUCT => by_factors(b, x, factor)?,
        None if length > LONGEST_PRIME_PRODUCT => by_convolution(b, x)?,
        _ => {
            let turns = |entry: usize| (entry / bins) * (entry % bins);
            let matrix = roots(b, dtype, &[length, bins], length, turns)?;
            return x.times(b, matrix, Builder::matmul);
        }
    };
    whole.map(|part| Ok(b.slice_axis(part, last, 0..bins)?))
}

/// The inverse of [`transform`].
pub fn inverse(b: &mut Builder, x: Complex) -> Result<Complex> {
    let length = b.shape(x.real)[b.ty(x.real).rank() - 1];
    let mirrored = x.conjugate(b)?;
    let sums = transform(b, mirrored, length)?.conjugate(b)?;
    sums.map(|part| b.with(BinaryOp::Div, part, length as f64))
}

/// Cooley and Tukey's step: the signal as `rows` rows, transformed down and then across.
fn by_factors(b: &mut Builder, x: Complex, rows: usize) -> Result<Complex> {
    let (dtype, last) = (b.dtype(x.real), b.ty(x.real).rank() - 1);
    let length = b.shape(x.real)[last];
    let columns = length / rows;
    let swap = |b: &mut Builder, x: Complex| x.map(|part| Ok(b.move_axis(part, last, last + 1)?));
    let matrix = x.map(|part| split_axis(b, part, last, rows))?;
    let by_column = swap(b, matrix)?;
    let down = transform(b, by_column, rows)?;
    let turns = |entry: usize| (entry / rows) * (entry % rows);
    let twiddles = roots(b, dtype, &[columns, rows], length, turns)?;
    let turned = down.times(b, twiddles, Builder::mul)?;
    let by_row = swap(b, turned)?;
    let across = transform(b, by_row, columns)?;
    swap(b, across)?.map(|part| merge_axes(b, part, last))
}

/// Since `2jk = j² + k² - (k - j)²`, the transform is a convolution between two chirps.
fn by_convolution(b: &mut Builder, x: Complex) -> Result<Complex> {
    let (dtype, last) = (b.dtype(x.real), b.ty(x.real).rank() - 1);
    let length = b.shape(x.real)[last];
    let padded = (2 * length - 1).next_power_of_two();
    let chirp = roots(b, dtype, &[length], 2 * length, |at| at * at)?;
    let filter = roots(b, dtype, &[padded], 2 * length, |at| at.min(padded - at).pow(2))?;
    let filter = filter.conjugate(b)?;
    let response = transform(b, filter, padded)?;

    let signal = x.times(b, chirp, Builder::mul)?;
    let signal = signal.map(|part| fit_axis(b, part, last, padded, 0.0))?;
    let spectrum = transform(b, signal, padded)?.times(b, response, Builder::mul)?;
    let convolved = inverse(b, spectrum)?.map(|part| Ok(b.slice_axis(part, last, 0..length)?))?;
    convolved.times(b, chirp, Builder::mul)
}

/// A table of `exp(-2 pi i * turns(entry) / order)`.
fn roots(
    b: &mut Builder,
    dtype: DType,
    shape: &[usize],
    order: usize,
    turns: impl Fn(usize) -> usize,
) -> Result<Complex> {
    // In quarters of a step, so that a cosine is a sine that starts `order` later.
    let angle = |entry: usize| 4 * (turns(entry) % order);
    let real = table(b, dtype, shape, |entry| sine(angle(entry) + order, 4 * order))?;
    let imaginary = table(b, dtype, shape, |entry| -sine(angle(entry), 4 * order))?;
    Ok(Complex { real, imaginary: Some(imaginary) })
}

/// The sine of `part / whole` turns, for an even `whole`. Its zeros and symmetries are exact.
fn sine(part: usize, whole: usize) -> f64 {
    let (half, part) = (whole / 2, part % whole);
    let from_zero = (part % half).min(half - part % half);
    let magnitude = (TAU * from_zero as f64 / whole as f64).sin();
    if part < half { magnitude } else { -magnitude }
}
