//! Decides whether a device's tensors are the interpreter's, but for rounding.

use rlx_ir::{DType, Graph, Tensor, f16, row_major_strides};

use super::interpreter::Interpreter;
use crate::Result;

/// An element is doubted only if none of so many shaken runs moves it enough. For f16, whose tolerance
/// is nearest to its rounding, each pair misses one right element in about forty.
const SHAKEN_RUNS: u64 = 12;
/// An element may differ by so many times what shaking has moved it.
const MARGIN: f64 = 4.0;

/// So many shaken runs may show that a whole tensor has cancelled. Each moves it some hundred times as
/// far as rounding does, or twenty times for f16.
const CANCELLATION_RUNS: u64 = 6;

/// What can be expected of a float type.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// The default, as a share.
    pub tolerance: f64,
    /// Below this, numbers lose digits, and a GPU may flush them to zero.
    pub least_normal: f64,
}

impl Precision {
    pub fn of(dtype: DType) -> Option<Precision> {
        let (tolerance, least_normal) = match dtype {
            DType::F64 => (1e-10, f64::MIN_POSITIVE),
            DType::F32 => (1e-4, f32::MIN_POSITIVE.into()),
            DType::F16 => (1e-2, f16::MIN_POSITIVE.into()),
            DType::BF16 => (5e-2, f32::MIN_POSITIVE.into()),
            _ => return None,
        };
        Some(Precision { tolerance, least_normal })
    }
}

/// What a float's difference is measured against.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    /// The largest magnitude in its tensor.
    Largest,
    /// Its own magnitude, or that of what has cancelled in it, which takes shaken runs to find.
    Own,
}

#[derive(Clone, Copy)]
pub(super) struct Judge {
    pub tolerance: Option<f64>,
    pub scale: Scale,
}

/// A graph's outputs from both sides.
pub(super) struct Outcome<'a> {
    pub graph: &'a Graph,
    pub inputs: &'a [Tensor],
    pub got: &'a [Tensor],
    pub wanted: &'a [Tensor],
}

impl Judge {
    /// Describes the first element that differs, if one does, with the position of its tensor.
    pub fn first_difference(
        self,
        interpreter: &Interpreter,
        outcome: &Outcome<'_>,
    ) -> Result<Option<(usize, String)>> {
        let Outcome { got, wanted, .. } = outcome;
        let mut wrong = Vec::from_iter(got.iter().zip(*wanted).map(|(got, wanted)| {
            let tolerance = self.tolerance_for(wanted.dtype());
            let differences = differences(got, wanted).into_iter().enumerate();
            Vec::from_iter(differences.filter(|it| it.1 > tolerance).map(|it| it.0))
        }));
        self.excuse_cancelled(interpreter, outcome, &mut wrong)?;
        if matches!(self.scale, Scale::Own) && wrong.iter().all(Vec::is_empty) {
            wrong = self.unexplained(interpreter, outcome)?;
        }
        Ok(wrong.iter().enumerate().find_map(|(position, wrong)| {
            let (&first, wanted) = (wrong.first()?, &wanted[position]);
            let detail = format!(
                "{}: the device gives {}, and the interpreter {}\n{} of {} elements differ",
                element_name(wanted, first),
                spelled(&got[position], first),
                spelled(wanted, first),
                wrong.len(),
                wanted.ty().elements(),
            );
            Some((position, detail))
        }))
    }

