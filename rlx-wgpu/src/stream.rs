//! Records uploads, dispatches and downloads in order, and submits them in as few batches as it can.
//!
//! Nothing is submitted until the host waits or a batch has its fill of work, so a round trip for a
//! host op is one submission. Each wait maps the upload buffer again, ready for the op's results.

use std::sync::{Arc, mpsc};

use wgpu::{BufferUsages, MapMode};

use crate::executable::Dispatch;
use crate::gpu::{Gpu, TIMEOUT, whole_words};
use crate::{Error, work};

/// The staging buffers start at one page, and grow to what is asked of them.
const FIRST_STAGING_BYTES: usize = 4 << 10;

/// Larger uploads go in parts. Copying this much takes far longer than the wait between two.
const LARGEST_UPLOAD_BYTES: usize = 16 << 20;

/// However little they do, a submission has at most this many dispatches, so that the device
/// starts on a long plan while the rest is being recorded.
const DISPATCHES_PER_SUBMISSION: u64 = 1024;

const UPLOAD: BufferUsages = BufferUsages::MAP_WRITE.union(BufferUsages::COPY_SRC);
const DOWNLOAD: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

/// Whole words of a buffer.
pub(crate) struct Region<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub offset: usize,
    pub bytes: usize,
}

pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    batch: Option<Batch>,
    /// The submissions since the last wait.
    in_flight: Vec<wgpu::SubmissionIndex>,
    upload: wgpu::Buffer,
    /// The bytes of `upload` that `batch` copies from, or nothing while it is not mapped.
    staged: Option<usize>,
    download: wgpu::Buffer,
}

/// Commands that have not been submitted.
struct Batch {
    /// Stays open from one dispatch to the next. wgpu puts a barrier between them.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: wgpu::CommandEncoder,
    statements: u64,
}

impl Batch {
    /// The batch that is being recorded, which may be a new one.
    fn current<'a>(batch: &'a mut Option<Batch>, gpu: &Gpu) -> &'a mut Batch {
        batch.get_or_insert_with(|| {
            let encoder = gpu.device.create_command_encoder(&Default::default());
            Batch { pass: None, encoder, statements: 0 }
        })
    }

    fn copy(&mut self, from: &Region<'_>, to: &wgpu::Buffer, offset: usize) {
        self.pass = None;
        let (start, bytes) = (from.offset as u64, from.bytes as u64);
        self.encoder.copy_buffer_to_buffer(from.buffer, start, to, offset as u64, bytes);
    }
}

impl Stream {
    pub fn new(gpu: Arc<Gpu>) -> Result<Stream, Error> {
        Ok(Stream {
            batch: None,
            in_flight: Vec::new(),
            upload: gpu.buffer(FIRST_STAGING_BYTES, UPLOAD)?,
            staged: Some(0),
            download: gpu.buffer(FIRST_STAGING_BYTES, DOWNLOAD)?,
            gpu,
        })
    }

