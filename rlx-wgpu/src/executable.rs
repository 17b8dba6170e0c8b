//! Turns a plan's launches into dispatches, each small enough for one submission.

use std::sync::Arc;

use rlx_runtime::{Launch, Plan, Segment, Thunk};

use crate::arena::Arena;
use crate::gpu::Gpu;
use crate::pipeline::{Pipeline, Pipelines, Shader};
use crate::{Error, wgsl, work};

/// What the arenas of one plan share.
#[derive(Clone)]
pub(crate) struct Executable {
    pub gpu: Arc<Gpu>,
    pub plan: Arc<Plan>,
    /// One for each thunk. A host op has none.
    pub launches: Arc<[Option<Prepared>]>,
    /// The uniform block of every dispatch.
    pub blocks: wgpu::Buffer,
}

/// A launch that lacks only the buffers of its segments.
pub(crate) struct Prepared {
    pub pipeline: Arc<Pipeline>,
    /// The segment of each storage binding.
    pub segments: Vec<Segment>,
    pub block_bytes: usize,
    pub dispatches: Vec<Dispatch>,
}

/// A range of the pieces of a launch.
pub(crate) struct Dispatch {
    /// Where its block is in [`Executable::blocks`], in bytes.
    pub block_offset: u32,
    /// The columns and rows of workgroups.
    pub grid: [u32; 2],
    /// An upper bound, over all its pieces.
    pub statements: u64,
}

impl Executable {
    pub fn new(gpu: &Arc<Gpu>, pipelines: &Pipelines, plan: &Arc<Plan>) -> Result<Self, Error> {
        let mut contents = Vec::new();
        let launches = plan.thunks.iter().map(|thunk| match thunk {
            Thunk::Launch(launch) => prepare(gpu, pipelines, launch, &mut contents).map(Some),
            Thunk::HostOp(_) => Ok(None),
            Thunk::Library(_) => Err(Error::Inexpressible("a call to a library")),
            _ => Err(Error::Inexpressible("loops and branches of launches")),
        });
        let launches = launches.collect::<Result<_, _>>()?;
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let blocks = gpu.buffer(contents.len(), usage)?;
        gpu.checked(|| gpu.queue.write_buffer(&blocks, 0, &contents))?;
        Ok(Executable { gpu: gpu.clone(), plan: plan.clone(), launches, blocks })
    }
}

impl rlx_runtime::Executable for Executable {
    fn allocate(&self) -> rlx_runtime::Result<Box<dyn rlx_runtime::Arena>> {
        Ok(Box::new(Arena::new(self.clone())?))
    }
}

/// Compiles a launch, and appends the blocks of its dispatches to `blocks`.
fn prepare(
    gpu: &Gpu,
    pipelines: &Pipelines,
    launch: &Launch,
    blocks: &mut Vec<u8>,
) -> Result<Prepared, Error> {
    let (mut segments, mut bindings, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for slot in &launch.slots {
        let address = slot.address().ok_or(Error::Inexpressible("a launch outside the arena"))?;
        let bound = segments.iter().position(|&segment| segment == address.segment);
        bindings.push(bound.unwrap_or_else(|| {
            segments.push(address.segment);
            segments.len() - 1
        }));
        starts.push((address.offset.0 / slot.ty.dtype.size()) as u32);
    }
    within("storage buffers", segments.len(), gpu.limits.max_storage_buffers_per_shader_stage)?;
    let pieces = within("threads", launch.pieces, i32::MAX as u32)?;
    let pipeline = pipelines.get(gpu, Shader { kernel: launch.kernel.clone(), bindings })?;

    let affordable = work::submission_budget(gpu.info.device_type) / pipeline.statements;
    let per_group = wgsl::pieces_per_group(&launch.kernel);
    let most = affordable.clamp(1, i32::MAX as u64).next_multiple_of(per_group.into()) as u32;
    let (mut dispatches, mut block_bytes) = (Vec::new(), 0);
    for first in (0..pieces).step_by(most as usize) {
        let count = most.min(pieces - first);
        let offset =
            blocks.len().next_multiple_of(gpu.limits.min_uniform_buffer_offset_alignment as usize);
        blocks.resize(offset, 0);
        blocks.extend(wgsl::block_contents(first, count, &starts));
        block_bytes = blocks.len() - offset;
        dispatches.push(Dispatch {
            block_offset: within("bytes of parameters", offset, u32::MAX)?,
            grid: grid(count.div_ceil(per_group), gpu.limits.max_compute_workgroups_per_dimension),
            statements: u64::from(count) * pipeline.statements,
        });
    }
    Ok(Prepared { pipeline, segments, block_bytes, dispatches })
}

fn within(what: &'static str, needed: usize, limit: u32) -> Result<u32, Error> {
    let fitting = u32::try_from(needed).ok().filter(|&needed| needed <= limit);
    fitting.ok_or(Error::Limit { what, needed, limit: limit as usize })
}

/// The fewest rows of at most `widest` workgroups that cover so many, with little to spare.
fn grid(groups: u32, widest: u32) -> [u32; 2] {
    let rows = groups.div_ceil(widest);
    [groups.div_ceil(rows), rows]
}
