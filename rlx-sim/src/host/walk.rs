//! Runs the host's thunks, and charges the clock for each launch.

use rlx_ir::Tensor;
use rlx_ir::custom::OneThread;
use rlx_kernel::{Counter, FunctionCall};
use rlx_runtime::script::{Step, Translate, Walk};
use rlx_runtime::{Cancel, Launch, Location, Plan, Result, Slot, Thunk};

use crate::clock::Clock;
use crate::engine::{Call, Engine};
use crate::kernels::Kernels;
use crate::memory::{Extent, Region};

/// The host runs each thunk as it is.
pub(super) struct Unchanged;

impl<'a> Translate<'a, &'a Thunk, &'a Slot> for Unchanged {
    fn work(&mut self, thunk: &'a Thunk, before: &mut Vec<Step<&'a Thunk, &'a Slot>>) {
        before.push(Step::Work(thunk));
    }

    fn condition(&mut self, slot: &'a Slot) -> &'a Slot {
        slot
    }
}

/// One run of some of a plan's thunks.
pub(super) struct Run<'a> {
    pub kernels: &'a Kernels,
    pub engine: &'a mut Engine,
    pub clock: &'a Clock,
    /// The plan's segments, and then its inputs, outputs and constants.
    pub regions: Vec<Region<'a>>,
    pub counters: &'a mut [usize],
    pub launch_ticks: u64,
    pub launches: usize,
}

impl Walk<&Thunk, &Slot> for Run<'_> {
    fn work(&mut self, thunk: &&Thunk, cancel: &Cancel) -> Result<()> {
        match thunk {
            Thunk::Launch(launch) => self.launch(launch, cancel),
            Thunk::Function(call) => self.call_function(call),
            _ => unreachable!("a verified plan for a CPU has no library and no host op"),
        }
    }

    fn holds(&mut self, condition: &&Slot) -> Result<bool> {
        Ok(self.extent(condition).of(&self.regions)[0] != 0)
    }

    fn counter(&mut self, counter: Counter) -> &mut usize {
        &mut self.counters[counter.0]
    }
}

impl Run<'_> {
    fn extent(&self, slot: &Slot) -> Extent {
        let Plan { segments, inputs, outputs, .. } = &*self.kernels.plan;
        let (region, start) = match slot.location {
            Location::Arena(address) => (address.segment.0, address.offset.0),
            Location::Input(position) => (segments.len() + position, 0),
            Location::Output(position) => (segments.len() + inputs.len() + position, 0),
            Location::Constant(position) => {
                (segments.len() + inputs.len() + outputs.len() + position, 0)
            }
            Location::Host { .. } => unreachable!("only host ops read what stays on the host"),
        };
        Extent { region, bytes: start..start + slot.ty.bytes() }
    }

    fn launch(&mut self, launch: &Launch, cancel: &Cancel) -> Result<()> {
        let arguments: Vec<_> = launch.slots.iter().map(|slot| self.extent(slot)).collect();
        let params: Vec<_> = launch.params.iter().map(|counter| self.counters[counter.0]).collect();
        let regions = &mut self.regions;
        let call =
            Call { regions, arguments: &arguments, params: &params, pieces: 0..launch.pieces };
        let ticks = self.kernels.launch(self.engine, launch, call, &|| cancel.check())?;
        self.clock.advance(ticks.saturating_add(self.launch_ticks));
        self.launches += 1;
        Ok(())
    }

    /// What a user's function executes cannot be counted, so it costs as much as a copy.
    fn call_function(&mut self, call: &FunctionCall<Slot>) -> Result<()> {
        // Tensors, because the function needs aligned elements.
        let zeros = |slots: &[Slot]| -> rlx_ir::Result<Vec<Tensor>> {
            slots.iter().map(|slot| Tensor::zeros(slot.ty.clone())).collect()
        };
        let (mut operands, mut results) = (zeros(&call.operands)?, zeros(&call.results)?);
        for (operand, slot) in operands.iter_mut().zip(&call.operands) {
            operand.bytes_mut().copy_from_slice(self.extent(slot).of(&self.regions));
        }
        let read = operands.iter().map(Tensor::bytes).collect();
        let written = results.iter_mut().map(Tensor::bytes_mut).collect();
        call.op.call(&call.signature, read, written, &OneThread)?;
        for (result, slot) in results.iter().zip(&call.results) {
            self.extent(slot).of_mut(&mut self.regions).copy_from_slice(result.bytes());
        }
        let bytes = operands.iter().chain(&results).map(|tensor| tensor.bytes().len()).sum();
        self.clock
            .advance(self.kernels.processor.copy_ticks(bytes).saturating_add(self.launch_ticks));
        Ok(())
    }
}
