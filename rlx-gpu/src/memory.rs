//! Owners of device memory and of pinned host memory.
#![allow(unsafe_code)]

use rlx_runtime::ForeignMemory;

use crate::link::Link;
use crate::stream::Stream;
use crate::{DevicePointer, Error, Handle, Result};

/// One allocation on a device. Whoever queues work on it keeps it until that has finished.
pub struct DeviceMemory {
    driver: Link,
    start: DevicePointer,
    bytes: usize,
    /// The owner, if it is another library's.
    foreign: Option<ForeignMemory>,
}

impl DeviceMemory {
    pub(crate) fn new(driver: &Link, bytes: usize) -> Result<DeviceMemory> {
        let start = driver.alone(|| driver.allocate(bytes.max(1)));
        let start = start.map_err(|error| error.asking_for(bytes))?;
        Ok(DeviceMemory { start, driver: driver.clone(), bytes, foreign: None })
    }

    /// Waits until the work that writes it has finished.
    pub(crate) fn borrowing(driver: &Link, memory: ForeignMemory) -> Result<DeviceMemory> {
        Stream::wait_for_default(driver)?;
        let (start, bytes) = (DevicePointer(memory.address()), memory.bytes());
        Ok(DeviceMemory { start, driver: driver.clone(), bytes, foreign: Some(memory) })
    }

    pub(crate) fn start(&self) -> DevicePointer {
        self.start
    }

    /// The start of a range, if that lies within it.
    pub(crate) fn at(&self, offset: usize, bytes: usize) -> Result<DevicePointer> {
        match offset.checked_add(bytes).is_some_and(|end| end <= self.bytes) {
            true => Ok(self.start.advanced(offset)),
            false => Err(Error::Inexpressible("an access past the end of an allocation")),
        }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.foreign.is_none() {
            // SAFETY: it came from this driver, and no queued work uses it any more.
            self.driver.release(|| unsafe { self.driver.free(self.start) });
        }
    }
}

/// Host memory that a device can copy to and from while the host goes on.
pub(crate) struct PinnedMemory {
    driver: Link,
    pub start: Handle,
    pub bytes: usize,
}

impl PinnedMemory {
    pub fn new(driver: &Link, bytes: usize) -> Result<PinnedMemory> {
        let start = driver.alone(|| driver.allocate_pinned(bytes));
        let start = start.map_err(|error| error.asking_for(bytes))?;
        Ok(PinnedMemory { start, driver: driver.clone(), bytes })
    }

    /// Some that kernels can reach, with its address for them.
    pub fn mapped(driver: &Link, bytes: usize) -> Result<(PinnedMemory, DevicePointer)> {
        let both = driver.alone(|| driver.allocate_mapped(bytes));
        let (start, mapped) = both.map_err(|error| error.asking_for(bytes))?;
        Ok((PinnedMemory { start, driver: driver.clone(), bytes }, mapped))
    }

    /// The start of a range, which must lie within it.
    pub fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "the queue makes room first");
        self.start.as_ptr::<u8>().wrapping_add(offset)
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: it came from this driver, and its queue waits before it lets go of it.
        self.driver.release(|| unsafe { self.driver.free_pinned(self.start) });
    }
}
