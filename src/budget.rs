//! Plans a graph so that its working memory stays within a budget.

use rlx_ir::{Graph, MappedFiles, Op, Tensor};
use rlx_kernel::{Costs, Machine, Target};
use rlx_opt::Room;
use rlx_runtime::{Device, Host, Placement, Plan, Side, Thunk, lower, needs_costs};
use sysinfo::{MemoryRefreshKind, System};

use crate::{Error, Options, Result};

/// With no budget, gradients keep at most this part of the memory.
const DEFAULT_SHARE: u64 = 4;
/// What a GPU computes for many steps at once, where a budget has no room for all the steps.
const SMALL_BATCH_BYTES: usize = 1 << 20;

/// `costs` is asked for a GPU's figures only if the plan depends on them.
pub(crate) fn plan_within_budget(
    graph: &Graph,
    target: &Target,
    options: &Options,
    costs: &dyn Fn() -> Result<Costs>,
) -> Result<Plan> {
    let mut constants = Constants::default();
    let mut in_room = |room| first_that_fits(graph, target, options, room, &mut constants, costs);
    let on_device = Room::Device(target.largest_buffer);
    MappedFiles::of_graph(graph).reading(|| match (target.machine, options.placement) {
        (Machine::Cpu(_), _) | (_, Placement::Host) => in_room(Room::Caches),
        // What a gradient should store depends on the side that runs it, which is not known yet.
        (_, Placement::Auto) if rlx_opt::count_sweeps(graph) > 0 => {
            faster(in_room(on_device), in_room(Room::Caches))
        }
        _ => in_room(on_device),
    })
}

/// Of the plans that store for the device and for the host, the one with the lower estimate, or the
/// one that fits.
fn faster(for_device: Result<Plan>, for_host: Result<Plan>) -> Result<Plan> {
    use Error::Budget;
    let mut plans = match (for_device, for_host) {
        (Ok(first), Ok(second)) => [first, second],
        (Err(Budget { budget, least }), Err(Budget { least: other, .. })) => {
            return Err(Budget { budget, least: least.min(other) });
        }
        (Err(Budget { .. }), other) | (other, Err(Budget { .. })) => return other,
        (Err(error), _) | (_, Err(error)) => return Err(error),
    };
    // A CPU's estimates leave out the traffic of what a loop stores, which its checkpoints weigh.
    if sweeps_on_device(&plans[0]) {
        plans.sort_by_key(|plan| plan.decisions.alternatives.first().map(|chosen| chosen.time));
    } else {
        plans.reverse();
    }
    let [mut best, other] = plans;
    for (own, others) in best.decisions.alternatives.iter_mut().zip(&other.decisions.alternatives) {
        own.time = own.time.min(others.time);
    }
    Ok(best)
}

fn sweeps_on_device(plan: &Plan) -> bool {
    let nodes = plan.decisions.graph.iter().flat_map(|graph| graph.nodes());
    nodes
        .zip(&plan.decisions.sides)
        .any(|(node, &side)| side == Some(Side::Device) && matches!(node.op, Op::ScanBackward(_)))
}

fn first_that_fits(
    graph: &Graph,
    target: &Target,
    options: &Options,
    room: Room,
    constants: &mut Constants,
    costs: &dyn Fn() -> Result<Costs>,
) -> Result<Plan> {
    let plan = |graph: &Graph, batch_bytes: Option<usize>| -> Result<Plan> {
        let target = match needs_costs(graph, target, options.placement) {
            true => &target.with_costs(costs()?),
            false => target,
        };
        let mut lowering = options.lowering();
        lowering.tuning.batch_bytes = batch_bytes.or(lowering.tuning.batch_bytes);
        Ok(lower(graph, target, &lowering)?)
    };
    let batches = match room {
        Room::Device(_) => &[None, Some(SMALL_BATCH_BYTES)][..],
        Room::Caches => &[None],
    };
    let Some(budget) = options.memory_budget else {
        let connected = match rlx_opt::count_sweeps(graph) {
            0 => graph,
            _ => &rlx_opt::choose_checkpoints(graph, default_allowance(), room)?,
        };
        return plan(&constants.fold(connected, options)?, None);
    };
    // What a plan needs beyond its checkpoints is known only afterwards. Every budget tries the same
    // choices in the same order, so the least that the error names really is enough.
    let (host, mut least) = (options.cpu()?, usize::MAX);
    for connected in rlx_opt::checkpoint_choices(graph, room) {
        let folded = constants.fold(&connected?, options)?;
        for &batch_bytes in batches {
            let candidate = plan(&folded, batch_bytes)?;
            least = least.min(working_bytes(&candidate, host.target())?);
            if least <= budget {
                return Ok(candidate);
            }
        }
    }
    Err(Error::Budget { budget, least })
}

/// What was computed from constants for the latest candidate plan. The next mostly needs the same.
#[derive(Default)]
struct Constants(Vec<(Graph, Vec<Tensor>)>);

impl Constants {
    /// The graph, optimised, with constants in place of what depends on constants alone.
    fn fold(&mut self, graph: &Graph, options: &Options) -> Result<Graph> {
        let earlier = std::mem::take(&mut self.0);
        rlx_opt::precompute(&rlx_opt::optimize(graph)?, &mut |part| {
            let tensors = match earlier.iter().find(|(known, _)| known == part) {
                Some((_, tensors)) => tensors.clone(),
                None => options.cpu()?.compile_body(part)?.run(&[])?,
            };
            self.0.push((part.clone(), tensors.clone()));
            Ok(tensors)
        })
    }
}

/// Has each scan save what its backward sweep needs, as compiling for the CPU with no budget does.
/// The graph can then be cut between the two, and each part compiled alone.
pub fn choose_checkpoints(graph: &Graph) -> Result<Graph> {
    Ok(rlx_opt::choose_checkpoints(graph, default_allowance(), Room::Caches)?)
}

fn default_allowance() -> usize {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(total / DEFAULT_SHARE).unwrap_or(usize::MAX)
}

/// The arena, the kernels' scratch memory, and the same for the bodies of the host ops.
fn working_bytes(plan: &Plan, host: &Target) -> Result<usize> {
    let mut bytes = plan.arena_bytes();
    if let Machine::Cpu(cpu) = plan.target.machine {
        let scratch = plan.launches().into_iter().map(|launch| {
            launch.kernel.scratch.iter().map(|array| array.len * array.dtype.size()).sum::<usize>()
        });
        bytes += scratch.max().unwrap_or(0) * cpu.threads;
    }
    for thunk in &plan.thunks {
        if let Thunk::HostOp(op) = thunk {
            let body = lower(op.body(), host, &rlx_runtime::Options::default())?;
            bytes += working_bytes(&body, host)? + op.bytes_to_host() + op.bytes_to_device();
        }
    }
    Ok(bytes)
}
