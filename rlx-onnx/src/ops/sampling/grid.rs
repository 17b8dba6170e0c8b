//! GridSample and AffineGrid, whose coordinates go from -1 to 1 and name the last axis first.

use rlx_functions::layout::{at_index, insert_axis};
use rlx_ir::{AxisPair, Builder, DType, TensorType, Value};

use super::{Filter, Outside, Sampler, blending_type};
use crate::Result;
use crate::error::ensure;
use crate::file::extents;
use crate::import::Call;
use crate::ops::axes::{check_shape, with_extent};
use crate::ops::numbers::{Numbers, of_floats, table, widen};
use crate::ops::window::{LEADING_AXES, spatial_axes};

pub fn sample(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, grid) = (call.input(0)?, widen(b, call.input(1)?)?);
    let (ty, grid_type) = (b.ty(x).clone(), b.ty(grid).clone());
    let (axes, last) = (spatial_axes(&ty)?, ty.rank() - 1);
    ensure!(
        grid_type.rank() == ty.rank()
            && grid_type.shape[0] == ty.shape[0]
            && grid_type.shape[last] == axes.len(),
        "expected a grid of points for each image of {ty}, found {grid_type}"
    );
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let (filter, margin) = (call.choice("mode", &filters)?, margin(call)?);
    let outsides = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Edge),
        ("reflection", Outside::Mirror(margin)),
    ];
    let blended =
        if filter == Filter::Nearest { x } else { b.convert(x, blending_type(ty.dtype))? };
    let sampler = Sampler::new(b, blended, filter, call.choice("padding_mode", &outsides)?)?;

    let in_pixels = |axis: usize| {
        let normalized = at_index(b, grid, last, last - axis)?;
        let from_edge = b.polynomial(normalized, &[1.0, 1.0])?;
        let width = ty.shape[axis] as f64 - 1.0 + 2.0 * margin;
        b.polynomial(from_edge, &[-margin, width / 2.0])
    };
    let coordinates = axes.into_iter().map(in_pixels).collect::<Result<Vec<_>>>()?;
    let points = &grid_type.shape[..last];
    let image = b.iota(TensorType::new(DType::I32, points), 0)?;
    let samples = sampler.read(b, points, image, &coordinates)?;
    let samples = b.move_axis(samples, last, 1)?;
    Ok(b.convert(samples, ty.dtype)?)
}

pub fn affine(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let size = extents(&call.known_ints(b, 1, "the size")?, "the size")?;
    ensure!(matches!(size.len(), 4 | 5), "expected the size of images or volumes, found {size:?}");
    let (spatial, margin) = (&size[LEADING_AXES..], margin(call)?);
    let rank = spatial.len();
    of_floats(b, call.input(0)?, |b, theta| {
        check_shape(b, theta, &[size[0], rank, rank + 1], "matrices")?;
        let mut columns = Vec::new();
        for (axis, &extent) in spatial.iter().enumerate().rev() {
            let width = (extent as f64 - 1.0 + 2.0 * margin).max(1.0);
            let shape = with_extent(&vec![1; rank], axis, extent);
            let centre = |pixel| 2.0 * (pixel as f64 + margin) / width - 1.0;
            let centres = table(b, b.dtype(theta), &shape, centre)?;
            let centres = b.broadcast_to(centres, spatial)?;
            columns.push(insert_axis(b, centres, rank)?);
        }
        columns.push(b.full(b.ty(columns[0]).clone(), 1.0)?);
        let points = b.concat(&columns, rank)?;
        let moved = b.dot(theta, points, &[], &[AxisPair { left: 2, right: rank }])?;
        Ok(b.move_axis(moved, 1, rank + 1)?)
    })
}

/// How far -1 and 1 lie beyond the centres of the outermost pixels.
fn margin(call: &mut Call) -> Result<f64> {
    Ok(if call.flag("align_corners", false)? { 0.0 } else { 0.5 })
}
