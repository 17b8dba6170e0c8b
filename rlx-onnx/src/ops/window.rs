//! Convolution and pooling, over tensors laid out as `[batch, channel, spatial..]`.

use rlx_ir::wording::counted;
use rlx_ir::{Builder, MAX_TENSOR_BYTES, Op, Padding, ReduceOp, TensorType, Value, WindowStep};

use super::normalization::per_channel;
use super::numbers::{Numbers, of_floats};
use super::reduction::{keep_axes, mean_over};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// The axes before the spatial ones.
const LEADING_AXES: usize = 2;

/// Where a window goes. Each list has an entry for every axis, the leading ones included.
struct Sweep {
    window: Vec<usize>,
    steps: Vec<WindowStep>,
    padding: Vec<Padding>,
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

pub fn conv(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, weights] = call.inputs()?;
    let (ty, filters) = (b.ty(x), b.ty(weights));
    ensure!(ty.rank() == filters.rank(), "expected weights of the rank of {ty}, found {filters}");
    let window = per_axis(call, "kernel_shape", ty, &filters.shape)?;
    ensure!(
        window[LEADING_AXES..] == filters.shape[LEADING_AXES..],
        "attribute \"kernel_shape\": expected the window of {filters}, found {:?}",
        &window[LEADING_AXES..]
    );
    let sweep = Sweep::new(call, ty, window)?;
    let groups = call.attribute("group", 1i64)?;
    ensure!(groups > 0, "attribute \"group\": expected a positive number, found {groups}");

    let padded = pad_with(b, x, 0.0, &sweep.padding)?;
    let op = Op::Convolution { groups: groups as usize, steps: sweep.steps[LEADING_AXES..].into() };
    let y = b.apply(op, &[padded, weights])?;
    if call.optional_input(2).is_none() {
        return Ok(y);
    }
    let bias = per_channel(b, call, y, 2)?;
    Ok(b.add(y, bias)?)
}

pub fn max_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    // It orders the indices, an output that is refused.
    call.irrelevant("storage_order");
    let (sweep, overhang) = pooling(call, b.ty(x))?;
    let padded = pad_with(b, x, f64::NEG_INFINITY, &sweep.padding)?;
    sweep.reduce(b, ReduceOp::Max, padded, &overhang)
}

pub fn average_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let mut ty = b.ty(x).clone();
        let (sweep, overhang) = pooling(call, &ty)?;
        let padded = pad_with(b, x, 0.0, &sweep.padding)?;
        let sums = sweep.reduce(b, ReduceOp::Sum, padded, &overhang)?;

        ty.shape[..LEADING_AXES].fill(1);
        let ones = b.full(ty, 1.0)?;
        let counts_padding = call.flag("count_include_pad", false)?;
        // ONNX's reference counts the overhang as padding, and ONNX Runtime does not.
        ensure!(
            !counts_padding || overhang.iter().all(|padding| padding.after == 0),
            "with count_include_pad, runtimes disagree on the divisor of a window that ceil_mode \
             hangs over the edge\n  help: export with count_include_pad = 0, or with explicit pads"
        );
        let weights = pad_with(b, ones, counts_padding.into(), &sweep.padding)?;
        let counts = sweep.reduce(b, ReduceOp::Sum, weights, &overhang)?;
        Ok(b.div(sums, counts)?)
    })
}

pub fn global_max_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let axes = spatial_axes(b.ty(x))?;
    let greatest = b.reduce(ReduceOp::Max, x, &axes)?;
    keep_axes(b, greatest, &axes)
}

pub fn global_average_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let axes = spatial_axes(b.ty(x))?;
    let mean = mean_over(b, x, &axes)?;
    keep_axes(b, mean, &axes)
}

/// A pool's sweep, and how far `ceil_mode` lets its last windows hang over the padding.
fn pooling(call: &mut Call, ty: &TensorType) -> Result<(Sweep, Vec<Padding>)> {
    call.required::<&[i64]>("kernel_shape")?;
    let window = per_axis(call, "kernel_shape", ty, &vec![1; ty.rank()])?;
    let sweep = Sweep::new(call, ty, window)?;
    let mut overhang = vec![Padding::default(); ty.rank()];
    if call.flag("ceil_mode", false)? {
        for (axis, &extent) in ty.shape.iter().enumerate().skip(LEADING_AXES) {
            let Padding { before, after, .. } = sweep.padding[axis];
            let room = before + extent + after - sweep.span(axis);
            let last_start = room.next_multiple_of(sweep.steps[axis].stride);
            // A window that would start past the tensor's own elements is left out.
            if last_start < before + extent {
                overhang[axis].after = last_start - room;
            }
        }
    }
    Ok((sweep, overhang))
}

impl Sweep {
    fn new(call: &mut Call, ty: &TensorType, window: Vec<usize>) -> Result<Sweep> {
        let ones = vec![1; ty.rank()];
        let strides = per_axis(call, "strides", ty, &ones)?;
        let dilations = per_axis(call, "dilations", ty, &ones)?;
        let step = |(stride, dilation)| WindowStep { stride, dilation };
        let steps = strides.into_iter().zip(dilations).map(step).collect();
        let mut sweep = Sweep { window, steps, padding: explicit_padding(call, ty)? };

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
            let (extent, span, stride) =
                (ty.shape[axis], sweep.span(axis), sweep.steps[axis].stride);
            ensure!(span <= MAX_TENSOR_BYTES, "a window of {span} is too large");
            if let AutoPad::Same { odd_before } = mode {
                let last_start = extent.saturating_sub(1) / stride * stride;
                let total = (last_start + span).saturating_sub(extent);
                let before = (total + usize::from(odd_before)) / 2;
                sweep.padding[axis] = Padding { before, after: total - before, between: 0 };
            }
            let padded = sweep.padding[axis].before + extent + sweep.padding[axis].after;
            ensure!(
                span <= padded,
                "expected room for a window of {span} in axis {axis} of {ty}, found {padded}"
            );
        }
        Ok(sweep)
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

fn spatial_axes(ty: &TensorType) -> Result<Vec<usize>> {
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
