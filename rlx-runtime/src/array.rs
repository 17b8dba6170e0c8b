//! Tensors that stay on a device from one run to the next.

use std::fmt;
use std::sync::Arc;

use rlx_ir::{Tensor, TensorType};

use crate::{Buffer, Memory, Result};

/// A tensor in the memory of a device, from [`Program::upload`](crate::Program::upload) or
/// [`Program::run_on_device`](crate::Program::run_on_device).
///
/// Any program on the same open device takes it. Clones share their memory, and keep their contents
/// whatever happens to the original.
#[derive(Clone)]
pub struct DeviceArray(pub(crate) Contents);

#[derive(Clone)]
pub(crate) enum Contents {
    /// On a CPU, and for a tensor that is empty or that no buffer of the device can hold.
    Host(Tensor),
    Device(Arc<Stored>),
}

pub(crate) struct Stored {
    pub ty: TensorType,
    pub memory: Arc<dyn Memory>,
    pub buffer: Box<dyn Buffer>,
}

impl Stored {
    pub fn new(memory: &Arc<dyn Memory>, ty: &TensorType) -> Result<Stored> {
        let buffer = memory.clone().allocate(ty.bytes())?;
        Ok(Stored { ty: ty.clone(), memory: memory.clone(), buffer })
    }
}

impl DeviceArray {
    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        match &self.0 {
            Contents::Host(tensor) => tensor.ty(),
            Contents::Device(stored) => &stored.ty,
        }
    }

    /// Its contents, on the host.
    pub fn download(&self) -> Result<Tensor> {
        match &self.0 {
            Contents::Host(tensor) => Ok(tensor.clone()),
            Contents::Device(stored) => {
                let mut tensor = Tensor::zeros(stored.ty.clone())?;
                stored.buffer.read(tensor.bytes_mut())?;
                Ok(tensor)
            }
        }
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceArray({})", self.ty())
    }
}
