//! ConvTranspose and Col2Im, which lay windows down and add them where they overlap.

use rlx_functions::layout::at_index;
use rlx_ir::{AxisPair, Builder, Op, Padding, TensorType, Value, WindowStep};

use super::convolution::{window_of, with_bias};
use super::{AutoPad, LEADING_AXES, Sweep, pad_with, sizes, spatial_axes};
use crate::Result;
use crate::error::ensure;
use crate::file::extents;
use crate::import::Call;
use crate::ops::attributes::count;
use crate::ops::axes::{check_shape, dims, fit_axis, pad_axis, reframe, split_axis};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{of_floats, widen};

pub fn conv_transpose(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (ty, weights) = (b.ty(x).clone(), widen(b, call.input(1)?)?);
        let window = window_of(b, call, x, weights)?;
        let (sweep, mode) = Sweep::stated(call, &ty, window)?;
        let (channels, filters) = (ty.shape[1], b.ty(weights));
        ensure!(
            filters.shape[0] == channels,
            "expected weights for {channels} channels, found {filters}"
        );
        let axes = spatial_axes(&ty)?;
        let covered = axes.iter().map(|&axis| sweep.covered(axis, ty.shape[axis]));
        let covered = covered.collect::<Result<Vec<_>>>()?;
        let weights = split_axis(b, weights, 0, count(call, "group", Some(1))?)?;
        let mut y = match sweep.steps.iter().all(|step| step.stride == 1) {
            true => mirrored_convolution(b, &sweep, x, weights)?,
            false => spread(b, &sweep, x, weights)?,
        };

        let extra = sizes(call, "output_padding", axes.len(), 0)?.unwrap_or(vec![0; axes.len()]);
        let stated = sizes(call, "output_shape", axes.len(), 0)?;
        for (entry, axis) in axes.into_iter().enumerate() {
            let whole = covered[entry] + extra[entry];
            let Padding { mut before, after, .. } = sweep.padding[axis];
            let same = matches!(mode, AutoPad::Same { .. })
                .then(|| ty.shape[axis] * sweep.steps[axis].stride);
            let extent = match stated.as_ref().map(|stated| stated[entry]).or(same) {
                Some(extent) => {
                    let odd_before = !matches!(mode, AutoPad::Same { odd_before: false });
                    before = (whole.saturating_sub(extent) + usize::from(odd_before)) / 2;
                    extent
                }
                None => {
                    ensure!(
                        before + after <= whole,
                        "expected pads that leave some of axis {axis}"
                    );
                    whole - before - after
                }
            };
            y = reframe(b, y, axis, before as i64, extent)?;
        }
        with_bias(b, call, y, 2)
    })
}

/// The whole result for strides of 1. The weights are `[group, channel, filter, taps..]`.
fn mirrored_convolution(b: &mut Builder, sweep: &Sweep, x: Value, weights: Value) -> Result<Value> {
    let (groups, axes) = (b.shape(weights)[0], spatial_axes(b.ty(x))?);
    let by_filter = b.move_axis(weights, 2, 1)?;
    let by_filter = merge_axes(b, by_filter, 0)?;
    let mirrored = b.reverse(by_filter, &axes)?;
    let mut padding = vec![Padding::default(); b.ty(x).rank()];
    for axis in axes {
        let reach = sweep.span(axis) - 1;
        padding[axis] = Padding { before: reach, after: reach, between: 0 };
    }
    let padded = pad_with(b, x, 0.0, &padding)?;
    let op = Op::Convolution { groups, steps: sweep.steps[LEADING_AXES..].into() };
    Ok(b.apply(op, &[padded, mirrored])?)
}

/// As [`mirrored_convolution`] for any strides, by one dense product that multiplies no zeros.
fn spread(b: &mut Builder, sweep: &Sweep, x: Value, weights: Value) -> Result<Value> {
    let rank = b.ty(x).rank();
    let grouped = split_axis(b, x, 1, b.shape(weights)[0])?;
    let (group, channel) = (AxisPair { left: 0, right: 1 }, AxisPair { left: 1, right: 2 });
    let products = b.dot(weights, grouped, &[group], &[channel])?;
    let products = merge_axes(b, products, 0)?;
    let windows = b.move_axis(products, rank - 1, 0)?;
    overlap_add(b, sweep, windows)
}

pub fn col2im(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let [batch, rows, _] = dims(b, x, "columns")?;
    let image = extents(&call.known_ints(b, 1, "the image shape")?, "the image shape")?;
    let block = extents(&call.known_ints(b, 2, "the block shape")?, "the block shape")?;
    ensure!(
        block.len() == image.len() && !block.contains(&0),
        "expected a block with taps along each axis of {image:?}, found {block:?}"
    );
    let taps = block.iter().copied().fold(1, usize::saturating_mul);
    let ty = TensorType::new(b.dtype(x), [&[batch, rows / taps], &image[..]].concat());
    ty.check()?;
    let sweep = Sweep::new(call, &ty, [&[1; LEADING_AXES], &block[..]].concat())?;
    let axes = spatial_axes(&ty)?;
    let counts: Vec<usize> = axes.iter().map(|&axis| sweep.count(axis, ty.shape[axis])).collect();
    let columns = counts.iter().copied().fold(1, usize::saturating_mul);
    check_shape(b, x, &[batch, ty.shape[1] * taps, columns], "columns")?;

    let windows = b.reshape(x, &[&ty.shape[..LEADING_AXES], &block, &counts].concat())?;
    let padded = overlap_add(b, &sweep, windows)?;
    axes.into_iter().try_fold(padded, |y, axis| {
        reframe(b, y, axis, sweep.padding[axis].before as i64, ty.shape[axis])
    })
}

/// Adds up `windows[batch, channel, taps.., positions..]`. Each axis may end in spare zeros.
fn overlap_add(b: &mut Builder, sweep: &Sweep, mut windows: Value) -> Result<Value> {
    let rank = sweep.steps.len();
    for axis in LEADING_AXES..rank {
        let paired = b.move_axis(windows, rank, axis + 1)?;
        windows = overlap_add_along(b, paired, axis, sweep.steps[axis])?;
    }
    Ok(windows)
}

/// Merges `[tap, position]` at `axis`. Tap `row * stride + phase` of a window lands on that phase of
/// `position + row`, so the rows are shifted and added, half of them at a time.
fn overlap_add_along(b: &mut Builder, x: Value, axis: usize, step: WindowStep) -> Result<Value> {
    let gaps = Padding { between: step.dilation - 1, ..Padding::default() };
    let dilated = pad_axis(b, x, axis, gaps, 0.0)?;
    let mut rows = b.shape(dilated)[axis].div_ceil(step.stride);
    let whole_rows = fit_axis(b, dilated, axis, rows * step.stride, 0.0)?;
    let mut sums = split_axis(b, whole_rows, axis, rows)?;
    while rows > 1 {
        let half = rows.div_ceil(2);
        let length = b.shape(sums)[axis + 2] + half;
        let low = b.slice_axis(sums, axis, 0..half)?;
        let low = fit_axis(b, low, axis + 2, length, 0.0)?;
        let high = reframe(b, sums, axis, half as i64, half)?;
        let high = reframe(b, high, axis + 2, -(half as i64), length)?;
        (sums, rows) = (b.add(low, high)?, half);
    }
    let by_phase = at_index(b, sums, axis, 0)?;
    let by_position = b.move_axis(by_phase, axis, axis + 1)?;
    merge_axes(b, by_position, axis)
}
