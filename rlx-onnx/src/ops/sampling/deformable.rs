//! DeformConv: samples the moved taps of every window, and multiplies them by the weights.

use rlx_functions::layout::at_index;
use rlx_ir::{AxisPair, Builder, DType, TensorType, Value};

use super::{Filter, Outside, Sampler};
use crate::Result;
use crate::import::Call;
use crate::ops::attributes::count;
use crate::ops::axes::{along, check_shape, split_axis};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{of_floats, ramp, widen};
use crate::ops::window::convolution::{window_of, with_bias};
use crate::ops::window::{LEADING_AXES, Sweep, spatial_axes};

pub fn convolution(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (weights, offsets) = (widen(b, call.input(1)?)?, widen(b, call.input(2)?)?);
        let (ty, window) = (b.ty(x).clone(), window_of(b, call, x, weights)?);
        let (axes, sweep) = (spatial_axes(&ty)?, Sweep::new(call, &ty, window)?);
        let (batch, rank, block) = (ty.shape[0], axes.len(), &sweep.window[LEADING_AXES..]);
        let counts: Vec<_> = axes.iter().map(|&axis| sweep.count(axis, ty.shape[axis])).collect();

        // Each group of channels that shares offsets counts as an image of its own.
        let shares = count(call, "offset_group", Some(1))?;
        let images = split_axis(b, x, 1, shares)?;
        let images = merge_axes(b, images, 0)?;
        let points = [&[batch * shares], block, &counts].concat();
        let image = b.iota(TensorType::new(DType::I32, points.clone()), 0)?;
        let taps: usize = block.iter().product();
        let stated = |each: usize| [&[batch, shares * taps * each], &counts[..]].concat();
        check_shape(b, offsets, &stated(rank), "offsets")?;
        let offsets = b.reshape(offsets, &[&points[..=rank], &[rank], &counts].concat())?;

        let mut coordinates = Vec::new();
        for (entry, axis) in axes.into_iter().enumerate() {
            let (step, first) = (sweep.steps[axis], -(sweep.padding[axis].before as f64));
            let tap = ramp(b, ty.dtype, block[entry], 0.0, step.dilation as f64)?;
            let tap = along(b, tap, 1 + entry, points.len())?;
            let start = ramp(b, ty.dtype, counts[entry], first, step.stride as f64)?;
            let start = along(b, start, 1 + rank + entry, points.len())?;
            let (regular, offset) = (b.add(start, tap)?, at_index(b, offsets, 1 + rank, entry)?);
            coordinates.push(b.add(regular, offset)?);
        }
        let sampler = Sampler::new(b, images, Filter::Linear, Outside::Zeros)?;
        let samples = sampler.read(b, &points, image, &coordinates)?;
        let mut samples = b.move_axis(samples, points.len(), 1)?;
        if let Some(mask) = call.optional_input(4) {
            check_shape(b, mask, &stated(1), "a mask")?;
            let mask = widen(b, mask)?;
            let mask = b.reshape(mask, &[&points[..1], &[1], &points[1..]].concat())?;
            samples = b.mul(samples, mask)?;
        }

        let groups = count(call, "group", Some(1))?;
        let columns = b.reshape(samples, &[&ty.shape[..LEADING_AXES], block, &counts].concat())?;
        let (columns, weights) =
            (split_axis(b, columns, 1, groups)?, split_axis(b, weights, 0, groups)?);
        let inner: Vec<_> =
            (2..3 + rank).map(|axis| AxisPair { left: axis, right: axis }).collect();
        let y = b.dot(weights, columns, &[AxisPair { left: 0, right: 1 }], &inner)?;
        let y = merge_axes(b, y, 0)?;
        let y = b.move_axis(y, 1, 0)?;
        with_bias(b, call, y, 3)
    })
}
