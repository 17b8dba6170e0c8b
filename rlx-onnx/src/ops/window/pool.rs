//! Pooling, and its inverse.

use rlx_ir::CompareOp::{Eq, Ne};
use rlx_ir::{BinaryOp, Builder, DType, Op, Padding, ReduceOp, TensorType, Value};

use super::{LEADING_AXES, Sweep, frames, pad_with, per_axis, spatial_axes};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::extents;
use crate::import::Call;
use crate::ops::attributes::{count, wants_output};
use crate::ops::axes::check_shape;
use crate::ops::indexing::from_start;
use crate::ops::numbers::{Numbers, of_floats, ramp};
use crate::ops::reduction::{keep_axes, mean_over, norm};

pub fn max_pool(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let is_column_major = call.flag("storage_order", false)?;
    let (mut sweep, overhang) = pooling(call, b.ty(x))?;
    let padded = pad_with(b, x, f64::NEG_INFINITY, &sweep.padding)?;
    let greatest = sweep.reduce(b, ReduceOp::Max, padded, &overhang)?;
    if !wants_output(call, 1) {
        return Ok(vec![greatest]);
    }
    for (padding, extra) in sweep.padding.iter_mut().zip(overhang) {
        padding.after += extra.after;
    }
    let mut places = first_places(b, &sweep, x, greatest)?;

    let (planes, plane) = b.shape(x).split_at(LEADING_AXES);
    let (planes, mut plane) = (planes.to_vec(), plane.to_vec());
    let size: usize = plane.iter().product();
    if is_column_major {
        plane.reverse();
        let numbers = ramp(b, DType::I32, size, 0.0, 1.0)?;
        let numbers = b.reshape(numbers, &plane)?;
        let numbers = b.transpose(numbers, &(0..plane.len()).rev().collect::<Vec<_>>())?;
        let numbers = b.reshape(numbers, &[size])?;
        places = b.take(numbers, places, 0)?;
    }
    let starts = ramp(b, DType::I64, planes.iter().product(), 0.0, size as f64)?;
    let starts = b.reshape(starts, &[planes, vec![1; plane.len()]].concat())?;
    let places = b.convert(places, DType::I64)?;
    Ok(vec![greatest, b.add(starts, places)?])
}

/// The row-major index, within its channel, of the first element of each window that is `greatest`.
fn first_places(b: &mut Builder, sweep: &Sweep, x: Value, greatest: Value) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    shape[..LEADING_AXES].fill(1);
    let size: usize = shape.iter().product();
    ensure!(i32::try_from(size).is_ok(), "expected channels of under 2^31 elements, found {size}");
    let places = ramp(b, DType::I32, size, 0.0, 1.0)?;
    let places = b.reshape(places, &shape)?;
    let mut places = pad_with(b, places, size as f64, &sweep.padding)?;
    let mut taps = pad_with(b, x, f64::NEG_INFINITY, &sweep.padding)?;
    for axis in (LEADING_AXES..shape.len()).rev() {
        places = frames(b, places, axis, sweep.window[axis], sweep.steps[axis])?;
        taps = frames(b, taps, axis, sweep.window[axis], sweep.steps[axis])?;
    }
    let tap_axes: Vec<usize> = (LEADING_AXES + 1..b.ty(taps).rank()).step_by(2).collect();
    let greatest = keep_axes(b, greatest, &tap_axes)?;
    let (is_greatest, is_nan) = (b.compare(Eq, taps, greatest)?, b.compare(Ne, taps, taps)?);
    let (wins, nowhere) =
        (b.binary(BinaryOp::Or, is_greatest, is_nan)?, b.like(places, size as f64));
    let candidates = b.select(wins, places, nowhere)?;
    Ok(b.reduce(ReduceOp::Min, candidates, &tap_axes)?)
}

pub fn max_unpool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, indices] = call.inputs()?;
    let ty = b.ty(x).clone();
    check_shape(b, indices, &ty.shape, "indices")?;
    let window = kernel_shape(call, &ty)?;
    let (sweep, _) = Sweep::stated(call, &ty, window)?;
    let unpooled = |axis: usize| {
        let Padding { before, after, .. } = sweep.padding[axis];
        let extent = sweep.covered(axis, ty.shape[axis])?.checked_sub(before + after);
        extent.ok_or_else(|| invalid!("expected pads that leave some of axis {axis}"))
    };
    let shape = match call.optional_input(2) {
        Some(_) => extents(&call.known_ints(b, 2, "the output shape")?, "the output shape")?,
        None => {
            let spatial = spatial_axes(&ty)?.into_iter().map(unpooled);
            [&ty.shape[..LEADING_AXES], &spatial.collect::<Result<Vec<_>>>()?].concat()
        }
    };
    let zeros = b.full(TensorType::new(ty.dtype, shape.clone()), 0.0)?;
    let zeros = b.reshape(zeros, &[shape.iter().product()])?;
    let indices = from_start(b, call, indices, zeros, 0)?;
    let flat = b.apply(Op::Scatter { batch: 0, combine: None }, &[zeros, x, indices])?;
    Ok(b.reshape(flat, &shape)?)
}

pub fn lp_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (sweep, overhang) = pooling(call, b.ty(x))?;
        norm(b, x, count(call, "p", Some(2))?, |b, powers| {
            let padded = pad_with(b, powers, 0.0, &sweep.padding)?;
            sweep.reduce(b, ReduceOp::Sum, padded, &overhang)
        })
    })
}

pub fn global_lp_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (axes, order) = (spatial_axes(b.ty(x))?, count(call, "p", Some(2))?);
        let norms = norm(b, x, order, |b, powers| Ok(b.reduce(ReduceOp::Sum, powers, &axes)?))?;
        keep_axes(b, norms, &axes)
    })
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
        // ONNX's reference counts the overhang as padding. ONNX Runtime and PyTorch do not, but the
        // latter has no dilated averages to settle those.
        let is_dilated = sweep.steps.iter().any(|step| step.dilation > 1);
        ensure!(
            !counts_padding || !is_dilated || overhang.iter().all(|padding| padding.after == 0),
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
    let window = kernel_shape(call, ty)?;
    let rounds_up = call.flag("ceil_mode", false)?;
    let sweep = Sweep::overhanging(call, ty, window, rounds_up)?;
    let mut overhang = vec![Padding::default(); ty.rank()];
    if rounds_up {
        for (axis, &extent) in ty.shape.iter().enumerate().skip(LEADING_AXES) {
            let Padding { before, after, .. } = sweep.padding[axis];
            let (padded, span) = (before + extent + after, sweep.span(axis));
            let last_start = padded.saturating_sub(span).next_multiple_of(sweep.steps[axis].stride);
            // A window that would start past the tensor's own elements is left out.
            if last_start < before + extent {
                overhang[axis].after = last_start + span - padded;
            }
        }
    }
    Ok((sweep, overhang))
}

fn kernel_shape(call: &mut Call, ty: &TensorType) -> Result<Vec<usize>> {
    call.required::<&[i64]>("kernel_shape")?;
    per_axis(call, "kernel_shape", ty, &vec![1; ty.rank()])
}
