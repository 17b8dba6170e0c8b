//! How a window sweeps a tensor that is laid out as `[batch, channel, spatial..]`.

pub mod convolution;
pub mod pool;
pub mod transposed;

use rlx_ir::wording::counted;
use rlx_ir::{
    Builder, DType, MAX_TENSOR_BYTES, Op, Padding, ReduceOp, TensorType, Value, WindowStep,
};

use super::numbers::Numbers;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// The axes before the spatial ones.
pub const LEADING_AXES: usize = 2;

/// Where a window goes. Each list has an entry for every axis, the leading ones included.
pub struct Sweep {
    pub window: Vec<usize>,
    pub steps: Vec<WindowStep>,
    pub padding: Vec<Padding>,
}

#[derive(Clone, Copy)]
enum AutoPad {
    Explicit,
    Valid,
    /// Keeps `ceil(extent / stride)` windows. An odd element of padding goes before or after.
    Same {
        odd_before: bool,
    },
}

impl Sweep {
    /// The sweep as the attributes state it, before `auto_pad` has any effect.
    fn stated(call: &mut Call, ty: &TensorType, window: Vec<usize>) -> Result<(Sweep, AutoPad)> {
        let ones = vec![1; ty.rank()];
        let strides = per_axis(call, "strides", ty, &ones)?;
        let dilations = per_axis(call, "dilations", ty, &ones)?;
        let step = |(stride, dilation)| WindowStep { stride, dilation };
        let steps = strides.into_iter().zip(dilations).map(step).collect();
        let sweep = Sweep { window, steps, padding: explicit_padding(call, ty)? };

        let modes = [
            ("NOTSET", AutoPad::Explicit),
            ("VALID", AutoPad::Valid),
            ("SAME_UPPER", AutoPad::Same { odd_before: false }),
            ("SAME_LOWER", AutoPad::Same { odd_before: true }),
        ];
        let mode = call.choice("auto_pad", &modes)?;
        let is_padded = sweep.padding.iter().any(|&padding| padding != Padding::default());
        let is_explicit = matches!(mode, AutoPad::Explicit);
        ensure!(is_explicit || !is_padded, "expected pads or auto_pad, found both");
        for axis in spatial_axes(ty)? {
            let span = sweep.span(axis);
            ensure!(span <= MAX_TENSOR_BYTES, "a window of {span} is too large");
        }
        Ok((sweep, mode))
    }

    /// The sweep of a window over a tensor of this type, in which it must fit.
    pub fn new(call: &mut Call, ty: &TensorType, window: Vec<usize>) -> Result<Sweep> {
        Sweep::overhanging(call, ty, window, false)
    }

    /// The same. If it `may_overhang`, a window may be too long by less than a stride.
    fn overhanging(
        call: &mut Call,
        ty: &TensorType,
        window: Vec<usize>,
        may_overhang: bool,
    ) -> Result<Sweep> {
        let (mut sweep, mode) = Sweep::stated(call, ty, window)?;
        for axis in spatial_axes(ty)? {
            let (extent, span, stride) =
                (ty.shape[axis], sweep.span(axis), sweep.steps[axis].stride);
            if let AutoPad::Same { odd_before } = mode {
                let last_start = extent.saturating_sub(1) / stride * stride;
                let total = (last_start + span).saturating_sub(extent);
                let before = (total + usize::from(odd_before)) / 2;
                sweep.padding[axis] = Padding { before, after: total - before, between: 0 };
            }
            let padded = sweep.padding[axis].before + extent + sweep.padding[axis].after;
            ensure!(
                span <= padded || (may_overhang && extent > 0 && span - padded < stride),
                "expected room for a window of {span} in axis {axis} of {ty}, found {padded}"
            );
        }
        Ok(sweep)
    }

    /// How many windows fit along an axis of this extent, and its padding.
    pub fn count(&self, axis: usize, extent: usize) -> usize {
        let Padding { before, after, .. } = self.padding[axis];
        (before + extent + after - self.span(axis)) / self.steps[axis].stride + 1
    }

