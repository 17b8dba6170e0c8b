//! A backend's queue within its limits: it decides when commands are submitted and waited for.
//!
//! Nothing is submitted until the host waits or the queue has its fill, so a round trip for a host op
//! is one submission.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Backend, Binding, Gpu, Queue, Region, Waited, WhenFull};
use crate::{ALIGNMENT, Error, Result};

/// Bounds the host memory that a backend stages a readback in. Copying this much takes far longer
/// than the wait between two parts.
const READBACK_BYTES: usize = 32 << 20;

/// It is dropped after an error. That waits for the work in flight, so what that uses outlives it.
pub(super) struct Stream<B: Backend> {
    queue: B::Queue,
    gpu: Arc<Gpu<B>>,
    /// It flushes until this is set: only a run is ever refused.
    pub when_full: WhenFull,
    /// It may shorten the device's deadline.
    pub longest_wait: Duration,
    /// The size of each region of the last download.
    requested: Vec<usize>,
    queued: Batch,
    in_flight: VecDeque<Batch>,
}

/// The size of some commands.
#[derive(Clone, Copy, Default)]
struct Batch {
    commands: usize,
    bytes: usize,
    /// See [`Part::share`](super::Part::share).
    share: f64,
}

impl Batch {
    const COMMAND: Batch = Batch { commands: 1, bytes: 0, share: 0.0 };
}

impl<B: Backend> Stream<B> {
    pub fn new(gpu: &Arc<Gpu<B>>, arena: Option<Binding<'_, B>>) -> Result<Stream<B>> {
        let binding =
            || arena.as_ref().map(|&Binding { kernels, segments }| Binding { kernels, segments });
        Ok(Stream {
            queue: gpu.pool.with_room(|| gpu.checked(|| gpu.backend.queue(binding())))?,
            gpu: gpu.clone(),
            when_full: WhenFull::Flush,
            longest_wait: Duration::MAX,
            requested: Vec::new(),
            queued: Batch::default(),
            in_flight: VecDeque::new(),
        })
    }

    /// Queues one command that computes, and is this share of a submission.
    pub fn compute(
        &mut self,
        share: f64,
        command: impl FnOnce(&mut B::Queue) -> Result<()>,
    ) -> Result<()> {
        self.accept(Batch { share, ..Batch::COMMAND }, command)
    }

    pub fn count_launches(&self, launches: usize) {
        self.gpu.pool.statistics().launches += launches;
    }

    pub fn upload(&mut self, to: Region<'_, B::Buffer>, bytes: &[u8]) -> Result<()> {
        let most = (self.gpu.limits.queue_bytes / ALIGNMENT).max(1) * ALIGNMENT;
        for (offset, part) in (to.offset..).step_by(most).zip(bytes.chunks(most)) {
            let to = Region { offset, bytes: part.len(), ..to };
            self.accept(Batch { bytes: part.len(), ..Batch::COMMAND }, |queue| {
                queue.upload(to, part)
            })?;
        }
        Ok(())
    }

    pub fn copy(&mut self, to: Region<'_, B::Buffer>, from: Region<'_, B::Buffer>) -> Result<()> {
        self.accept(Batch::COMMAND, |queue| queue.copy(to, from))
    }

