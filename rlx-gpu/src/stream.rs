//! A queue of work on a device, and the pinned memory through which it exchanges bytes with the host.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::error::log_failure;
use crate::memory::{PinnedMemory, Region};
use crate::{Driver, Error, Grid, Handle, Result, Transfer};

/// The most pinned memory for one direction. More than this goes in parts, with a wait between two
/// that takes far less time than copying one.
const LARGEST_STAGING_BYTES: usize = 32 << 20;

/// One page.
const SMALLEST_STAGING_BYTES: usize = 4 << 10;

/// Dropping it waits for its work, so what that work uses has to be dropped after it.
pub(crate) struct Stream {
    driver: Arc<dyn Driver>,
    pub handle: Handle,
    upload: PinnedMemory,
    /// The bytes at the start of `upload` that queued copies have yet to read.
    staged: usize,
    download: PinnedMemory,
}

impl Stream {
    /// It can queue uploads of `upload_bytes` in all with no wait.
    pub fn new(driver: &Arc<dyn Driver>, upload_bytes: usize) -> Result<Stream> {
        let upload = staging(driver, upload_bytes)?;
        let download = staging(driver, 0)?;
        let handle = driver.create_stream()?;
        Ok(Stream { driver: driver.clone(), handle, upload, staged: 0, download })
    }

    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.driver.wait(self.handle) }?;
        self.staged = 0;
        Ok(())
    }

    /// Queues a copy of `bytes` to a region of the same size.
    pub fn upload(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        let parts = to.chunks(LARGEST_STAGING_BYTES).zip(bytes.chunks(LARGEST_STAGING_BYTES));
        for (to, part) in parts {
            if self.staged + part.len() > self.upload.bytes {
                self.wait()?;
            }
            if part.len() > self.upload.bytes {
                self.upload = staging(&self.driver, part.len())?;
            }
            let from = self.upload.at(self.staged, part.len());
            // SAFETY: the range is within `upload`, and past all that queued copies read.
            unsafe { from.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            self.staged += part.len();
            self.transfer(Transfer::ToDevice { to: to.start, from }, to.bytes)?;
        }
        Ok(())
    }

    /// Waits for earlier work, then hands the position and contents of each region to `receive`.
    pub fn download(
        &mut self,
        regions: &[Region],
        receive: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        let total: usize = regions.iter().map(|region| region.bytes).sum();
        if total <= LARGEST_STAGING_BYTES {
            return self.download_at_once(regions, total, receive);
        }
        for (position, &region) in regions.iter().enumerate() {
            let mut contents = Vec::new();
            let reserved = contents.try_reserve_exact(region.bytes);
            reserved.map_err(|_| Error::OutOfMemory { bytes: region.bytes })?;
            for part in region.chunks(LARGEST_STAGING_BYTES) {
                let append = &mut |_, bytes: &[u8]| contents.extend_from_slice(bytes);
                self.download_at_once(&[part], part.bytes, append)?;
            }
            receive(position, &contents);
        }
        Ok(())
    }

    fn download_at_once(
        &mut self,
        regions: &[Region],
        total: usize,
        receive: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        if total > self.download.bytes {
            self.download = staging(&self.driver, total)?;
        }
        let mut offset = 0;
        let queued = regions.iter().try_for_each(|region| {
            let to = self.download.at(offset, region.bytes);
            offset += region.bytes;
            self.transfer(Transfer::ToHost { to, from: region.start }, region.bytes)
        });
        // Even after a failure, so that no copy into `download` is ever left in the queue.
        queued.and(self.wait())?;

        // SAFETY: the copies have filled these bytes, and have finished.
        let mut rest = unsafe { std::slice::from_raw_parts(self.download.at(0, total), total) };
        for (position, region) in regions.iter().enumerate() {
            let contents;
            (contents, rest) = rest.split_at(region.bytes);
            receive(position, contents);
        }
        Ok(())
    }

    /// Queues a copy between two regions of the same size.
    pub fn copy(&mut self, to: Region, from: Region) -> Result<()> {
        self.transfer(Transfer::Within { to: to.start, from: from.start }, to.bytes.min(from.bytes))
    }

    fn transfer(&self, transfer: Transfer, bytes: usize) -> Result<()> {
        // SAFETY: a region lies within an allocation, which its owner keeps until the next wait. The
        // host's end is within this stream's pinned memory.
        unsafe { self.driver.copy(self.handle, transfer, bytes) }
    }

    /// Queues a kernel of a verified plan.
    pub fn launch(&mut self, function: Handle, grid: Grid, parameters: &[u64]) -> Result<()> {
        // SAFETY: lowering keeps a kernel within its slots, and the verifier keeps those within the
        // arena, which holds the memory and the module for longer than this stream.
        unsafe { self.driver.launch(self.handle, function, grid, parameters) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        log_failure(self.wait());
        // SAFETY: the stream came from this driver, and is not used again.
        log_failure(unsafe { self.driver.destroy_stream(self.handle) });
    }
}

fn staging(driver: &Arc<dyn Driver>, bytes: usize) -> Result<PinnedMemory> {
    PinnedMemory::new(driver, bytes.clamp(SMALLEST_STAGING_BYTES, LARGEST_STAGING_BYTES))
}
