//! Decides whether a device's tensors are the interpreter's, but for rounding.

use rlx_ir::{DType, Tensor, row_major_strides};

#[derive(Clone, Copy)]
pub(super) struct Judge {
    pub tolerance: Option<f64>,
}

impl Judge {
    /// Describes the first element that differs, if one does, with the position of its tensor.
    pub fn first_difference(self, got: &[Tensor], wanted: &[Tensor]) -> Option<(usize, String)> {
        got.iter().zip(wanted).enumerate().find_map(|(position, (got, wanted))| {
            let tolerance = self.tolerance_for(wanted.dtype());
            let wrong =
                differences(got, wanted).into_iter().enumerate().filter(|d| d.1 > tolerance);
            let wrong: Vec<usize> = wrong.map(|difference| difference.0).collect();
            let &first = wrong.first()?;
            let detail = format!(
                "{}: the device gives {}, and the interpreter {}\n{} of {} elements differ",
                element_name(wanted, first),
                spelled(got, first),
                spelled(wanted, first),
                wrong.len(),
                wanted.ty().elements(),
            );
            Some((position, detail))
        })
    }

    fn tolerance_for(self, dtype: DType) -> f64 {
        let default = match dtype {
            DType::F64 => 1e-10,
            DType::F32 => 1e-4,
            DType::F16 => 1e-2,
            DType::BF16 => 5e-2,
            _ => return 0.0,
        };
        self.tolerance.unwrap_or(default)
    }
}

pub(super) fn largest_difference(got: &[Tensor], wanted: &[Tensor]) -> f64 {
    got.iter().zip(wanted).flat_map(|(got, wanted)| differences(got, wanted)).fold(0.0, f64::max)
}

/// For each element, its difference as a share of the largest finite magnitude that is wanted. It is
/// infinite for unequal integers, and for a NaN or an infinity on one side alone.
fn differences(got: &Tensor, wanted: &Tensor) -> Vec<f64> {
    if !wanted.dtype().is_float() {
        let pairs = got.to_i64().into_iter().zip(wanted.to_i64());
        return pairs
            .map(|(got, wanted)| if got == wanted { 0.0 } else { f64::INFINITY })
            .collect();
    }
    let wanted = wanted.to_f64();
    let finite = wanted.iter().filter(|number| number.is_finite());
    let scale = finite.fold(f64::MIN_POSITIVE, |scale, number| scale.max(number.abs()));
    let difference = |(got, wanted): (f64, f64)| match (got - wanted).abs() / scale {
        _ if got == wanted || (got.is_nan() && wanted.is_nan()) => 0.0,
        share if share.is_nan() => f64::INFINITY,
        share => share,
    };
    got.to_f64().into_iter().zip(wanted).map(difference).collect()
}

pub(super) fn first_nan(tensor: &Tensor) -> Option<usize> {
    tensor.dtype().is_float().then(|| tensor.to_f64().into_iter().position(f64::is_nan))?
}

/// Such as `element [1, 0] of f32[2,3]`.
pub(super) fn element_name(tensor: &Tensor, position: usize) -> String {
    let strides = row_major_strides(tensor.shape()).into_iter().zip(tensor.shape());
    let index: Vec<usize> = strides.map(|(stride, extent)| position / stride % extent).collect();
    if index.is_empty() {
        tensor.ty().to_string()
    } else {
        format!("element {index:?} of {}", tensor.ty())
    }
}

pub(super) fn spelled(tensor: &Tensor, position: usize) -> String {
    match tensor.dtype() {
        DType::F64 => format!("{:?}", tensor.to_f64()[position]),
        DType::U64 => (tensor.to_i64()[position] as u64).to_string(),
        float if float.is_float() => format!("{:?}", tensor.to_f64()[position] as f32),
        _ => tensor.to_i64()[position].to_string(),
    }
}
