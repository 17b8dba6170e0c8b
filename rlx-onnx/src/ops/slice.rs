//! Slice: a view where the bounds are known, and a window of fixed length where they move.

use rlx_functions::layout::at_index;
use rlx_ir::{Builder, DType, SliceRange, Value};

use super::axes::{self};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::{Affine, Call};

pub fn slice(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let (starts, ends) = (bounds(b, call, "starts", 1)?, bounds(b, call, "ends", 2)?);
    let count = starts.len();
    let named = call.listed(b, "axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = call.listed(b, "steps", 4)?.unwrap_or_else(|| vec![1; count]);
    let counts = [count, ends.len(), named.len(), steps.len()];
    ensure!(
        counts == [count; 4],
        "expected as many starts, ends, axes and steps, found {counts:?}"
    );

    let mut ranges: Vec<SliceRange> = b.shape(x).iter().map(|&extent| (0..extent).into()).collect();
    let mut reversed = Vec::new();
    for (entry, axis) in axes::distinct(&named, ranges.len())?.into_iter().enumerate() {
        let (start, end, step) = (&starts[entry], &ends[entry], steps[entry]);
        ensure!(step != 0, "expected steps that are not 0, found {steps:?}");
        ranges[axis] = match (start.as_constant(), end.as_constant()) {
            (Some(start), Some(end)) => forward_range(start, end, step, ranges[axis].len),
            _ => {
                let length = window_length(start, end, step)?;
                let windows = &mut call.importer.windows;
                windows.open(call.node.name.clone(), start.clone(), length, ranges[axis].len);
                let start = at_index(b, call.input(1)?, 0, entry)?;
                x = window(b, x, axis, start, length)?;
                forward_range(0, i64::MAX, step, length)
            }
        };
        if step < 0 {
            reversed.push(axis);
        }
    }
    let x = b.reverse(x, &reversed)?;
    Ok(b.slice(x, &ranges)?)
}

/// The starts or the ends, which are an attribute before opset 10.
fn bounds(
    b: &Builder,
    call: &mut Call,
    name: &'static str,
    position: usize,
) -> Result<Vec<Affine>> {
    let Some(value) = call.optional_input(position) else {
        return Ok(call.required::<&[i64]>(name)?.iter().map(|&bound| bound.into()).collect());
    };
    let (ty, sliced) = (b.ty(value), b.ty(call.input(0)?));
    ensure!(
        ty.dtype.is_integer() && ty.rank() == 1 && ty.elements() <= sliced.rank(),
        "expected at most one integer for each axis of {sliced} as the {name}, found {ty}"
    );
    (0..ty.elements()).map(|entry| Affine::of(b, &mut call.importer.known, value, entry)).collect()
}

/// The indices of `start:end:step`. For a negative step they are those of the reversed axis.
fn forward_range(start: i64, end: i64, step: i64, extent: usize) -> SliceRange {
    let extent = extent as i64;
    let wrap = |bound: i64| if bound < 0 { bound + extent } else { bound };
    let (start, end) = if step > 0 {
        (wrap(start).clamp(0, extent), wrap(end).clamp(0, extent))
    } else {
        let last = extent - 1;
        (last - wrap(start).max(0).min(last), last - wrap(end).clamp(-1, last))
    };
    let step = step.unsigned_abs() as usize;
    let len = ((end - start).max(0) as usize).div_ceil(step);
    SliceRange { start: if len == 0 { 0 } else { start as usize }, len, step }
}

fn window_length(start: &Affine, end: &Affine, step: i64) -> Result<usize> {
    let length = end.plus(-1, start).and_then(|length| length.as_constant());
    let length = length.filter(|_| step > 0).and_then(|length| usize::try_from(length).ok());
    length.ok_or_else(|| {
        invalid!(
            "shapes are static, so a slice's length must be known before the run, but its bounds \
             change from step to step of a loop, or depend on data\n  \
             help: write the end as the start plus a constant, and use a positive step"
        )
    })
}

/// `length` elements along `axis` from the scalar `start`, and the whole of the other axes.
pub fn window(
    b: &mut Builder,
    x: Value,
    axis: usize,
    start: Value,
    length: usize,
) -> Result<Value> {
    let shape = axes::with_extent(b.shape(x), axis, length);
    let mut starts = vec![b.scalar(DType::I32, 0.0); shape.len()];
    starts[axis] = start;
    Ok(b.dynamic_slice(x, &starts, &shape)?)
}
