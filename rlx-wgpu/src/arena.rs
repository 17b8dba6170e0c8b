//! The buffers of one plan, and the work that is queued on them.

use std::ops::Range;

use rlx_ir::Tensor;
use rlx_runtime::{Address, HostOpSpan, Result};
use wgpu::BufferUsages;

use crate::Error;
use crate::executable::{Executable, Prepared};
use crate::gpu::whole_words;
use crate::stream::{Region, Stream};

pub(crate) struct Arena {
    executable: Executable,
    pub segments: Vec<wgpu::Buffer>,
    /// One for each thunk that dispatches anything.
    bind_groups: Vec<Option<wgpu::BindGroup>>,
    pub stream: Stream,
}

impl Arena {
    pub fn new(executable: Executable) -> Result<Arena, Error> {
        let gpu = &executable.gpu;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let segments = executable.plan.segments.iter().map(|&bytes| gpu.buffer(bytes, usage));
        let segments = segments.collect::<Result<Vec<_>, _>>()?;
        let bind = |launch: &Option<Prepared>| bind_group(&executable, launch.as_ref()?, &segments);
        let bind_groups = gpu.checked(|| executable.launches.iter().map(bind).collect())?;
        let stream = Stream::new(gpu.clone())?;
        Ok(Arena { executable, segments, bind_groups, stream })
    }
}

fn bind_group(
    executable: &Executable,
    launch: &Prepared,
    segments: &[wgpu::Buffer],
) -> Option<wgpu::BindGroup> {
    let size = Some(wgpu::BufferSize::new(launch.block_bytes as u64)?);
    let block = wgpu::BufferBinding { buffer: &executable.blocks, offset: 0, size };
    let storage = launch.segments.iter().map(|segment| segments[segment.0].as_entire_binding());
    let resources = std::iter::once(wgpu::BindingResource::Buffer(block)).chain(storage);
    let entries: Vec<_> = (0..)
        .zip(resources)
        .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
        .collect();
    Some(executable.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &launch.pipeline.layout,
        entries: &entries,
    }))
}

impl rlx_runtime::Arena for Arena {
    fn run(&mut self, thunks: Range<usize>, _: &[Tensor], _: &mut [Tensor]) -> Result<usize> {
        for thunk in thunks.clone() {
            if let (Some(launch), Some(bind_group)) =
                (&self.executable.launches[thunk], &self.bind_groups[thunk])
            {
                for dispatch in &launch.dispatches {
                    self.stream.dispatch(&launch.pipeline.compute, bind_group, dispatch)?;
                }
            }
        }
        Ok(thunks.len())
    }

    fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.upload(&self.segments[to.segment.0], to.offset.0, bytes)?)
    }

    fn read(
        &mut self,
        mut spans: &[HostOpSpan],
        receive: &mut dyn FnMut(&HostOpSpan, &[u8]),
    ) -> Result<()> {
        // Each round reads as many spans as fit one staging buffer, which any one span does.
        while !spans.is_empty() {
            let mut room = self.executable.plan.target.largest_buffer;
            let regions = spans.iter().map_while(|span| {
                let bytes = whole_words(span.bytes());
                room = room.checked_sub(bytes)?;
                Some(Region { buffer: &self.segments[span.segment.0], offset: span.lo.0, bytes })
            });
            let regions: Vec<Region<'_>> = regions.collect();
            if regions.is_empty() {
                return Err(Error::Inexpressible("a read that is larger than a segment").into());
            }
            self.stream
                .download(&regions, |position, contents| receive(&spans[position], contents))?;
            spans = &spans[regions.len()..];
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.stream.finish(None)?)
    }
}
