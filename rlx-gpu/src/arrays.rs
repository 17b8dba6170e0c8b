//! The device memory that users' arrays live in, apart from any arena.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use rlx_runtime::{Address, Buffer, Memory};

use crate::arena::Arena;
use crate::memory::DeviceMemory;
use crate::stream::Stream;
use crate::{Driver, Error, Result};

pub(crate) struct Arrays {
    device: String,
    driver: Arc<dyn Driver>,
    /// Carries arrays to and from the host. It is made when first needed, and is idle between uses.
    stream: Mutex<Option<Stream>>,
}

impl Arrays {
    pub fn new(device: String, driver: Arc<dyn Driver>) -> Arrays {
        Arrays { device, driver, stream: Mutex::default() }
    }

    fn transfer(&self, work: impl FnOnce(&mut Stream) -> Result<()>) -> rlx_runtime::Result<()> {
        let mut idle = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        let stream = idle.take().map_or_else(|| Stream::new(&self.driver, 0), Ok);
        let stream = stream.and_then(|mut stream| work(&mut stream).map(|()| stream));
        *idle = Some(stream.map_err(|error| error.on(&self.device))?);
        Ok(())
    }
}

impl Memory for Arrays {
    fn allocate(self: Arc<Self>, bytes: usize) -> rlx_runtime::Result<Box<dyn Buffer>> {
        let memory = DeviceMemory::new(&self.driver, bytes).map_err(|e| e.on(&self.device))?;
        Ok(Box::new(Array { memory, arrays: self }))
    }
}

struct Array {
    memory: DeviceMemory,
    arrays: Arc<Arrays>,
}

impl Array {
    fn own<'a>(&self, arena: &'a mut dyn Any) -> rlx_runtime::Result<&'a mut Arena> {
        let foreign = || Error::Inexpressible("another backend's arena").on(&self.arrays.device);
        arena.downcast_mut().ok_or_else(foreign)
    }
}

impl Buffer for Array {
    fn write(&mut self, bytes: &[u8]) -> rlx_runtime::Result<()> {
        self.arrays.transfer(|stream| {
            stream.upload(self.memory.region(0, bytes.len())?, bytes)?;
            stream.wait()
        })
    }

    fn read(&self, into: &mut [u8]) -> rlx_runtime::Result<()> {
        self.arrays.transfer(|stream| {
            let region = self.memory.region(0, into.len())?;
            stream.download(&[region], &mut |_, contents| into.copy_from_slice(contents))
        })
    }

    fn copy_to(&self, arena: &mut dyn rlx_runtime::Arena, to: Address) -> rlx_runtime::Result<()> {
        let whole = self.memory.whole();
        self.own(arena)?.with(|arena| arena.stream.copy(arena.region(to, whole.bytes)?, whole))
    }

    fn copy_from(
        &mut self,
        arena: &mut dyn rlx_runtime::Arena,
        from: Address,
    ) -> rlx_runtime::Result<()> {
        let whole = self.memory.whole();
        self.own(arena)?.with(|arena| arena.stream.copy(whole, arena.region(from, whole.bytes)?))
    }
}
