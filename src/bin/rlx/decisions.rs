//! The reasons and the estimates behind plans, as `rlx explain --json` gives them.

use std::time::Duration;

use rlx::runtime::{Alternative, Candidate, Choice, Reason};
use rlx::{Costs, Plan};
use serde_json::{Value, json};

use crate::bench::milliseconds;

/// Adds `candidates`, `placements` and `choices` to a report, each entry with its stage, and the
/// `costs` that placements were weighed by.
pub fn add_to_report(report: &mut Value, plans: &[Plan]) {
    report["candidates"] = list(plans, |plan| &plan.decisions.candidates, candidate);
    report["placements"] = list(plans, |plan| &plan.decisions.alternatives, alternative);
    report["choices"] = list(plans, |plan| &plan.decisions.choices, choice);
    let weighed = plans.iter().find(|plan| !plan.decisions.alternatives.is_empty());
    report["costs"] = weighed.and_then(|plan| plan.target.costs()).map(figures).into();
}

fn figures(costs: Costs) -> Value {
    json!({
        "launch_ms": milliseconds(costs.launch),
        "repeated_launch_ms": milliseconds(costs.repeated_launch),
        "wait_ms": milliseconds(costs.wait),
        "readback_ms": milliseconds(costs.readback),
        "copy_ms": milliseconds(costs.copy),
        "upload_bytes_per_s": costs.upload.0,
        "download_bytes_per_s": costs.download.0,
        "memory_bytes_per_s": costs.memory.0,
        "cycles_per_s": costs.cycles.0,
        "stall_cycles_per_s": costs.stalls.0,
        "instructions_per_s": costs.instructions.0,
        "host_cycles_per_s": costs.host.cycles.0,
        "host_memory_bytes_per_s": costs.host.memory.0,
    })
}

fn list<T>(plans: &[Plan], items: fn(&Plan) -> &Vec<T>, object: fn(&T) -> Value) -> Value {
    let mut objects = Vec::new();
    for (stage, plan) in plans.iter().enumerate() {
        for mut object in items(plan).iter().map(object) {
            object["stage"] = stage.into();
            objects.push(object);
        }
    }
    objects.into()
}

fn candidate(candidate: &Candidate) -> Value {
    let part = |time: Duration| candidate.total().map(|_| milliseconds(time));
    json!({
        "device": candidate.device,
        "chosen": candidate.is_chosen,
        "obstacle": candidate.obstacle,
        "start_ms": part(candidate.start),
        "transfers_ms": part(candidate.transfers),
        "work_ms": part(candidate.work),
    })
}

fn alternative(alternative: &Alternative) -> Value {
    json!({
        "name": alternative.name,
        "estimate_ms": milliseconds(alternative.time),
        "measured_ms": alternative.measured.map(milliseconds),
    })
}

fn choice(choice: &Choice) -> Value {
    let kind = match choice.reason {
        Reason::Refused(_) => "refused",
        Reason::Forced => "forced",
        Reason::Faster => "faster",
        Reason::Neighbours => "neighbours",
        Reason::Trial => "trial",
    };
    json!({
        "op": choice.label,
        "side": choice.side.to_string(),
        "kind": kind,
        "reason": choice.reason.to_string(),
        "device_ms": choice.on_device.map(milliseconds),
        "host_ms": choice.on_host.map(milliseconds),
        "transfers_ms": choice.transfers.map(milliseconds),
    })
}
