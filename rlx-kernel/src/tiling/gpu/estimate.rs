//! Estimates the time of a launch that runs one nest, and holds the figures that all estimates share.
//!
//! The figures are cycles of a recent NVIDIA core, from published microbenchmarks.

use rustc_hash::FxHashMap;

use super::Grid;
use crate::costs::Effort;
use crate::element;
use crate::memory::Memory;
use crate::nest::{Nest, Term, TermKind, points};
use crate::product::Product;
use crate::target::GpuTarget;
use crate::tiling::Sweep;

/// The threads that run in lockstep.
pub(crate) const WARP: usize = 32;
/// The instructions of a warp that a core starts in a cycle.
pub(crate) const SCHEDULERS: f64 = 4.0;
/// From the start of an instruction to that of one which needs its result.
pub(crate) const INSTRUCTION_LATENCY: f64 = 4.0;
/// The same for a load from the device's memory, and from its last cache.
pub(crate) const MEMORY_LATENCY: f64 = 600.0;
pub(crate) const CACHE_LATENCY: f64 = 250.0;
/// Each core's share of what memory moves in a cycle.
pub(crate) const MEMORY_BYTES: f64 = 13.0;
/// The loads of a reduction that one thread has under way.
const LOADS_IN_FLIGHT: f64 = 16.0;
/// A library's product runs this many instructions for each multiply-add.
const LIBRARY_INSTRUCTIONS: f64 = 1.3;
/// The results that each of its threads takes.
const LIBRARY_TILE: usize = 16;

/// What one thread runs to compute a term once.
pub(crate) fn instructions(nest: &Nest, term: &Term) -> f64 {
    match &term.kind {
        TermKind::Apply(op, operands) => {
            element::cost(op, nest.terms[operands[operands.len() - 1]].dtype) as f64
        }
        // Most are fused with the product that they add.
        TermKind::Reduce { .. } => 0.0,
        _ => 1.0,
    }
}

impl Effort {
    /// So many threads each run so many instructions, and move so many bytes in all.
    pub(crate) fn of_threads(threads: usize, instructions: f64, bytes: f64) -> Effort {
        let lanes = threads.next_multiple_of(WARP) as f64;
        Effort { latency: instructions, stalls: 0.0, instructions: lanes * instructions, bytes }
    }
}

impl Product {
    /// What a library's call asks of a GPU.
    pub fn effort(self) -> Effort {
        let threads = (self.batch * self.rows * self.columns).div_ceil(LIBRARY_TILE);
        let instructions = (self.depth * LIBRARY_TILE) as f64 * LIBRARY_INSTRUCTIONS;
        let bytes = self.ends().into_iter().sum::<usize>() * self.dtype.size();
        Effort::of_threads(threads, instructions, bytes as f64)
    }
}

impl GpuTarget {
    /// A sweep that is one launch.
    pub(crate) fn sweep(self, effort: Effort) -> Sweep {
        let cores = self.cores as f64;
        let issuing = effort.instructions / (WARP as f64 * cores * SCHEDULERS);
        let moving = effort.bytes / (cores * MEMORY_BYTES);
        let cycles = MEMORY_LATENCY + (effort.latency + effort.stalls).max(issuing).max(moving);
        Sweep { cycles, effort, ..Sweep::default() }
    }
}

pub(super) fn effort(nest: &Nest, grid: Grid, memory: &Memory) -> Effort {
    let steps = |over: usize| points(&nest.loops[over]).div_ceil(grid.sums.width()) as f64;
    let mut of_thread = 0.0;
    for (term, dependence) in nest.terms.iter().zip(nest.dependences()) {
        // The copies of a formula share most of what a reduction loads.
        let is_shared = dependence.inside.is_some() && matches!(term.kind, TermKind::Read(..));
        let copies = grid.copies() as f64;
        let copies = if is_shared { copies.sqrt() } else { copies };
        of_thread += instructions(nest, term) * copies * dependence.inside.map_or(1.0, steps);
    }
    let mut touched: FxHashMap<_, f64> = FxHashMap::default();
    for (buffer, index) in nest.reads().chain(nest.written()) {
        let own = nest.axes.iter().chain(nest.loops.iter().flatten());
        let moving = own.filter(|&&var| index.vars().any(|other| other == var));
        let elements: f64 = moving.map(|var| var.extent as f64).product();
        let bytes = touched.entry(buffer).or_default();
        *bytes += elements * memory.dtype(buffer).size() as f64;
        *bytes = bytes.min(memory[buffer].ty.bytes() as f64);
    }
    let waits: f64 = (0..nest.loops.len()).map(|over| steps(over) / LOADS_IN_FLIGHT).sum();
    let threads = grid.pieces(nest) * grid.team;
    let effort = Effort::of_threads(threads, of_thread, touched.values().sum());
    Effort { stalls: (waits * CACHE_LATENCY - MEMORY_LATENCY - of_thread).max(0.0), ..effort }
}
