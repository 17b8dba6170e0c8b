//! Estimates what the phases of a kernel cost a thread, and what the whole kernel costs the GPU.

use super::phases::Held;
use crate::costs::Effort;
use crate::ir::Scalar;
use crate::lowering::Lowering;
use crate::nest::{Nest, TermKind, Var, points};
use crate::schedule::BufferId;
use crate::target::GpuTarget;
use crate::tiling::{
    CACHE_LATENCY, INSTRUCTION_LATENCY, MEMORY_BYTES, MEMORY_LATENCY, SCHEDULERS, SECTOR_BYTES,
    Sharing, WARP, follows_data, instructions, math_steps, read_strides,
};

/// The latency of a load from shared memory or of a shuffle, and that of a barrier.
const SHARED_LATENCY: f64 = 28.0;
const BARRIER_LATENCY: f64 = 30.0;
/// A core serves one warp's access to its own memory in a cycle, in which it could issue four.
const ACCESS_SLOTS: f64 = SCHEDULERS;
/// The issue slots that pass while a sector comes from a core's own cache, and from the last cache.
const SECTOR_SLOTS: [f64; 2] = [1.0, 2.7];
/// Constants up to this size stay in a core's own cache.
const CORE_CACHE_BYTES: usize = 128 << 10;
/// The steps of a loop whose loads a compiler has under way together.
const STEPS_IN_FLIGHT: f64 = 4.0;
/// The code of a team fold where there are no shuffles, with its barriers.
const FOLD_INSTRUCTIONS: f64 = 40.0;
/// The most teams, and the most threads, that a core holds.
const CORE_TEAMS: usize = 32;
const CORE_THREADS: usize = 2048;

/// What one thread does.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    /// Its time, with a core to its team alone.
    pub latency: f64,
    /// The part of that which no overlap of its steps could hide.
    unavoidable: f64,
    pub instructions: f64,
    /// The instructions, with each access weighted by how long it holds the core's memory.
    slots: f64,
    /// What it moves to and from the device's memory.
    bytes: f64,
    /// The registers that the inputs of one step of the innermost loop take.
    pub awaited: f64,
    /// The tests of loops, those in math functions included.
    pub iterations: f64,
}

impl Work {
    pub fn then(self, next: Work) -> Work {
        Work {
            latency: self.latency + next.latency,
            unavoidable: self.unavoidable + next.unavoidable,
            instructions: self.instructions + next.instructions,
            slots: self.slots + next.slots,
            bytes: self.bytes + next.bytes,
            awaited: self.awaited + next.awaited,
            iterations: self.iterations + next.iterations,
        }
    }

    pub fn repeated(self, steps: usize) -> Work {
        let steps = steps as f64;
        Work {
            latency: self.latency * steps,
            unavoidable: self.unavoidable * steps,
            instructions: self.instructions * steps,
            slots: self.slots * steps,
            bytes: self.bytes * steps,
            awaited: 0.0,
            // The steps that are left over from looking ahead are a second loop.
            iterations: (self.iterations + 1.0) * steps + 2.0,
        }
    }

    /// The time of a team of so many warps.
    pub fn time_alone(self, warps: usize) -> f64 {
        self.latency.max(self.slots * warps as f64 / SCHEDULERS)
    }

    /// The time of `count` teams, whose threads each take so many registers and which each take so
    /// much scratch memory, and the parts of that time.
    pub fn cycles(
        self,
        gpu: GpuTarget,
        count: usize,
        team: usize,
        registers: usize,
        scratch: usize,
    ) -> (f64, Effort) {
        // Lone threads run a warp at a time, and a smaller team still takes a whole warp.
        let (units, threads) =
            if team == 1 { (count.div_ceil(WARP), WARP) } else { (count, team.max(WARP)) };
        let by_scratch = if team == 1 { usize::MAX } else { gpu.shared_bytes / scratch.max(1) };
        let by_threads = (gpu.core_registers / registers).min(CORE_THREADS) / threads;
        let together = by_threads.min(by_scratch).clamp(1, CORE_TEAMS);
        let of_core = units.div_ceil(gpu.cores);
        let waves = of_core.div_ceil(together) as f64;
        let waiting = self.latency * waves;
        let issuing = self.slots * (of_core * threads / WARP) as f64 / SCHEDULERS;
        let effort = Effort {
            latency: self.unavoidable * waves,
            stalls: (self.latency - self.unavoidable).max(0.0) * waves,
            instructions: self.slots * (units * threads) as f64,
            bytes: self.bytes * (count * team) as f64,
        };
        let moving = effort.bytes / (gpu.cores as f64 * MEMORY_BYTES);
        (MEMORY_LATENCY + waiting.max(issuing).max(moving), effort)
    }
}

/// Where a term's value comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Computed,
    /// One of the kernel's own buffers.
    Private,
    /// An argument, at the same place in every step of the innermost loop.
    Constant(BufferId),
    /// An argument, at another place in each step.
    Stream,
    /// An argument, where the data says.
    Gathered,
}

