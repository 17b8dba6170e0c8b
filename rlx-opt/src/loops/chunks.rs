//! Runs a linear recurrence parallel in time, as many chunks of steps side by side.
//!
//!     scan(h; x) { a * h + b }   =>   A, B = for each chunk { scan(1, 0; x) { a * A, a * B + b } }
//!                                     starts = scan(h; A, B) { A * h + B }
//!                                     if tame { for each chunk { scan(start; x) } } else { scan(h; x) }
//!
//! A coefficient above 1 would magnify the rounding of the summaries: `h = 2h - 1` from 1 stays 1,
//! but in chunks it gives 0. So the chunks run only if every coefficient is at most 1 in magnitude,
//! and every summary is finite with room to spare.
//!
//! `a` and `b` may depend on other carries, if those do not depend on `h`. Such carries are of an
//! earlier level, and each level finds its starts from those of the levels before it.

use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Graph, Name, Op, ReduceOp, Result, Scan,
    ScanInputs, ScanOutputs, TensorType, UnaryOp, Value,
};

use super::blocks::Blocks;
use super::linear::{coefficient, levels};
use crate::batch::{Operand, after, batch_graph, spread};
use crate::rewrite::{Copier, EMPTY_SUM, graph_of_scan};

/// Fewer steps than this have no two chunks of two steps.
const FEWEST_STEPS: usize = 4;

/// A graph with the operands and the results of a scan, if its recurrence is linear. The scans in it
/// have about the square root of its steps, but for the one that runs if the check fails.
pub fn parallel_in_time(scan: &Scan, name: &Name) -> Result<Option<Graph>> {
    let Some(levels) = levels(scan)?.filter(|_| scan.length >= FEWEST_STEPS) else {
        return Ok(None);
    };
    let steps = Blocks::near(scan.length, scan.length.isqrt(), scan.direction).block.max(2);
    let chunks = Chunks { scan, name, steps, count: scan.length / steps };
    let graph = graph_of_scan(scan, name, |operands, out| chunks.build(&levels, operands, out))?;
    crate::optimize(&graph).map(Some)
}

struct Chunks<'a> {
    scan: &'a Scan,
    name: &'a Name,
    steps: usize,
    count: usize,
}

