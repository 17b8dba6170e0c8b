//! Tensors that stay on a device from one run to the next.

use std::fmt;
use std::sync::Arc;

use rlx_ir::{Tensor, TensorType};

use crate::{Buffer, ForeignMemory, Memory, Result};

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

/// An array that stays on the host until a run needs it.
impl From<Tensor> for DeviceArray {
    fn from(tensor: Tensor) -> DeviceArray {
        DeviceArray(Contents::Host(tensor))
    }
}

impl DeviceArray {
    /// A copy of a tensor in a device's memory, if it has one and a buffer of `largest_buffer` bytes
    /// can hold the tensor. Otherwise it is the tensor itself.
    pub fn upload(
        tensor: &Tensor,
        memory: Option<&Arc<dyn Memory>>,
        largest_buffer: usize,
    ) -> Result<DeviceArray> {
        let fits = (1..=largest_buffer).contains(&tensor.bytes().len());
        let Some(memory) = memory.filter(|_| fits) else { return Ok(tensor.clone().into()) };
        let mut stored = Stored::new(memory, tensor.ty())?;
        stored.buffer.write(tensor.bytes())?;
        Ok(DeviceArray(Contents::Device(Arc::new(stored))))
    }

    /// An array that reads another library's memory on the device of `memory`, with no copy.
    pub fn borrowing(
        ty: TensorType,
        foreign: ForeignMemory,
        memory: Arc<dyn Memory>,
    ) -> Result<DeviceArray> {
        ty.check()?;
        if ty.bytes() != foreign.bytes() {
            let problem = format!("{ty} has {} bytes, found {}", ty.bytes(), foreign.bytes());
            return Err(rlx_ir::Error::Invalid(problem).into());
        }
        if ty.elements() == 0 {
            return Ok(Tensor::zeros(ty)?.into());
        }
        let buffer = memory.clone().borrow(foreign)?;
        Ok(DeviceArray(Contents::Device(Arc::new(Stored { ty, memory, buffer }))))
    }

    /// Whether its contents are in the host's memory, so that a download costs nothing.
    pub fn is_on_host(&self) -> bool {
        matches!(self.0, Contents::Host(_))
    }

    /// Where its contents start on CUDA or ROCm. No work that writes them is under way.
    pub fn address(&self) -> Option<u64> {
        match &self.0 {
            Contents::Host(_) => None,
            Contents::Device(stored) => stored.buffer.address(),
        }
    }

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