/// One term of a nest.
struct Part {
    source: Source,
    instructions: f64,
    bytes: usize,
    follows_points: bool,
    /// The extent of the reduction that it is computed in.
    inside: Option<usize>,
    /// For a read, the elements that it moves from point to point, and within its reduction.
    strides: [usize; 2],
}

/// A nest within a kernel.
pub(super) struct Phase<'a> {
    pub nest: &'a Nest,
    lowering: &'a Lowering<'a>,
    is_in_loop: bool,
    parts: Vec<Part>,
}

impl<'a> Phase<'a> {
    /// `counter` is that of the innermost loop around the nest.
    pub fn new(lowering: &'a Lowering<'a>, nest: &'a Nest, counter: Option<Var>) -> Self {
        let across = Sharing::free_axis(nest).map(|axis| read_strides(nest, axis));
        let along: Vec<_> = nest
            .loops
            .iter()
            .map(|vars| vars.first().map(|&var| read_strides(nest, var)))
            .collect();
        let mut parts = Vec::new();
        for (id, (term, dependence)) in nest.terms.iter().zip(nest.dependences()).enumerate() {
            let source = match &term.kind {
                TermKind::Read(buffer, _) if lowering.is_private(*buffer) => Source::Private,
                TermKind::Read(_, index) if follows_data(index) => Source::Gathered,
                TermKind::Read(_, index) if index.vars().any(|var| Some(var) == counter) => {
                    Source::Stream
                }
                TermKind::Read(buffer, _) => Source::Constant(*buffer),
                _ => Source::Computed,
            };
            let strides = [&across, dependence.inside.map_or(&None, |over| &along[over])];
            parts.push(Part {
                source,
                instructions: instructions(nest, term),
                bytes: Scalar::holding(term.dtype).size().max(4),
                follows_points: dependence.axes != 0,
                inside: dependence.inside.map(|over| points(&nest.loops[over])),
                strides: strides.map(|all| all.as_ref().map_or(0, |all| all[id])),
            });
        }
        Phase { nest, lowering, is_in_loop: counter.is_some(), parts }
    }

    /// How often a member computes a term: in all, and in straight-line code.
    fn counts(&self, part: &Part, sharing: Sharing) -> [usize; 2] {
        let turns = if part.follows_points { sharing.turns(self.nest) } else { 1 };
        let is_straight =
            !part.follows_points || (sharing.is_written_out && self.nest.ordered.is_empty());
        let elements = part.inside.map_or(1, |extent| extent.div_ceil(sharing.width));
        let written =
            elements - part.inside.map_or(0, |extent| looped_steps(sharing, extent)) * sharing.run;
        [
            turns * elements * points(&self.nest.ordered),
            if is_straight { turns * written } else { 0 },
        ]
    }

    /// The instructions that are written out.
    pub fn code(&self, sharing: Sharing) -> f64 {
        let sharing =
            if sharing.is_written_out { sharing } else { Sharing { resident: 0, ..sharing } };
        let own = |part: &Part| part.instructions * self.counts(part, sharing)[1] as f64;
        let sums = self.nest.terms.iter().filter(|term| term.kind.is_reduction()).count();
        let turns = if sharing.is_written_out { sharing.turns(self.nest) } else { 1 };
        let folds = if sharing.width > 1 { sums * turns } else { 0 };
        self.parts.iter().map(own).sum::<f64>() + folds as f64 * FOLD_INSTRUCTIONS
    }

    pub fn held(&self, sharing: Sharing) -> Held {
        let mut held = Held::default();
        for part in self.parts.iter().filter(|_| self.is_in_loop) {
            if let Source::Constant(buffer) = part.source {
                let way = if sharing.member.extent == 1 { 0 } else { part.strides[1] };
                *held.entry((buffer, way)).or_default() +=
                    self.counts(part, sharing)[1] * part.bytes / 4;
            }
        }
        held
    }

