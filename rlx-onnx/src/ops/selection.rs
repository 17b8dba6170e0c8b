//! NonZero, Compress and Unique, whose results are as long as their data makes them.

use rlx_functions::layout::stack;
use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Op, ReduceOp, ScanOutputs, TensorType, Value,
};

use super::axes::{axis_of, positions};
use super::numbers::Numbers;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

pub fn non_zero(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let flags = b.test(CompareOp::Ne, x, 0.0)?;
    let selected = selected(b, call, flags)?;
    let shape = b.shape(x).to_vec();
    if shape.is_empty() {
        return Ok(b.full(TensorType::new(DType::I64, [0, b.shape(selected)[0]]), 0.0)?);
    }
    let rows = coordinates(b, selected, &shape)?;
    stacked_indices(b, &rows, 0)
}

pub fn compress(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, axis) = along_axis(b, call)?;
    let condition = call.input(1)?;
    let ty = b.ty(condition);
    ensure!(ty.dtype == DType::Bool && ty.rank() == 1, "expected a list of bools, found {ty}");
    let condition = b.slice_axis(condition, 0, 0..ty.elements().min(b.shape(x)[axis]))?;
    let selected = selected(b, call, condition)?;
    Ok(b.take(x, selected, axis)?)
}

pub fn unique(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let (x, axis) = along_axis(b, call)?;
    let length = b.shape(x)[axis];
    let rows = b.move_axis(x, axis, 0)?;
    let width = b.shape(rows)[1..].iter().product();
    let rows = b.reshape(rows, &[length, width])?;
    let order = lexicographic_order(b, rows)?;
    let sorted = b.take(rows, order, 0)?;
    let is_first = starts_a_run(b, sorted)?;
    call.importer.known.stages.keep(order);
    let starts = selected(b, call, is_first)?;

    // The sort is stable, so a run starts with the first occurrence.
    let mut firsts = b.take(order, starts, 0)?;
    let total = b.full(TensorType::new(b.dtype(starts), [1]), length as f64)?;
    let bounds = b.concat(&[starts, total], 0)?;
    let ends = b.slice_axis(bounds, 0, 1..b.shape(bounds)[0])?;
    let mut counts = b.sub(ends, starts)?;
    let runs = ranks(b, is_first)?;
    let mut inverse = placed(b, runs, order, length)?;
    if !call.flag("sorted", true)? {
        let distinct = b.shape(starts)[0];
        let numbers = positions(b, &[distinct], 0)?;
        let by_first = b.push(ASCENDING, &[firsts, counts, numbers])?;
        (firsts, counts) = (by_first[0], by_first[1]);
        let renumbered = placed(b, numbers, by_first[2], distinct)?;
        inverse = b.take(renumbered, inverse, 0)?;
    }
    let mut results = vec![b.take(x, firsts, axis)?];
    for indices in [firsts, inverse, counts] {
        results.push(b.convert(indices, DType::I64)?);
    }
    Ok(results)
}

/// The row-major positions of the flags that are true. Their number is read from the data.
pub fn selected(b: &mut Builder, call: &mut Call, flags: Value) -> Result<Value> {
    let length = b.ty(flags).elements();
    let flags = b.reshape(flags, &[length])?;
    let all = positions(b, &[length], 0)?;
    let ones = b.convert(flags, b.dtype(all))?;
    let count = b.reduce(ReduceOp::Sum, ones, &[0])?;
    let known = &mut call.importer.known;
    known.stages.keep(flags);
    let count = known.require(b, count, "the number of selected elements")?.to_i64()[0] as usize;

    let (ranks, nowhere) = (ranks(b, flags)?, b.like(all, count as f64));
    let destinations = b.select(flags, ranks, nowhere)?;
    placed(b, all, destinations, count)
}

