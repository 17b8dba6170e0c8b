//! Checks what is passed to a graph against what it takes.

use crate::error::ensure;
use crate::wording::counted;
use crate::{Error, Graph, Result, Tensor, TensorType};

impl Graph {
    /// Checks that there is one tensor of the right type for each input, in order.
    pub fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        self.check_input_types(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())
    }

    pub(crate) fn check_input_types(&self, types: &[&TensorType]) -> Result<()> {
        for (position, port) in self.inputs().iter().enumerate() {
            let (expected, found) = (self.ty(port.value), types.get(position).copied());
            if found != Some(expected) {
                let (name, expected) = (port.name.clone(), expected.clone());
                return Err(Error::Input { name, position, expected, found: found.cloned() });
            }
        }
        let (expected, found) = (self.inputs().len(), types.len());
        ensure!(expected == found, "the graph takes {}, found {found}", counted(expected, "input"));
        Ok(())
    }
}