    /// The extent that this many windows cover along an axis.
    fn covered(&self, axis: usize, windows: usize) -> Result<usize> {
        ensure!(windows > 0, "expected elements along axis {axis}, found none");
        let extent = (windows - 1).saturating_mul(self.steps[axis].stride);
        ensure!(extent <= MAX_TENSOR_BYTES, "axis {axis} of the result is too large");
        Ok(extent + self.span(axis))
    }

    /// The distance from a window's first tap to past its last.
    fn span(&self, axis: usize) -> usize {
        let gaps = self.window[axis].saturating_sub(1);
        gaps.saturating_mul(self.steps[axis].dilation).saturating_add(1)
    }

    fn reduce(
        &self,
        b: &mut Builder,
        op: ReduceOp,
        x: Value,
        overhang: &[Padding],
    ) -> Result<Value> {
        let x = pad_with(b, x, op.identity(b.dtype(x)), overhang)?;
        let (window, steps) = (self.window.clone(), self.steps.clone());
        Ok(b.apply(Op::WindowReduce { op, window, steps }, &[x])?)
    }
}

pub fn spatial_axes(ty: &TensorType) -> Result<Vec<usize>> {
    ensure!(ty.rank() > LEADING_AXES, "expected a batch, channels and spatial axes, found {ty}");
    Ok((LEADING_AXES..ty.rank()).collect())
}

/// An attribute with a positive number for each spatial axis, as a list for all axes.
fn per_axis(
    call: &mut Call,
    name: &'static str,
    ty: &TensorType,
    default: &[usize],
) -> Result<Vec<usize>> {
    let Some(numbers) = sizes(call, name, spatial_axes(ty)?.len(), 1)? else {
        return Ok(default.into());
    };
    Ok([&[1; LEADING_AXES], &numbers[..]].concat())
}

fn explicit_padding(call: &mut Call, ty: &TensorType) -> Result<Vec<Padding>> {
    let count = spatial_axes(ty)?.len();
    let pads = sizes(call, "pads", 2 * count, 0)?.unwrap_or_else(|| vec![0; 2 * count]);
    let padding =
        |axis: usize| Padding { before: pads[axis], after: pads[count + axis], between: 0 };
    Ok([Padding::default(); LEADING_AXES].into_iter().chain((0..count).map(padding)).collect())
}

/// An attribute of `count` numbers, from `least` up to a bound that keeps their sums in range.
fn sizes(
    call: &mut Call,
    name: &'static str,
    count: usize,
    least: i64,
) -> Result<Option<Vec<usize>>> {
    let Some(numbers) = call.optional::<&[i64]>(name)? else { return Ok(None) };
    let in_range = numbers.iter().all(|number| (least..=MAX_TENSOR_BYTES as i64).contains(number));
    ensure!(
        numbers.len() == count && in_range,
        "attribute {name:?}: expected {} of at least {least}, found {numbers:?}",
        counted(count, "size")
    );
    Ok(Some(numbers.iter().map(|&number| number as usize).collect()))
}

fn pad_with(b: &mut Builder, x: Value, fill: f64, padding: &[Padding]) -> Result<Value> {
    let fill = b.like(x, fill);
    Ok(b.pad(x, fill, padding)?)
}

/// `x` with `[window, tap]` in place of `axis`, for each window that fits.
pub fn frames(
    b: &mut Builder,
    x: Value,
    axis: usize,
    taps: usize,
    step: WindowStep,
) -> Result<Value> {
    let (extent, span) = (b.shape(x)[axis], (taps - 1) * step.dilation + 1);
    ensure!(span <= extent, "expected room for a window of {span} in axis {axis} of {}", b.ty(x));
    let ty = TensorType::new(DType::for_indices(extent), [(extent - span) / step.stride + 1, taps]);
    let (window, tap) = (b.iota(ty.clone(), 0)?, b.iota(ty, 1)?);
    let (start, offset) =
        (b.scale(window, step.stride as f64)?, b.scale(tap, step.dilation as f64)?);
    let indices = b.add(start, offset)?;
    Ok(b.take(x, indices, axis)?)
}
