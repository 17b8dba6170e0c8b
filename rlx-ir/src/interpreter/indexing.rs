//! The ops that move elements to places known only at run time.

use std::cmp::Ordering;

use super::arithmetic;
use super::view::View;
use crate::number::Number;
use crate::{ReduceOp, Result, Tensor, TensorType, other_axes};

pub fn select(condition: &Tensor, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
    let mut result = Tensor::zeros(if_true.ty().clone())?;
    for (position, holds) in condition.numbers().enumerate() {
        let chosen = if holds.is_true() { if_true } else { if_false };
        result.element_mut(position).copy_from_slice(chosen.element(position));
    }
    Ok(result)
}

pub fn dynamic_slice(x: &Tensor, starts: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    block(x, starts, shape).read(x)
}

pub fn dynamic_update(x: &Tensor, update: &Tensor, starts: &[Tensor]) -> Tensor {
    let mut result = x.clone();
    block(x, starts, update.shape()).write(&mut result, update);
    result
}

fn block(x: &Tensor, starts: &[Tensor], shape: &[usize]) -> View {
    View::whole(x.shape()).sliced(starts.iter().enumerate().map(|(axis, start)| {
        let last_start = x.shape()[axis] - shape[axis];
        let start = index_at(start, 0).clamp(0, last_start as i128) as usize;
        (start..start + shape[axis]).into()
    }))
}

pub fn gather(x: &Tensor, indices: &[Tensor], batch: usize, ty: TensorType) -> Result<Tensor> {
    let mut result = Tensor::zeros(ty)?;
    for position in 0..result.ty().elements() {
        let source = locate(x, indices, batch, position).nearest;
        result.element_mut(position).copy_from_slice(x.element(source));
    }
    Ok(result)
}

pub fn scatter(
    x: &Tensor,
    updates: &Tensor,
    indices: &[Tensor],
    batch: usize,
    combine: Option<ReduceOp>,
) -> Tensor {
    let mut result = x.clone();
    for position in 0..updates.ty().elements() {
        let Place { nearest: target, in_range: true } = locate(x, indices, batch, position) else {
            continue;
        };
        match combine {
            None => result.element_mut(target).copy_from_slice(updates.element(position)),
            Some(op) => {
                arithmetic::binary(op.binary(), result.number(target), updates.number(position))
                    .write(x.dtype(), result.element_mut(target))
            }
        }
    }
    result
}

/// Where some indices point in a tensor.
struct Place {
    /// The position that they give once each is clamped to its axis.
    nearest: usize,
    in_range: bool,
}

/// The place in `x`, which is not empty, for one element of a gather's result or a scatter's updates.
fn locate(x: &Tensor, indices: &[Tensor], batch: usize, position: usize) -> Place {
    let (indexed_shape, slice_shape) = x.shape()[batch..].split_at(indices.len());
    let slice_len: usize = slice_shape.iter().product();
    let indices_per_batch: usize = indices[0].shape()[batch..].iter().product();
    let which = position / slice_len;

    let (mut slice, mut in_range) = (which / indices_per_batch, true);
    for (indices, &extent) in indices.iter().zip(indexed_shape) {
        let index = index_at(indices, which);
        let clamped = index.clamp(0, extent as i128 - 1);
        in_range &= index == clamped;
        slice = slice * extent + clamped as usize;
    }
    Place { nearest: slice * slice_len + position % slice_len, in_range }
}

fn index_at(indices: &Tensor, position: usize) -> i128 {
    indices.number(position).to_integer(indices.dtype())
}

pub fn sort(operands: &[Tensor], axis: usize, descending: bool) -> Vec<Tensor> {
    let keys = &operands[0];
    let whole = View::whole(keys.shape());
    let line: Vec<usize> = whole.along(&[axis]).positions().collect();
    let mut results = operands.to_vec();
    for start in whole.along(&other_axes(keys.ty().rank(), &[axis])).positions() {
        let mut order = line.clone();
        order.sort_by(|a, b| {
            let ascending = key_order(keys.number(start + a), keys.number(start + b));
            if descending { ascending.reverse() } else { ascending }
        });
        for (result, operand) in results.iter_mut().zip(operands) {
            for (to, from) in line.iter().zip(&order) {
                result.element_mut(start + to).copy_from_slice(operand.element(start + from));
            }
        }
    }
    results
}

fn key_order(a: Number, b: Number) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}
