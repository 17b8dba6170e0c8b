//! Cases for what a scan does with its carries, whatever its body computes.

use rlx_ir::DType::{self, *};
use rlx_ir::{BinaryOp, Direction, ReduceOp, Result, TensorType};

use super::draft::{Draft, mul_add, offset, scale, scale_add, step};
use super::{Table, any_type};

pub fn add_cases(table: &mut Table) {
    table.add("carries_that_swap", carries_that_swap);
    table.add("carries_that_shift", carries_that_shift);
    table.add("carries_that_transpose", carries_that_transpose);
    table.add("carries_that_reverse_and_rotate", carries_that_reverse_and_rotate);
    table.add("carries_that_are_not_computed", carries_that_are_not_computed);
    table.add("one_value_returned_twice", one_value_returned_twice);
    table.add("scan_of_length_0", |d| short_scans(d, 0));
    table.add("scan_of_length_1", |d| short_scans(d, 1));
    table.add("scan_over_empty_tensors", empty_tensors);
    table.add("scans_that_lack_a_group", scans_that_lack_a_group);
    table.add_for_types("carries_of", any_type, carries_of);
    table.add("carries_of_mixed_types", carries_of_mixed_types);
    table.add("half_carries_round_at_every_step", half_carries_round_at_every_step);
    table.add("sixty_carries", sixty_carries);
    table.add("coefficient_above_one", coefficient_above_one);
    table.add("nan_enters_midway", nan_enters_midway);
    table.add("scan_leaves_its_operands_alone", scan_leaves_its_operands_alone);
}

fn carries_that_swap(d: &mut Draft) -> Result<()> {
    for length in [4, 5] {
        let (carries, xs) = ([d.floats(&[17])?, d.floats(&[17])?], d.floats(&[length, 17])?);
        let plain = d.scan(&carries, &[xs], |_, h, _| step(&[h[1], h[0]], &[h[0]]))?;
        d.scan_outputs(plain)?;
        let summed = d.scan(&carries, &[xs], |b, h, x| step(&[b.add(h[1], x[0])?, h[0]], &[]))?;
        d.scan_outputs(summed)?;
    }
    Ok(())
}

/// A delay line, and a recurrence of order three.
fn carries_that_shift(d: &mut Draft) -> Result<()> {
    let (carries, xs) =
        ([d.floats(&[33])?, d.floats(&[33])?, d.floats(&[33])?], d.floats(&[7, 33])?);
    let delayed = d.scan(&carries, &[xs], |_, h, x| step(&[x[0], h[0], h[1]], &[h[2]]))?;
    d.scan_outputs(delayed)?;
    let recurrent = d.scan_with(7, Direction::Reverse, &carries, &[xs], |b, h, x| {
        let next = scale_add(b, h[2], 0.5, x[0])?;
        step(&[next, h[0], h[1]], &[next])
    })?;
    d.scan_outputs(recurrent)
}

fn carries_that_transpose(d: &mut Draft) -> Result<()> {
    for size in [3, 17] {
        let (start, xs) = (d.floats(&[size, size])?, d.floats(&[5, size, size])?);
        let results = d.scan(&[start, start], &[xs], |b, h, x| {
            let turned = b.transpose(h[0], &[1, 0])?;
            step(&[scale_add(b, turned, 0.5, x[0])?, b.transpose(h[1], &[1, 0])?], &[turned])
        })?;
        d.scan_outputs(results)?;
    }
    Ok(())
}

fn carries_that_reverse_and_rotate(d: &mut Draft) -> Result<()> {
    let (carries, xs) = ([d.floats(&[67])?, d.floats(&[67])?], d.floats(&[5, 67])?);
    let results = d.scan(&carries, &[xs], |b, h, x| {
        let backwards = b.reverse(h[0], &[0])?;
        let (last, rest) = (b.slice_axis(h[1], 0, 66..67)?, b.slice_axis(h[1], 0, 0..66)?);
        step(&[b.add(backwards, x[0])?, b.concat(&[last, rest], 0)?], &[last])
    })?;
    d.scan_outputs(results)
}

