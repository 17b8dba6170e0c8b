//! Runs the stages of a model whose sizes depend on data, and keeps what they hand on.

use std::collections::HashMap;

use rlx_ir::{Name, Tensor};
use rlx_runtime::{Cancel, DeviceArray, Program};

use crate::pool::run_pooled;
use crate::{Pool, Result};

/// A model's inputs, by name.
pub(crate) type Named<'a> = HashMap<&'a str, &'a Tensor>;

/// What the stages of one run take by name: the model's inputs, and the outputs of earlier stages.
/// They stay on the device, but for the few values that decide sizes.
pub(crate) struct StageValues<'a> {
    inputs: &'a Named<'a>,
    arrays: HashMap<Name, DeviceArray>,
    cancel: &'a Cancel,
}

impl<'a> StageValues<'a> {
    pub fn new(inputs: &'a Named<'a>, cancel: &'a Cancel) -> StageValues<'a> {
        StageValues { inputs, arrays: HashMap::new(), cancel }
    }

    /// Runs a stage that is not the last, and gives its first `reads` outputs.
    pub fn advance(&mut self, program: &Program, reads: usize) -> Result<Vec<Tensor>> {
        let outputs = program.until(self.cancel).run_on_device(&self.arrays_for(program)?)?;
        let read = download(&outputs[..reads])?;
        let names = program.plan().outputs.iter().map(|slot| slot.name.clone());
        self.arrays.extend(names.zip(outputs));
        Ok(read)
    }

    /// Runs the last stage, and gives the model's outputs.
    pub fn finish(&mut self, program: &Program, pool: Option<&Pool>) -> Result<Vec<Tensor>> {
        if self.arrays.values().all(DeviceArray::is_on_host) {
            return run_pooled(program, &self.tensors_for(program)?, self.cancel, pool);
        }
        download(&self.finish_on_device(program)?)
    }

    /// As [`finish`](StageValues::finish), but the outputs stay on the device.
    pub fn finish_on_device(&mut self, program: &Program) -> Result<Vec<DeviceArray>> {
        Ok(program.until(self.cancel).run_on_device(&self.arrays_for(program)?)?)
    }

    /// The inputs of a stage, on the host.
    pub fn tensors_for(&self, program: &Program) -> Result<Vec<Tensor>> {
        program.plan().inputs.iter().map(|slot| self.tensor(&slot.name)).collect()
    }

    /// One input of a stage, on the host.
    pub fn tensor(&self, name: &Name) -> Result<Tensor> {
        match self.inputs.get(&**name) {
            Some(&tensor) => Ok(tensor.clone()),
            None => Ok(self.arrays[name].download()?),
        }
    }

    fn arrays_for(&mut self, program: &Program) -> Result<Vec<DeviceArray>> {
        let mut arrays = Vec::new();
        for name in program.plan().inputs.iter().map(|slot| &slot.name) {
            if !self.arrays.contains_key(name) {
                self.arrays.insert(name.clone(), program.upload(self.inputs[&**name])?);
            }
            arrays.push(self.arrays[name].clone());
        }
        Ok(arrays)
    }
}

fn download(arrays: &[DeviceArray]) -> Result<Vec<Tensor>> {
    arrays.iter().map(|array| Ok(array.download()?)).collect()
}
