//! Estimates the time of a plan from a device's figures, and measures those figures.
//!
//! A launch on a GPU takes the longest of three times: that of one thread, that of the instructions
//! of all threads, and that of the bytes which they move. A launch on a CPU takes its cycles.

mod calibrate;
mod shapes;
mod timing;

use std::time::Duration;

use rlx_ir::{DType, Graph};
use rlx_kernel::{Costs, Effort, HostCosts, Machine, TYPICAL_STEPS, Target};

use crate::{HostOpDesc, Options, Plan, Result, Slot, Thunk, lower};
pub use calibrate::calibrate;
pub(crate) use shapes::Demand;
pub use timing::measured_time;

/// Starting a kernel or a function on a CPU.
const CALL_CYCLES: f64 = 100.0;
/// A custom op that brings no estimate is taken to run so many operations for each byte.
const OPERATIONS_PER_BYTE: f64 = 4.0;

/// The estimated time of one run, with the inputs on the device and the outputs left there. A while
/// loop counts as a hundred steps, and a branch as its first side. For a plan on a CPU, only the
/// figures of the host matter.
pub fn run_time(plan: &Plan, costs: &Costs) -> Result<Duration> {
    seconds(plan, costs).map(duration)
}

/// The estimated time to send the inputs of a plan for a GPU, and to fetch its outputs.
pub fn transfer_time(plan: &Plan, costs: &Costs) -> Duration {
    duration(uploads(&plan.inputs, costs) + downloads(&plan.outputs, costs))
}

/// The estimated time to send its constants.
pub fn constants_time(plan: &Plan, costs: &Costs) -> Duration {
    duration(uploads(plan.constants.iter().map(|constant| &constant.slot), costs))
}

pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

pub(crate) fn seconds(plan: &Plan, costs: &Costs) -> Result<f64> {
    let wait = plan.target.costs().map_or(0.0, |_| costs.wait.as_secs_f64());
    Ok(queued_seconds(plan, costs)? + wait)
}

/// A run, less the wait at its end.
pub(crate) fn queued_seconds(plan: &Plan, costs: &Costs) -> Result<f64> {
    match plan.target.machine {
        Machine::Cpu(_) => Ok(costs.host.cycles.seconds(cpu_cycles(&plan.thunks)?)),
        Machine::Gpu(_) => gpu_seconds(&plan.thunks, costs.launch, costs),
    }
}

/// A graph as the body of a host op.
pub(crate) fn host_seconds(graph: &Graph, costs: &Costs) -> Result<f64> {
    queued_seconds(&lower(graph, &host_target(&costs.host), &Options::default())?, costs)
}

fn host_target(host: &HostCosts) -> Target {
    let (dtypes, machine) = (DType::ALL.into(), Machine::Cpu(host.cpu));
    Target { name: "cpu".into(), dtypes, largest_buffer: rlx_ir::MAX_TENSOR_BYTES, machine }
}

pub(crate) fn upload_seconds(bytes: usize, costs: &Costs) -> f64 {
    costs.copy.as_secs_f64() + costs.upload.seconds(bytes as f64)
}

/// One of so many values that are read back after one wait.
pub(crate) fn download_seconds(bytes: usize, together: usize, costs: &Costs) -> f64 {
    costs.readback.as_secs_f64() / together as f64 + costs.download.seconds(bytes as f64)
}

fn sizes<'a>(slots: impl IntoIterator<Item = &'a Slot>) -> Vec<usize> {
    slots.into_iter().filter(|slot| slot.range().is_some()).map(|slot| slot.ty.bytes()).collect()
}

fn uploads<'a>(slots: impl IntoIterator<Item = &'a Slot>, costs: &Costs) -> f64 {
    sizes(slots).into_iter().map(|bytes| upload_seconds(bytes, costs)).sum()
}

fn downloads(slots: &[Slot], costs: &Costs) -> f64 {
    let sizes = sizes(slots);
    sizes.iter().map(|&bytes| download_seconds(bytes, sizes.len(), costs)).sum()
}

fn host_op_seconds(op: &HostOpDesc, costs: &Costs) -> Result<f64> {
    let further_spans = op.spans().len().saturating_sub(1) as f64 * costs.copy.as_secs_f64();
    let transfers = downloads(op.operands(), costs) + further_spans + uploads(op.results(), costs);
    Ok(transfers + host_seconds(op.body(), costs)?)
}

fn gpu_seconds(thunks: &[Thunk], launch: Duration, costs: &Costs) -> Result<f64> {
    let readback = costs.readback.as_secs_f64();
    let within = |thunks| gpu_seconds(thunks, costs.launch, costs);
    let of_call = |effort: Effort| {
        let alone = costs.cycles.seconds(effort.latency) + costs.stalls.seconds(effort.stalls);
        let together = costs.instructions.seconds(effort.instructions);
        launch.as_secs_f64() + alone.max(together).max(costs.memory.seconds(effort.bytes))
    };
    let mut total = 0.0;
    for thunk in thunks {
        total += match thunk {
            Thunk::Launch(launch) => of_call(launch.effort),
            Thunk::Library(call) => of_call(call.product.effort()),
            Thunk::Repeat { steps, body, .. } => {
                *steps as f64 * gpu_seconds(body, costs.repeated_launch, costs)?
            }
            // Its test is a kernel that takes many steps.
            Thunk::While { test, body, .. } if body.is_empty() => within(test)? + readback,
            Thunk::While { test, body, .. } => {
                TYPICAL_STEPS * (within(test)? + within(body)? + readback)
            }
            Thunk::Branch { then_thunks, .. } => readback + within(then_thunks)?,
            Thunk::HostOp(op) => host_op_seconds(op, costs)?,
            Thunk::Function(_) => unreachable!("a plan for a GPU calls no function"),
        };
    }
    Ok(total)
}

fn cpu_cycles(thunks: &[Thunk]) -> Result<f64> {
    let mut total = 0.0;
    for thunk in thunks {
        total += match thunk {
            Thunk::Launch(launch) => CALL_CYCLES + launch.cycles,
            Thunk::Function(call) => {
                let slots = call.operands.iter().chain(&call.results);
                let bytes: f64 = slots.map(|slot| slot.ty.bytes() as f64).sum();
                CALL_CYCLES + call.op.cost(&call.signature)?.unwrap_or(bytes * OPERATIONS_PER_BYTE)
            }
            Thunk::Repeat { steps, body, .. } => *steps as f64 * cpu_cycles(body)?,
            Thunk::While { test, body, .. } => {
                TYPICAL_STEPS * (cpu_cycles(test)? + cpu_cycles(body)?)
            }
            Thunk::Branch { then_thunks, .. } => cpu_cycles(then_thunks)?,
            Thunk::Library(_) | Thunk::HostOp(_) => unreachable!("only a plan for a GPU has one"),
        };
    }
    Ok(total)
}
