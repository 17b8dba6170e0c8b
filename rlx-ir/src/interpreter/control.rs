//! The ops that hold nested graphs.

use std::ops::Range;

use super::run_graph;
use crate::{
    Direction, If, Result, Scan, ScanInputs, ScanOutputs, Tensor, TensorType, While, WhileInputs,
};

pub fn scan(scan: &Scan, operands: &[Tensor], types: &[TensorType]) -> Result<Vec<Tensor>> {
    let ScanInputs { constants, mut carries, per_step: sequences } = scan.inputs(operands);
    let stacked = scan.outputs(types).per_step.into_iter().map(Tensor::zeros);
    let mut stacked = stacked.collect::<Result<Vec<Tensor>>>()?;
    for step in 0..scan.length {
        let index = match scan.direction {
            Direction::Forward => step,
            Direction::Reverse => scan.length - 1 - step,
        };
        let per_step = sequences.iter().map(|x| row(x, index)).collect::<Result<_>>()?;
        let inputs = ScanInputs { constants: constants.clone(), carries, per_step };
        let outputs = scan.outputs(&run_graph(&scan.body, inputs.flatten())?);
        for (stack, row) in stacked.iter_mut().zip(&outputs.per_step) {
            stack.bytes_mut()[row_bytes(row.ty(), index)].copy_from_slice(row.bytes());
        }
        carries = outputs.carries;
    }
    Ok(ScanOutputs { carries, per_step: stacked }.flatten())
}

/// One index of the leading axis.
fn row(x: &Tensor, index: usize) -> Result<Tensor> {
    let ty = TensorType::new(x.dtype(), &x.shape()[1..]);
    let bytes = &x.bytes()[row_bytes(&ty, index)];
    Tensor::from_bytes(ty, bytes)
}

fn row_bytes(row: &TensorType, index: usize) -> Range<usize> {
    index * row.bytes()..(index + 1) * row.bytes()
}

pub fn while_loop(repeat: &While, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let WhileInputs { constants, mut carries } = repeat.inputs(operands);
    loop {
        let inputs = [&constants[..], &carries].concat();
        if !run_graph(&repeat.condition, inputs.clone())?[0].number(0).is_true() {
            return Ok(carries);
        }
        carries = run_graph(&repeat.body, inputs)?;
    }
}

pub fn if_else(branch: &If, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let holds = operands[0].number(0).is_true();
    let taken = if holds { &branch.then_branch } else { &branch.else_branch };
    run_graph(taken, operands[1..].to_vec())
}
