//! Cases for dynamic slices and updates, gather, scatter and sort.

use rlx_ir::DType::{self, *};
use rlx_ir::{Op, ReduceOp, Result, SliceRange, TensorType};

use super::draft::{Draft, step};
use super::{AWKWARD_SIZES, Table, any_type};
use crate::sample;

pub fn add_cases(table: &mut Table) {
    table.add_for_types("indexing", any_type, each_op);
    table.add_for_types("indices_out_of_range", DType::is_integer, indices_out_of_range);
    table.add("gather_and_scatter_layouts", gather_and_scatter_layouts);
    table.add("updates_leave_their_operand_alone", updates_leave_their_operand_alone);
    table.add("chains_of_updates", chains_of_updates);
    table.add("indexing_of_empty_tensors", empty_tensors);
    table.add("sorts", sorts);
    table.add_for_types("long_sorts", any_type, long_sorts);
    table.add("first_few_sorted", first_few_sorted);
}

fn each_op(d: &mut Draft, dtype: DType) -> Result<()> {
    let (x, block) = (d.random(dtype, &[7, 5])?, d.random(dtype, &[3, 2])?);
    let starts = [d.listed(I32, &[], &[2.0])?, d.listed(I32, &[], &[1.0])?];
    d.emit(|b| b.dynamic_slice(x, &starts, &[4, 3]))?;
    d.emit(|b| b.dynamic_update(x, block, &starts))?;

    let rows = d.listed(I32, &[6], &[6.0, 0.0, 3.0, 3.0, 1.0, 3.0])?;
    let updates = d.random(dtype, &[6, 5])?;
    d.emit_op(Op::Gather { batch: 0 }, &[x, rows])?;
    d.emit_op(Op::Scatter { batch: 0, combine: None }, &[x, updates, rows])?;
    for op in ReduceOp::ALL.into_iter().filter(|op| op.binary().accepts(dtype)) {
        d.emit_op(Op::Scatter { batch: 0, combine: Some(op) }, &[x, updates, rows])?;
    }
    let payload = d.iota(TensorType::new(I32, [7, 5]), 0)?;
    d.emit_op(Op::Sort { axis: 0, descending: false }, &[x, payload])
}

/// Indices whose low bits alone would be in range, or whose sign is easy to misread.
fn indices_out_of_range(d: &mut Draft, index_type: DType) -> Result<()> {
    let top_bit = 1 << (8 * index_type.size() - 1);
    let wild = [0, 4, 5, -1, -5, top_bit, top_bit - 1, top_bit + 2, top_bit / 2 + 1, (1 << 32) + 3];
    let indices = d.given(sample::integers(TensorType::new(index_type, [wild.len()]), &wild)?)?;
    let (x, updates) = (d.floats(&[5, 3])?, d.floats(&[wild.len(), 3])?);
    d.emit_op(Op::Gather { batch: 0 }, &[x, indices])?;
    d.emit_op(Op::Scatter { batch: 0, combine: None }, &[x, updates, indices])?;
    d.emit_op(Op::Scatter { batch: 0, combine: Some(ReduceOp::Sum) }, &[x, updates, indices])?;

    let block = d.floats(&[2, 2])?;
    let mut scalar = |index| d.given(sample::integers(TensorType::new(index_type, []), &[index])?);
    let starts = [scalar(top_bit)?, scalar(top_bit / 2)?];
    d.emit(|b| b.dynamic_slice(x, &starts, &[2, 2]))?;
    d.emit(|b| b.dynamic_update(x, block, &starts))
}

fn gather_and_scatter_layouts(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[3, 5, 17])?;
    let layouts: [(usize, usize, &[usize]); 7] = [
        (0, 1, &[]),
        (0, 2, &[4, 2]),
        (0, 3, &[67]),
        (1, 1, &[3]),
        (1, 2, &[3, 33]),
        (2, 1, &[3, 5]),
        (2, 1, &[3, 5, 130]),
    ];
    for (batch, count, shape) in layouts {
        let mut indices = Vec::new();
        for axis in batch..batch + count {
            let extent = d.shape(x)[axis] as f64;
            indices.push(d.uniform(I32, shape, -1.5, extent + 1.0)?);
        }
        let gathered = d.apply(Op::Gather { batch }, &[&[x], &indices[..]].concat())?;
        d.emit(|b| b.tanh(gathered))?;
        let shape = d.shape(gathered).to_vec();
        let operands = [&[x, d.floats(&shape)?], &indices[..]].concat();
        d.emit_op(Op::Scatter { batch, combine: None }, &operands)?;
        d.emit_op(Op::Scatter { batch, combine: Some(ReduceOp::Sum) }, &operands)?;
    }
    let indices = d.uniform(I32, &[2, 4], 0.0, 5.0)?;
    let backwards = d.reverse(x, &[1, 2])?;
    d.emit(|b| b.take(backwards, indices, 1))
}

fn updates_leave_their_operand_alone(d: &mut Draft) -> Result<()> {
    let (input, start) = (d.floats(&[33])?, d.listed(I32, &[], &[3.0])?);
    let x = d.neg(input)?;
    let overlapping = d.slice_axis(x, 0, 0..20)?;
    let shifted = d.dynamic_update(x, overlapping, &[start])?;
    let indices = d.uniform(I32, &[33], 0.0, 33.0)?;
    let scattered =
        d.apply(Op::Scatter { batch: 0, combine: None }, &[shifted, shifted, indices])?;
    d.emit(|b| b.add(scattered, x))?;
    d.emit(|b| b.dynamic_update(input, overlapping, &[start]))?;
    d.outputs(&[input])
}

