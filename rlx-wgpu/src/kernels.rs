//! A plan's launches with their pipelines, and the dispatches that each is cut into.

use std::ops::Range;
use std::sync::Arc;

use rlx_kernel::Counter;
use rlx_runtime::gpu::Part;
use rlx_runtime::{Call, Launch, Plan, Segment};

use crate::gpu::Gpu;
use crate::pipeline::{Pipeline, Pipelines, Shader};
use crate::{Error, wgsl, work};

/// The compiled launches of one plan.
pub struct Kernels(pub(crate) Arc<[Prepared]>);

/// A launch that lacks only the buffers of its segments.
pub(crate) struct Prepared {
    pub pipeline: Arc<Pipeline>,
    /// The segment of each storage binding.
    pub segments: Vec<Segment>,
    /// Each is small enough for one submission.
    pub parts: Vec<Part>,
    starts: Vec<u32>,
    params: Vec<Counter>,
    pieces_per_group: u32,
}

impl Kernels {
    pub(crate) fn new(gpu: &Gpu, pipelines: &Pipelines, plan: &Plan) -> Result<Kernels, Error> {
        let launches = plan.calls().into_iter().map(|call| match call {
            Call::Launch(launch) => Prepared::new(gpu, pipelines, launch),
            Call::Library(_) => Err(Error::Inexpressible("a call to a library")),
        });
        launches.collect::<Result<_, _>>().map(Kernels)
    }
}

impl Prepared {
    fn new(gpu: &Gpu, pipelines: &Pipelines, launch: &Launch) -> Result<Prepared, Error> {
        let (mut segments, mut bindings, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for slot in &launch.slots {
            let address =
                slot.address().ok_or(Error::Inexpressible("a launch outside the arena"))?;
            let bound = segments.iter().position(|&segment| segment == address.segment);
            bindings.push(bound.unwrap_or_else(|| {
                segments.push(address.segment);
                segments.len() - 1
            }));
            starts.push((address.offset.0 / slot.ty.dtype.size()) as u32);
        }
        let most_threads = i32::MAX as usize;
        if launch.pieces > most_threads {
            return Err(Error::Limit {
                what: "threads",
                needed: launch.pieces,
                limit: most_threads,
            });
        }
        let pipeline = pipelines.get(gpu, Shader { kernel: launch.kernel.clone(), bindings })?;

        let (budget, team) = (work::submission_budget(gpu.info.device_type), launch.kernel.team);
        let affordable = budget.statements / (pipeline.work.statements * team as u64);
        let pieces_per_group = wgsl::pieces_per_group(&launch.kernel);
        let most =
            affordable.clamp(1, most_threads as u64).next_multiple_of(pieces_per_group.into());
        let parts = budget.parts(pipeline.work, team, launch.pieces, most as usize);
        let params = launch.params.clone();
        Ok(Prepared { pipeline, segments, parts, starts, params, pieces_per_group })
    }

    /// The size of its uniform block.
    pub fn block_bytes(&self) -> usize {
        wgsl::block_bytes(self.starts.len() + self.params.len())
    }

    /// Appends the uniform block of a dispatch.
    pub fn write_block(&self, pieces: Range<usize>, counters: &[usize], blocks: &mut Vec<u8>) {
        let params = self.params.iter().map(|counter| counters[counter.0] as u32);
        wgsl::write_block(pieces, self.starts.iter().copied().chain(params), blocks);
    }

    /// The fewest rows of at most `widest` workgroups that cover so many pieces, with little to spare.
    pub fn grid(&self, pieces: usize, widest: u32) -> [u32; 2] {
        let groups = (pieces as u32).div_ceil(self.pieces_per_group);
        let rows = groups.div_ceil(widest);
        [groups.div_ceil(rows), rows]
    }
}