/// Carries that stay as they are, or become an outer value, a literal or a per-step input.
fn carries_that_are_not_computed(d: &mut Draft) -> Result<()> {
    let (start, outer, xs) = (d.floats(&[5])?, d.floats(&[5])?, d.floats(&[3, 5])?);
    let results = d.scan(&[start; 4], &[xs], |b, h, x| {
        let literal = b.full(TensorType::new(F32, [5]), 2.0)?;
        step(&[h[0], outer, literal, x[0]], &[h, &[outer, literal, x[0]]].concat())
    })?;
    d.scan_outputs(results)
}

fn one_value_returned_twice(d: &mut Draft) -> Result<()> {
    let (carries, xs) = ([d.floats(&[17])?, d.floats(&[17])?], d.floats(&[6, 17])?);
    let results = d.scan(&carries, &[xs, xs], |b, h, x| {
        let mixed = mul_add(b, h[0], x[0], h[1])?;
        let sum = b.add(mixed, x[1])?;
        let next = b.sin(sum)?;
        step(&[next, next], &[next, next])
    })?;
    d.outputs(&results.carries)?;
    d.scan_outputs(results)
}

fn short_scans(d: &mut Draft, length: usize) -> Result<()> {
    let (start, outer, xs) = (d.floats(&[17])?, d.floats(&[17])?, d.floats(&[length, 17])?);
    for direction in Direction::ALL {
        let results = d.scan_with(length, direction, &[start, start], &[xs], |b, h, x| {
            let next = mul_add(b, h[0], outer, x[0])?;
            step(&[next, outer], &[next, h[1]])
        })?;
        d.emit(|b| b.reduce(ReduceOp::Sum, results.per_step[0], &[0]))?;
        d.scan_outputs(results)?;
    }
    Ok(())
}

fn empty_tensors(d: &mut Draft) -> Result<()> {
    let (empty, count, xs) = (d.floats(&[0, 3])?, d.floats(&[3])?, d.floats(&[4, 0, 3])?);
    let mixed = d.scan(&[empty, count], &[xs], |b, h, x| {
        let next = b.add(h[0], x[0])?;
        let nothing = b.reduce(ReduceOp::Sum, next, &[0])?;
        let counted = offset(b, h[1], 1.0)?;
        step(&[next, b.add(counted, nothing)?], &[next, counted])
    })?;
    d.scan_outputs(mixed)?;
    let all_empty = d.scan(&[empty], &[xs], |b, h, x| step(&[b.mul(h[0], x[0])?], h))?;
    d.scan_outputs(all_empty)
}

fn scans_that_lack_a_group(d: &mut Draft) -> Result<()> {
    let (start, xs) = (d.floats(&[3])?, d.floats(&[9, 3])?);
    let mapped = d.scan(&[], &[xs], |b, _, x| step(&[], &[b.tanh(x[0])?]))?;
    d.scan_outputs(mapped)?;
    let unfolded =
        d.scan_with(9, Direction::Reverse, &[start], &[], |b, h, _| step(&[b.cos(h[0])?], h))?;
    d.scan_outputs(unfolded)?;
    let repeated = d.scan_with(9, Direction::Forward, &[], &[], |_, _, _| step(&[], &[start]))?;
    d.scan_outputs(repeated)?;
    let partly_used = d.scan(&[start, start], &[xs], |b, h, x| {
        step(&[b.sin(h[1])?, b.add(h[0], x[0])?], &[h[0], h[1]])
    })?;
    d.outputs(&partly_used.per_step[1..])
}

fn carries_of(d: &mut Draft, dtype: DType) -> Result<()> {
    let (start, xs) = (d.random(dtype, &[19])?, d.random(dtype, &[7, 19])?);
    let results = d.scan(&[start], &[xs], |b, h, x| {
        let next = match dtype {
            Bool => b.binary(BinaryOp::Xor, h[0], x[0])?,
            _ if dtype.is_float() => scale_add(b, h[0], 0.5, x[0])?,
            _ => scale_add(b, h[0], 3.0, x[0])?,
        };
        step(&[next], &[b.max(next, x[0])?])
    })?;
    d.scan_outputs(results)
}