/// Each carry is updated three times in a step. Its middle value is read in another way each time.
fn chains_of_updates(d: &mut Draft) -> Result<()> {
    let starts = [d.floats(&[70])?, d.floats(&[70])?, d.floats(&[70])?, d.floats(&[70])?];
    let places = [d.uniform(I32, &[9], 0.0, 8.0)?, d.uniform(I32, &[9], 0.0, 8.0)?];
    let indices = d.uniform(I32, &[9, 3], 0.0, 12.0)?;
    let results = d.scan(&starts, &[places[0], places[1], indices], |b, carries, x| {
        let (mut next, mut seen) = (Vec::new(), Vec::new());
        for (kind, &carry) in carries.iter().enumerate() {
            let taken = b.dynamic_slice(carry, &[x[0]], &[3])?;
            let first = b.dynamic_update(carry, taken, &[x[1]])?;
            let add = Op::Scatter { batch: 0, combine: Some(ReduceOp::Sum) };
            let middle = b.apply(add, &[first, taken, x[2]])?;
            let part = match kind {
                0 => b.slice_axis(middle, 0, 2..5)?,
                _ => b.dynamic_slice(middle, &[x[1]], &[3])?,
            };
            let part = if kind == 0 { part } else { b.neg(part)? };
            let last = b.dynamic_update(middle, part, &[x[0]])?;
            match kind {
                1 => seen.push(b.sub(last, middle)?),
                2 => seen.push(b.dynamic_update(middle, taken, &[x[0]])?),
                _ => {}
            }
            next.push(last);
        }
        step(&next, &seen)
    })?;
    d.outputs(&[results.carries, results.per_step].concat())
}

fn empty_tensors(d: &mut Draft) -> Result<()> {
    let (x, empty, start) = (d.floats(&[4])?, d.floats(&[0])?, d.listed(I32, &[], &[9.0])?);
    let (no_indices, indices) = (d.random(I32, &[0])?, d.random(I32, &[4])?);
    d.emit_op(Op::Gather { batch: 0 }, &[x, no_indices])?;
    d.emit_op(Op::Gather { batch: 0 }, &[empty, no_indices])?;
    d.emit_op(Op::Scatter { batch: 0, combine: None }, &[x, empty, no_indices])?;
    d.emit_op(Op::Scatter { batch: 0, combine: None }, &[empty, x, indices])?;
    d.emit_op(Op::DynamicSlice { shape: vec![0] }, &[x, start])?;
    d.emit_op(Op::DynamicUpdate, &[x, empty, start])?;
    d.emit_op(Op::Sort { axis: 0, descending: false }, &[empty])
}

/// Rows that are long enough for a CPU's function, with each kind of key at its edges.
fn long_sorts(d: &mut Draft, dtype: DType) -> Result<()> {
    let edges = [0.0, f64::NAN, -0.0, f64::INFINITY, -f64::NAN, 1.0, f64::NEG_INFINITY, 0.0, -1.0];
    let order = d.iota(TensorType::new(I32, [4 * edges.len()]), 0)?;
    let keys = d.listed(dtype, &[4 * edges.len()], &edges.repeat(4))?;
    d.emit_op(Op::Sort { axis: 0, descending: false }, &[keys, order])?;
    d.emit_op(Op::Sort { axis: 0, descending: true }, &[keys, order])
}

fn first_few_sorted(d: &mut Draft) -> Result<()> {
    let (ties, payload) = (d.uniform(I32, &[300, 2], -90.0, 90.0)?, d.floats(&[300, 2])?);
    let sorted = d.push(Op::Sort { axis: 0, descending: true }, &[ties, payload])?;
    for (result, kept) in sorted.into_iter().zip([0..3, 2..7]) {
        let first = d.slice_axis(result, 0, kept)?;
        d.emit_op(Op::Reverse { axes: vec![0] }, &[first])?;
    }
    // Each key is a new candidate.
    let rising = d.listed(F32, &[200], &Vec::from_iter((0..200).map(f64::from)))?;
    let sorted = d.apply(Op::Sort { axis: 0, descending: true }, &[rising])?;
    d.emit_op(Op::Slice { ranges: vec![SliceRange { start: 1, len: 3, step: 2 }] }, &[sorted])
}

fn sorts(d: &mut Draft) -> Result<()> {
    for size in AWKWARD_SIZES {
        let (ties, payload) = (d.uniform(I32, &[3, size], 0.0, 9.0)?, d.floats(&[3, size])?);
        d.emit_op(Op::Sort { axis: 1, descending: size > 20 }, &[ties, payload])?;
    }
    let edges = [0.0, f64::NAN, -0.0, f64::INFINITY, -f64::NAN, 1.0, f64::NEG_INFINITY, 0.0, -1.0];
    let keys = d.listed(F32, &[edges.len()], &edges)?;
    let order = d.iota(TensorType::new(I32, [edges.len()]), 0)?;
    let flags = d.random(Bool, &[edges.len()])?;
    for descending in [false, true] {
        d.emit_op(Op::Sort { axis: 0, descending }, &[keys, order, flags])?;
    }
    let cube = d.floats(&[3, 17, 5])?;
    d.emit_op(Op::Sort { axis: 1, descending: true }, &[cube])
}
