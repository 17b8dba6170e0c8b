//! The ops that make and read sequences.

use rlx_functions::layout::{at_index, insert_axis};
use rlx_ir::{Builder, DType, Direction, ScanOutputs, Tensor, Value};

use super::axes::{self, axis_of, wrap};
use super::indexing::pick;
use super::layout::{merge_axes, parts};
use super::numbers::as_scalar;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::{Graph, extents};
use crate::import::{Call, Item, Sequence, tensor_outputs};

pub fn empty(_: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    Ok(vec![Item::Sequence(Sequence::new(call.dtype("dtype", Some(DType::F32))?, None))])
}

pub fn construct(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let dtype = b.dtype(call.input(0)?);
    let blocks = as_blocks(b, &call.inputs_from(0)?)?;
    of_blocks(b, dtype, &blocks)
}

pub fn split(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let x = call.input(0)?;
    let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
    let keeps_axis = call.flag("keepdims", true)?;
    let size = match call.optional_input(1) {
        None => 1,
        Some(split) => {
            let sizes = extents(&call.known_ints(b, 1, "the split")?, "the split")?;
            if b.ty(split).rank() == 1 {
                let elements = parts(b, x, axis, &sizes)?;
                let blocks = as_blocks(b, &elements)?;
                return of_blocks(b, b.dtype(x), &blocks);
            }
            sizes[0]
        }
    };
    // The specification ignores `keepdims` beside a size, but PyTorch's `unbind` relies on it.
    let blocks = match (size, keeps_axis) {
        (0, _) => return Err(invalid!("expected a size of at least 1 as the split, found 0")),
        (1, false) => vec![b.move_axis(x, axis, 0)?],
        _ => chunks(b, x, axis, size)?,
    };
    of_blocks(b, b.dtype(x), &blocks)
}

/// The blocks for parts of one size along `axis`, and for a shorter last one.
fn chunks(b: &mut Builder, x: Value, axis: usize, size: usize) -> Result<Vec<Value>> {
    let mut shape = b.shape(x).to_vec();
    let (extent, count) = (shape[axis], shape[axis] / size);
    let mut blocks = Vec::new();
    if count > 0 {
        shape.splice(axis..=axis, [count, size]);
        let whole = b.slice_axis(x, axis, 0..count * size)?;
        let folded = b.reshape(whole, &shape)?;
        blocks.push(b.move_axis(folded, axis, 0)?);
    }
    if count * size < extent {
        let rest = b.slice_axis(x, axis, count * size..extent)?;
        blocks.push(insert_axis(b, rest, 0)?);
    }
    Ok(blocks)
}

pub fn insert(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let mut sequence = call.sequence(0)?;
    let block = insert_axis(b, call.input(1)?, 0)?;
    if call.optional_input(2).is_none() {
        sequence.extend(b, block)?;
        return Ok(vec![Item::Sequence(sequence)]);
    }
    let (length, named) = (sequence.length()?, call.known_int(b, 2, "the position")?);
    let position = if named == length as i64 { length } else { position(named, length)? };
    let (before, after) = (sequence.part(b, 0..position)?, sequence.part(b, position..length)?);
    of_blocks(b, sequence.dtype, &[before, vec![block], after].concat())
}

pub fn erase(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let sequence = call.sequence(0)?;
    let named = match call.optional_input(1) {
        Some(_) => call.known_int(b, 1, "the position")?,
        None => -1,
    };
    let length = sequence.length()?;
    let position = position(named, length)?;
    let (before, after) = (sequence.part(b, 0..position)?, sequence.part(b, position + 1..length)?);
    of_blocks(b, sequence.dtype, &[before, after].concat())
}

pub fn length(b: &mut Builder, call: &mut Call) -> Result<Value> {
    Ok(b.constant(Tensor::scalar(call.sequence(0)?.length()? as i64)))
}

