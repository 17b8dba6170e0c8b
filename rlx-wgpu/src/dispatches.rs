//! Binds a plan's launches to the buffers of one arena, and records their dispatches.

use std::ops::Range;
use std::sync::Arc;

use rlx_runtime::gpu::Limits;
use wgpu::BufferUsages;

use crate::Error;
use crate::gpu::Gpu;
use crate::kernels::{Kernels, Prepared};

pub(crate) struct Dispatches {
    launches: Arc<[Prepared]>,
    bind_groups: Vec<wgpu::BindGroup>,
    /// The uniform block of each dispatch of one submission. The next submission overwrites them,
    /// which wgpu orders after the work that reads them.
    blocks: wgpu::Buffer,
    /// What `blocks` will hold for the submission that is being recorded.
    contents: Vec<u8>,
}

impl Dispatches {
    pub fn new(gpu: &Gpu, kernels: &Kernels, segments: &[&wgpu::Buffer]) -> Result<Self, Error> {
        let launches = kernels.0.clone();
        let largest = launches.iter().map(Prepared::block_bytes).max().unwrap_or(0);
        let bytes = Limits::HARDWARE.queue_depth * aligned(gpu, largest);
        let blocks = gpu.buffer(bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let bind = |launch| bind_group(gpu, launch, &blocks, segments);
        let bind_groups = gpu.checked(|| launches.iter().map(bind).collect())?;
        Ok(Dispatches { launches, bind_groups, blocks, contents: Vec::new() })
    }

    pub fn record(
        &mut self,
        gpu: &Gpu,
        pass: &mut wgpu::ComputePass<'_>,
        call: usize,
        pieces: Range<usize>,
        counters: &[usize],
    ) {
        let (launch, offset) = (&self.launches[call], aligned(gpu, self.contents.len()));
        let widest = gpu.limits.max_compute_workgroups_per_dimension;
        let [columns, rows] = launch.grid(pieces.len(), widest);
        self.contents.resize(offset, 0);
        launch.write_block(pieces, counters, &mut self.contents);
        pass.set_pipeline(&launch.pipeline.compute);
        pass.set_bind_group(0, &self.bind_groups[call], &[offset as u32]);
        pass.dispatch_workgroups(columns, rows, 1);
    }

    /// Comes just before a submission.
    pub fn write_blocks(&mut self, gpu: &Gpu) {
        if !self.contents.is_empty() {
            gpu.queue.write_buffer(&self.blocks, 0, &self.contents);
            self.contents.clear();
        }
    }
}

fn aligned(gpu: &Gpu, bytes: usize) -> usize {
    bytes.next_multiple_of(gpu.limits.min_uniform_buffer_offset_alignment as usize)
}

fn bind_group(
    gpu: &Gpu,
    launch: &Prepared,
    blocks: &wgpu::Buffer,
    segments: &[&wgpu::Buffer],
) -> wgpu::BindGroup {
    let size = wgpu::BufferSize::new(launch.block_bytes() as u64);
    let block = wgpu::BufferBinding { buffer: blocks, offset: 0, size };
    let storage = launch.segments.iter().map(|segment| segments[segment.0].as_entire_binding());
    let resources = std::iter::once(wgpu::BindingResource::Buffer(block)).chain(storage);
    let entries: Vec<_> = (0..)
        .zip(resources)
        .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
        .collect();
    gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &launch.pipeline.layout,
        entries: &entries,
    })
}
