//! Decides whether a backend's outputs are those of the interpreter.

use rlx_ir::{DType, Tensor};

/// The error allowed in a float of magnitude up to 1. Above that it is relative.
///
/// For f32 and f64 it is a few hundred roundings: room for sums in another order, fused
/// multiply-adds and math functions within 4 ULP. For the 16-bit types it is eight, because
/// kernels may skip their intermediate roundings but otherwise compute in f32.
pub(crate) fn tolerance(dtype: DType) -> f64 {
    let roundings = if dtype.size() == 2 { 8.0 } else { 256.0 };
    roundings * rounding_error(dtype)
}

/// The greatest relative error of rounding to a type.
pub(crate) fn rounding_error(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 0.5_f64.powi(11),
        DType::BF16 => 0.5_f64.powi(8),
        DType::F32 => 0.5_f64.powi(24),
        DType::F64 => 0.5_f64.powi(53),
        _ => 0.0,
    }
}

/// Says which element of which output differs first, if any does.
///
/// Integers and bools must be equal, and so must the places of NaNs and of each infinity. Other
/// floats may differ by 1.5e-5 (f32), 2.8e-14 (f64), 3.9e-3 (f16) or 3.1e-2 (bf16), times their
/// magnitude where that is above 1.
pub fn compare(got: &[Tensor], want: &[Tensor]) -> Result<(), String> {
    compare_labelled(got, want, |position| position.to_string())
}

pub(crate) fn compare_labelled(
    got: &[Tensor],
    want: &[Tensor],
    label: impl Fn(usize) -> String,
) -> Result<(), String> {
    if got.len() != want.len() {
        return Err(format!("expected {} outputs, found {}", want.len(), got.len()));
    }
    for (position, (got, want)) in got.iter().zip(want).enumerate() {
        compare_tensor(got, want)
            .map_err(|problem| format!("output {}: {problem}", label(position)))?;
    }
    Ok(())
}

fn compare_tensor(got: &Tensor, want: &Tensor) -> Result<(), String> {
    if got.ty() != want.ty() {
        return Err(format!("expected {}, found {}", want.ty(), got.ty()));
    }
    if want.dtype().is_float() {
        let tolerance = tolerance(want.dtype());
        compare_elements(want, &got.to_f64(), &want.to_f64(), |got, want| {
            is_close(got, want, tolerance)
        })
    } else {
        compare_elements(want, &got.to_i64(), &want.to_i64(), |got, want| got == want)
    }
}

pub(crate) fn is_close(got: f64, want: f64, tolerance: f64) -> bool {
    if want.is_finite() {
        (got - want).abs() <= tolerance * want.abs().max(1.0)
    } else {
        got == want || (got.is_nan() && want.is_nan())
    }
}

fn compare_elements<T: Copy + std::fmt::Debug>(
    tensor: &Tensor,
    got: &[T],
    want: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Result<(), String> {
    let mut wrong = (0..want.len()).filter(|&position| !agree(got[position], want[position]));
    let Some(first) = wrong.next() else { return Ok(()) };
    let strides = rlx_ir::row_major_strides(tensor.shape());
    let coordinate = |(stride, extent): (&usize, &usize)| first / stride % extent;
    let index: Vec<usize> = strides.iter().zip(tensor.shape()).map(coordinate).collect();
    Err(format!(
        "at {index:?} of {}, expected {:?}, found {:?} ({} of {} elements differ)",
        tensor.ty(),
        want[first],
        got[first],
        1 + wrong.count(),
        want.len()
    ))
}
