//! A plan on a GPU: its kernels, and its arenas with their constants in place.

use std::ops::Range;
use std::sync::Arc;

use rlx_ir::Tensor;
use rustc_hash::FxHashSet;

use super::arrays::Arrays;
use super::constants::{Constants, SharedConstant};
use super::pool::{Allocation, Purpose};
use super::stream::Stream;
use super::walk::{Run, Script};
use super::{Backend, Binding, Gpu, Region};
use crate::stream::ports::StepQueue;
use crate::{Address, Arena, Cancel, Executable, HostOpSpan, Plan, Result};

/// What the arenas of one plan share.
pub(super) struct Loaded<B: Backend> {
    pub plan: Arc<Plan>,
    pub kernels: B::Kernels,
    script: Script,
    /// For each segment, the constant that is all that it holds.
    shared: Vec<Option<Arc<SharedConstant<B>>>>,
    arrays: Arc<Arrays<B>>,
}

/// The fields are dropped in order, each before what it uses.
pub(super) struct GpuArena<B: Backend> {
    pub stream: Stream<B>,
    pub segments: Segments<B>,
    counters: Vec<usize>,
    /// What a stream runs in place of the plan's script.
    replayed: Option<Script>,
    pub loaded: Arc<Loaded<B>>,
}

pub(super) struct Segments<B: Backend>(Vec<Arc<Allocation<B>>>);

impl<B: Backend> Segments<B> {
    pub fn buffers(&self) -> Vec<&B::Buffer> {
        self.0.iter().map(|segment| &segment.buffer).collect()
    }

    pub fn region(&self, start: Address, bytes: usize) -> Region<'_, B::Buffer> {
        self.0[start.segment.0].region(start.offset.0, bytes)
    }
}

impl<B: Backend> Loaded<B> {
    pub fn new(arrays: &Arc<Arrays<B>>, known: &Constants<B>, plan: &Arc<Plan>) -> Result<Self> {
        let gpu = &arrays.gpu;
        gpu.check_fits(plan.arena_bytes())?;
        let kernels = gpu.pool.with_room(|| gpu.checked(|| gpu.backend.compile(plan)))?;
        let parts = |position, call| gpu.backend.parts(&kernels, position, call);
        let script = Script::new(plan, B::BLOCK_COMMANDS, &parts);

        let (mut shared, mut taken) = (vec![None; plan.segments.len()], FxHashSet::default());
        for constant in &plan.constants {
            if let Some(Address { segment, .. }) = constant.slot.address()
                && plan.segments[segment.0] == constant.tensor.bytes().len()
            {
                // Equal constants of one plan stay apart, since a launch may name both.
                let found = known.share(gpu, &constant.tensor);
                shared[segment.0] = taken.insert(Arc::as_ptr(&found)).then_some(found);
            }
        }
        Ok(Loaded { plan: plan.clone(), kernels, script, shared, arrays: arrays.clone() })
    }

    pub fn gpu(&self) -> &Arc<Gpu<B>> {
        &self.arrays.gpu
    }

    fn segments(&self) -> Result<Segments<B>> {
        let gpu = &self.arrays.gpu;
        // Those that are there are taken first, so that none is evicted to make room for the rest.
        let resident: Vec<_> =
            self.shared.iter().map(|constant| constant.as_ref()?.resident(gpu)).collect();
        let sources = resident.into_iter().zip(&self.shared).zip(&self.plan.segments);
        let segments = sources.map(|(source, &bytes)| match source {
            (Some(resident), _) => Ok(resident),
            (None, Some(constant)) => constant.upload(&self.arrays),
            (None, None) => Allocation::new(gpu, bytes, Purpose::Segment).map(Arc::new),
        });
        segments.collect::<Result<_>>().map(Segments)
    }
}

impl<B: Backend> Executable for Arc<Loaded<B>> {
    fn allocate(&self) -> Result<Box<dyn Arena>> {
        let segments = self.segments()?;
        let buffers = segments.buffers();
        let binding = Binding { kernels: &self.kernels, segments: &buffers };
        let stream = Stream::new(&self.arrays.gpu, Some(binding))?;
        let counters = vec![0; self.plan.counters];
        let mut arena =
            GpuArena { stream, segments, counters, replayed: None, loaded: self.clone() };
        for constant in &self.plan.constants {
            if let Some(Range { start, .. }) = constant.slot.range()
                && self.shared[start.segment.0].is_none()
            {
                constant.tensor.read_once(|bytes| arena.write(start, bytes))?;
            }
        }
        arena.stream.finish()?;
        arena.stream.when_full = self.arrays.gpu.limits.when_full;
        Ok(Box::new(arena))
    }
}

impl<B: Backend> GpuArena<B> {
    /// From now on the launches outside any loop are offered in blocks too.
    pub fn replay_all(&mut self) {
        let Loaded { plan, kernels, .. } = &*self.loaded;
        let parts = |position, call| self.loaded.gpu().backend.parts(kernels, position, call);
        self.replayed = Some(Script::replayed(plan, B::BLOCK_COMMANDS, &parts));
        self.counters.resize(plan.counters + 1, 0);
    }
}

impl<B: Backend> Arena for GpuArena<B> {
    fn run(
        &mut self,
        thunks: Range<usize>,
        _: &[Tensor],
        _: &mut [Tensor],
        cancel: &Cancel,
    ) -> Result<usize> {
        let GpuArena { stream, segments, counters, replayed, loaded } = self;
        let script = replayed.as_ref().unwrap_or(&loaded.script);
        Run { stream, segments, counters, launches: 0 }.queue(script, thunks, cancel)
    }

    fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.stream.upload(self.segments.region(to, bytes.len()), bytes)
    }

    fn read(
        &mut self,
        spans: &[HostOpSpan],
        receive: &mut dyn FnMut(&HostOpSpan, usize, &[u8]),
    ) -> Result<()> {
        let regions = spans.iter().map(|span| {
            self.segments.region(Address { segment: span.segment, offset: span.lo }, span.bytes())
        });
        let receive =
            &mut |position, offset, bytes: &[u8]| receive(&spans[position], offset, bytes);
        self.stream.read(regions, receive)
    }

    fn wait(&mut self) -> Result<()> {
        self.stream.finish()
    }

    fn step_queue(&mut self) -> Option<&mut dyn StepQueue> {
        Some(self)
    }
}
