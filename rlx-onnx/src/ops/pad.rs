//! Pad, in all four modes. A border that repeats the tensor is built from views of it.

use rlx_ir::{Builder, Padding, Value};

use super::axes::{self, with_extent};
use super::layout::repeat_axis;
use super::numbers::{Numbers, as_scalar};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// How a border continues the tensor.
#[derive(Clone, Copy)]
enum Border {
    Edge,
    Reflect,
    Wrap,
}

pub fn pad(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let rank = b.ty(x).rank();
    let pads = call.required_list(b, "pads", 1)?;
    let axes = match call.listed(b, "axes", 3)? {
        Some(named) => axes::distinct(&named, rank)?,
        None => (0..rank).collect(),
    };
    ensure!(pads.len() == 2 * axes.len(), "expected {} pads, found {pads:?}", 2 * axes.len());

    let fill = match call.optional_input(2) {
        Some(fill) => as_scalar(b, fill, "the constant value")?,
        None => b.like(x, call.attribute("value", 0.0)?),
    };
    let modes = [
        ("constant", None),
        ("edge", Some(Border::Edge)),
        ("reflect", Some(Border::Reflect)),
        ("wrap", Some(Border::Wrap)),
    ];
    let border = call.choice("mode", &modes)?;

    let mut padding = vec![Padding::default(); rank];
    for (entry, &axis) in axes.iter().enumerate() {
        let (mut sides, extent) =
            ([pads[entry], pads[axes.len() + entry]], b.shape(x)[axis] as i64);
        // A crop that goes past the whole axis takes from the constant border on the other side.
        for side in (0..2).filter(|_| border.is_none()) {
            let excess = sides[side].saturating_add(extent).min(0);
            if sides[1 - side].saturating_add(excess) >= 0 {
                sides[side] -= excess;
                sides[1 - side] += excess;
            }
        }
        x = crop(b, x, axis, sides.map(|side| side.min(0).unsigned_abs() as usize))?;
        let [before, after] = sides.map(|side| side.max(0) as usize);
        padding[axis] = Padding { before, after, between: 0 };
    }
    let Some(border) = border else { return Ok(b.pad(x, fill, &padding)?) };
    axes.into_iter().try_fold(x, |x, axis| border.surround(b, x, axis, padding[axis]))
}

fn crop(b: &mut Builder, x: Value, axis: usize, [front, back]: [usize; 2]) -> Result<Value> {
    let extent = b.shape(x)[axis];
    ensure!(
        front.saturating_add(back) <= extent,
        "expected pads that remove at most axis {axis} of {}, found -{front} and -{back}",
        b.ty(x)
    );
    Ok(b.slice_axis(x, axis, front..extent - back)?)
}

impl Border {
    fn surround(self, b: &mut Builder, x: Value, axis: usize, padding: Padding) -> Result<Value> {
        let mut parts = Vec::new();
        if padding.before > 0 {
            let mirrored = b.reverse(x, &[axis])?;
            let border = self.after(b, mirrored, axis, padding.before)?;
            parts.push(b.reverse(border, &[axis])?);
        }
        parts.push(x);
        if padding.after > 0 {
            parts.push(self.after(b, x, axis, padding.after)?);
        }
        Ok(b.concat(&parts, axis)?)
    }

    /// The `length` elements that follow the end of `x` along `axis`.
    fn after(self, b: &mut Builder, x: Value, axis: usize, length: usize) -> Result<Value> {
        let extent = b.shape(x)[axis];
        ensure!(extent > 0, "expected elements to repeat along axis {axis}, found {}", b.ty(x));
        let period = match self {
            Border::Wrap => x,
            Border::Reflect if extent > 1 => {
                let all_but_last = b.slice_axis(x, axis, 0..extent - 1)?;
                let back = b.reverse(all_but_last, &[axis])?;
                let forth = b.slice_axis(x, axis, 1..extent)?;
                if length < extent { back } else { b.concat(&[back, forth], axis)? }
            }
            Border::Edge | Border::Reflect => {
                let last = b.slice_axis(x, axis, extent - 1..extent)?;
                let shape = with_extent(b.shape(x), axis, length);
                b.broadcast_to(last, &shape)?
            }
        };
        let copies = length.div_ceil(b.shape(period)[axis]);
        let repeated = repeat_axis(b, period, axis, copies)?;
        Ok(b.slice_axis(repeated, axis, 0..length)?)
    }
}