/// The index along each axis of these row-major positions in `shape`.
pub fn coordinates(b: &mut Builder, positions: Value, shape: &[usize]) -> Result<Vec<Value>> {
    let along = |(&extent, stride): (&usize, usize)| {
        let quotient = b.with(BinaryOp::Div, positions, stride as f64)?;
        b.with(BinaryOp::Rem, quotient, extent as f64)
    };
    shape.iter().zip(rlx_ir::row_major_strides(shape)).map(along).collect()
}

/// Lists of indices as i64, stacked along a new axis.
pub fn stacked_indices(b: &mut Builder, lists: &[Value], axis: usize) -> Result<Value> {
    let wide = lists.iter().map(|&list| b.convert(list, DType::I64));
    let wide = wide.collect::<rlx_ir::Result<Vec<_>>>()?;
    Ok(stack(b, &wide, axis)?)
}

const ASCENDING: Op = Op::Sort { axis: 0, descending: false };

/// The first input and the axis to select along. Without an axis, the input is flattened.
fn along_axis(b: &mut Builder, call: &mut Call) -> Result<(Value, usize)> {
    let x = call.input(0)?;
    match call.optional("axis")? {
        Some(named) => Ok((x, axis_of(b, x, named)?)),
        None => Ok((b.reshape(x, &[b.ty(x).elements()])?, 0)),
    }
}

/// For each flag of a list, the number of the latest true one, counted from 0.
fn ranks(b: &mut Builder, flags: Value) -> Result<Value> {
    let numbers = positions(b, &[b.shape(flags)[0]], 0)?;
    let ones = b.convert(flags, b.dtype(numbers))?;
    let running = Op::Cumulative { op: ReduceOp::Sum, axis: 0, direction: Direction::Forward };
    let counts = b.apply(running, &[ones])?;
    b.with(BinaryOp::Sub, counts, 1.0)
}

/// A list of this length, with each of `values` at its destination unless that is out of range.
pub fn placed(b: &mut Builder, values: Value, destinations: Value, length: usize) -> Result<Value> {
    let zeros = b.full(TensorType::new(b.dtype(values), [length]), 0.0)?;
    Ok(b.apply(Op::Scatter { batch: 0, combine: None }, &[zeros, values, destinations])?)
}

/// The positions of a matrix's rows in ascending order: a stable sort by each column, last first.
fn lexicographic_order(b: &mut Builder, rows: Value) -> Result<Value> {
    let (length, width) = (b.shape(rows)[0], b.shape(rows)[1]);
    let (given, columns) = (positions(b, &[length], 0)?, b.transpose(rows, &[1, 0])?);
    let by_column = |b: &mut Builder, order: &[Value], column: &[Value]| {
        let keys = b.take(column[0], order[0], 0)?;
        let carries = b.push(ASCENDING, &[keys, order[0]])?.split_off(1);
        Ok(ScanOutputs { carries, per_step: Vec::new() })
    };
    Ok(b.scan_with(width, Direction::Reverse, &[given], &[columns], by_column)?.carries[0])
}

/// Whether each row of a matrix differs from the one before. All NaNs count as one value.
fn starts_a_run(b: &mut Builder, rows: Value) -> Result<Value> {
    let length = b.shape(rows)[0];
    let leading = length.min(1);
    let later = b.slice_axis(rows, 0, leading..length)?;
    let earlier = b.slice_axis(rows, 0, 0..length - leading)?;
    let differs = b.compare(CompareOp::Ne, later, earlier)?;
    let [later_is_number, earlier_is_number] =
        [later, earlier].map(|part| b.compare(CompareOp::Eq, part, part));
    let has_number = b.binary(BinaryOp::Or, later_is_number?, earlier_is_number?)?;
    let differs = b.binary(BinaryOp::And, differs, has_number)?;
    let differs = b.reduce(ReduceOp::Max, differs, &[1])?;
    let first = b.full(TensorType::new(DType::Bool, [leading]), 1.0)?;
    Ok(b.concat(&[first, differs], 0)?)
}
