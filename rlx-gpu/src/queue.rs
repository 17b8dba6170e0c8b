//! A queue of work on a device, and the pinned memory through which it exchanges bytes with the host.
//!
//! The driver takes each command as it comes, so a submission is only a mark in the stream.
#![allow(unsafe_code)]

use std::ops::Range;
use std::time::Duration;

use rlx_runtime::gpu::{Binding, Block, Limits, Region, Waited};

use crate::launcher::Launcher;
use crate::link::Link;
use crate::memory::{DeviceMemory, PinnedMemory};
use crate::stream::Stream;
use crate::{Blas, Device, DevicePointer, Result, Transfer, log_failure};

/// One page.
const SMALLEST_STAGING_BYTES: usize = 4 << 10;

/// The work of one arena, or the transfers of arrays. Dropping it waits for that.
pub struct Queue {
    launcher: Option<Launcher>,
    stream: Stream,
    upload: PinnedMemory,
    /// The bytes at the start of `upload` that queued copies read.
    staged: usize,
    /// Upload buffers that were too small, and that copies may still read.
    outgrown: Vec<PinnedMemory>,
    download: PinnedMemory,
    /// Where each region of the last download is in `download`.
    downloaded: Vec<Range<usize>>,
    /// How long the longest wait was allowed to take.
    deadline: Duration,
    driver: Link,
    device: String,
}

impl Queue {
    pub(crate) fn new(
        device: &str,
        driver: &Link,
        blas: Option<&dyn Blas>,
        arena: Option<Binding<'_, Device>>,
    ) -> Result<Queue> {
        let mut queue = Queue {
            launcher: None,
            upload: PinnedMemory::new(driver, SMALLEST_STAGING_BYTES)?,
            staged: 0,
            outgrown: Vec::new(),
            download: PinnedMemory::new(driver, SMALLEST_STAGING_BYTES)?,
            downloaded: Vec::new(),
            stream: Stream::new(driver)?,
            deadline: Limits::HARDWARE.submission_deadline,
            driver: driver.clone(),
            device: device.to_owned(),
        };
        if let Some(Binding { kernels, segments }) = arena {
            // SAFETY: the executor keeps the segments for longer than the queue, which waits for its
            // stream when it is dropped, and then drops the launcher first.
            let launcher =
                unsafe { Launcher::new(driver, blas, queue.stream.handle, kernels, segments) }?;
            queue.launcher.insert(launcher).start()?;
        }
        Ok(queue)
    }

    /// Makes calls, and names the device in their error.
    fn with<T>(&mut self, calls: impl FnOnce(&mut Self) -> Result<T>) -> rlx_runtime::Result<T> {
        calls(self).map_err(|error| error.on(&self.device))
    }

    fn launcher(&mut self) -> &mut Launcher {
        self.launcher.as_mut().expect("only an arena's queue launches")
    }

    fn stage(&mut self, to: &Region<'_, DeviceMemory>, bytes: &[u8]) -> Result<()> {
        let end = self.staged + bytes.len();
        if end > self.upload.bytes {
            let larger = PinnedMemory::new(&self.driver, end.next_power_of_two())?;
            self.outgrown.push(std::mem::replace(&mut self.upload, larger));
        }
        let from = self.upload.at(self.staged, bytes.len());
        // SAFETY: the range is within `upload`, and past all that queued copies read. No submission
        // is in flight.
        unsafe { from.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.staged = end;
        self.transfer(Transfer::ToDevice { to: start(to)?, from }, to.bytes.min(bytes.len()))
    }

    fn fetch(&mut self, regions: &[Region<'_, DeviceMemory>]) -> Result<()> {
        let total: usize = regions.iter().map(|region| region.bytes).sum();
        if total > self.download.bytes {
            self.download = PinnedMemory::new(&self.driver, total)?;
        }
        self.downloaded.clear();
        for region in regions {
            let offset = self.downloaded.last().map_or(0, |last| last.end);
            let to = self.download.at(offset, region.bytes);
            self.transfer(Transfer::ToHost { to, from: start(region)? }, region.bytes)?;
            self.downloaded.push(offset..offset + region.bytes);
        }
        Ok(())
    }

    fn transfer(&self, transfer: Transfer, bytes: usize) -> Result<()> {
        // SAFETY: each end lies within an allocation, which lives until the copy has been waited for.
        unsafe { self.driver.copy(self.stream.handle, transfer, bytes) }
    }
}

fn start(region: &Region<'_, DeviceMemory>) -> Result<DevicePointer> {
    region.buffer.at(region.offset, region.bytes)
}

impl rlx_runtime::gpu::Queue<DeviceMemory> for Queue {
    fn launch(
        &mut self,
        call: usize,
        pieces: Range<usize>,
        counters: &[usize],
    ) -> rlx_runtime::Result<()> {
        self.with(|queue| queue.launcher().launch(call, pieces, counters))
    }

    fn replay(&mut self, block: &Block, counters: &[usize]) -> rlx_runtime::Result<()> {
        self.with(|queue| queue.launcher().replay(block, counters))
    }

    fn upload(&mut self, to: Region<'_, DeviceMemory>, bytes: &[u8]) -> rlx_runtime::Result<()> {
        self.with(|queue| queue.stage(&to, bytes))
    }

    fn copy(
        &mut self,
        to: Region<'_, DeviceMemory>,
        from: Region<'_, DeviceMemory>,
    ) -> rlx_runtime::Result<()> {
        self.with(|queue| {
            let transfer = Transfer::Within { to: start(&to)?, from: start(&from)? };
            queue.transfer(transfer, to.bytes.min(from.bytes))
        })
    }

    fn download(&mut self, regions: &[Region<'_, DeviceMemory>]) -> rlx_runtime::Result<()> {
        self.with(|queue| queue.fetch(regions))
    }

    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> rlx_runtime::Result<()> {
        for (position, range) in self.downloaded.drain(..).enumerate() {
            let start = self.download.at(range.start, range.len());
            // SAFETY: a copy has filled these bytes, and has been waited for.
            each(position, unsafe { std::slice::from_raw_parts(start, range.len()) });
        }
        Ok(())
    }

    fn submit(&mut self) -> rlx_runtime::Result<()> {
        self.staged = 0;
        self.with(|queue| queue.stream.mark())
    }

    fn is_finished(&mut self) -> rlx_runtime::Result<bool> {
        self.with(|queue| queue.stream.is_finished())
    }

    fn wait(&mut self, limit: Duration) -> rlx_runtime::Result<Waited> {
        self.deadline = self.deadline.max(limit);
        let waited = self.with(|queue| queue.stream.wait(limit))?;
        // Uploads are queued only when nothing is in flight, so they are in the oldest submission.
        self.outgrown.clear();
        Ok(waited)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.driver.is_hung() {
            log_failure(self.stream.drain(self.deadline));
        }
        if self.driver.is_hung() {
            // The driver may still read the images of its modules.
            std::mem::forget(self.launcher.take());
        }
    }
}
