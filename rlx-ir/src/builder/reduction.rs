//! Builds reductions and products, and the functions that are made of them.

use super::layout::sorted;
use super::{Builder, common_shape};
use crate::{
    AxisPair, BinaryOp, CompareOp, DType, Op, ReduceOp, Result, TensorType, Value, other_axes,
};

/// The search for an extreme takes a long axis in blocks of this size.
const SEARCH_BLOCK: usize = 512;
/// With fewer blocks, a second pass costs less than the extra steps.
const FEWEST_SEARCH_BLOCKS: usize = 32;

impl Builder {
    /// Combines the elements along `axes`, which may be in any order, and removes those axes.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        self.apply_unless(axes.is_empty(), Op::Reduce { op, axes: sorted(axes) }, &[x])
    }

    /// The general product: see [`Op::Dot`].
    pub fn dot(
        &mut self,
        a: Value,
        b: Value,
        batch: &[AxisPair],
        contract: &[AxisPair],
    ) -> Result<Value> {
        self.apply(Op::Dot { batch: batch.into(), contract: contract.into() }, &[a, b])
    }

    /// The matrix product, by NumPy's rules for vectors and for batches.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let left = self.operand_type("matmul", a)?.clone();
        let right = self.operand_type("matmul", b)?.clone();
        if left.rank() == 0 || right.rank() == 0 {
            let problem = format!("expected operands with axes, found {left} and {right}");
            return Err(self.refusal("matmul", problem));
        }
        if left.rank() == 1 || right.rank() <= 2 {
            let inner = AxisPair { left: left.rank() - 1, right: right.rank().saturating_sub(2) };
            return self.dot(a, b, &[], &[inner]);
        }

        let (left_batch, left_matrix) = left.shape.split_at(left.rank() - 2);
        let (right_batch, right_matrix) = right.shape.split_at(right.rank() - 2);
        let Some(batch_shape) = common_shape([left_batch, right_batch]) else {
            let problem = format!("the batch axes of {left} and {right} do not broadcast");
            return Err(self.refusal("matmul", problem));
        };
        let a = self.broadcast_to(a, &[&batch_shape, left_matrix].concat())?;
        let b = self.broadcast_to(b, &[&batch_shape, right_matrix].concat())?;
        let rank = batch_shape.len();
        let batch: Vec<_> = (0..rank).map(|axis| AxisPair { left: axis, right: axis }).collect();
        self.dot(a, b, &batch, &[AxisPair { left: rank + 1, right: rank }])
    }

    /// `exp(x)` scaled to sum to 1 along `axis`, computed so that it does not overflow.
    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.type_with_axis("softmax", x, axis)?;
        let greatest = self.reduce_and_repeat(ReduceOp::Max, x, axis)?;
        let shifted = self.sub(x, greatest)?;
        let weights = self.exp(shifted)?;
        let total = self.reduce_and_repeat(ReduceOp::Sum, weights, axis)?;
        self.div(weights, total)
    }

    /// The i64 index along `axis` of the first NaN, or else of the first greatest element.
    pub fn argmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.index_of_extreme("argmax", ReduceOp::Max, x, axis)
    }

    /// The i64 index along `axis` of the first NaN, or else of the first least element.
    pub fn argmin(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.index_of_extreme("argmin", ReduceOp::Min, x, axis)
    }

    fn index_of_extreme(
        &mut self,
        name: &'static str,
        op: ReduceOp,
        x: Value,
        axis: usize,
    ) -> Result<Value> {
        let ty = self.type_with_axis(name, x, axis)?.clone();
        let extent = ty.shape[axis];
        if extent == 0 {
            return Err(self.refusal(name, format!("axis {axis} of {ty} is empty")));
        }
        let first = self.first_extreme(op, x, axis)?;
        self.convert(first, DType::I64)
    }

    /// One pass finds the extreme, and another finds its place. On a long axis the first pass finds
    /// the block that holds it, so that the second is short.
    fn first_extreme(&mut self, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
        let ty = self.ty(x).clone();
        let extent = ty.shape[axis];
        // Some devices lack i64, so the search is in i32 where that is enough.
        let index_type = if i32::try_from(extent).is_ok() { DType::I32 } else { DType::I64 };
        if extent >= SEARCH_BLOCK * FEWEST_SEARCH_BLOCKS {
            let rows = self.move_axis(x, axis, ty.rank() - 1)?;
            return self.first_extreme_by_blocks(op, rows, index_type);
        }
        let extreme = self.reduce_and_repeat(op, x, axis)?;
        let mut wins = self.compare(CompareOp::Eq, x, extreme)?;
        if ty.dtype.is_float() {
            let is_nan = self.compare(CompareOp::Ne, x, x)?;
            wins = self.binary(BinaryOp::Or, wins, is_nan)?;
        }
        let indices = self.iota(TensorType::new(index_type, ty.shape), axis)?;
        let past_the_end = self.scalar(index_type, extent as f64);
        let candidates = self.select(wins, indices, past_the_end)?;
        self.reduce(ReduceOp::Min, candidates, &[axis])
    }

    /// Along the last axis. The last block ends with the axis, so it may overlap the one before.
    fn first_extreme_by_blocks(
        &mut self,
        op: ReduceOp,
        x: Value,
        index_type: DType,
    ) -> Result<Value> {
        let mut outer = self.shape(x).to_vec();
        let (extent, last) = (outer.pop().expect("it has an axis"), outer.len());
        let with = |inner: &[usize]| [&outer[..], inner].concat();
        let mut extremes = Vec::new();
        let (last_start, others) = (extent - SEARCH_BLOCK, (extent - 1) / SEARCH_BLOCK);
        for (start, count) in [(0, others), (last_start, 1)] {
            let blocks = self.slice_axis(x, last, start..start + count * SEARCH_BLOCK)?;
            let blocks = self.reshape(blocks, &with(&[count, SEARCH_BLOCK]))?;
            extremes.push(self.reduce(op, blocks, &[last + 1])?);
        }
        let extremes = self.concat(&extremes, last)?;
        let block = self.first_extreme(op, extremes, last)?;
        let block = self.convert(block, index_type)?;
        let [size, last_start] =
            [SEARCH_BLOCK, last_start].map(|n| self.scalar(index_type, n as f64));
        let start = self.mul(block, size)?;
        let start = self.min(start, last_start)?;

        let offsets = self.iota(TensorType::new(index_type, with(&[SEARCH_BLOCK])), last)?;
        let starts = self.reshape(start, &with(&[1]))?;
        let positions = self.add(starts, offsets)?;
        let block = self.apply(Op::Gather { batch: last }, &[x, positions])?;
        let offset = self.first_extreme(op, block, last)?;
        let offset = self.convert(offset, index_type)?;
        self.add(start, offset)
    }

    /// Reduces along `axis`, and repeats the result to the shape of `x`.
    fn reduce_and_repeat(&mut self, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
        let reduced = self.reduce(op, x, &[axis])?;
        let shape = self.shape(x).to_vec();
        self.broadcast(reduced, &shape, &other_axes(shape.len(), &[axis]))
    }
}
