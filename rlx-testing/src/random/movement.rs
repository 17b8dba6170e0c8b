//! Adds random ops that move elements.

use rand::Rng;
use rand::seq::SliceRandom;
use rlx_ir::{Builder, Op, Padding, ReduceOp, Result, SliceRange, TensorType};

use super::operands::Need;
use super::{Generator, Item};

/// The rank past which a value gets no more axes.
const MAX_RANK: usize = 4;

impl Generator {
    pub(super) fn view(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let (shape, rank) = (&x.ty.shape, x.ty.rank());
        let op = match self.rng.random_range(0..5) {
            0 if rank < MAX_RANK => {
                let (new_axis, mut shape) = (self.rng.random_range(0..=rank), shape.clone());
                shape.insert(new_axis, self.extent_for(x.ty.elements()));
                Op::Broadcast { shape, axes: (0..=rank).filter(|&axis| axis != new_axis).collect() }
            }
            0 | 1 => Op::Reshape { shape: self.regrouped(shape) },
            2 => Op::Transpose { permutation: self.permutation(rank) },
            3 => Op::Slice { ranges: shape.iter().map(|&extent| self.range(extent)).collect() },
            _ => Op::Reverse { axes: self.some_axes(rank) },
        };
        self.emit(b, op, &[&x], x.accuracy)
    }

    pub(super) fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut permutation: Vec<usize> = (0..rank).collect();
        permutation.shuffle(&mut self.rng);
        permutation
    }

    /// A shape with as many elements: two axes merged, one split, or the extents in another order.
    fn regrouped(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut shape = shape.to_vec();
        let axis = self.rng.random_range(0..shape.len());
        let extent = shape[axis];
        if axis > 0 && self.chance(0.5) {
            shape[axis - 1] *= shape.remove(axis);
        } else if shape.len() < MAX_RANK && self.chance(0.6) {
            let divisors: Vec<usize> =
                (1..=extent.max(1)).filter(|&n| extent.is_multiple_of(n)).collect();
            let divisor = self.choose(&divisors);
            shape.splice(axis..=axis, [divisor, extent / divisor]);
        } else {
            shape.shuffle(&mut self.rng);
        }
        shape
    }

    fn range(&mut self, extent: usize) -> SliceRange {
        if extent == 0 || self.chance(0.4) {
            return (0..extent).into();
        }
        let (start, step) = (self.rng.random_range(0..=extent / 2), self.choose(&[1, 1, 1, 2, 3]));
        SliceRange { start, len: self.rng.random_range(1..=(extent - start).div_ceil(step)), step }
    }

    pub(super) fn pad(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let fill = self.of_type(b, &TensorType::new(x.ty.dtype, []), Need::Close)?;
        let mut padding = vec![Padding::default(); x.ty.rank()];
        for _ in 0..2 {
            let (before, after) = (self.rng.random_range(0..3), self.rng.random_range(0..3));
            let between = self.chance(0.2).into();
            padding[self.rng.random_range(0..x.ty.rank())] = Padding { before, after, between };
        }
        self.emit(b, Op::Pad { padding }, &[&x, &fill], x.accuracy.either(fill.accuracy))
    }

    pub(super) fn concat(&mut self, b: &mut Builder) -> Result<()> {
        let mut parts = vec![self.any_with_axes(b, Need::Close)?];
        let (mut ty, mut accuracy) = (parts[0].ty.clone(), parts[0].accuracy);
        let axis = self.rng.random_range(0..ty.rank());
        for _ in 0..self.rng.random_range(1..3) {
            ty.shape[axis] = self.choose(&[ty.shape[axis], 1, 2]);
            let part = self.of_type(b, &ty, Need::Close)?;
            accuracy = accuracy.either(part.accuracy);
            parts.push(part);
        }
        parts.shuffle(&mut self.rng);
        self.emit(b, Op::Concat { axis }, &parts.iter().collect::<Vec<_>>(), accuracy)
    }

    /// A dynamic slice or a dynamic update.
    pub(super) fn dynamic_block(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let shape: Vec<usize> = x.ty.shape.iter().map(|&extent| self.range(extent).len).collect();
        let starts = x.ty.shape.iter().map(|&extent| self.indices(b, &[], extent));
        let starts = starts.collect::<Result<Vec<Item>>>()?;
        if self.chance(0.5) {
            return self.emit(
                b,
                Op::DynamicSlice { shape },
                &followed_by(&[&x], &starts),
                x.accuracy,
            );
        }
        let update = self.of_type(b, &TensorType::new(x.ty.dtype, shape), Need::Close)?;
        let accuracy = x.accuracy.either(update.accuracy);
        self.emit(b, Op::DynamicUpdate, &followed_by(&[&x, &update], &starts), accuracy)
    }

    pub(super) fn gather_or_scatter(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let (dtype, shape) = (x.ty.dtype, &x.ty.shape);
        let batch = self.rng.random_range(0..shape.len());
        let end = self.rng.random_range(batch + 1..=shape.len());
        let picks = self.extent_for(shape[..batch].iter().chain(&shape[end..]).product());
        let index_shape = [&shape[..batch], &[picks][..usize::from(picks != 1)]].concat();
        let indices = shape[batch..end].iter().map(|&extent| self.indices(b, &index_shape, extent));
        let indices = indices.collect::<Result<Vec<Item>>>()?;
        if x.ty.elements() > 0 && self.chance(0.6) {
            return self.emit(b, Op::Gather { batch }, &followed_by(&[&x], &indices), x.accuracy);
        }

        let ty = TensorType::new(dtype, [&index_shape, &shape[end..]].concat());
        let updates = self.of_type(b, &ty, Need::Close)?;
        let combine = self.chance(0.6).then(|| self.reduction_for(dtype));
        let accuracy = match combine {
            // Each update is rounded as it lands.
            Some(ReduceOp::Sum) => {
                (0..picks).fold(x.accuracy, |sum, _| sum.plus(updates.accuracy).rounded(dtype))
            }
            _ => x.accuracy.either(updates.accuracy),
        };
        self.emit(
            b,
            Op::Scatter { batch, combine },
            &followed_by(&[&x, &updates], &indices),
            accuracy,
        )
    }

    pub(super) fn sort(&mut self, b: &mut Builder) -> Result<()> {
        let keys = self.any_with_axes(b, Need::Exact)?;
        let ty = TensorType::new(self.any_dtype(), keys.ty.shape.clone());
        let payload = self.of_type(b, &ty, Need::Close)?;
        let op =
            Op::Sort { axis: self.rng.random_range(0..ty.rank()), descending: self.chance(0.5) };
        let sorted = b.push(op, &[keys.value, payload.value])?;
        self.offer(b, sorted[0], keys.accuracy)?;
        self.offer(b, sorted[1], payload.accuracy)
    }
}

fn followed_by<'a>(first: &[&'a Item], rest: &'a [Item]) -> Vec<&'a Item> {
    first.iter().copied().chain(rest).collect()
}
