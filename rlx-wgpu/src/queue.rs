//! Records uploads, dispatches and downloads in order, and submits them when it is told to.
//!
//! A submission unmaps the staging buffers that it uses, and the wait for it maps them again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rlx_runtime::Result;
use rlx_runtime::gpu::{Region, Waited};
use wgpu::{Buffer, BufferAsyncError, BufferUsages, MapMode};

use crate::Error;
use crate::dispatches::Dispatches;
use crate::gpu::{Gpu, whole_words};

/// The staging buffers start at one page, and grow to what is asked of them.
const FIRST_STAGING_BYTES: usize = 4 << 10;

const UPLOAD: BufferUsages = BufferUsages::MAP_WRITE.union(BufferUsages::COPY_SRC);
const DOWNLOAD: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

/// The work of one arena, or the transfers of arrays.
pub struct Queue {
    gpu: Arc<Gpu>,
    dispatches: Option<Dispatches>,
    batch: Option<Batch>,
    in_flight: VecDeque<Submission>,
    upload: Buffer,
    download: Buffer,
    /// Where each region of the last download is in `download`.
    downloaded: Vec<Range<usize>>,
}

/// Commands that have not been submitted.
struct Batch {
    /// Stays open from one dispatch to the next. wgpu puts a barrier between them.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: wgpu::CommandEncoder,
    /// The bytes at the start of each staging buffer that it uses.
    uploaded: usize,
    downloaded: usize,
}

struct Submission {
    index: wgpu::SubmissionIndex,
    mappings: Vec<(MapMode, mpsc::Receiver<Result<(), BufferAsyncError>>)>,
}

impl Batch {
    /// The batch that is being recorded, which may be a new one. wgpu reports what is wrong with a
    /// command when its encoder is finished.
    fn current<'a>(batch: &'a mut Option<Batch>, gpu: &Gpu) -> &'a mut Batch {
        batch.get_or_insert_with(|| {
            let encoder = gpu.device.create_command_encoder(&Default::default());
            Batch { pass: None, encoder, uploaded: 0, downloaded: 0 }
        })
    }

    fn copy(&mut self, to: &Region<'_, Buffer>, from: &Region<'_, Buffer>) {
        self.pass = None;
        let [start, offset, bytes] =
            [from.offset, to.offset, whole_words(to.bytes)].map(|n| n as u64);
        self.encoder.copy_buffer_to_buffer(from.buffer, start, to.buffer, offset, bytes);
    }
}

impl Queue {
    pub(crate) fn new(gpu: Arc<Gpu>, dispatches: Option<Dispatches>) -> Result<Queue, Error> {
        Ok(Queue {
            dispatches,
            batch: None,
            in_flight: VecDeque::new(),
            upload: gpu.buffer(FIRST_STAGING_BYTES, UPLOAD)?,
            download: gpu.buffer(FIRST_STAGING_BYTES, DOWNLOAD)?,
            downloaded: Vec::new(),
            gpu,
        })
    }
}

impl rlx_runtime::gpu::Queue<Buffer> for Queue {
    fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()> {
        let dispatches = self.dispatches.as_mut().expect("only an arena's queue launches");
        let Batch { pass, encoder, .. } = Batch::current(&mut self.batch, &self.gpu);
        let begin = || encoder.begin_compute_pass(&Default::default()).forget_lifetime();
        dispatches.record(&self.gpu, pass.get_or_insert_with(begin), call, pieces, counters);
        Ok(())
    }

    fn upload(&mut self, to: Region<'_, Buffer>, bytes: &[u8]) -> Result<()> {
        let batch = Batch::current(&mut self.batch, &self.gpu);
        let padded = bytes.len().next_multiple_of(wgpu::MAP_ALIGNMENT as usize);
        if batch.uploaded + padded > self.upload.size() as usize {
            // The commands that read the old one keep it alive. The new one will hold them all.
            let larger = self.gpu.buffer((batch.uploaded + padded).next_power_of_two(), UPLOAD)?;
            self.gpu.checked(|| std::mem::replace(&mut self.upload, larger).unmap())?;
        }
        let range = batch.uploaded as u64..(batch.uploaded + padded) as u64;
        let view = self.upload.get_mapped_range_mut(range);
        let mut view = view.map_err(|cause| Error::Driver(cause.to_string()))?;
        view.slice(..bytes.len()).copy_from_slice(bytes);
        batch.copy(&to, &Region { buffer: &self.upload, offset: batch.uploaded, bytes: to.bytes });
        batch.uploaded += padded;
        Ok(())
    }