pub fn at(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let sequence = call.sequence(0)?;
    let length = sequence.length()?;
    let index = as_scalar(b, call.input(1)?, "the position")?;
    if call.importer.known.constant(b, index)?.is_none()
        && let Some(rows) = sequence.stacked(b)?
    {
        return pick(b, call, rows, index, 0);
    }
    let named = call.known_int(b, 1, "a position in an empty sequence or one of several shapes")?;
    let position = position(named, length)?;
    let block = sequence.part(b, position..position + 1)?[0];
    Ok(at_index(b, block, 0, 0)?)
}

pub fn concat(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let sequence = call.sequence(0)?;
    ensure!(sequence.length()? > 0, "expected a sequence with elements, found an empty one");
    let (mut blocks, is_new) = (sequence.blocks(), call.flag("new_axis", false)?);
    let rank = b.ty(blocks[0]).rank();
    let axis = axes::axis(call.required("axis")?, rank - usize::from(!is_new))?;
    for block in &mut blocks {
        let (expected, found) = (rank - 1, b.ty(*block).rank() - 1);
        ensure!(expected == found, "expected elements of one rank, found {expected} and {found}");
        let moved = b.move_axis(*block, 0, axis)?;
        *block = if is_new { moved } else { merge_axes(b, moved, axis)? };
    }
    Ok(b.concat(&blocks, axis)?)
}

/// SequenceMap: a scan over elements of one shape, and otherwise a copy of the body for each.
pub fn map(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let (body, length): (&Graph, _) = (call.required("body")?, call.sequence(0)?.length()?);
    ensure!(length > 0, "expected a sequence with elements, found an empty one");
    let inputs = (0..call.node.inputs.len()).map(|position| call.item(position));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut sequences = Vec::new();
    for input in &inputs {
        let Item::Sequence(sequence) = input else { continue };
        let found = sequence.length()?;
        ensure!(found == length, "expected sequences of one length, found {length} and {found}");
        sequences.push(sequence);
    }
    let stacks = sequences.iter().map(|sequence| sequence.stacked(b));
    let stacks = stacks.collect::<Result<Option<Vec<_>>>>()?;
    let runs = if stacks.is_some() { 1 } else { length };

    let mut results = vec![Vec::new(); body.outputs.len()];
    for run in 0..runs {
        let element = |sequence: &&Sequence| Ok(sequence.part(b, run..run + 1)?[0]);
        let rows = stacks
            .clone()
            .map_or_else(|| sequences.iter().map(element).collect::<Result<_>>(), Ok)?;
        let mapped =
            b.try_scan(length / runs, Direction::Forward, &[], &rows, |b, _, elements| {
                let mut arguments = inputs.clone();
                let places =
                    arguments.iter_mut().filter(|input| matches!(input, Item::Sequence(_)));
                places.zip(elements).for_each(|(place, &element)| *place = Item::Tensor(element));
                let per_step =
                    tensor_outputs(&body.outputs, &call.importer.body(b, body, &arguments)?)?;
                Ok::<_, crate::Error>(ScanOutputs { carries: vec![], per_step })
            })?;
        results.iter_mut().zip(mapped.per_step).for_each(|(blocks, block)| blocks.push(block));
    }
    let sequences = results.iter().map(|blocks| of_blocks(b, b.dtype(blocks[0]), blocks));
    Ok(sequences.collect::<Result<Vec<_>>>()?.concat())
}

fn position(named: i64, length: usize) -> Result<usize> {
    wrap(named, length)
        .ok_or_else(|| invalid!("expected a position in a sequence of {length}, found {named}"))
}

fn as_blocks(b: &mut Builder, elements: &[Value]) -> Result<Vec<Value>> {
    elements.iter().map(|&element| Ok(insert_axis(b, element, 0)?)).collect()
}

fn of_blocks(b: &Builder, dtype: DType, blocks: &[Value]) -> Result<Vec<Item>> {
    let mut sequence = Sequence::new(dtype, None);
    blocks.iter().try_for_each(|&block| sequence.extend(b, block))?;
    Ok(vec![Item::Sequence(sequence)])
}
