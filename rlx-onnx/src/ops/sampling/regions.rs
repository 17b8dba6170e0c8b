//! RoiAlign and MaxRoiPool, which pool each of some boxes into a grid of bins.

use rlx_functions::layout::{at_index, insert_axis};
use rlx_ir::BinaryOp::{Add, And, Div, Max, Min, Rem};
use rlx_ir::CompareOp::{Eq, Ge, Gt, Le, Lt};
use rlx_ir::UnaryOp::{Ceil, Floor, Round};
use rlx_ir::{Builder, DType, Direction, ReduceOp, ScanOutputs, TensorType, Value};

use super::{Filter, Outside, Sampler};
use crate::error::{ensure, invalid};
use crate::import::Call;
use crate::ops::attributes::{count, optional_count};
use crate::ops::axes::{along, check_shape, dims};
use crate::ops::indexing::{from_start, pick};
use crate::ops::numbers::{Numbers, of_floats, ramp, widen};
use crate::{Error, Result};

/// The samples along one axis of every bin. Each value broadcasts to `[box, row, column]`.
struct Lattice {
    /// Where each bin begins.
    starts: Value,
    spacing: Value,
    count: Value,
    /// The first sample that may lie in the image, and how many from there may.
    first: Value,
    visited: Value,
    /// The image's extent.
    extent: f64,
}

pub fn align(b: &mut Builder, call: &mut Call) -> Result<Value> {
    ensure!(
        call.choice("mode", &[("avg", true), ("max", false)])?,
        "in mode \"max\", the specification takes the greatest interpolated sample, and runtimes \
         the greatest weighted pixel\n  help: export with mode \"avg\""
    );
    of_floats(b, call.input(0)?, |b, x| {
        let [_, channels, height, width] = dims(b, x, "images")?;
        let [boxes] = dims(b, call.input(2)?, "batch indices")?;
        check_shape(b, call.input(1)?, &[boxes, 4], "boxes")?;
        let image = call.input(2)?;
        let image = from_start(b, call, image, x, 0)?;
        let image = along(b, image, 0, 3)?;
        let rows = count(call, "output_height", Some(1))?;
        let points = [boxes, rows, count(call, "output_width", Some(1))?];
        let ratio = optional_count(call, "sampling_ratio")?;
        let down = Lattice::new(b, call, 1, points[1], height, ratio)?;
        let across = Lattice::new(b, call, 2, points[2], width, ratio)?;
        let sampler = Sampler::new(b, x, Filter::Linear, Outside::Edge)?;

        // A step adds one sample to every bin. The carries are its number and the sums.
        let add_sample = |b: &mut Builder, carries: &[Value]| -> Result<Vec<Value>> {
            let step = b.convert(carries[0], b.dtype(x))?;
            let columns = b.with(Max, across.visited, 1.0)?;
            let column = b.binary(Rem, step, columns)?;
            let whole_rows = b.sub(step, column)?;
            let row = b.div(whole_rows, columns)?;
            let row = b.unary(Round, row)?;
            let ((y, has_y), (x, has_x)) = (down.sample(b, row)?, across.sample(b, column)?);
            let counts = b.binary(And, has_y, has_x)?;
            let counts = insert_axis(b, counts, 3)?;
            let samples = sampler.read(b, &points, image, &[y, x])?;
            let samples = b.zero_unless(counts, samples)?;
            Ok(vec![b.with(Add, carries[0], 1.0)?, b.add(carries[1], samples)?])
        };
        let zeros =
            b.full(TensorType::new(b.dtype(x), [&points[..], &[channels]].concat()), 0.0)?;
        let first = [b.scalar(DType::I32, 0.0), zeros];
        let last = if let Some(ratio) = ratio {
            let body = |b: &mut Builder, carries: &[Value], _: &[Value]| {
                Ok::<_, Error>(ScanOutputs { carries: add_sample(b, carries)?, per_step: vec![] })
            };
            b.try_scan(ratio * ratio, Direction::Forward, &first, &[], body)?.carries
        } else {
            let steps = b.mul(down.visited, across.visited)?;
            let steps = b.convert(steps, DType::I32)?;
            let most = b.reduce(ReduceOp::Max, steps, &[0, 1, 2])?;
            b.try_while(&first, |b, carries| Ok(b.compare(Lt, carries[0], most)?), add_sample)?
        };
        let samples = b.mul(down.count, across.count)?;
        let samples = b.with(Max, samples, 1.0)?;
        let (sums, samples) = (b.move_axis(last[1], 3, 1)?, insert_axis(b, samples, 1)?);
        Ok(b.div(sums, samples)?)
    })
}

