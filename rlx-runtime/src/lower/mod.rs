//! From a graph to a plan: place, cut into regions, schedule, lay out the arena.

mod allocator;
mod arena;
mod assemble;
mod link;
mod liveness;
mod place;
mod regions;
mod weights;

use rlx_ir::Graph;
use rlx_kernel::{Target, Tuning};

use crate::{Plan, Result};
pub use place::Placement;

/// The choices that lowering leaves to its caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Which ops become host ops.
    pub placement: Placement,
    /// Forces schedules, for tests.
    #[doc(hidden)]
    pub tuning: Tuning,
}

/// The plan for an optimised graph. The device need not be present.
pub fn lower(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    let _span = tracing::debug_span!("lower", device = target.name).entered();
    let graph = &*place::narrow_host_operands(graph, target, options.placement)?;
    let regions = regions::cut(graph, target, options.placement)?;
    let mut linked = link::schedule_regions(graph, regions, target, &options.tuning)?;
    weights::detach_from_files(graph, &mut linked)?;
    let layout = arena::lay_out(&linked, target);
    let plan = assemble::assemble(graph, &linked, layout, target)?;
    plan.verify()?;
    Ok(plan)
}