    /// Clears the `wrong` elements of each tensor that holds only rounding errors on both sides, as the
    /// gradient of a bias before a normalisation does. Shaking makes such a tensor far larger.
    fn excuse_cancelled(
        self,
        interpreter: &Interpreter,
        outcome: &Outcome<'_>,
        wrong: &mut [Vec<usize>],
    ) -> Result<()> {
        let Outcome { graph, inputs, got, wanted } = outcome;
        let floor = |(position, wrong): (usize, &Vec<usize>)| {
            let (got, wanted) = (&got[position], &wanted[position]);
            let precision = Precision::of(wanted.dtype()).filter(|_| !wrong.is_empty())?;
            let largest = largest_magnitude(got)?.max(largest_magnitude(wanted)?);
            let strictness = precision.tolerance / self.tolerance_for(wanted.dtype());
            Some((position, MARGIN * largest * strictness.max(1.0)))
        };
        let mut floors = Vec::from_iter(wrong.iter().enumerate().filter_map(floor));
        for run in 0..CANCELLATION_RUNS {
            if floors.is_empty() {
                break;
            }
            let Some(shaken) = interpreter.shaken(graph, inputs, run)? else { break };
            floors.retain(|&(position, floor)| {
                let grows = largest_magnitude(&shaken[position]).is_some_and(|it| it > floor);
                if grows {
                    wrong[position].clear();
                }
                !grows
            });
        }
        Ok(())
    }

    /// For each tensor, the elements that differ by more than their own scale allows.
    fn unexplained(
        self,
        interpreter: &Interpreter,
        outcome: &Outcome<'_>,
    ) -> Result<Vec<Vec<usize>>> {
        let Outcome { graph, inputs, got, wanted } = outcome;
        let doubted = |(got, wanted): (&Tensor, &Tensor)| self.doubts(got, wanted);
        let mut doubts = Vec::from_iter(got.iter().zip(*wanted).map(doubted));
        for run in 0..SHAKEN_RUNS {
            if doubts.iter().all(Vec::is_empty) {
                break;
            }
            let Some(shaken) = interpreter.shaken(graph, inputs, run)? else {
                return Ok(Vec::new());
            };
            for (doubts, shaken) in doubts.iter_mut().zip(shaken) {
                let shaken = shaken.to_f64();
                // A NaN explains anything.
                doubts.retain(|doubt| (shaken[doubt.position] - doubt.wanted).abs() < doubt.excuse);
            }
        }
        Ok(Vec::from_iter(doubts.iter().map(|it| it.iter().map(|doubt| doubt.position).collect())))
    }

    /// The elements that differ by more than their own magnitude allows.
    fn doubts(self, got: &Tensor, wanted: &Tensor) -> Vec<Doubt> {
        let Some(precision) = Precision::of(wanted.dtype()) else { return Vec::new() };
        let tolerance = self.tolerance_for(wanted.dtype());
        let doubt = |(position, (got, wanted)): (usize, (f64, f64))| {
            let difference = (got - wanted).abs();
            let excuse = difference / tolerance * precision.tolerance / MARGIN;
            let is_large = difference > tolerance * wanted.abs() + precision.least_normal;
            is_large.then_some(Doubt { position, wanted, excuse })
        };
        got.to_f64().into_iter().zip(wanted.to_f64()).enumerate().filter_map(doubt).collect()
    }

    /// Of outputs that agree. One that has wholly cancelled has no scale, and is left out.
    pub fn largest_difference(self, outcome: &Outcome<'_>) -> f64 {
        let largest = |(got, wanted): (&Tensor, &Tensor)| {
            let largest = differences(got, wanted).into_iter().fold(0.0, f64::max);
            (largest <= self.tolerance_for(wanted.dtype())).then_some(largest)
        };
        outcome.got.iter().zip(outcome.wanted).filter_map(largest).fold(0.0, f64::max)
    }

    fn tolerance_for(self, dtype: DType) -> f64 {
        Precision::of(dtype).map_or(0.0, |precision| self.tolerance.unwrap_or(precision.tolerance))
    }
}

struct Doubt {
    position: usize,
    wanted: f64,
    /// A shaken run that moves the element so far explains its difference.
    excuse: f64,
}

/// Unless it holds a NaN or an infinity.
fn largest_magnitude(tensor: &Tensor) -> Option<f64> {
    let larger = |most: f64, x: f64| x.is_finite().then(|| most.max(x.abs()));
    tensor.to_f64().into_iter().try_fold(0.0, larger)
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
