//! `rlx explain`: the plan, and on request the graph before it and the kernels within it.

use std::collections::HashSet;

use anyhow::Result;
use rlx::runtime::ByteSize;
use rlx::{Counts, Plan};
use serde_json::{Value, json};

use crate::arguments::Explain;

pub fn explain(arguments: &Explain) -> Result<String> {
    let job = &arguments.job;
    let options = job.options()?;
    let file = job.read_file()?;
    let graph = file.graph(&job.read_inputs(&file)?.named())?;
    let plan = rlx::plan(&graph, &options)?;
    let optimized = arguments.graph.then(|| rlx::optimize(&graph)).transpose()?;
    let optimized = optimized.map(|graph| format!("{graph:#}"));
    let kernels = arguments.kernels.then(|| distinct_kernels(&plan));

    if arguments.json {
        let mut report = counts_as_json(&plan, plan.counts());
        report["thunks"] = plan.thunk_lines().into();
        if let Some(graph) = optimized {
            report["graph"] = graph.into();
        }
        if let Some(kernels) = kernels {
            report["kernels"] = kernels.into();
        }
        return Ok(format!("{report}\n"));
    }
    let thunks = format!("{plan}{}", counts_as_text(&plan, plan.counts()));
    let sections = optimized.into_iter().chain([thunks]).chain(kernels.into_iter().flatten());
    Ok(sections.map(|section| format!("{}\n", section.trim_end())).collect::<Vec<_>>().join("\n"))
}

/// Each kernel once, under the label of its first launch.
fn distinct_kernels(plan: &Plan) -> Vec<String> {
    let mut seen = HashSet::new();
    let firsts = plan.launches().into_iter().filter(|&launch| seen.insert(&launch.kernel));
    firsts.map(|launch| format!("{}\n{}", launch.label, launch.kernel)).collect()
}

/// The keys that `explain` and `bench` share.
pub fn counts_as_json(plan: &Plan, counts: Counts) -> Value {
    json!({
        "device": plan.target.name,
        "host_ops": counts.host_ops,
        "launches": counts.launches,
        "bytes_to_host": counts.bytes_to_host,
        "bytes_to_device": counts.bytes_to_device,
        "arena_bytes": plan.arena_bytes(),
    })
}

pub fn counts_as_text(plan: &Plan, counts: Counts) -> String {
    format!(
        "launches {}, host ops {}, down {}, up {}, arena {}",
        counts.launches,
        counts.host_ops,
        ByteSize(counts.bytes_to_host),
        ByteSize(counts.bytes_to_device),
        ByteSize(plan.arena_bytes())
    )
}