    pub fn dispatch(
        &mut self,
        pipeline: &wgpu::ComputePipeline,
        bind_group: &wgpu::BindGroup,
        dispatch: &Dispatch,
    ) -> Result<(), Error> {
        let budget = work::submission_budget(self.gpu.info.device_type);
        let statements = dispatch.statements.max(budget / DISPATCHES_PER_SUBMISSION);
        if self.batch.as_ref().is_some_and(|batch| batch.statements + statements > budget) {
            self.submit()?;
        }
        // wgpu reports what is wrong with a command when its encoder is finished.
        let batch = Batch::current(&mut self.batch, &self.gpu);
        batch.statements += statements;
        let begin = || batch.encoder.begin_compute_pass(&Default::default()).forget_lifetime();
        let pass = batch.pass.get_or_insert_with(begin);
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bind_group, &[dispatch.block_offset]);
        pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], 1);
        Ok(())
    }

    /// Copies `bytes` into a buffer, and anything over the rest of their last word.
    pub fn upload(&mut self, to: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let offsets = (offset..).step_by(LARGEST_UPLOAD_BYTES);
        for (offset, part) in offsets.zip(bytes.chunks(LARGEST_UPLOAD_BYTES)) {
            let bytes = whole_words(part.len());
            let start = self.stage(bytes)?;
            let range = start as u64..(start + bytes) as u64;
            let mut view = self.upload.get_mapped_range_mut(range).map_err(driver_error)?;
            view.slice(..part.len()).copy_from_slice(part);
            let staged = Region { buffer: &self.upload, offset: start, bytes };
            Batch::current(&mut self.batch, &self.gpu).copy(&staged, to, offset);
        }
        Ok(())
    }

    pub fn copy(&mut self, from: &Region<'_>, to: &wgpu::Buffer, offset: usize) {
        Batch::current(&mut self.batch, &self.gpu).copy(from, to, offset);
    }

    /// Finds room in the upload buffer, mapped, and gives its offset.
    fn stage(&mut self, bytes: usize) -> Result<usize, Error> {
        let capacity = self.upload.size() as usize;
        let is_full = self.staged.unwrap_or(0) + bytes > capacity;
        if is_full || self.staged.is_none() {
            self.finish(None)?;
        }
        if is_full && capacity < LARGEST_UPLOAD_BYTES {
            let larger = (2 * capacity).max(bytes).min(LARGEST_UPLOAD_BYTES);
            self.upload = self.gpu.buffer(larger, UPLOAD)?;
        }
        let start = self.staged.expect("a wait maps the buffer");
        self.staged = Some((start + bytes).next_multiple_of(wgpu::MAP_ALIGNMENT as usize));
        Ok(start)
    }

    /// Waits for earlier work, then hands the position and contents of each region to `receive`.
    pub fn download(
        &mut self,
        regions: &[Region<'_>],
        mut receive: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        let total: usize = regions.iter().map(|region| region.bytes).sum();
        if total as u64 > self.download.size() {
            self.download = self.gpu.buffer(total, DOWNLOAD)?;
        }
        let mut offset = 0;
        for region in regions {
            Batch::current(&mut self.batch, &self.gpu).copy(region, &self.download, offset);
            offset += region.bytes;
        }
        self.finish(Some(total))?;

        let view = self.download.get_mapped_range(..total as u64).map_err(driver_error)?;
        let mut rest = &view[..];
        for (position, region) in regions.iter().enumerate() {
            let contents;
            (contents, rest) = rest.split_at(region.bytes);
            receive(position, contents);
        }
        drop(view);
        self.gpu.checked(|| self.download.unmap())
    }

    fn submit(&mut self) -> Result<(), Error> {
        let Some(Batch { pass, encoder, .. }) = self.batch.take() else { return Ok(()) };
        let submission = self.gpu.checked(|| {
            if self.staged.take_if(|staged| *staged > 0).is_some() {
                self.upload.unmap();
            }
            drop(pass);
            self.gpu.queue.submit([encoder.finish()])
        })?;
        // wgpu reports no error for work that it drops because the device has gone.
        self.in_flight.push(submission.ok_or_else(|| Error::Lost("it takes no work".to_owned()))?);
        Ok(())
    }

    /// Waits until all work is done, and maps `downloaded` bytes of the download buffer.
    pub fn finish(&mut self, downloaded: Option<usize>) -> Result<(), Error> {
        self.submit()?;
        let upload =
            self.staged.is_none().then(|| (&self.upload, MapMode::Write, self.upload.size()));
        let download = downloaded.map(|bytes| (&self.download, MapMode::Read, bytes as u64));
        let mappings = upload.into_iter().chain(download).map(|(buffer, mode, bytes)| {
            let (sender, receiver) = mpsc::channel();
            // Nobody listens once the wait has failed.
            buffer.map_async(mode, ..bytes, move |outcome| _ = sender.send(outcome));
            receiver
        });
        let mappings: Vec<_> = self.gpu.checked(|| mappings.collect())?;
        // One at a time, so that the time limit is on each and not on a whole run.
        self.in_flight.drain(..).try_for_each(|submission| self.gpu.wait(submission))?;
        for mapping in mappings {
            // The wait of another thread may be the one that reports it.
            let outcome = mapping.recv_timeout(TIMEOUT).map_err(|_| Error::Timeout(TIMEOUT))?;
            outcome.map_err(driver_error)?;
        }
        self.staged = Some(0);
        Ok(())
    }
}

fn driver_error(cause: impl std::error::Error) -> Error {
    Error::Driver(cause.to_string())
}
