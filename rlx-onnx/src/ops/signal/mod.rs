//! DFT and STFT, whose last axis holds a real part and perhaps an imaginary one.

mod fourier;
pub mod tables;

use rlx_functions::layout::{at_index, insert_axis, stack};
use rlx_ir::{Builder, DType, Value, WindowStep};

use super::attributes::known_count;
use super::axes::{axis_of, check_shape, dims, fit_axis};
use super::numbers::{of_floats, widen};
use super::window::frames;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use fourier::Complex;

/// STFT takes frames up to this length in f64. In f32 their few terms often cancel to exactly 0, and
/// vocoders go on to divide one part of a bin by the other for its phase.
const SHORT_FRAME: usize = 32;

pub fn dft(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (is_inverse, is_one_sided) = (call.flag("inverse", false)?, call.flag("onesided", false)?);
    let named = match call.optional_input(2) {
        Some(_) => call.known_int(b, 2, "the axis")?,
        None if call.opset() < 20 => call.attribute("axis", 1)?,
        None => -2,
    };
    of_floats(b, call.input(0)?, |b, x| {
        let (axis, parts_axis) = (axis_of(b, x, named)?, b.ty(x).rank() - 1);
        ensure!(axis < parts_axis, "expected an axis of the signal, found the last of {}", b.ty(x));
        let (extent, last) = (b.shape(x)[axis], parts_axis - 1);
        let length = match call.optional_input(1) {
            Some(_) => known_count(b, call, 1, "the length")?,
            None if is_inverse && is_one_sided => 2 * extent.saturating_sub(1),
            None => extent,
        };
        ensure!(length > 0, "expected a signal with samples, found {}", b.ty(x));
        let signal = b.move_axis(x, axis, last)?;
        let signal = unpack(b, signal)?.map(|part| fit_axis(b, part, last, length, 0.0))?;
        let y = match (is_inverse, is_one_sided) {
            (false, _) => spectrum(b, signal, length, is_one_sided)?,
            (true, false) => {
                let samples = fourier::inverse(b, signal)?;
                pack(b, samples)?
            }
            (true, true) => {
                let whole = both_sides(b, signal, last)?;
                let samples = fourier::inverse(b, whole)?;
                insert_axis(b, samples.real, parts_axis)?
            }
        };
        Ok(b.move_axis(y, last, axis)?)
    })
}

pub fn stft(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        // PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
        let x = if b.ty(x).rank() == 2 { insert_axis(b, x, 2)? } else { x };
        let [_, samples, _] = dims(b, x, "a signal")?;
        let step = WindowStep { stride: known_count(b, call, 1, "the frame step")?, dilation: 1 };
        let window = call.optional_input(2);
        let length = match call.optional_input(3) {
            Some(_) => known_count(b, call, 3, "the frame length")?,
            None => window.map_or(samples, |window| b.ty(window).elements()),
        };
        ensure!(length > 0, "expected frames with samples, found empty ones");
        let narrow = b.dtype(x);
        let wide = if length <= SHORT_FRAME { DType::F64 } else { narrow };
        let x = b.convert(x, wide)?;
        let mut framed = unpack(b, x)?.map(|part| frames(b, part, 1, length, step))?;
        if let Some(window) = window {
            check_shape(b, window, &[length], "a window")?;
            let window = widen(b, window)?;
            let window = b.convert(window, wide)?;
            framed = framed.map(|part| Ok(b.mul(part, window)?))?;
        }
        let bins = spectrum(b, framed, length, call.flag("onesided", true)?)?;
        Ok(b.convert(bins, narrow)?)
    })
}

fn spectrum(b: &mut Builder, x: Complex, length: usize, is_one_sided: bool) -> Result<Value> {
    let is_real = x.imaginary.is_none();
    ensure!(is_real || !is_one_sided, "expected a real signal for onesided, found a complex one");
    let bins = fourier::transform(b, x, if is_one_sided { length / 2 + 1 } else { length })?;
    pack(b, bins)
}

/// The spectrum of a real signal, from the first half of `x` along `axis`.
fn both_sides(b: &mut Builder, x: Complex, axis: usize) -> Result<Complex> {
    let length = b.shape(x.real)[axis];
    let mirrored = x.conjugate(b)?;
    let mut join = |part: Value, mirrored: Value| -> Result<Value> {
        let first = b.slice_axis(part, axis, 0..length / 2 + 1)?;
        let second = b.slice_axis(mirrored, axis, 1..length.div_ceil(2))?;
        let second = b.reverse(second, &[axis])?;
        Ok(b.concat(&[first, second], axis)?)
    };
    let real = join(x.real, mirrored.real)?;
    let imaginary =
        x.imaginary.zip(mirrored.imaginary).map(|(part, mirrored)| join(part, mirrored));
    Ok(Complex { real, imaginary: imaginary.transpose()? })
}

fn unpack(b: &mut Builder, x: Value) -> Result<Complex> {
    let last = b.ty(x).rank() - 1;
    let parts = b.shape(x)[last];
    ensure!(matches!(parts, 1 | 2), "expected a last axis of 1 or 2, found {}", b.ty(x));
    let imaginary = (parts == 2).then(|| at_index(b, x, last, 1)).transpose()?;
    Ok(Complex { real: at_index(b, x, last, 0)?, imaginary })
}

fn pack(b: &mut Builder, x: Complex) -> Result<Value> {
    let (axis, imaginary) = (b.ty(x.real).rank(), x.imaginary_or_zero(b)?);
    Ok(stack(b, &[x.real, imaginary], axis)?)
}
