//! Moves tensors between the host and an arena, for any device.

use std::sync::Arc;

use rlx_ir::{Tensor, TensorType};

use crate::{Arena, Counts, HostOpDesc, HostOpSpan, Location, Plan, Result, Slot};

/// An arena, and the host memory that goes with it. One run uses it at a time, and runs reuse it.
pub(crate) struct Workspace {
    plan: Arc<Plan>,
    pub arena: Box<dyn Arena>,
    /// One for each host op that has been reached.
    stages: Vec<Stage>,
}

/// The host's copies of what one host op takes and gives.
struct Stage {
    /// Holds a placeholder, between runs, for each operand that is not in the arena.
    operands: Vec<Tensor>,
    results: Vec<Tensor>,
}

impl Workspace {
    pub fn new(plan: Arc<Plan>, arena: Box<dyn Arena>) -> Workspace {
        Workspace { plan, arena, stages: Vec::new() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn upload_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        for (slot, input) in self.plan.inputs.iter().zip(inputs) {
            upload(self.arena.as_mut(), slot, input)?;
        }
        Ok(())
    }

    /// Runs the next host op of a run, and counts it.
    pub fn run_host_op(
        &mut self,
        op: &HostOpDesc,
        body: impl FnOnce(&[Tensor], &mut Vec<Tensor>) -> Result<()>,
        inputs: &[Tensor],
        counts: &mut Counts,
    ) -> Result<()> {
        if self.stages.len() == counts.host_ops {
            let operands = op.operands().iter().map(staging_tensor).collect::<Result<_>>()?;
            self.stages.push(Stage { operands, results: Vec::new() });
        }
        let (earlier, rest) = self.stages.split_at_mut(counts.host_ops);
        let Stage { operands, results } = &mut rest[0];

        counts.bytes_to_host += download(self.arena.as_mut(), op.spans(), operands)?;
        let mut placeholders = Vec::new();
        for (position, slot) in op.operands().iter().enumerate() {
            if let Some(held) = held_tensor(&self.plan, earlier, inputs, slot) {
                let placeholder = std::mem::replace(&mut operands[position], held.clone());
                placeholders.push((position, placeholder));
            }
        }
        body(operands, results)?;
        // A clone that stayed would make its owner copy the tensor before the next write.
        for (position, placeholder) in placeholders {
            operands[position] = placeholder;
        }
        for (slot, result) in op.results().iter().zip(results) {
            counts.bytes_to_device += upload(self.arena.as_mut(), slot, result)?;
        }
        counts.host_ops += 1;
        Ok(())
    }

    /// The contents of a slot that is a constant, or a result that a host op has left on the host.
    pub fn held(&self, slot: &Slot) -> Option<&Tensor> {
        held_tensor(&self.plan, &self.stages, &[], slot)
    }

    /// Fills the outputs that no thunk wrote in place. `spans` cover those that are in the arena.
    pub fn fetch_outputs(
        &mut self,
        spans: &[HostOpSpan],
        inputs: &[Tensor],
        outputs: &mut [Tensor],
    ) -> Result<()> {
        download(self.arena.as_mut(), spans, outputs)?;
        self.arena.wait()?;
        for (slot, output) in self.plan.outputs.iter().zip(outputs) {
            if let Some(held) = held_tensor(&self.plan, &self.stages, inputs, slot) {
                output.bytes_mut().copy_from_slice(held.bytes());
            }
        }
        Ok(())
    }
}

/// Gives `tensors` these types, and keeps each that has its type already.
pub(crate) fn provide<'a>(
    tensors: &mut Vec<Tensor>,
    types: impl ExactSizeIterator<Item = &'a TensorType>,
) -> Result<()> {
    tensors.truncate(types.len());
    for (position, ty) in types.enumerate() {
        match tensors.get_mut(position) {
            Some(tensor) if tensor.ty() == ty => {}
            Some(tensor) => *tensor = Tensor::zeros(ty.clone())?,
            None => tensors.push(Tensor::zeros(ty.clone())?),
        }
    }
    Ok(())
}

fn staging_tensor(slot: &Slot) -> Result<Tensor> {
    let ty = match slot.address() {
        Some(_) => slot.ty.clone(),
        None => TensorType::new(slot.ty.dtype, [0]),
    };
    Ok(Tensor::zeros(ty)?)
}

/// The contents of a slot that the host has, and may read without the device.
fn held_tensor<'a>(
    plan: &'a Plan,
    stages: &'a [Stage],
    inputs: &'a [Tensor],
    slot: &Slot,
) -> Option<&'a Tensor> {
    match slot.location {
        Location::Input(position) => inputs.get(position),
        Location::Constant(position) => Some(&plan.constants[position].tensor),
        Location::Host { op, result } => Some(&stages[op].results[result]),
        Location::Output(_) | Location::Arena(_) => None,
    }
}

/// Copies a tensor to its slot, if that is in the arena, and gives the number of bytes moved.
fn upload(arena: &mut dyn Arena, slot: &Slot, tensor: &Tensor) -> Result<usize> {
    let Some(range) = slot.range() else { return Ok(0) };
    arena.write(range.start, tensor.bytes())?;
    Ok(tensor.bytes().len())
}

/// Fills the tensors that the spans cover, and gives the number of bytes moved.
fn download(arena: &mut dyn Arena, spans: &[HostOpSpan], tensors: &mut [Tensor]) -> Result<usize> {
    let mut moved = 0;
    if !spans.is_empty() {
        arena.read(spans, &mut |span, offset, contents| {
            span.unpack(offset, contents, tensors);
            moved += contents.len();
        })?;
    }
    Ok(moved)
}
