//! The ops that pick elements by index or by position.

use rlx_functions::layout::{at_index, insert_axis};
use rlx_ir::CompareOp::{Eq, Ge, Le, Lt};
use rlx_ir::{BinaryOp, Builder, DType, Op, ReduceOp, TensorType, Value};

use super::axes::{self, axis_of, positions};
use super::constant::diagonals;
use super::numbers::{Numbers, as_scalar};
use super::slice::window;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::Call;

pub fn gather(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, indices] = call.inputs()?;
    let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
    pick(b, call, x, indices, axis)
}

/// `x` with the axes of `indices` in place of `axis`.
pub fn pick(
    b: &mut Builder,
    call: &mut Call,
    x: Value,
    indices: Value,
    axis: usize,
) -> Result<Value> {
    let indices = from_start(b, call, indices, x, axis)?;
    if b.ty(indices).elements() != 1 {
        return Ok(b.take(x, indices, axis)?);
    }
    // One index picks a block, which is a view if the index is known.
    let shape = [&b.shape(x)[..axis], b.shape(indices), &b.shape(x)[axis + 1..]].concat();
    let block = match call.importer.known.constant(b, indices)? {
        Some(index) => at_index(b, x, axis, index.to_i64()[0] as usize)?,
        None => {
            let start = b.reshape(indices, &[])?;
            window(b, x, axis, start, 1)?
        }
    };
    Ok(b.reshape(block, &shape)?)
}

pub fn gather_elements(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let indices = element_indices(b, call)?;
    Ok(b.apply(Op::Gather { batch: 0 }, &[&[call.input(0)?], &indices[..]].concat())?)
}

pub fn scatter_elements(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let indices = element_indices(b, call)?;
    scatter(b, call, &indices)
}

pub fn gather_nd(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, tuples] = call.inputs()?;
    let batch = axes::axis(call.attribute("batch_dims", 0)?, b.ty(tuples).rank())?;
    let indices = tuple_indices(b, call, batch)?;
    Ok(b.apply(Op::Gather { batch }, &[&[x], &indices[..]].concat())?)
}

pub fn scatter_nd(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let indices = tuple_indices(b, call, 0)?;
    scatter(b, call, &indices)
}

fn scatter(b: &mut Builder, call: &mut Call, indices: &[Value]) -> Result<Value> {
    let (x, updates) = (call.input(0)?, call.input(2)?);
    if call.optional("reduction")? == Some("mean") {
        return scatter_mean(b, x, updates, indices);
    }
    let reductions = [
        ("none", None),
        ("add", Some(ReduceOp::Sum)),
        ("mul", Some(ReduceOp::Product)),
        ("max", Some(ReduceOp::Max)),
        ("min", Some(ReduceOp::Min)),
    ];
    let op = Op::Scatter { batch: 0, combine: call.choice("reduction", &reductions)? };
    Ok(b.apply(op, &[&[x, updates], indices].concat())?)
}

/// The mean of each element and its updates. Integers are summed in 64 bits, and round down.
fn scatter_mean(b: &mut Builder, x: Value, updates: Value, indices: &[Value]) -> Result<Value> {
    let dtype = b.dtype(x);
    ensure!(dtype != DType::Bool, "expected numbers to take the mean of, found {}", b.ty(x));
    let wide = match dtype {
        _ if dtype.is_float() => dtype.accumulator(),
        _ if dtype.is_signed() => DType::I64,
        _ => DType::U64,
    };
    let add_up = |b: &mut Builder, terms: [Value; 2]| {
        let op = Op::Scatter { batch: 0, combine: Some(ReduceOp::Sum) };
        b.apply(op, &[&terms, indices].concat())
    };
    let terms = [b.convert(x, wide)?, b.convert(updates, wide)?];
    let ones = [b.full(b.ty(terms[0]).clone(), 1.0)?, b.full(b.ty(terms[1]).clone(), 1.0)?];
    let (sums, counts) = (add_up(b, terms)?, add_up(b, ones)?);
    let mut means = b.div(sums, counts)?;
    if dtype.is_signed() {
        let remainders = b.binary(BinaryOp::Rem, sums, counts)?;
        let was_rounded_up = b.test(Lt, remainders, 0.0)?;
        let excess = b.convert(was_rounded_up, wide)?;
        means = b.sub(means, excess)?;
    }
    Ok(b.convert(means, dtype)?)
}

