//! Rewrites from graph to graph. Each keeps the graph's inputs and outputs.
//!
//! [`optimize`] is good on every device. The other passes prepare a graph for a scheduler.

mod batch;
mod branches;
mod expand;
mod fold;
mod lanes;
mod loops;
mod rewrite;

pub use expand::{block_reductions, expand_sequential_ops};
pub use lanes::{Lane, Lanes};
pub use loops::split_off_batches;
use rlx_ir::{Graph, Result};

/// One rewrite can enable another, but a few rounds find nearly all there is.
const MAX_ROUNDS: usize = 6;

/// Folds constants, shares equal nodes, resolves branches, and takes out of each loop what it does
/// not need or does not change.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    let mut graph = fold::fold(graph)?;
    for _ in 0..MAX_ROUNDS {
        let mut next = rewrite::everywhere(&graph, &mut branches::resolve)?;
        next = rewrite::everywhere(&next, &mut loops::inline_short)?;
        next = rewrite::everywhere(&next, &mut loops::prune)?;
        next = rewrite::everywhere(&next, &mut loops::hoist_invariants)?;
        if next == graph {
            break;
        }
        graph = fold::fold(&next)?;
    }
    Ok(graph)
}
