//! Builds the ops that move elements without changing them.

use std::ops::Range;

use super::Builder;
use crate::infer::{at_axes, check_axis, check_one_per_axis};
use crate::{Op, Padding, Result, SliceRange, TensorType, Value};

impl Builder {
    /// Repeats `x` to fill `shape`, by NumPy's rules.
    pub fn broadcast_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let ty = self.operand_type("broadcast", x)?;
        if ty.shape == shape {
            return Ok(x);
        }
        let mut extents = ty.shape.iter().rev().zip(shape.iter().rev());
        if ty.rank() > shape.len() || extents.any(|(&from, &to)| from != to && from != 1) {
            let problem =
                format!("{ty} does not broadcast to {}", TensorType::new(ty.dtype, shape));
            return Err(self.refusal("broadcast", problem));
        }
        let axes: Vec<usize> = (shape.len() - ty.rank()..shape.len()).collect();
        self.broadcast(x, shape, &axes)
    }

    /// Makes axis `i` of `x` axis `axes[i]` of `shape`, and repeats it along the others. `axes`
    /// ascends. Unlike in [`Op::Broadcast`], an axis of extent 1 may stretch.
    pub fn broadcast(&mut self, x: Value, shape: &[usize], axes: &[usize]) -> Result<Value> {
        let ty = self.operand_type("broadcast", x)?;
        self.placed("broadcast", check_one_per_axis("target axis", ty, axes.len()))?;
        let stretches =
            |axis: usize| ty.shape[axis] == 1 && shape.get(axes[axis]).is_some_and(|&to| to != 1);
        let kept: Vec<usize> = (0..ty.rank()).filter(|&axis| !stretches(axis)).collect();
        let squeezed = self.reshape(x, &at_axes(&ty.shape, &kept))?;
        let op = Op::Broadcast { shape: shape.into(), axes: at_axes(axes, &kept) };
        self.apply_unless(kept.len() == shape.len(), op, &[squeezed])
    }

    /// The same elements in the same order, in another shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let is_identity = self.operand_type("reshape", x)?.shape == shape;
        self.apply_unless(is_identity, Op::Reshape { shape: shape.into() }, &[x])
    }

    /// Axis `i` of the result is axis `permutation[i]` of `x`.
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        let op = Op::Transpose { permutation: permutation.into() };
        self.apply_unless(permutation.is_sorted(), op, &[x])
    }

    /// Makes axis `from` axis `to`, and keeps the others in their order.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let rank = self.type_with_axis("transpose", x, from.max(to))?.rank();
        let mut permutation: Vec<usize> = (0..rank).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    /// One range of each axis.
    pub fn slice(&mut self, x: Value, ranges: &[SliceRange]) -> Result<Value> {
        let shape = &self.operand_type("slice", x)?.shape;
        let is_identity = ranges.iter().map(|range| &range.len).eq(shape);
        // A step that is never taken may be of any size.
        let plain = |&range: &SliceRange| match range.len {
            0 | 1 => SliceRange { step: range.step.min(1), ..range },
            _ => range,
        };
        self.apply_unless(
            is_identity,
            Op::Slice { ranges: ranges.iter().map(plain).collect() },
            &[x],
        )
    }

    /// A range of one axis, and the whole of the others.
    pub fn slice_axis(&mut self, x: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        let shape = &self.type_with_axis("slice", x, axis)?.shape;
        let mut ranges: Vec<SliceRange> = shape.iter().map(|&extent| (0..extent).into()).collect();
        ranges[axis] = range.into();
        self.slice(x, &ranges)
    }

    /// Reverses each of `axes`, which may be in any order.
    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let shape = &self.operand_type("reverse", x)?.shape;
        let is_identity = axes.iter().all(|&axis| matches!(shape.get(axis), Some(0 | 1)));
        self.apply_unless(is_identity, Op::Reverse { axes: sorted(axes) }, &[x])
    }

    /// Surrounds `x` with copies of the scalar `fill`.
    pub fn pad(&mut self, x: Value, fill: Value, padding: &[Padding]) -> Result<Value> {
        let is_identity = padding.iter().all(|padding| *padding == Padding::default());
        self.apply_unless(is_identity, Op::Pad { padding: padding.into() }, &[x, fill])
    }

    /// Joins `parts` along an axis that they have.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.apply_unless(parts.len() == 1, Op::Concat { axis }, parts)
    }

    /// The block of `shape` at `starts`: one integer scalar for each axis, clamped so that it fits.
    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], shape: &[usize]) -> Result<Value> {
        let is_identity = self.operand_type("dynamic_slice", x)?.shape == shape;
        let op = Op::DynamicSlice { shape: shape.into() };
        self.apply_unless(is_identity, op, &[&[x], starts].concat())
    }

    /// `x` with the block at `starts` replaced. The starts are clamped so that it fits.
    pub fn dynamic_update(&mut self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        let is_identity = self.operand_type("dynamic_update", update)?.elements() == 0;
        self.apply_unless(is_identity, Op::DynamicUpdate, &[&[x, update], starts].concat())
    }

    /// Replaces `axis` with the axes of `indices`, as NumPy's `take` does. Indices are clamped to
    /// the axis, so a negative one reads index 0.
    pub fn take(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        let leading = &self.type_with_axis("take", x, axis)?.shape[..axis];
        let shape = [leading, &self.operand_type("take", indices)?.shape].concat();
        let indices = self.broadcast_to(indices, &shape)?;
        self.apply(Op::Gather { batch: axis }, &[x, indices])
    }

    pub(super) fn type_with_axis(
        &self,
        op: &'static str,
        x: Value,
        axis: usize,
    ) -> Result<&TensorType> {
        let ty = self.operand_type(op, x)?;
        self.placed(op, check_axis(ty, axis)).map(|()| ty)
    }
}

pub(super) fn sorted(axes: &[usize]) -> Vec<usize> {
    let mut axes = axes.to_vec();
    axes.sort_unstable();
    axes
}