    fn copy(&mut self, to: Region<'_, Buffer>, from: Region<'_, Buffer>) -> Result<()> {
        Batch::current(&mut self.batch, &self.gpu).copy(&to, &from);
        Ok(())
    }

    fn download(&mut self, regions: &[Region<'_, Buffer>]) -> Result<()> {
        let total: usize = regions.iter().map(|region| whole_words(region.bytes)).sum();
        if total as u64 > self.download.size() {
            self.download = self.gpu.buffer(total, DOWNLOAD)?;
        }
        let batch = Batch::current(&mut self.batch, &self.gpu);
        self.downloaded.clear();
        for region in regions {
            let (offset, bytes) = (batch.downloaded, region.bytes);
            batch.copy(&Region { buffer: &self.download, offset, bytes }, region);
            self.downloaded.push(offset..offset + bytes);
            batch.downloaded += whole_words(bytes);
        }
        Ok(())
    }

    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let total = self.downloaded.last().map_or(0, |last| whole_words(last.end));
        let view = self.gpu.checked(|| self.download.get_mapped_range(..total as u64))?;
        let view = view.map_err(|cause| Error::Readback(cause.to_string()))?;
        for (position, range) in self.downloaded.iter().enumerate() {
            each(position, &view[range.clone()]);
        }
        drop(view);
        Ok(self.gpu.checked(|| self.download.unmap())?)
    }

    fn submit(&mut self) -> Result<()> {
        let Batch { pass, encoder, uploaded, downloaded } =
            self.batch.take().expect("there is a command to submit");
        let index = self.gpu.checked(|| {
            if uploaded > 0 {
                self.upload.unmap();
            }
            if let Some(dispatches) = &mut self.dispatches {
                dispatches.write_blocks(&self.gpu);
            }
            drop(pass);
            self.gpu.queue.submit([encoder.finish()])
        })?;
        // wgpu reports no error for work that it drops because the device has gone.
        let index = index.ok_or_else(|| Error::Lost("it takes no work".to_owned()))?;

        let upload = (uploaded > 0).then(|| (&self.upload, MapMode::Write, self.upload.size()));
        let download =
            (downloaded > 0).then_some((&self.download, MapMode::Read, downloaded as u64));
        let mappings = upload.into_iter().chain(download).map(|(buffer, mode, bytes)| {
            let (sender, receiver) = mpsc::channel();
            // Nobody listens once the queue has failed.
            buffer.map_async(mode, ..bytes, move |outcome| _ = sender.send(outcome));
            (mode, receiver)
        });
        let mappings = self.gpu.checked(|| mappings.collect())?;
        self.in_flight.push_back(Submission { index, mappings });
        Ok(())
    }

    fn is_finished(&mut self) -> Result<bool> {
        let oldest = self.in_flight.front().expect("one is in flight");
        Ok(self.gpu.wait_patiently(oldest.index.clone(), Duration::ZERO)? == Waited::Finished)
    }

    fn wait(&mut self, limit: Duration) -> Result<Waited> {
        let Submission { index, mappings } = self.in_flight.pop_front().expect("one is in flight");
        if self.gpu.wait(index, limit)? == Waited::Late {
            return Ok(Waited::Late);
        }
        for (mode, mapping) in mappings {
            // The wait of another thread may be the one that reports it.
            match (mapping.recv_timeout(limit), mode) {
                (Ok(Ok(())), _) => {}
                (Ok(Err(cause)), MapMode::Read) => Err(Error::Readback(cause.to_string()))?,
                (Ok(Err(cause)), MapMode::Write) => Err(Error::Driver(cause.to_string()))?,
                (Err(_), _) => return Ok(Waited::Late),
            }
        }
        Ok(Waited::Finished)
    }
}
