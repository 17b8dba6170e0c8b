//! The ops that hold nested graphs.

use std::ops::Range;

use super::{Budget, run_graph};
use crate::{
    BackwardInputs, BackwardOutputs, Direction, If, Result, Scan, ScanBackward, ScanInputs,
    ScanOutputs, Tensor, TensorType, While, WhileInputs,
};

pub fn scan(
    scan: &Scan,
    operands: &[Tensor],
    types: &[TensorType],
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    let ScanInputs { constants, mut carries, per_step: sequences } = scan.inputs(operands);
    let mut stacked = zeros(scan.outputs(types).per_step)?;
    for step in 0..scan.length {
        let index = index_of(scan, step);
        let per_step = rows(&sequences, index)?;
        let inputs = ScanInputs { constants: constants.clone(), carries, per_step };
        let outputs = scan.outputs(&run_graph(&scan.body, inputs.flatten(), budget)?);
        write_rows(&mut stacked, index, &outputs.per_step);
        carries = outputs.carries;
    }
    Ok(ScanOutputs { carries, per_step: stacked }.flatten())
}

pub fn scan_backward(
    sweep: &ScanBackward,
    operands: &[Tensor],
    types: &[TensorType],
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    let (inputs, types) = (sweep.inputs(operands), sweep.outputs(types));
    let mut totals: Vec<Vec<f64>> = zeros(types.sums.clone())?.iter().map(Tensor::to_f64).collect();
    let mut stacked = zeros(types.per_step)?;
    let mut cotangents = inputs.cotangents.clone();
    for (step, residuals) in residuals(sweep, &inputs, budget)?.into_iter().enumerate().rev() {
        let index = index_of(&sweep.forward, step);
        let step_inputs = BackwardInputs {
            constants: inputs.constants.clone(),
            carries: Vec::new(),
            per_step: rows(&inputs.per_step, index)?,
            residuals,
            cotangents,
        };
        let outputs = sweep.outputs(&run_graph(&sweep.backward, step_inputs.flatten(), budget)?);
        for (total, term) in totals.iter_mut().zip(&outputs.sums) {
            total.iter_mut().zip(term.to_f64()).for_each(|(total, term)| *total += term);
        }
        write_rows(&mut stacked, index, &outputs.per_step);
        cotangents = outputs.cotangents;
    }
    let rounded =
        |(ty, total): (TensorType, Vec<f64>)| Tensor::from_f64(ty.dtype, ty.shape, &total);
    let sums = types.sums.into_iter().zip(totals).map(rounded).collect::<Result<_>>()?;
    Ok(BackwardOutputs { cotangents, sums, per_step: stacked }.flatten())
}

/// The residuals of every step, in the order in which the steps run.
fn residuals(
    sweep: &ScanBackward,
    inputs: &BackwardInputs<Tensor>,
    budget: &mut Budget,
) -> Result<Vec<Vec<Tensor>>> {
    let forward = &sweep.forward;
    let (mut carries, mut residuals) = (inputs.carries.clone(), Vec::new());
    for step in 0..forward.length {
        if let Some(interval) = sweep.intervals.first().filter(|&interval| step % interval == 0) {
            carries = rows(&inputs.carries, step / interval)?;
        }
        let per_step = rows(&inputs.per_step, index_of(forward, step))?;
        let inputs = ScanInputs { constants: inputs.constants.clone(), carries, per_step };
        let outputs = forward.outputs(&run_graph(&forward.body, inputs.flatten(), budget)?);
        residuals.push(outputs.per_step);
        carries = outputs.carries;
    }
    Ok(residuals)
}

/// The index that a step reads and writes.
fn index_of(scan: &Scan, step: usize) -> usize {
    match scan.direction {
        Direction::Forward => step,
        Direction::Reverse => scan.length - 1 - step,
    }
}

fn zeros(types: Vec<TensorType>) -> Result<Vec<Tensor>> {
    types.into_iter().map(Tensor::zeros).collect()
}

/// One index of the leading axis of each stack.
fn rows(stacks: &[Tensor], index: usize) -> Result<Vec<Tensor>> {
    let row = |stack: &Tensor| {
        let ty = TensorType::new(stack.dtype(), &stack.shape()[1..]);
        let bytes = &stack.bytes()[row_bytes(&ty, index)];
        Tensor::from_bytes(ty, bytes)
    };
    stacks.iter().map(row).collect()
}

fn write_rows(stacks: &mut [Tensor], index: usize, rows: &[Tensor]) {
    for (stack, row) in stacks.iter_mut().zip(rows) {
        stack.bytes_mut()[row_bytes(row.ty(), index)].copy_from_slice(row.bytes());
    }
}

fn row_bytes(row: &TensorType, index: usize) -> Range<usize> {
    index * row.bytes()..(index + 1) * row.bytes()
}

pub fn while_loop(repeat: &While, operands: &[Tensor], budget: &mut Budget) -> Result<Vec<Tensor>> {
    let WhileInputs { constants, mut carries } = repeat.inputs(operands);
    loop {
        let inputs = [&constants[..], &carries].concat();
        if !run_graph(&repeat.condition, inputs.clone(), budget)?[0].number(0).is_true() {
            return Ok(carries);
        }
        carries = run_graph(&repeat.body, inputs, budget)?;
    }
}

pub fn if_else(branch: &If, operands: &[Tensor], budget: &mut Budget) -> Result<Vec<Tensor>> {
    let holds = operands[0].number(0).is_true();
    let taken = if holds { &branch.then_branch } else { &branch.else_branch };
    run_graph(taken, operands[1..].to_vec(), budget)
}