impl Chunks<'_> {
    fn build(
        &self,
        levels: &[Vec<usize>],
        operands: &ScanInputs<Value>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let (scan, whole) = (self.scan, self.steps * self.count);
        let (chunked, rest) = match scan.direction {
            Direction::Forward => (0..whole, whole..scan.length),
            Direction::Reverse => (scan.length - whole..scan.length, 0..scan.length - whole),
        };
        // These have a leading axis of chunks, but for the constants.
        let mut each = operands.clone();
        for x in &mut each.per_step {
            let part = out.slice_axis(*x, 0, chunked.clone())?;
            *x = out.reshape(part, &[&[self.count, self.steps], &out.shape(*x)[1..]].concat())?;
        }
        for carry in &mut each.carries {
            *carry = spread(Operand { value: *carry, batched: false }, self.count, out)?;
        }
        let mut is_tame = out.scalar(DType::Bool, 1.0);
        for level in levels {
            let summaries =
                self.for_each(&each, out, |own, out| self.summarise(level, own, out))?;
            let firsts: Vec<Value> = level.iter().map(|&carry| operands.carries[carry]).collect();
            let joined = self.join(&firsts, &summaries, out)?;
            level.iter().zip(joined.per_step).for_each(|(&carry, all)| each.carries[carry] = all);
            for &flags in &joined.carries[level.len()..] {
                let axes: Vec<usize> = (0..out.shape(flags).len()).collect();
                let all = out.reduce(ReduceOp::Min, flags, &axes)?;
                is_tame = out.binary(BinaryOp::And, is_tame, all)?;
            }
        }
        let in_chunks = |out: &mut Builder| {
            let run = |own: &ScanInputs<Value>, out: &mut Builder| self.run(self.steps, own, out);
            let results = scan.outputs(&self.for_each(&each, out, run)?);
            self.finish(results, operands, rest.clone(), out)
        };
        let plainly = |out: &mut Builder| Ok(self.run(scan.length, operands, out)?.flatten());
        out.set_name(self.name.clone());
        Ok(scan.outputs(&out.if_else(is_tame, in_chunks, plainly)?))
    }

    fn run(
        &self,
        length: usize,
        operands: &ScanInputs<Value>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        out.set_name(self.name.clone());
        let op = Op::Scan(Scan { length, ..self.scan.clone() });
        Ok(self.scan.outputs(&out.push(op, &operands.clone().flatten())?))
    }

    /// Applies a function of one chunk to all of them.
    fn for_each(
        &self,
        each: &ScanInputs<Value>,
        out: &mut Builder,
        function: impl FnOnce(&ScanInputs<Value>, &mut Builder) -> Result<ScanOutputs<Value>>,
    ) -> Result<Vec<Value>> {
        let chunk = Scan { length: self.steps, ..self.scan.clone() };
        let graph = graph_of_scan(&chunk, self.name, function)?;
        let operand = |(position, value)| Operand { value, batched: position >= chunk.constants };
        let operands: Vec<_> =
            each.clone().flatten().into_iter().enumerate().map(operand).collect();
        let results = batch_graph(&graph, &operands, self.count, out)?;
        results.into_iter().map(|result| spread(result, self.count, out)).collect()
    }

    /// For each carry of a level, as carries: `A`, `B`, and whether they stayed tame.
    fn summarise(
        &self,
        level: &[usize],
        own: &ScanInputs<Value>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let (scan, body) = (self.scan, &*self.scan.body);
        let now = scan.inputs(&body.input_values()).carries;
        let next = scan.outputs(&body.output_values()).carries;
        let mut state = own.carries.clone();
        for &carry in level {
            let ty = body.ty(now[carry]);
            state[carry] = out.full(ty.clone(), EMPTY_SUM)?;
            state.extend([out.full(ty.clone(), 1.0)?, all_true(ty, out)?]);
        }
        let step = |out: &mut Builder, state: &[Value], xs: &[Value]| {
            let (carries, tracked) = state.split_at(scan.carries);
            let mut copy = Copier::new(body, &[&own.constants, carries, xs].concat());
            copy.nodes(out, |_| true)?;
            let mut carries = copy.all(&next);
            for (&carry, tracked) in level.iter().zip(tracked.chunks(2)) {
                let factor = coefficient(body, now[carry], next[carry], &copy, out)?;
                let factor = factor.expect("a carry with a level is linear");
                let is_tame = and_within(tracked[1], factor, 1.0, out)?;
                let is_tame = and_finite(is_tame, carries[carry], out)?;
                carries.extend([out.mul(factor, tracked[0])?, is_tame]);
            }
            Ok(ScanOutputs { carries, per_step: Vec::new() })
        };
        let last = out.scan_with(self.steps, scan.direction, &state, &own.per_step, step)?.carries;
        let tracked = level.iter().zip(last[scan.carries..].chunks(2));
        let carries = tracked.flat_map(|(&carry, pair)| [pair[0], last[carry], pair[1]]).collect();
        Ok(ScanOutputs { carries, per_step: Vec::new() })
    }

    /// Gives each chunk's starts. The carries end with whether each of `firsts` was tame throughout.
    fn join(
        &self,
        firsts: &[Value],
        summaries: &[Value],
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let mut state = firsts.to_vec();
        for &first in firsts {
            state.push(all_true(&out.ty(first).clone(), out)?);
        }
        out.set_name(self.name.clone());
        out.scan_with(self.count, self.scan.direction, &state, summaries, |out, state, xs| {
            let (starts, mut carries) = (&state[..firsts.len()], state.to_vec());
            for (position, (&start, summary)) in starts.iter().zip(xs.chunks(3)).enumerate() {
                let scaled = out.mul(summary[0], start)?;
                carries[position] = out.add(scaled, summary[1])?;
                let is_tame = &mut carries[firsts.len() + position];
                let so_far = out.binary(BinaryOp::And, *is_tame, summary[2])?;
                *is_tame = and_finite(so_far, start, out)?;
            }
            Ok(ScanOutputs { carries, per_step: starts.to_vec() })
        })
    }

    /// Puts the chunks' results end to end, and runs the steps that are left over.
    fn finish(
        &self,
        chunks: ScanOutputs<Value>,
        operands: &ScanInputs<Value>,
        rest: std::ops::Range<usize>,
        out: &mut Builder,
    ) -> Result<Vec<Value>> {
        let is_forward = self.scan.direction == Direction::Forward;
        let last = if is_forward { self.count - 1 } else { 0 };
        let mut tail = operands.clone();
        for (carry, &all) in tail.carries.iter_mut().zip(&chunks.carries) {
            let (row, shape) =
                (out.slice_axis(all, 0, last..last + 1)?, out.shape(*carry).to_vec());
            *carry = out.reshape(row, &shape)?;
        }
        for x in &mut tail.per_step {
            *x = out.slice_axis(*x, 0, rest.clone())?;
        }
        let mut results = self.run(rest.len(), &tail, out)?;
        for (y, &all) in results.per_step.iter_mut().zip(&chunks.per_step) {
            let joined = out.reshape(all, &after(self.count * self.steps, &out.shape(*y)[1..]))?;
            *y = match (rest.is_empty(), is_forward) {
                (true, _) => joined,
                (false, true) => out.concat(&[joined, *y], 0)?,
                (false, false) => out.concat(&[*y, joined], 0)?,
            };
        }
        Ok(results.flatten())
    }
}

fn all_true(like: &TensorType, out: &mut Builder) -> Result<Value> {
    out.full(TensorType::new(DType::Bool, like.shape.clone()), 1.0)
}

/// Below the square root of the largest float, no sum of summaries overflows, and what is lost where
/// `A` underflows is negligible.
fn and_finite(flags: Value, x: Value, out: &mut Builder) -> Result<Value> {
    let largest = if out.dtype(x) == DType::F64 { f64::MAX } else { f32::MAX.into() };
    and_within(flags, x, largest.sqrt(), out)
}

/// Integers wrap, so their chunks are exact whatever their size.
fn and_within(flags: Value, x: Value, limit: f64, out: &mut Builder) -> Result<Value> {
    if !out.dtype(x).is_float() {
        return Ok(flags);
    }
    let (size, limit) = (out.unary(UnaryOp::Abs, x)?, out.scalar(out.dtype(x), limit));
    let is_within = out.compare(CompareOp::Le, size, limit)?;
    out.binary(BinaryOp::And, flags, is_within)
}