impl Lattice {
    /// The lattice along `axis` of `[box, row, column]`. Without a ratio it is as fine as the pixels.
    fn new(
        b: &mut Builder,
        call: &mut Call,
        axis: usize,
        bins: usize,
        extent: usize,
        ratio: Option<usize>,
    ) -> Result<Lattice> {
        let modes = [("half_pixel", true), ("output_half_pixel", false)];
        let is_centred =
            call.opset() >= 16 && call.choice("coordinate_transformation_mode", &modes)?;
        let boxes = widen(b, call.input(1)?)?;
        let to_pixels =
            [if is_centred { -0.5 } else { 0.0 }, call.attribute("spatial_scale", 1.0)?];
        let corners = b.polynomial(boxes, &to_pixels)?;
        let (low, high) = (at_index(b, corners, 1, 2 - axis)?, at_index(b, corners, 1, 4 - axis)?);
        let (low, high) = (along(b, low, 0, 3)?, along(b, high, 0, 3)?);
        let size = b.sub(high, low)?;
        let size = if is_centred { size } else { b.with(Max, size, 1.0)? };
        let bin = b.with(Div, size, bins as f64)?;
        let numbers = ramp(b, b.dtype(bin), bins, 0.0, 1.0)?;
        let numbers = along(b, numbers, axis, 3)?;
        let offsets = b.mul(numbers, bin)?;
        let (starts, extent) = (b.add(low, offsets)?, extent as f64);

        let count = match ratio {
            Some(ratio) => b.full(b.ty(bin).clone(), ratio as f64)?,
            None => {
                let pixels = b.unary(Ceil, bin)?;
                b.with(Max, pixels, 0.0)?
            }
        };
        let divisor = b.with(Max, count, 1.0)?;
        let spacing = b.div(bin, divisor)?;
        let (mut first, mut visited) = (b.like(bin, 0.0), count);
        if ratio.is_none() {
            // Samples are over half a pixel apart, so the image bounds the work for any box.
            let lead = b.polynomial(starts, &[-2.0, -1.0])?;
            let pitch = b.with(Max, spacing, 0.5)?;
            let skipped = b.div(lead, pitch)?;
            let skipped = b.unary(Floor, skipped)?;
            first = b.with(Max, skipped, 0.0)?;
            visited = b.with(Min, count, 2.0 * extent + 8.0)?;
        }
        Ok(Lattice { starts, spacing, count, first, visited, extent })
    }

    /// The coordinate of each bin's sample with this number, and whether it adds to the bin.
    fn sample(&self, b: &mut Builder, number: Value) -> Result<(Value, Value)> {
        let number = b.add(self.first, number)?;
        let middle = b.with(Add, number, 0.5)?;
        let offset = b.mul(middle, self.spacing)?;
        let coordinate = b.add(self.starts, offset)?;
        let (is_after, is_before) =
            (b.test(Ge, coordinate, -1.0)?, b.test(Le, coordinate, self.extent)?);
        let (is_inside, exists) =
            (b.binary(And, is_after, is_before)?, b.compare(Lt, number, self.count)?);
        Ok((coordinate, b.binary(And, is_inside, exists)?))
    }
}

pub fn max_pool(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let shape: &[i64] = call.required("pooled_shape")?;
    let &[rows @ 1..=i64::MAX, columns @ 1..=i64::MAX] = shape else {
        return Err(invalid!("attribute \"pooled_shape\": expected two sizes, found {shape:?}"));
    };
    let scale = call.attribute("spatial_scale", 1.0)?;
    of_floats(b, call.input(0)?, |b, x| {
        let boxes = widen(b, call.input(1)?)?;
        let ([count, _], _) = (dims(b, boxes, "boxes")?, dims::<4>(b, x, "images")?);
        check_shape(b, boxes, &[count, 5], "boxes")?;
        let images = at_index(b, boxes, 1, 0)?;
        let images = b.convert(images, DType::I32)?;
        let corners = b.polynomial(boxes, &[0.5, scale])?;
        let corners = b.unary(Floor, corners)?;
        let pooled =
            b.try_scan(count, Direction::Forward, &[], &[images, corners], |b, _, step| {
                let image = pick(b, call, x, step[0], 0)?;
                let by_row = greatest_in_bins(b, image, step[1], 1, rows as usize)?;
                let greatest = greatest_in_bins(b, by_row, step[1], 2, columns as usize)?;
                let is_empty = b.test(Eq, greatest, f64::NEG_INFINITY)?;
                let zero = b.like(x, 0.0);
                let per_step = vec![b.select(is_empty, zero, greatest)?];
                Ok::<_, Error>(ScanOutputs { carries: vec![], per_step })
            })?;
        Ok(pooled.per_step[0])
    })
}

/// Pools one axis of `x[channel, row, column]` over the bins of `[image, left, top, right, bottom]`.
fn greatest_in_bins(
    b: &mut Builder,
    x: Value,
    corners: Value,
    axis: usize,
    bins: usize,
) -> Result<Value> {
    let (low, high) = (at_index(b, corners, 0, 3 - axis)?, at_index(b, corners, 0, 5 - axis)?);
    let gap = b.sub(high, low)?;
    let gap = b.with(Max, gap, 0.0)?;
    let size = b.with(Add, gap, 1.0)?;
    let bin = b.with(Div, size, bins as f64)?;
    let mut edges = |first: f64| -> Result<Value> {
        let numbers = ramp(b, b.dtype(x), bins, first, 1.0)?;
        let edges = b.mul(numbers, bin)?;
        along(b, edges, axis, 4)
    };
    let (starts, ends) = (edges(0.0)?, edges(1.0)?);
    let pixels = ramp(b, b.dtype(x), b.shape(x)[axis], 0.0, 1.0)?;
    let pixels = b.sub(pixels, low)?;
    let pixels = along(b, pixels, axis + 1, 4)?;
    let next = b.with(Add, pixels, 1.0)?;
    let (is_after, is_before) = (b.compare(Gt, next, starts)?, b.compare(Lt, pixels, ends)?);
    let (is_inside, least) = (b.binary(And, is_after, is_before)?, b.like(x, f64::NEG_INFINITY));
    let for_each_bin = insert_axis(b, x, axis)?;
    let candidates = b.select(is_inside, for_each_bin, least)?;
    Ok(b.reduce(ReduceOp::Max, candidates, &[axis + 1])?)
}
