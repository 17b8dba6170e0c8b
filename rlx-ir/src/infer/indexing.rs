//! The types of the ops that move elements to places known only at run time.

use super::{at_least, check_accepts, check_axis, check_one_per_axis, check_type};
use crate::error::ensure;
use crate::{ReduceOp, Result, TensorType};

pub fn dynamic_slice(operands: &[&TensorType], shape: &[usize]) -> Result<TensorType> {
    let ([x], starts) = at_least(operands)?;
    let block = TensorType::new(x.dtype, shape);
    check_block(x, &block, starts)?;
    Ok(block)
}

pub fn dynamic_update(operands: &[&TensorType]) -> Result<TensorType> {
    let ([x, update], starts) = at_least(operands)?;
    check_block(x, update, starts)?;
    Ok(x.clone())
}

fn check_block(x: &TensorType, block: &TensorType, starts: &[&TensorType]) -> Result<()> {
    let same_kind = block.dtype == x.dtype && block.rank() == x.rank();
    let fits = block.shape.iter().zip(&x.shape).all(|(part, whole)| part <= whole);
    ensure!(same_kind && fits, "a block of {block} does not fit in {x}");
    check_one_per_axis("start", x, starts.len())?;
    for start in starts {
        let is_index = start.dtype.is_integer() && start.rank() == 0;
        ensure!(is_index, "expected an integer scalar as a start, found {start}");
    }
    Ok(())
}

pub fn gather(operands: &[&TensorType], batch: usize) -> Result<TensorType> {
    let ([x], indices) = at_least(operands)?;
    let result = indexed(x, indices, batch)?;
    let readable = !x.shape.contains(&0) || result.shape.contains(&0);
    ensure!(readable, "an indexed axis of {x} is empty, so there is nothing to read");
    Ok(result)
}

pub fn scatter(
    operands: &[&TensorType],
    batch: usize,
    combine: Option<ReduceOp>,
) -> Result<TensorType> {
    let ([x, updates], indices) = at_least(operands)?;
    check_type("the updates", &indexed(x, indices, batch)?, updates)?;
    if let Some(op) = combine {
        check_accepts(op.binary(), x)?;
    }
    Ok(x.clone())
}

/// The type of the elements of `x` that `indices` pick.
fn indexed(x: &TensorType, indices: &[&TensorType], batch: usize) -> Result<TensorType> {
    ensure!(!indices.is_empty(), "expected at least one index, found none");
    let (first, count) = (indices[0], indices.len());
    for index in indices {
        ensure!(index.dtype.is_integer(), "expected integers as an index, found {index}");
        ensure!(
            index.shape == first.shape,
            "expected indices of one shape, found {first} and {index}"
        );
    }
    ensure!(
        batch.saturating_add(count) <= x.rank(),
        "{x} has too few axes for {batch} batch axes and {count} indices"
    );
    ensure!(
        first.shape.starts_with(&x.shape[..batch]),
        "expected an index that starts with the {batch} batch axes of {x}, found {first}"
    );
    Ok(TensorType::new(x.dtype, [&first.shape, &x.shape[batch + count..]].concat()))
}

pub fn sort(operands: &[&TensorType], axis: usize) -> Result<Vec<TensorType>> {
    let ([keys], payloads) = at_least(operands)?;
    check_axis(keys, axis)?;
    for payload in payloads {
        let matches = payload.shape == keys.shape;
        ensure!(matches, "expected operands of one shape, found {keys} and {payload}");
    }
    Ok(operands.iter().map(|&ty| ty.clone()).collect())
}
