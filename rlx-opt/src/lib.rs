//! Rewrites from graph to graph.
//!
//! [`grad`], [`vjp`], [`jvp`] and [`vmap`] make new functions. The other passes keep the graph's
//! inputs and outputs: [`optimize`] is good on every device, and the rest prepare for a scheduler.

mod autodiff;
mod batch;
mod branches;
mod checkpoint;
mod expand;
mod flow;
mod fold;
mod indices;
mod lanes;
mod loops;
mod min_cut;
mod precompute;
mod rewrite;
mod signature;
mod sparse;
mod timeline;

pub use autodiff::{grad, jvp, value_and_grad, vjp};
pub use batch::vmap;
pub use checkpoint::{checkpoint_choices, choose_checkpoints, count_sweeps};
pub use expand::{block_reductions, expand_backward_sweeps, pad_in_place, sort_by_function};
pub use lanes::{Lane, Lanes};
pub use loops::{first_steps, narrow_operands, parallel_in_time, sums_in_blocks};
pub use min_cut::minimum_cut;
pub use precompute::precompute;
pub use rewrite::widens_integers;
use rlx_ir::{Graph, Result};
pub use sparse::{combination, updates_few};
pub use timeline::{Causal, Layout, Pass, PassInput, PassOutput, Steps, Timeline};

/// One rewrite can enable another, but a few rounds find nearly all there is.
const MAX_ROUNDS: usize = 6;

/// Where the values that pass from one loop to another should stay, which bounds a block of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// In a CPU's caches.
    Caches,
    /// In so many bytes of a GPU's memory. Each block takes launches, so the fewer the better.
    Device(usize),
}

/// Folds constants, shares equal nodes, resolves branches, and takes out of each loop what it does
/// not need or does not change.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    optimize_with(graph, &mut branches::resolve)
}

fn optimize_with(graph: &Graph, branch_rule: &mut rewrite::Rule<'_>) -> Result<Graph> {
    let mut budget = fold::budget_for(graph);
    let mut graph = fold::fold(graph, &mut budget)?;
    for _ in 0..MAX_ROUNDS {
        let mut next = rewrite::everywhere(&graph, branch_rule)?;
        next = rewrite::everywhere(&next, &mut loops::inline_short)?;
        next = rewrite::everywhere(&next, &mut loops::prune)?;
        next = rewrite::everywhere(&next, &mut loops::hoist_invariants)?;
        if next == graph {
            break;
        }
        graph = fold::fold(&next, &mut budget)?;
    }
    Ok(graph)
}

/// Leaves `Scan`, `While` and `If` as the only loops.
pub fn expand_loops(graph: &Graph, room: Room) -> Result<Graph> {
    expand::expand_sequential_ops(&expand::expand_backward_sweeps(graph, room)?, room)
}

/// As [`expand_loops`], with each loop holding no more than it should: the form that a scheduler of
/// loops starts from. For a GPU, the scheduler has yet to apply [`sums_in_blocks`].
pub fn prepare_loops(graph: &Graph, room: Room) -> Result<Graph> {
    let mut graph = optimize(&expand_loops(graph, room)?)?;
    // Each round takes a producer one loop further in.
    for _ in 0..MAX_ROUNDS {
        let next = rewrite::everywhere(&graph, &mut loops::absorb_producers)?;
        if std::mem::replace(&mut graph, next) == graph {
            break;
        }
    }
    let graph = rewrite::everywhere(&graph, &mut loops::batch_small_products)?;
    let graph = optimize(&rewrite::everywhere(&graph, &mut loops::reduce_afterwards)?)?;
    let graph =
        rewrite::everywhere(&graph, &mut |site, out| loops::split_off_batches(site, room, out))?;
    let graph = rewrite::everywhere(&graph, &mut loops::add_in_place)?;
    let mut graph = rewrite::everywhere(&graph, &mut loops::guard_updates)?;
    if room == Room::Caches {
        graph = rewrite::everywhere(&graph, &mut loops::rebuild_interiors)?;
    }
    optimize(&rewrite::everywhere(&graph, &mut loops::delay_updates)?)
}