    pub fn work(&self, sharing: Sharing) -> Work {
        let (nest, team) = (self.nest, sharing.member.extent);
        let passes = (sharing.turns(nest) * points(&nest.ordered)) as f64;
        let stores = nest.writes.len() as f64 * passes;
        let mut work = Work { instructions: stores, slots: stores, ..Work::default() };
        let outward = nest.written().filter(|write| !self.lowering.is_private(write.0));
        let sizes = outward.map(|write| self.lowering.memory.dtype(write.0).size());
        work.bytes = (sizes.sum::<usize>() * Sharing::points(nest)) as f64 / team as f64;
        // When each term of one point is ready.
        let mut ready: Vec<f64> = Vec::new();
        // The same from when the kernel's own buffers are, which is all that a next step waits for.
        let mut after_carries: Vec<f64> = Vec::new();
        for (term, part) in nest.terms.iter().zip(&self.parts) {
            let own = match term.kind {
                TermKind::Reduce { over, .. } => {
                    self.add_reduction(&mut work, over, sharing, passes)
                }
                _ => self.add_term(&mut work, part, sharing),
            };
            let elements = part.inside.map_or(1, |extent| extent.div_ceil(sharing.width));
            work.iterations += (math_steps(term) * elements) as f64 * passes;
            let operands = term.kind.operands().into_iter().map(|operand| ready[operand]);
            ready.push(operands.fold(0.0, f64::max) + own);
            let start = if part.source == Source::Private { 0.0 } else { f64::NEG_INFINITY };
            let operands = term.kind.operands().into_iter().map(|operand| after_carries[operand]);
            after_carries.push(operands.fold(start, f64::max) + own);
        }
        let is_straight = sharing.is_written_out && nest.ordered.is_empty();
        if !is_straight {
            work.iterations += passes * (1 + 2 * nest.ordered.len()) as f64 + 1.0;
        }
        let chains = if is_straight { 1.0 } else { passes };
        let longest = |ready: Vec<f64>| ready.into_iter().fold(0.0, f64::max) * chains;
        let issue = work.instructions.max(work.slots * team.div_ceil(WARP) as f64 / SCHEDULERS);
        let barrier = if team > 1 { BARRIER_LATENCY } else { 0.0 };
        work.latency = longest(ready) + issue + barrier;
        work.unavoidable = longest(after_carries) + issue + barrier;
        work
    }

    /// Gives the latency of the term.
    fn add_term(&self, work: &mut Work, part: &Part, sharing: Sharing) -> f64 {
        let [all, straight] = self.counts(part, sharing).map(|count| count as f64);
        let (is_alone, looped) = (sharing.member.extent == 1, all - straight);
        let together = if part.strides[1] == 1 { sharing.run as f64 } else { 1.0 };
        let (count, slots, latency) = match part.source {
            Source::Computed => {
                (all * part.instructions, 1.0, part.instructions * INSTRUCTION_LATENCY)
            }
            Source::Private if is_alone => (looped, ACCESS_SLOTS, looped.min(1.0) * SHARED_LATENCY),
            Source::Private => (all / together, ACCESS_SLOTS, SHARED_LATENCY),
            Source::Constant(buffer) => {
                let is_far = self.lowering.memory[buffer].ty.bytes() > CORE_CACHE_BYTES;
                let slots = sectors(part, sharing) * SECTOR_SLOTS[usize::from(is_far)];
                let latency = if is_far { CACHE_LATENCY } else { SHARED_LATENCY };
                (looped / together, slots.max(ACCESS_SLOTS), looped.min(1.0) * latency)
            }
            Source::Stream => {
                let sharers = if part.inside.is_some() { 1 } else { sharing.width };
                work.bytes += all * part.bytes as f64 / sharers as f64;
                work.awaited += if looped == 0.0 { all * part.bytes as f64 / 4.0 } else { 0.0 };
                (all, ACCESS_SLOTS, looped.min(1.0) * MEMORY_LATENCY)
            }
            Source::Gathered => (all, WARP as f64, CACHE_LATENCY),
        };
        work.instructions += count;
        work.slots += count * slots;
        let steps = part.inside.map_or(0, |extent| looped_steps(sharing, extent)) as f64;
        let is_load = part.source != Source::Computed;
        latency * if is_load { (steps / STEPS_IN_FLIGHT).max(1.0) } else { 1.0 }
    }

    /// Gives the latency of adding up the elements, and of folding the group's totals.
    fn add_reduction(&self, work: &mut Work, over: usize, sharing: Sharing, passes: f64) -> f64 {
        let extent = points(&self.nest.loops[over]);
        let shuffles = f64::from(sharing.width.min(WARP).ilog2());
        let warps = (sharing.width / WARP) as f64;
        let exchange =
            if warps > 1.0 { 2.0 * BARRIER_LATENCY + SHARED_LATENCY + warps } else { 0.0 };
        let accesses = (shuffles + if warps > 1.0 { warps } else { 0.0 }) * passes;
        work.instructions += 2.0 * accesses;
        work.slots += (1.0 + ACCESS_SLOTS) * accesses;
        work.iterations += (looped_steps(sharing, extent) + 1) as f64 * passes;
        let additions = extent.div_ceil(sharing.width * sharing.run) as f64;
        additions * INSTRUCTION_LATENCY + shuffles * SHARED_LATENCY + exchange
    }
}

/// The steps of a reduction that are not written out.
fn looped_steps(sharing: Sharing, extent: usize) -> usize {
    sharing.whole_steps(extent).saturating_sub(sharing.resident)
}

/// The sectors that one warp's load touches.
fn sectors(part: &Part, sharing: Sharing) -> f64 {
    let span = |threads: usize, stride: usize| {
        (threads.saturating_mul(stride).saturating_mul(part.bytes))
            .div_ceil(SECTOR_BYTES)
            .clamp(1, threads)
    };
    let width = sharing.width.min(WARP);
    let groups = sharing.member.extent.min(WARP) / width;
    (span(groups, part.strides[0]) * span(width, part.strides[1].saturating_mul(sharing.run)))
        as f64
}
