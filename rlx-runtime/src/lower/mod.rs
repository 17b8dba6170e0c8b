//! From a graph to a plan: choose sides, cut into regions, schedule, lay out the arena.

mod allocator;
mod arena;
mod assemble;
mod cheapest;
mod choose;
mod link;
mod liveness;
mod place;
mod prices;
mod regions;
mod weights;

use rlx_ir::Graph;
use rlx_kernel::{Machine, Target, Tuning};

use crate::{Plan, Result};
pub use choose::{Placement, needs_costs};
use regions::Region;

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
    let plan = match target.machine {
        Machine::Cpu(_) => plan_of(graph, vec![regions::whole(graph)], target, &options.tuning)?,
        Machine::Gpu(gpu) => choose::plan(graph, target, gpu.costs, options)?,
    };
    plan.verify()?;
    Ok(plan)
}

fn plan_of(graph: &Graph, regions: Vec<Region>, target: &Target, tuning: &Tuning) -> Result<Plan> {
    let mut linked = link::schedule_regions(graph, regions, target, tuning)?;
    weights::detach_from_files(graph, &mut linked)?;
    let layout = arena::lay_out(&linked, target);
    assemble::assemble(graph, &linked, layout, target)
}
