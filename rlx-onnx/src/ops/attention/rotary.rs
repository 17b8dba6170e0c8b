//! Rotary position embeddings: each pair of a head's elements turns by its position's angle.

use rlx_functions::layout::insert_axis;
use rlx_ir::{Builder, Value};

use super::{join_heads, split_heads};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::{count, optional_count};
use crate::ops::axes::{dims, split_axis};
use crate::ops::indexing::pick;
use crate::ops::layout::merge_axes;
use crate::ops::numbers::of_floats;

/// The angles, as `[batch, position, pair]` or with a batch of 1.
pub struct Rotation {
    pub cosines: Value,
    pub sines: Value,
    /// Whether a pair is two neighbours, and not one element from each half.
    pub is_interleaved: bool,
}

impl Rotation {
    /// Takes the angles as tables with a row for each position, and picks these rows.
    pub fn at(self, b: &mut Builder, call: &mut Call, positions: Value) -> Result<Rotation> {
        let mut rows = |table| {
            dims::<2>(b, table, "a table of angles")?;
            pick(b, call, table, positions, 0)
        };
        Ok(Rotation { cosines: rows(self.cosines)?, sines: rows(self.sines)?, ..self })
    }

    /// Turns the first elements of each head of `x[batch, head, position, width]`.
    pub fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let [batch, heads, length, width] = dims(b, x, "heads")?;
        let [_, _, pairs] = dims(b, self.cosines, "cosines")?;
        ensure!(
            b.ty(self.sines) == b.ty(self.cosines) && (1..=width / 2).contains(&pairs),
            "expected cosines and sines for pairs among {width} elements, found {} and {}",
            b.ty(self.cosines),
            b.ty(self.sines)
        );
        of_floats(b, x, |b, x| {
            let mut for_each_head = |angles| -> Result<Value> {
                let angles = b.convert(angles, b.dtype(x))?;
                let angles = b.broadcast(angles, &[batch, heads, length, pairs], &[0, 2, 3])?;
                Ok(insert_axis(b, angles, 3 + usize::from(self.is_interleaved))?)
            };
            let (cosines, sines) = (for_each_head(self.cosines)?, for_each_head(self.sines)?);
            let (outer, axis) = if self.is_interleaved { (pairs, 4) } else { (2, 3) };
            let turning = b.slice_axis(x, 3, 0..2 * pairs)?;
            let paired = split_axis(b, turning, 3, outer)?;
            let (real, imaginary) =
                (b.slice_axis(paired, axis, 0..1)?, b.slice_axis(paired, axis, 1..2)?);
            let (kept, lost) = (b.mul(cosines, real)?, b.mul(sines, imaginary)?);
            let turned_real = b.sub(kept, lost)?;
            let (kept, gained) = (b.mul(cosines, imaginary)?, b.mul(sines, real)?);
            let turned_imaginary = b.add(kept, gained)?;
            let turned = b.concat(&[turned_real, turned_imaginary], axis)?;
            let mut parts = vec![merge_axes(b, turned, 3)?];
            if 2 * pairs < width {
                parts.push(b.slice_axis(x, 3, 2 * pairs..width)?);
            }
            Ok(b.concat(&parts, 3)?)
        })
    }

    /// As [`Rotation::apply`], for the first input of a node, whose `heads` may be packed.
    pub fn apply_to_input(&self, b: &mut Builder, call: &mut Call, heads: usize) -> Result<Value> {
        let x = call.input(0)?;
        let is_packed = b.ty(x).rank() == 3;
        let x = if is_packed { split_heads(b, x, heads)? } else { x };
        let y = self.apply(b, x)?;
        let turning = optional_count(call, "rotary_embedding_dim")?.unwrap_or(b.shape(x)[3]);
        ensure!(
            turning == 2 * b.shape(self.cosines)[2],
            "expected an angle for each pair of {turning} elements, found {}",
            b.ty(self.cosines)
        );
        if is_packed { join_heads(b, y) } else { Ok(y) }
    }
}

pub fn embedding(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, cosines, sines] = call.inputs()?;
    let mut rotation =
        Rotation { cosines, sines, is_interleaved: call.flag("interleaved", false)? };
    if let Some(positions) = call.optional_input(3) {
        rotation = rotation.at(b, call, positions)?;
    }
    call.irrelevant("num_heads");
    let heads = if b.ty(x).rank() == 3 { count(call, "num_heads", None)? } else { 1 };
    rotation.apply_to_input(b, call, heads)
}