/// An index for each axis of the data: the given one along `axis`, and its own position elsewhere.
fn element_indices(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let [x, indices] = call.inputs()?;
    let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
    let (data, found) = (b.ty(x), b.ty(indices).clone());
    let fits = |other: usize| other == axis || found.shape[other] <= data.shape[other];
    ensure!(
        found.rank() == data.rank() && (0..data.rank()).all(fits),
        "expected indices that fit in {data} on all axes but {axis}, found {found}"
    );
    let index = |other| match other == axis {
        true => from_start(b, call, indices, x, axis),
        false => positions(b, &found.shape, other),
    };
    (0..found.rank()).map(index).collect()
}

/// Takes apart the last axis of the indices, whose entries index the axes of the data from `first`.
fn tuple_indices(b: &mut Builder, call: &mut Call, first: usize) -> Result<Vec<Value>> {
    let [x, tuples] = call.inputs()?;
    let last = axis_of(b, tuples, -1)?;
    let (data, found, count) = (b.ty(x), b.ty(tuples), b.shape(tuples)[last]);
    ensure!(
        count > 0 && first + count <= data.rank(),
        "expected tuples that index {data} from axis {first}, found {found}"
    );
    let index = |entry| {
        let indices = at_index(b, tuples, last, entry)?;
        from_start(b, call, indices, x, first + entry)
    };
    (0..count).map(index).collect()
}

/// Makes `indices` into an axis of `x` count from its start. Known ones must be in range.
pub fn from_start(
    b: &mut Builder,
    call: &mut Call,
    indices: Value,
    x: Value,
    axis: usize,
) -> Result<Value> {
    let is_index = matches!(b.dtype(indices), DType::I32 | DType::I64);
    ensure!(is_index, "expected i32 or i64 indices, found {}", b.ty(indices));
    let extent = b.shape(x)[axis];
    if let Some(known) = call.importer.known.constant(b, indices)? {
        let numbers = known.to_i64();
        if let Some(index) = numbers.iter().find(|&&index| axes::wrap(index, extent).is_none()) {
            return Err(invalid!(
                "expected an index into axis {axis} of {}, found {index}",
                b.ty(x)
            ));
        }
        if numbers.iter().all(|&index| index >= 0) {
            return Ok(indices);
        }
    }
    wrap_negative(b, indices, extent)
}

fn wrap_negative(b: &mut Builder, indices: Value, extent: usize) -> Result<Value> {
    let dtype = if i32::try_from(extent).is_ok() { b.dtype(indices) } else { DType::I64 };
    let indices = b.convert(indices, dtype)?;
    let is_negative = b.test(Lt, indices, 0.0)?;
    let wrapped = b.with(BinaryOp::Add, indices, extent as f64)?;
    Ok(b.select(is_negative, wrapped, indices)?)
}

pub fn one_hot(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [indices, _, values] = call.inputs()?;
    ensure!(b.shape(values) == [2], "expected two values, off and on, found {}", b.ty(values));
    let depth = call.known_int(b, 1, "the depth")?;
    ensure!(depth > 0, "expected a positive depth, found {depth}");
    let axis = axes::axis(call.attribute("axis", -1)?, b.ty(indices).rank() + 1)?;

    let mut indices = b.convert(indices, DType::I64)?;
    if call.opset() >= 11 {
        indices = wrap_negative(b, indices, depth as usize)?;
    }
    let indices = insert_axis(b, indices, axis)?;
    let shape = axes::with_extent(b.shape(indices), axis, depth as usize);
    let classes = b.iota(TensorType::new(DType::I64, shape), axis)?;
    let is_on = b.compare(Eq, indices, classes)?;
    let (off, on) = (at_index(b, values, 0, 0)?, at_index(b, values, 0, 1)?);
    Ok(b.select(is_on, on, off)?)
}

