//! Schedules a nest for a GPU: which threads take which points, and how they share its reductions.
//!
//! A nest that one launch cannot run, or cannot run on enough threads, is first taken apart.

mod estimate;
mod grid;
mod limits;
mod product;
mod sharing;
mod split;
mod strides;
mod threads;

pub(crate) use estimate::{
    CACHE_LATENCY, INSTRUCTION_LATENCY, MEMORY_BYTES, MEMORY_LATENCY, SCHEDULERS, WARP,
    instructions,
};
pub(crate) use grid::{Grid, Spread, Sums};
pub(crate) use limits::math_steps;
pub(crate) use product::{Operand, operands};
pub(crate) use sharing::{Sharing, follows_data};
pub(crate) use split::pruned;
pub(crate) use strides::{SECTOR_BYTES, read_strides};

use super::{Style, Tiling};
use crate::lowering::Lowering;
use crate::nest::{Nest, Vars, points};
use crate::step::Step;
use crate::target::GpuTarget;
use crate::tuning::Dice;

/// Half of what an H100's core holds. With a few loads each in flight, they hide memory's latency.
const THREADS_PER_CORE: usize = 1024;
/// A thread of a product has dozens of independent multiply-adds, so far fewer fill a core.
const PRODUCT_THREADS_PER_CORE: usize = 256;
/// The fewest steps of a reduction that are worth a thread's start, and its partial result.
const FEWEST_STEPS: usize = 16;
/// The same for a product, whose threads each have many results to write.
const FEWEST_PRODUCT_STEPS: usize = 128;
/// Fewer parts than this do not repay the launch that combines them.
const FEWEST_PARTS: usize = 4;
/// A shorter reduction has no two parts of two elements.
const SHORTEST_TO_SPLIT: usize = 4;

/// Makes the choices for one nest.
struct Planner<'a> {
    gpu: GpuTarget,
    dice: &'a Dice,
    vars: &'a mut Vars,
    /// The most copies of the formula that one thread may have.
    most_copies: usize,
}

impl Lowering<'_> {
    /// The launches that do the work of a nest, in order.
    pub(super) fn tile_for_gpu(&mut self, nest: Nest, gpu: GpuTarget) -> Vec<Step> {
        let (mut steps, mut pending) = (Vec::new(), vec![split::pruned(nest)]);
        let mut is_original = true;
        while let Some(mut nest) = pending.pop() {
            nest.choose_axes(&mut self.vars);
            if let Some(simpler) = self.split_to_fit(&nest, gpu) {
                pending.extend(simpler.into_iter().rev());
                continue;
            }
            strides::order_loops(&mut nest);
            let mut tiled = nest.clone();
            tiled.chain_sums();
            let most_copies = limits::most_copies(&tiled, gpu);
            let mut planner = Planner { gpu, dice: &self.dice, vars: &mut self.vars, most_copies };
            let grid = planner.grid(&mut tiled);
            let parts = planner.parts(&tiled, grid, std::mem::take(&mut is_original));
            if parts > 1 {
                pending.extend(self.split_reduction(&nest, parts).into_iter().rev());
            } else {
                let sweep = gpu.sweep(estimate::effort(&tiled, grid, &self.memory));
                let tiling = Tiling { sweep, style: Style::Threads(grid) };
                steps.push(Step::Nest(Box::new(tiled), tiling));
            }
        }
        steps
    }
}

impl Planner<'_> {
    /// Also puts the nest's axes in order, the one that neighbouring threads take last.
    fn grid(&mut self, nest: &mut Nest) -> Grid {
        strides::order_axes(nest);
        let has_reduction = nest.terms.iter().any(|term| term.kind.is_reduction());
        if !nest.ordered.is_empty() || nest.writes.iter().any(|write| write.guard.is_some()) {
            Grid::PLAIN
        } else if has_reduction {
            self.product(nest).unwrap_or_else(|| self.reduction(nest))
        } else {
            self.elementwise(nest)
        }
    }

    /// How many parts to take the nest's reductions in. Only an original nest is split at random,
    /// or the parts of its parts would multiply.
    fn parts(&self, nest: &Nest, grid: Grid, is_original: bool) -> usize {
        let longest = longest_loop(nest);
        if longest < SHORTEST_TO_SPLIT {
            return 1;
        }
        let (per_core, fewest_steps) = match grid.sums {
            Sums::Staged { .. } => (PRODUCT_THREADS_PER_CORE, FEWEST_PRODUCT_STEPS),
            Sums::Alone { .. } | Sums::Together { .. } => (THREADS_PER_CORE, FEWEST_STEPS),
        };
        let to_fill = self.gpu.cores * per_core / (grid.pieces(nest) * grid.team);
        let useful = to_fill.min(longest / grid.sums.step() / fewest_steps);
        let needed = limits::fewest_parts(nest, grid, self.gpu);
        let best = if useful >= FEWEST_PARTS { useful.max(needed) } else { needed };
        self.prefer(best, is_original.then_some(needed.max(3)))
    }

    /// `best`, unless the schedule is shuffled.
    fn prefer<T>(&self, best: T, others: impl IntoIterator<Item = T>) -> T {
        let all = [best].into_iter().chain(others);
        self.dice.choose(all, |_| 0.0).expect("there is a candidate")
    }

    /// The threads that keep the whole device busy.
    fn enough_threads(&self) -> usize {
        self.gpu.cores * THREADS_PER_CORE
    }
}

fn longest_loop(nest: &Nest) -> usize {
    nest.loops.iter().map(|vars| points(vars)).max().unwrap_or(1)
}

/// The greatest power of two that is at most `limit`, but at least 1.
fn power_within(limit: usize) -> usize {
    1 << limit.max(1).ilog2()
}
