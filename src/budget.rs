//! Plans a graph so that its working memory stays within a budget.

use rlx_ir::Graph;
use rlx_kernel::{Machine, Target};
use rlx_opt::Room;
use rlx_runtime::{Device, Host, Placement, Plan, Thunk, lower};
use sysinfo::{MemoryRefreshKind, System};

use crate::{Error, Options, Result};

/// With no budget, gradients keep at most this part of the memory.
const DEFAULT_SHARE: u64 = 4;
/// What a GPU computes for many steps at once, where a budget has no room for all the steps.
const SMALL_BATCH_BYTES: usize = 1 << 20;

pub(crate) fn plan_within_budget(
    graph: &Graph,
    target: &Target,
    options: &Options,
) -> Result<Plan> {
    let plan = |connected: &Graph, batch_bytes: Option<usize>| -> Result<Plan> {
        let graph = rlx_opt::precompute(&rlx_opt::optimize(connected)?, &mut |constants| {
            Ok::<_, Error>(options.cpu()?.compile_body(constants)?.run(&[])?)
        })?;
        let mut lowering = options.lowering();
        lowering.tuning.batch_bytes = batch_bytes.or(lowering.tuning.batch_bytes);
        Ok(lower(&graph, target, &lowering)?)
    };
    let (room, batches) = match (target.machine, options.placement) {
        (Machine::Gpu(_), Placement::Device) => {
            (Room::Device(target.largest_buffer), &[None, Some(SMALL_BATCH_BYTES)][..])
        }
        _ => (Room::Caches, &[None][..]),
    };
    let Some(budget) = options.memory_budget else {
        return match rlx_opt::count_sweeps(graph) {
            0 => plan(graph, None),
            _ => plan(&rlx_opt::choose_checkpoints(graph, default_allowance(), room)?, None),
        };
    };
    // What a plan needs beyond its checkpoints is known only afterwards. Every budget tries the same
    // choices in the same order, so the least that the error names really is enough.
    let (host, mut least) = (options.cpu()?, usize::MAX);
    for connected in rlx_opt::checkpoint_choices(graph, room) {
        let connected = connected?;
        for &batch_bytes in batches {
            let candidate = plan(&connected, batch_bytes)?;
            least = least.min(working_bytes(&candidate, host.target())?);
            if least <= budget {
                return Ok(candidate);
            }
        }
    }
    Err(Error::Budget { budget, least })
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
