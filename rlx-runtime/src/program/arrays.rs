//! Runs whose inputs and outputs stay on the device.

use std::sync::Arc;

use rlx_ir::{Tensor, TensorType};

use super::{Program, Until};
use crate::array::{Contents, Stored};
use crate::staging::Workspace;
use crate::{Cancel, DeviceArray, Location, Memory, Result, Slot};

impl Program {
    /// Puts a tensor on this program's device. On a CPU that copies nothing.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceArray> {
        self.until(Cancel::NEVER).or_fall_back(|until| until.program.store(tensor))
    }

    fn store(&self, tensor: &Tensor) -> Result<DeviceArray> {
        DeviceArray::upload(tensor, self.memory.as_ref(), self.plan.target.largest_buffer)
    }

    /// As [`run`](Program::run), but nothing passes through the host unless a host op needs it.
    pub fn run_on_device(&self, inputs: &[DeviceArray]) -> Result<Vec<DeviceArray>> {
        self.until(Cancel::NEVER).run_on_device(inputs)
    }

    /// As [`run_on_device`](Program::run_on_device), but reuses the memory of each array in
    /// `outputs` that has the right type and no clone. After an error, `outputs` is empty.
    pub fn run_on_device_into(
        &self,
        inputs: &[DeviceArray],
        outputs: &mut Vec<DeviceArray>,
    ) -> Result<()> {
        self.until(Cancel::NEVER).run_on_device_into(inputs, outputs)
    }

    /// What the host has of an input: all of it, or a placeholder if it is on the device.
    fn held(&self, input: &DeviceArray, slot: &Slot) -> Result<Tensor> {
        match &input.0 {
            Contents::Host(tensor) => Ok(tensor.clone()),
            Contents::Device(stored) if self.owns(stored) => {
                Ok(Tensor::zeros(TensorType::new(stored.ty.dtype, [0]))?)
            }
            Contents::Device(_) if self.takes_any_array => input.download(),
            Contents::Device(_) => Err(rlx_ir::Error::Invalid(format!(
                "input {:?} is on another device than the program, which is on {}\n  \
                 help: download it, and upload it with this program; \
                 or compile both programs with one Compiler",
                slot.name, self.plan.target.name
            )))?,
        }
    }

    fn owns(&self, stored: &Stored) -> bool {
        self.memory.as_ref().is_some_and(|memory| Arc::ptr_eq(memory, &stored.memory))
    }

    /// Memory for an output that is in the arena.
    fn room_for(
        &self,
        memory: &Arc<dyn Memory>,
        slot: &Slot,
        spare: Option<DeviceArray>,
    ) -> Result<Option<Stored>> {
        if slot.range().is_none() {
            return Ok(None);
        }
        let unshared = match spare {
            Some(DeviceArray(Contents::Device(stored))) => Arc::into_inner(stored),
            _ => None,
        };
        let suitable = unshared.filter(|stored| stored.ty == slot.ty && self.owns(stored));
        suitable.map_or_else(|| Stored::new(memory, &slot.ty), Ok).map(Some)
    }

    fn output_outside_arena(
        &self,
        slot: &Slot,
        inputs: &[DeviceArray],
        workspace: &Workspace,
    ) -> Result<DeviceArray> {
        if let Location::Input(position) = slot.location {
            return Ok(inputs[position].clone());
        }
        match workspace.held(slot) {
            Some(tensor) => self.store(tensor),
            None => self.store(&Tensor::zeros(slot.ty.clone())?),
        }
    }
}

impl Until<'_> {
    /// See [`Program::run_on_device`].
    pub fn run_on_device(self, inputs: &[DeviceArray]) -> Result<Vec<DeviceArray>> {
        let mut outputs = Vec::new();
        self.run_on_device_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// See [`Program::run_on_device_into`].
    pub fn run_on_device_into(
        self,
        inputs: &[DeviceArray],
        outputs: &mut Vec<DeviceArray>,
    ) -> Result<()> {
        self.or_fall_back(|until| until.attempt_on_device(inputs, outputs))
    }

    fn attempt_on_device(
        self,
        inputs: &[DeviceArray],
        outputs: &mut Vec<DeviceArray>,
    ) -> Result<()> {
        let (program, spare) = (self.program, std::mem::take(outputs));
        program.check_inputs(inputs, DeviceArray::ty)?;
        let held =
            inputs.iter().zip(&program.plan.inputs).map(|(array, slot)| program.held(array, slot));
        let held = held.collect::<Result<Vec<_>>>()?;
        *outputs = match &program.memory {
            Some(memory) => self.run_in(memory, inputs, &held, spare)?,
            None => {
                let tensors = spare.into_iter().filter_map(|array| match array.0 {
                    Contents::Host(tensor) => Some(tensor),
                    Contents::Device(_) => None,
                });
                let mut tensors = tensors.collect();
                self.run_into(&held, &mut tensors)?;
                tensors.into_iter().map(|tensor| DeviceArray(Contents::Host(tensor))).collect()
            }
        };
        Ok(())
    }

    fn run_in(
        self,
        memory: &Arc<dyn Memory>,
        inputs: &[DeviceArray],
        held: &[Tensor],
        spare: Vec<DeviceArray>,
    ) -> Result<Vec<DeviceArray>> {
        let program = self.program;
        // Before the workspace, so that after an error its queue is drained before these are freed.
        let mut spare = spare.into_iter();
        let rooms =
            program.plan.outputs.iter().map(|slot| program.room_for(memory, slot, spare.next()));
        let mut rooms = rooms.collect::<Result<Vec<_>>>()?;

        let _turn = program.workspaces.wait_for_turn(self.cancel)?;
        let mut workspace = program.workspaces.take()?;
        for (input, slot) in inputs.iter().zip(&program.plan.inputs) {
            match (&input.0, slot.range()) {
                (Contents::Host(tensor), Some(range)) => {
                    workspace.arena.write(range.start, tensor.bytes())?;
                }
                (Contents::Device(stored), Some(range)) => {
                    stored.buffer.copy_to(workspace.arena.as_mut(), range.start)?;
                }
                (_, None) => {}
            }
        }
        self.execute(&mut workspace, held, &mut [])?;
        for (room, slot) in rooms.iter_mut().zip(&program.plan.outputs) {
            if let (Some(room), Some(address)) = (room, slot.address()) {
                room.buffer.copy_from(workspace.arena.as_mut(), address)?;
            }
        }
        workspace.arena.wait()?;

        let output = |(room, slot): (Option<Stored>, &Slot)| match room {
            Some(stored) => Ok(DeviceArray(Contents::Device(Arc::new(stored)))),
            None => program.output_outside_arena(slot, inputs, &workspace),
        };
        let outputs = rooms.into_iter().zip(&program.plan.outputs).map(output).collect();
        program.workspaces.keep(workspace);
        outputs
    }
}
