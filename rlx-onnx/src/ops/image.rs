//! The ops that crop images, or trade their pixels for channels.

use rlx_ir::{Builder, Value};

use super::attributes::count;
use super::axes::{self, dims, reframe};
use crate::Result;
use crate::error::ensure;
use crate::file::extents;
use crate::import::Call;

pub fn depth_to_space(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let ([batch, depth, height, width], side) =
        (dims(b, x, "images")?, count(call, "blocksize", None)?);
    let area = side * side;
    ensure!(
        depth.is_multiple_of(area),
        "expected a multiple of {area} channels, found {}",
        b.ty(x)
    );
    let channels = depth / area;
    let ([outer, middle, inner], order) = match has_channels_outermost(call)? {
        true => ([channels, side, side], [0, 1, 4, 2, 5, 3]),
        false => ([side, side, channels], [0, 3, 4, 1, 5, 2]),
    };
    let split = b.reshape(x, &[batch, outer, middle, inner, height, width])?;
    let moved = b.transpose(split, &order)?;
    Ok(b.reshape(moved, &[batch, channels, height * side, width * side])?)
}

pub fn space_to_depth(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let ([batch, channels, height, width], side) =
        (dims(b, x, "images")?, count(call, "blocksize", None)?);
    let fits = height.is_multiple_of(side) && width.is_multiple_of(side);
    ensure!(fits, "expected images of whole blocks of {side} by {side}, found {}", b.ty(x));
    let (rows, columns) = (height / side, width / side);
    let order = if has_channels_outermost(call)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let split = b.reshape(x, &[batch, channels, rows, side, columns, side])?;
    let moved = b.transpose(split, &order)?;
    Ok(b.reshape(moved, &[batch, channels * side * side, rows, columns])?)
}

/// Whether the depth holds each channel's block in turn, and not each pixel's channels.
fn has_channels_outermost(call: &mut Call) -> Result<bool> {
    call.choice("mode", &[("DCR", false), ("CRD", true)])
}

pub fn center_crop_pad(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let rank = b.ty(x).rank();
    let axes = match call.optional("axes")? {
        Some(named) => axes::distinct(named, rank)?,
        None => (0..rank).collect(),
    };
    let sizes = extents(&call.known_ints(b, 1, "the shape")?, "the shape")?;
    ensure!(sizes.len() == axes.len(), "expected {} sizes, found {sizes:?}", axes.len());
    axes.into_iter().zip(sizes).try_fold(x, |x, (axis, size)| {
        let start = (b.shape(x)[axis] as i64 - size as i64) / 2;
        reframe(b, x, axis, start, size)
    })
}
