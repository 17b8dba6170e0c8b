//! Turns a `ScanBackward` into ordinary scans, so that no backend has backward code of its own.
//!
//!     scan_backward(checkpoints; x; dh)   =>   scan backwards over blocks (dh, sums; checkpoints, x) {
//!                                                  residuals = scan(checkpoint; x)
//!                                                  scan backwards (dh, sums; x, residuals)
//!                                              }
//!
//! With more levels of checkpoints, each block first records those of the next level.

use rlx_ir::{
    BackwardInputs, BackwardOutputs, Builder, Direction, Op, Result, Scan, ScanBackward,
    ScanInputs, ScanOutputs, TensorType, Value,
};

use crate::Room;
use crate::batch::after;
use crate::loops::{Blocks, Run, SUM_STEPS};
use crate::rewrite::EMPTY_SUM;

pub(super) fn as_scans(
    op: &ScanBackward,
    operands: &[Value],
    room: Room,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let inputs = op.inputs(operands);
    let terms = op.outputs(&op.backward.output_values()).sums;
    let (mut state, zero) =
        (inputs.cotangents, if op.forward.length == 0 { 0.0 } else { EMPTY_SUM });
    for &term in &terms {
        let ty = op.backward.ty(term);
        state.push(out.full(TensorType::new(ty.dtype.accumulator(), ty.shape.clone()), zero)?);
    }
    let sweep = Sweep { op, constants: &inputs.constants };
    let (length, direction) = (op.forward.length, op.forward.direction);
    let all =
        Run { length, carries: &state, per_step: &inputs.per_step, per_block: &inputs.carries };
    let mut results = if length == 0 {
        let residuals = sweep
            .residual_types()
            .into_iter()
            .map(|ty| out.full(TensorType::new(ty.dtype, after(0, &ty.shape)), 0.0));
        let residuals = residuals.collect::<Result<Vec<_>>>()?;
        sweep.go_back(all, &residuals, out)?
    } else if !op.intervals.is_empty() {
        let checkpoints = in_other_order(&inputs.carries, direction, out)?;
        sweep.blocks(&op.intervals, Run { per_block: &checkpoints, ..all }, out)?
    } else if room == Room::Caches && op.forward.carries == 0 && length > 2 * SUM_STEPS {
        sweep.blocks(&[Blocks::near(length, SUM_STEPS, direction).block], all, out)?
    } else {
        sweep.block(&[], all, out)?
    };
    let totals = results.carries.split_off(op.cotangents).into_iter().zip(terms);
    let sums = totals
        .map(|(total, term)| out.convert(total, op.backward.ty(term).dtype))
        .collect::<Result<_>>()?;
    Ok(BackwardOutputs { cotangents: results.carries, sums, per_step: results.per_step }.flatten())
}

/// Runs a scan of at least one step, and also gives its carries at the start of every `interval`
/// steps, in the order of the steps' indices.
pub(crate) fn record_checkpoints(
    scan: &Scan,
    operands: &ScanInputs<Value>,
    interval: usize,
    out: &mut Builder,
) -> Result<(ScanOutputs<Value>, Vec<Value>)> {
    let blocks = Blocks { length: scan.length, block: interval, direction: scan.direction };
    let all = Run {
        length: scan.length,
        carries: &operands.carries,
        per_step: &operands.per_step,
        per_block: &[],
    };
    let steps = |run: Run<'_>, out: &mut Builder| {
        let mut results = run_scan(scan, &operands.constants, run, out)?;
        for &carry in run.carries {
            results.per_step.push(out.reshape(carry, &after(1, out.shape(carry)))?);
        }
        Ok(results)
    };
    let mut results = blocks.run(scan.direction, all, &steps, out)?;
    let checkpoints = results.per_step.split_off(results.per_step.len() - scan.carries);
    Ok((results, checkpoints))
}

/// Converts checkpoints between the order of the steps' indices and the order in which they run.
pub(crate) fn in_other_order(
    checkpoints: &[Value],
    direction: Direction,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let axes: &[usize] = if direction == Direction::Reverse { &[0] } else { &[] };
    checkpoints.iter().map(|&stack| out.reverse(stack, axes)).collect()
}

