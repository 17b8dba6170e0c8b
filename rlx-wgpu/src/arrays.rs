//! The buffers that users' arrays live in, apart from any arena.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use rlx_runtime::{Address, Buffer, Memory, Result};
use wgpu::BufferUsages;

use crate::Error;
use crate::arena::Arena;
use crate::gpu::{Gpu, whole_words};
use crate::stream::{Region, Stream};

pub(crate) struct Arrays {
    gpu: Arc<Gpu>,
    /// Carries arrays to and from the host. It is made when first needed, and is idle between uses.
    stream: Mutex<Option<Stream>>,
}

impl Arrays {
    pub fn new(gpu: Arc<Gpu>) -> Arrays {
        Arrays { gpu, stream: Mutex::default() }
    }

    fn transfer(&self, work: impl FnOnce(&mut Stream) -> Result<(), Error>) -> Result<()> {
        let mut idle = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        let mut stream = idle.take().map_or_else(|| Stream::new(self.gpu.clone()), Ok)?;
        work(&mut stream)?;
        *idle = Some(stream);
        Ok(())
    }
}

impl Memory for Arrays {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Box<dyn Buffer>> {
        let buffer = self.gpu.buffer(bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        Ok(Box::new(Array { buffer, bytes: whole_words(bytes), arrays: self }))
    }
}

struct Array {
    buffer: wgpu::Buffer,
    /// In whole words, which the padding of a slot has room for.
    bytes: usize,
    arrays: Arc<Arrays>,
}

impl Array {
    fn whole(&self) -> Region<'_> {
        Region { buffer: &self.buffer, offset: 0, bytes: self.bytes }
    }
}

fn own(arena: &mut dyn Any) -> Result<&mut Arena, Error> {
    arena.downcast_mut().ok_or(Error::Inexpressible("another backend's arena"))
}

impl Buffer for Array {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.arrays.transfer(|stream| {
            stream.upload(&self.buffer, 0, bytes)?;
            stream.finish(None)
        })
    }

    fn read(&self, into: &mut [u8]) -> Result<()> {
        let bytes = into.len();
        let receive = |_, contents: &[u8]| into.copy_from_slice(&contents[..bytes]);
        self.arrays.transfer(|stream| stream.download(&[self.whole()], receive))
    }

    fn copy_to(&self, arena: &mut dyn rlx_runtime::Arena, to: Address) -> Result<()> {
        let Arena { segments, stream, .. } = own(arena)?;
        stream.copy(&self.whole(), &segments[to.segment.0], to.offset.0);
        Ok(())
    }

    fn copy_from(&mut self, arena: &mut dyn rlx_runtime::Arena, from: Address) -> Result<()> {
        let Arena { segments, stream, .. } = own(arena)?;
        let slot =
            Region { buffer: &segments[from.segment.0], offset: from.offset.0, ..self.whole() };
        stream.copy(&slot, &self.buffer, 0);
        Ok(())
    }
}
