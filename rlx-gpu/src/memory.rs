//! Owners of device memory and of pinned host memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::error::log_failure;
use crate::{DevicePointer, Driver, Error, Handle, Result};

/// One allocation on a device. Whoever queues work on it keeps it until that has finished.
pub(crate) struct DeviceMemory {
    driver: Arc<dyn Driver>,
    start: DevicePointer,
    bytes: usize,
}

impl DeviceMemory {
    pub fn new(driver: &Arc<dyn Driver>, bytes: usize) -> Result<DeviceMemory> {
        Ok(DeviceMemory { start: driver.allocate(bytes.max(1))?, driver: driver.clone(), bytes })
    }

    /// A part of it.
    pub fn region(&self, offset: usize, bytes: usize) -> Result<Region> {
        match offset.checked_add(bytes).is_some_and(|end| end <= self.bytes) {
            true => Ok(Region { start: self.start.advanced(offset), bytes }),
            false => Err(Error::Inexpressible("an access past the end of an allocation")),
        }
    }

    pub fn whole(&self) -> Region {
        Region { start: self.start, bytes: self.bytes }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: it came from this driver, and no queued work uses it any more.
        log_failure(unsafe { self.driver.free(self.start) });
    }
}

/// Bytes that lie within one allocation on a device.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub start: DevicePointer,
    pub bytes: usize,
}

impl Region {
    /// Consecutive parts of at most `most` bytes.
    pub fn chunks(self, most: usize) -> impl Iterator<Item = Region> {
        (0..self.bytes).step_by(most).map(move |offset| Region {
            start: self.start.advanced(offset),
            bytes: most.min(self.bytes - offset),
        })
    }
}

/// Host memory that a device can copy to and from while the host goes on.
pub(crate) struct PinnedMemory {
    driver: Arc<dyn Driver>,
    start: Handle,
    pub bytes: usize,
}

impl PinnedMemory {
    pub fn new(driver: &Arc<dyn Driver>, bytes: usize) -> Result<PinnedMemory> {
        Ok(PinnedMemory { start: driver.allocate_pinned(bytes)?, driver: driver.clone(), bytes })
    }

    /// The start of a range, which must lie within it.
    pub fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(
            offset <= self.bytes && bytes <= self.bytes - offset,
            "the stream makes room first"
        );
        self.start.as_ptr::<u8>().wrapping_add(offset)
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: it came from this driver, and its stream waits before it lets go of it.
        log_failure(unsafe { self.driver.free_pinned(self.start) });
    }
}