pub fn trilu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let matrix = b.shape(x)[axis_of(b, x, -2)?..].to_vec();
    let diagonals = diagonals(b, &matrix)?;
    let boundary = match call.optional_input(1) {
        Some(boundary) => {
            let boundary = as_scalar(b, boundary, "the diagonal")?;
            let boundary = b.clamp(boundary, -(matrix[0] as f64), matrix[1] as f64)?;
            b.convert(boundary, b.dtype(diagonals))?
        }
        None => b.like(diagonals, 0.0),
    };
    let side = if call.flag("upper", true)? { Ge } else { Le };
    let (is_kept, zero) = (b.compare(side, diagonals, boundary)?, b.like(x, 0.0));
    Ok(b.select(is_kept, x, zero)?)
}

pub fn reverse_sequence(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, lengths] = call.inputs()?;
    let named = (call.attribute("batch_axis", 1i64)?, call.attribute("time_axis", 0i64)?);
    ensure!(
        matches!(named, (0, 1) | (1, 0)),
        "expected axes 0 and 1 in some order, found {named:?}"
    );
    let batch_axis = named.0 as usize;
    ensure!(b.ty(x).rank() >= 2, "expected a batch axis and a time axis, found {}", b.ty(x));
    let by_batch = b.move_axis(x, batch_axis, 0)?;
    let [batch, steps] = [0, 1].map(|axis| b.shape(by_batch)[axis]);
    check_lengths(b, call, lengths, batch, steps)?;
    let reversed = reverse_prefixes(b, by_batch, lengths)?;
    Ok(b.move_axis(reversed, 0, batch_axis)?)
}

/// Checks that `lengths` has one integer for each sequence and, if they are known, their range.
pub fn check_lengths(
    b: &Builder,
    call: &mut Call,
    lengths: Value,
    batch: usize,
    steps: usize,
) -> Result<()> {
    let ty = b.ty(lengths);
    let is_list = matches!(ty.dtype, DType::I32 | DType::I64) && ty.shape == [batch];
    ensure!(is_list, "expected {batch} integers as the sequence lengths, found {ty}");
    if let Some(known) = call.importer.known.constant(b, lengths)? {
        let are_valid = known.to_i64().iter().all(|length| (0..=steps as i64).contains(length));
        ensure!(are_valid, "expected sequence lengths from 0 to {steps}, found {known}");
    }
    Ok(())
}

/// Bools of shape `[batch, steps]`: whether each step is within its sequence's length.
pub fn within_lengths(b: &mut Builder, lengths: Value, steps: usize) -> Result<Value> {
    let times = b.iota(TensorType::new(b.dtype(lengths), [steps]), 0)?;
    let lengths = insert_axis(b, lengths, 1)?;
    Ok(b.compare(Lt, times, lengths)?)
}

/// Reverses the first `lengths[i]` steps of sequence `i` of `x[batch, steps, ..]`.
pub fn reverse_prefixes(b: &mut Builder, x: Value, lengths: Value) -> Result<Value> {
    let steps = b.shape(x)[1];
    let is_inside = within_lengths(b, lengths, steps)?;
    let times = b.iota(TensorType::new(b.dtype(lengths), [steps]), 0)?;
    let last = b.with(BinaryOp::Sub, lengths, 1.0)?;
    let last = insert_axis(b, last, 1)?;
    let mirrored = b.sub(last, times)?;
    let indices = b.select(is_inside, mirrored, times)?;
    Ok(b.apply(Op::Gather { batch: 1 }, &[x, indices])?)
}
