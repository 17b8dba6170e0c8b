//! A stream's state between steps: on the host, or in a GPU's buffers once a step is compiled for one.

use std::sync::Arc;

use rlx_ir::{Tensor, TensorType};

use crate::{Buffer, Memory, Result};

#[derive(Default)]
pub(super) struct Store {
    pub types: Vec<TensorType>,
    /// Empty on a GPU. They share their memory with no other tensor, so that writing copies nothing.
    pub tensors: Vec<Tensor>,
    /// Empty on the host. An empty tensor has none.
    pub homes: Vec<Option<Box<dyn Buffer>>>,
    pub memory: Option<Arc<dyn Memory>>,
    /// It changes whenever the contents may have.
    pub version: u64,
}

impl Store {
    /// The caller has seen to it that the types are the same, if the state is on a GPU.
    pub fn write(&mut self, state: &[Tensor]) -> Result<()> {
        self.version += 1;
        if self.memory.is_none() {
            self.tensors = state.iter().map(copy).collect::<Result<_>>()?;
            self.types = state.iter().map(|tensor| tensor.ty().clone()).collect();
        }
        for (home, tensor) in self.homes.iter_mut().zip(state) {
            home.as_mut().map_or(Ok(()), |home| home.write(tensor.bytes()))?;
        }
        Ok(())
    }

    pub fn read(&self) -> Result<Vec<Tensor>> {
        if self.memory.is_none() {
            return self.tensors.iter().map(copy).collect();
        }
        let download = |(home, ty): (&Option<Box<dyn Buffer>>, &TensorType)| {
            let mut tensor = Tensor::zeros(ty.clone())?;
            home.as_ref().map_or(Ok(()), |home| home.read(tensor.bytes_mut()))?;
            Ok(tensor)
        };
        self.homes.iter().zip(&self.types).map(download).collect()
    }

    /// Moves it from the host to a GPU. After an error it is where it was.
    pub fn move_to(&mut self, memory: &Arc<dyn Memory>) -> Result<()> {
        let upload = |tensor: &Tensor| {
            if tensor.bytes().is_empty() {
                return Ok(None);
            }
            let mut home = memory.clone().allocate(tensor.bytes().len())?;
            home.write(tensor.bytes())?;
            Ok(Some(home))
        };
        self.homes = self.tensors.iter().map(upload).collect::<Result<_>>()?;
        (self.memory, self.tensors) = (Some(memory.clone()), Vec::new());
        Ok(())
    }
}

fn copy(tensor: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_bytes(tensor.ty().clone(), tensor.bytes())?)
}