fn run_scan(
    scan: &Scan,
    constants: &[Value],
    run: Run<'_>,
    out: &mut Builder,
) -> Result<ScanOutputs<Value>> {
    let op = Op::Scan(Scan { length: run.length, ..scan.clone() });
    Ok(scan.outputs(&out.push(op, &[constants, run.carries, run.per_step].concat())?))
}

/// In each [`Run`] here, the carries are the cotangents and then the sums, and the per-block values
/// are the forward scan's carries.
struct Sweep<'a> {
    op: &'a ScanBackward,
    constants: &'a [Value],
}

impl Sweep<'_> {
    fn order(&self) -> Direction {
        match self.op.forward.direction {
            Direction::Forward => Direction::Reverse,
            Direction::Reverse => Direction::Forward,
        }
    }

    fn residual_types(&self) -> Vec<TensorType> {
        let graph = &self.op.backward;
        self.op
            .step_inputs(&graph.input_values())
            .residuals
            .into_iter()
            .map(|r| graph.ty(r).clone())
            .collect()
    }

    /// Goes back over blocks of `intervals[0]` steps, given the checkpoint of each.
    fn blocks(
        &self,
        intervals: &[usize],
        all: Run<'_>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let blocks = Blocks {
            length: all.length,
            block: intervals[0],
            direction: self.op.forward.direction,
        };
        // Each block's sums start from nothing, so that no total takes many small terms.
        let block = |run: Run<'_>, out: &mut Builder| {
            let (cotangents, so_far) = run.carries.split_at(self.op.cotangents);
            let mut start = cotangents.to_vec();
            for &sum in so_far {
                start.push(out.full(out.ty(sum).clone(), EMPTY_SUM)?);
            }
            let mut results = self.block(&intervals[1..], Run { carries: &start, ..run }, out)?;
            for (total, &earlier) in results.carries[cotangents.len()..].iter_mut().zip(so_far) {
                *total = out.add(earlier, *total)?;
            }
            Ok(results)
        };
        blocks.run(self.order(), all, &block, out)
    }

    /// Goes back over some steps, given the carries before the first of them.
    fn block(
        &self,
        intervals: &[usize],
        run: Run<'_>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let forward = Scan { length: run.length, ..self.op.forward.clone() };
        match intervals {
            [] => {
                let recomputed =
                    run_scan(&forward, self.constants, Run { carries: run.per_block, ..run }, out)?;
                self.go_back(run, &recomputed.per_step, out)
            }
            [interval, finer @ ..] if *interval >= run.length => self.block(finer, run, out),
            [interval, ..] => {
                let (constants, carries, per_step) =
                    (self.constants.into(), run.per_block.into(), run.per_step.into());
                let (_, checkpoints) = record_checkpoints(
                    &forward,
                    &ScanInputs { constants, carries, per_step },
                    *interval,
                    out,
                )?;
                self.blocks(intervals, Run { per_block: &checkpoints, ..run }, out)
            }
        }
    }

    /// The sweep itself.
    fn go_back(
        &self,
        run: Run<'_>,
        residuals: &[Value],
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let op = self.op;
        let step = |out: &mut Builder, carries: &[Value], xs: &[Value]| {
            let (cotangents, sums) = carries.split_at(op.cotangents);
            let (per_step, residuals) = xs.split_at(run.per_step.len());
            let inputs = BackwardInputs {
                constants: self.constants.into(),
                carries: Vec::new(),
                per_step: per_step.into(),
                residuals: residuals.into(),
                cotangents: cotangents.into(),
            };
            let step = op.outputs(&out.inline(&op.backward, &inputs.flatten())?);
            let mut carries = step.cotangents;
            for (&sum, term) in sums.iter().zip(step.sums) {
                let term = out.convert(term, out.dtype(sum))?;
                carries.push(out.add(sum, term)?);
            }
            Ok(ScanOutputs { carries, per_step: step.per_step })
        };
        out.scan_with(
            run.length,
            self.order(),
            run.carries,
            &[run.per_step, residuals].concat(),
            step,
        )
    }
}
