//! Scan, with its axes and directions, and the batched form of opset 8.

use rlx_ir::wording::counted;
use rlx_ir::{Builder, Direction, ScanOutputs, Value};

use super::body::Body;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::{Call, Item};
use crate::ops::axes::axis_of;
use crate::ops::indexing::{check_lengths, reverse_prefixes, within_lengths};
use crate::ops::numbers::Numbers;

pub fn scan(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let is_batched = call.opset() < 9;
    let body = Body { graph: call.required("body")?, first_carry_input: 0, first_carry_output: 0 };
    let mut initial = call.inputs_from(is_batched.into())?;
    let (count, most) = (call.required::<i64>("num_scan_inputs")?, initial.len());
    ensure!(
        (1..=most as i64).contains(&count),
        "attribute \"num_scan_inputs\": expected 1 to {most}, found {count}"
    );
    let sequences = initial.split_off(most - count as usize);
    let build = if is_batched { batched } else { unbatched };
    Ok(build(b, call, body, &initial, &sequences)?.flatten())
}

fn unbatched(
    b: &mut Builder,
    call: &mut Call,
    body: Body,
    initial: &[Value],
    sequences: &[Value],
) -> Result<ScanOutputs<Value>> {
    let input_axes = one_for_each(call, "scan_input_axes", sequences.len())?;
    let input_directions = directions(call, "scan_input_directions", sequences.len())?;
    // Where every input is read backwards the loop itself runs backwards, and nothing is reversed.
    let is_forward = input_directions.contains(&Direction::Forward);
    let direction = if is_forward { Direction::Forward } else { Direction::Reverse };
    let orient =
        |b: &mut Builder, x, wanted| if wanted == direction { Ok(x) } else { b.reverse(x, &[0]) };

    let mut rows = Vec::new();
    for ((&sequence, axis), wanted) in sequences.iter().zip(input_axes).zip(input_directions) {
        let time_first = b.move_axis(sequence, axis_of(b, sequence, axis)?, 0)?;
        rows.push(orient(b, time_first, wanted)?);
    }
    let mut results = steps(b, call, body, direction, initial, &rows, None)?;

    let count = results.per_step.len();
    let output_axes = one_for_each(call, "scan_output_axes", count)?;
    let output_directions = directions(call, "scan_output_directions", count)?;
    for ((output, axis), wanted) in
        results.per_step.iter_mut().zip(output_axes).zip(output_directions)
    {
        let oriented = orient(b, *output, wanted)?;
        *output = b.move_axis(oriented, 0, axis_of(b, oriented, axis)?)?;
    }
    Ok(results)
}

/// A scan over the batch, around a scan over time. Outputs are 0 past a sequence's length.
fn batched(
    b: &mut Builder,
    call: &mut Call,
    body: Body,
    initial: &[Value],
    sequences: &[Value],
) -> Result<ScanOutputs<Value>> {
    let first = b.ty(sequences[0]).clone();
    for &sequence in sequences {
        let ty = b.ty(sequence);
        ensure!(ty.rank() >= 2, "expected a batch axis and a time axis, found {ty}");
        ensure!(ty.shape[..2] == first.shape[..2], "expected sequences like {first}, found {ty}");
    }
    let (batch, length) = (first.shape[0], first.shape[1]);
    let lengths = call.optional_input(0);
    let mut per_entry = initial.to_vec();
    if let Some(lengths) = lengths {
        check_lengths(b, call, lengths, batch, length)?;
    }
    for (&sequence, direction) in
        sequences.iter().zip(directions(call, "directions", sequences.len())?)
    {
        per_entry.push(match (direction, lengths) {
            (Direction::Forward, _) => sequence,
            (Direction::Reverse, None) => b.reverse(sequence, &[1])?,
            (Direction::Reverse, Some(lengths)) => reverse_prefixes(b, sequence, lengths)?,
        });
    }
    per_entry.extend(lengths.map(|lengths| within_lengths(b, lengths, length)).transpose()?);

    let entries = b.try_scan(batch, Direction::Forward, &[], &per_entry, |b, _, entry| {
        let (initial, rest) = entry.split_at(initial.len());
        let (rows, is_active) = rest.split_at(sequences.len());
        let results =
            steps(b, call, body, Direction::Forward, initial, rows, is_active.first().copied())?;
        Result::Ok(ScanOutputs { carries: Vec::new(), per_step: results.flatten() })
    })?;
    let (carries, per_step) = entries.per_step.split_at(initial.len());
    Ok(ScanOutputs { carries: carries.into(), per_step: per_step.into() })
}

/// Runs the body over the leading axis of `rows`. A step for which `is_active` is false keeps the
/// carries and gives zeros.
fn steps(
    b: &mut Builder,
    call: &mut Call,
    body: Body,
    direction: Direction,
    initial: &[Value],
    rows: &[Value],
    is_active: Option<Value>,
) -> Result<ScanOutputs<Value>> {
    let lengths: Vec<usize> = rows.iter().map(|&sequence| b.shape(sequence)[0]).collect();
    let length = lengths[0];
    ensure!(
        lengths.iter().all(|&n| n == length),
        "expected sequences of one length, found {lengths:?}"
    );
    let per_step: Vec<Value> = rows.iter().copied().chain(is_active).collect();

    let mark = call.importer.windows.mark();
    let firsts: Vec<Item> = initial.iter().copied().map(Item::Tensor).collect();
    let results = b.try_scan(length, direction, initial, &per_step, |b, carries, slices| {
        let (slices, is_active) = slices.split_at(rows.len());
        let mut outputs = body.import(b, call, &firsts, &[carries, slices].concat())?;
        for (&sequence, &slice) in rows.iter().zip(slices) {
            let importer = &mut *call.importer;
            importer.windows.follow_rows(b, &mut importer.known, mark, [sequence, slice])?;
        }
        if let &[is_active] = is_active {
            for (next, &current) in outputs.carries.iter_mut().zip(carries) {
                *next = b.select(is_active, *next, current)?;
            }
            for output in &mut outputs.per_step {
                let zero = b.like(*output, 0.0);
                *output = b.select(is_active, *output, zero)?;
            }
        }
        Result::Ok(outputs)
    })?;
    call.importer.windows.close_loop(mark, length);
    Ok(results)
}

/// An attribute of `count` numbers, which are 0 by default.
fn one_for_each(call: &mut Call, name: &'static str, count: usize) -> Result<Vec<i64>> {
    let numbers = call.optional::<&[i64]>(name)?.map_or_else(|| vec![0; count], Vec::from);
    ensure!(
        numbers.len() == count,
        "attribute {name:?}: expected {}, found {numbers:?}",
        counted(count, "number")
    );
    Ok(numbers)
}

fn directions(call: &mut Call, name: &'static str, count: usize) -> Result<Vec<Direction>> {
    let direction = |number| match number {
        0 => Ok(Direction::Forward),
        1 => Ok(Direction::Reverse),
        _ => Err(invalid!("attribute {name:?}: expected 0 or 1, found {number}")),
    };
    one_for_each(call, name, count)?.into_iter().map(direction).collect()
}