fn carries_of_mixed_types(d: &mut Draft) -> Result<()> {
    let carries = [
        d.random(Bool, &[33])?,
        d.random(U8, &[33])?,
        d.random(I64, &[33])?,
        d.random(F16, &[33])?,
    ];
    let xs = [d.random(Bool, &[9, 33])?, d.random(U8, &[9, 33])?, d.random(F16, &[9, 33])?];
    let results = d.scan(&carries, &xs, |b, h, x| {
        let flag = b.binary(BinaryOp::Xor, h[0], x[0])?;
        let byte = b.add(h[1], x[1])?;
        let widened = b.convert(byte, I64)?;
        let hash = scale_add(b, h[2], 1_000_003.0, widened)?;
        let half = b.select(flag, h[3], x[2])?;
        step(&[flag, byte, hash, half], &[flag, byte, hash, half])
    })?;
    d.scan_outputs(results)
}

/// Each addend is under half a unit in the last place, so a carry that is rounded never moves.
fn half_carries_round_at_every_step(d: &mut Draft) -> Result<()> {
    for (dtype, addend) in [(F16, 4e-4), (BF16, 3e-3)] {
        let (start, xs) =
            (d.listed(dtype, &[3], &[1.0; 3])?, d.listed(dtype, &[67], &[addend; 67])?);
        let results = d.scan(&[start], &[xs], |b, h, x| step(&[b.add(h[0], x[0])?], &[]))?;
        d.scan_outputs(results)?;
    }
    Ok(())
}

fn sixty_carries(d: &mut Draft) -> Result<()> {
    let carries = (0..60).map(|_| d.floats(&[19])).collect::<Result<Vec<_>>>()?;
    let xs = d.floats(&[5, 19])?;
    let results = d.scan(&carries, &[xs], |b, h, x| {
        let mix = |i: usize| {
            let sum = mul_add(b, h[(i + 7) % 60], x[0], h[i])?;
            scale(b, sum, 0.75)
        };
        let next = (0..60).map(mix).collect::<Result<Vec<_>>>()?;
        step(&next, &next[59..])
    })?;
    d.scan_outputs(results)
}

/// `h = 2h - 1` stays at 1, but gives 0 or NaN if the steps are combined in chunks.
fn coefficient_above_one(d: &mut Draft) -> Result<()> {
    const STEPS: usize = 2051;
    let start = d.listed(F32, &[], &[1.0])?;
    let xs = [d.listed(F32, &[STEPS], &[2.0; STEPS])?, d.listed(F32, &[STEPS], &[-1.0; STEPS])?];
    let results = d.scan(&[start], &xs, |b, h, x| step(&[mul_add(b, h[0], x[0], x[1])?], h))?;
    d.scan_outputs(results)?;
    let results =
        d.scan(&[start], &xs[1..], |b, h, x| step(&[scale_add(b, h[0], 2.0, x[0])?], h))?;
    d.scan_outputs(results)
}

/// It reaches the later steps of its own lane, and nothing else.
fn nan_enters_midway(d: &mut Draft) -> Result<()> {
    for (length, lanes) in [(9, 19), (1030, 1)] {
        let mut elements = vec![0.25; length * lanes];
        elements[length / 2 * lanes + lanes / 2] = f64::NAN;
        elements[length / 3 * lanes] = f64::INFINITY;
        let (start, xs) = (d.floats(&[lanes])?, d.listed(F32, &[length, lanes], &elements)?);
        let results = d.scan(&[start, start], &[xs], |b, h, x| {
            let next = [scale_add(b, h[0], 0.5, x[0])?, b.max(h[1], x[0])?];
            step(&next, &next)
        })?;
        d.scan_outputs(results)?;
    }
    Ok(())
}

/// One value is a carry, a constant and part of a per-step input, and is used after the loop.
fn scan_leaves_its_operands_alone(d: &mut Draft) -> Result<()> {
    let input = d.floats(&[33])?;
    let start = d.sin(input)?;
    let xs = d.broadcast_to(start, &[4, 33])?;
    let results = d.scan(&[start, input], &[xs], |b, h, x| {
        step(&[mul_add(b, h[0], start, x[0])?, b.sub(h[1], input)?], &[])
    })?;
    d.emit(|b| b.add(results.carries[0], start))?;
    d.outputs(&[results.carries[1], input])
}
