//! The buffers that users' arrays live in, apart from any arena. They are never evicted.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use super::arena::GpuArena;
use super::pool::{Allocation, Purpose};
use super::stream::Stream;
use super::{Backend, Evictable, Gpu, Region, Statistics};
use crate::{Address, Arena, Buffer, Error, ForeignMemory, Memory, Result, lock};

pub(super) struct Arrays<B: Backend> {
    pub gpu: Arc<Gpu<B>>,
    /// Carries whole buffers to and from the host. It is made when needed, and is idle between uses.
    stream: Mutex<Option<Stream<B>>>,
}

impl<B: Backend> Arrays<B> {
    pub fn new(gpu: Arc<Gpu<B>>) -> Arrays<B> {
        Arrays { gpu, stream: Mutex::default() }
    }

    pub fn write(&self, to: &Allocation<B>, bytes: &[u8]) -> Result<()> {
        self.transfer(|stream| {
            stream.upload(to.whole(), bytes)?;
            stream.finish()
        })
    }

    fn transfer(&self, work: impl FnOnce(&mut Stream<B>) -> Result<()>) -> Result<()> {
        let mut idle = lock(&self.stream);
        let mut stream = idle.take().map_or_else(|| Stream::new(&self.gpu, None), Ok)?;
        work(&mut stream)?;
        *idle = Some(stream);
        Ok(())
    }
}

impl<B: Backend> Memory for Arrays<B> {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Box<dyn Buffer>> {
        let allocation = Allocation::new(&self.gpu, bytes, Purpose::Array)?;
        Ok(Box::new(Array { place: Place::Own(allocation), arrays: self }))
    }

    fn borrow(self: Arc<Self>, memory: ForeignMemory) -> Result<Box<dyn Buffer>> {
        let bytes = memory.bytes();
        let buffer = self.gpu.checked(|| self.gpu.backend.borrow(memory))?;
        Ok(Box::new(Array { place: Place::Borrowed { buffer, bytes }, arrays: self }))
    }

    fn watch(&self, owner: Weak<dyn Evictable>) {
        self.gpu.pool.watch(owner);
    }

    fn tick(&self) -> u64 {
        self.gpu.pool.tick()
    }

    fn statistics(&self) -> Statistics {
        *self.gpu.pool.statistics()
    }

    fn free_bytes(&self) -> Option<usize> {
        let limit = Some(self.gpu.limits.resident_bytes).filter(|&bytes| bytes < usize::MAX);
        let allowed = limit.map(|bytes| bytes.saturating_sub(self.statistics().resident_bytes));
        let free = self.gpu.checked(|| self.gpu.backend.free_bytes()).unwrap_or(Some(0));
        allowed.into_iter().chain(free).min()
    }
}

struct Array<B: Backend> {
    place: Place<B>,
    arrays: Arc<Arrays<B>>,
}

enum Place<B: Backend> {
    Own(Allocation<B>),
    Borrowed { buffer: B::Buffer, bytes: usize },
}

impl<B: Backend> Array<B> {
    fn whole(&self) -> Region<'_, B::Buffer> {
        match &self.place {
            Place::Own(allocation) => allocation.whole(),
            Place::Borrowed { buffer, bytes } => Region { buffer, offset: 0, bytes: *bytes },
        }
    }

    fn writable(&self) -> Result<&Allocation<B>> {
        let Place::Own(allocation) = &self.place else {
            let problem = "an array in another library's memory cannot be written".to_owned();
            return Err(Error::Device { device: self.arrays.gpu.name(), problem });
        };
        Ok(allocation)
    }
}

fn own<B: Backend>(arena: &mut dyn Any) -> &mut GpuArena<B> {
    arena.downcast_mut().expect("a program refuses the arrays of another device")
}

pub(super) fn whole_of<B: Backend>(buffer: &dyn Buffer) -> Region<'_, B::Buffer> {
    let array = (buffer as &dyn Any).downcast_ref::<Array<B>>();
    array.expect("a stream refuses the buffers of another device").whole()
}

impl<B: Backend> Buffer for Array<B> {
    fn address(&self) -> Option<u64> {
        B::address(self.whole().buffer)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.arrays.write(self.writable()?, bytes)
    }

    fn read(&self, into: &mut [u8]) -> Result<()> {
        let receive = &mut |_, offset: usize, contents: &[u8]| {
            into[offset..][..contents.len()].copy_from_slice(contents);
        };
        self.arrays.transfer(|stream| stream.read([self.whole()], receive))
    }

    fn copy_to(&self, arena: &mut dyn Arena, to: Address) -> Result<()> {
        let (GpuArena { stream, segments, .. }, whole) = (own::<B>(arena), self.whole());
        stream.copy(segments.region(to, whole.bytes), whole)
    }

    fn copy_from(&mut self, arena: &mut dyn Arena, from: Address) -> Result<()> {
        let (GpuArena { stream, segments, .. }, whole) =
            (own::<B>(arena), self.writable()?.whole());
        let slot = segments.region(from, whole.bytes);
        stream.copy(whole, slot)
    }
}