    /// Waits for earlier work. Then `receive` gets each region in parts: the region's position, the
    /// offset of the part within it, and its contents.
    pub fn read<'a>(
        &mut self,
        regions: impl IntoIterator<Item = Region<'a, B::Buffer>>,
        receive: &mut dyn FnMut(usize, usize, &[u8]),
    ) -> Result<()> {
        let (mut parts, mut places, mut total) = (Vec::new(), Vec::new(), 0);
        for (position, region) in regions.into_iter().enumerate() {
            for offset in (0..region.bytes).step_by(READBACK_BYTES) {
                let bytes = READBACK_BYTES.min(region.bytes - offset);
                if total + bytes > READBACK_BYTES {
                    self.read_at_once(&parts, &places, receive)?;
                    (parts, places, total) = (Vec::new(), Vec::new(), 0);
                }
                parts.push(Region { offset: region.offset + offset, bytes, ..region });
                places.push((position, offset));
                total += bytes;
            }
        }
        self.read_at_once(&parts, &places, receive)
    }

    fn read_at_once(
        &mut self,
        parts: &[Region<'_, B::Buffer>],
        places: &[(usize, usize)],
        receive: &mut dyn FnMut(usize, usize, &[u8]),
    ) -> Result<()> {
        self.download(parts)?;
        self.collect(&mut |part, contents| {
            let (position, offset) = places[part];
            receive(position, offset, contents);
        })
    }

    /// Submits all that is queued, with copies of these regions for [`collect`](Stream::collect).
    pub fn request(&mut self, regions: &[Region<'_, B::Buffer>]) -> Result<()> {
        self.download(regions)?;
        self.submit()
    }

    fn download(&mut self, regions: &[Region<'_, B::Buffer>]) -> Result<()> {
        self.requested.clear();
        self.requested.extend(regions.iter().map(|region| region.bytes));
        match regions {
            [] => Ok(()),
            _ => self.accept(Batch::COMMAND, |queue| queue.download(regions)),
        }
    }

    /// Waits for earlier work. Then `each` gets the position and the contents of each region that was
    /// asked for last.
    pub fn collect(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let finished = self.finish();
        if self.requested.is_empty() {
            return finished;
        }
        let each =
            &mut |part: usize, contents: &[u8]| each(part, &contents[..self.requested[part]]);
        let outcome = finished.and_then(|()| self.gpu.checked(|| self.queue.receive(each)));
        let mut statistics = self.gpu.pool.statistics();
        if outcome.is_ok() {
            statistics.readbacks += 1;
            statistics.bytes_to_host += self.requested.iter().sum::<usize>();
        } else {
            statistics.failed_readbacks += 1;
        }
        outcome
    }

    /// Whether every submission has finished. It does not wait.
    pub fn is_finished(&mut self) -> Result<bool> {
        while !self.in_flight.is_empty() && self.gpu.checked(|| self.queue.is_finished())? {
            self.wait_until(self.in_flight.len() - 1)?;
        }
        Ok(self.in_flight.is_empty())
    }

    /// Waits until all commands have finished.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.wait_until(0)
    }

    fn accept(
        &mut self,
        next: Batch,
        command: impl FnOnce(&mut B::Queue) -> Result<()>,
    ) -> Result<()> {
        self.make_room(next)?;
        if next.bytes > 0 {
            // So a backend needs only one buffer to stage uploads in.
            self.wait_until(0)?;
        }
        self.gpu.checked(|| command(&mut self.queue))?;
        self.queued.commands += 1;
        self.queued.bytes += next.bytes;
        self.queued.share += next.share;
        let mut statistics = self.gpu.pool.statistics();
        statistics.accepted += 1;
        statistics.queued += 1;
        statistics.queued_bytes += next.bytes;
        statistics.bytes_to_device += next.bytes;
        Ok(())
    }

    fn make_room(&mut self, next: Batch) -> Result<()> {
        let (Batch { commands, bytes, share }, limits) = (self.queued, &self.gpu.limits);
        let is_full = commands >= limits.queue_depth
            || (next.bytes > 0 && bytes + next.bytes > limits.queue_bytes);
        if is_full && self.when_full == WhenFull::Refuse {
            self.gpu.pool.statistics().refused += 1;
            return Err(Error::QueueFull { device: self.gpu.name(), commands, bytes });
        }
        if commands > 0 && (is_full || (next.share > 0.0 && share + next.share > 1.0)) {
            self.submit()?;
            self.gpu.pool.statistics().automatic_flushes += 1;
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        if self.queued.commands == 0 {
            return Ok(());
        }
        self.wait_until(self.gpu.limits.submissions_in_flight - 1)?;
        self.gpu.checked(|| self.queue.submit())?;
        let batch = std::mem::take(&mut self.queued);
        self.in_flight.push_back(batch);
        let mut statistics = self.gpu.pool.statistics();
        statistics.submissions += 1;
        statistics.queued -= batch.commands;
        statistics.queued_bytes -= batch.bytes;
        statistics.in_flight += batch.commands;
        Ok(())
    }

    /// Waits until no more than so many submissions are in flight.
    fn wait_until(&mut self, most: usize) -> Result<()> {
        while self.in_flight.len() > most {
            let batch = self.in_flight.pop_front().expect("there are more than some");
            let limit = lengthened(self.gpu.limits.submission_deadline, batch.share);
            let limit = limit.min(self.longest_wait);
            let outcome = self.gpu.checked(|| match self.queue.wait(limit)? {
                Waited::Finished => Ok(()),
                Waited::Late => Err(Error::TimedOut { device: self.gpu.name(), limit }),
            });
            let mut statistics = self.gpu.pool.statistics();
            statistics.in_flight -= batch.commands;
            match outcome {
                Ok(()) => statistics.completed += batch.commands,
                Err(_) => statistics.discarded += batch.commands,
            }
            outcome?;
        }
        Ok(())
    }
}

fn lengthened(deadline: Duration, share: f64) -> Duration {
    deadline.saturating_mul((share.ceil() as u32).max(1))
}

impl<B: Backend> Drop for Stream<B> {
    fn drop(&mut self) {
        // Each failure takes one submission off the list.
        while let Err(error) = self.wait_until(0) {
            tracing::debug!("while giving up a queue: {error}");
        }
        let mut statistics = self.gpu.pool.statistics();
        statistics.queued -= self.queued.commands;
        statistics.queued_bytes -= self.queued.bytes;
        statistics.discarded += self.queued.commands;
    }
}
