//! `rlx explain`: the plan, and on request the graph before it and the kernels within it.

use std::collections::HashSet;

use anyhow::Result;
use rlx::Plan;

use crate::arguments::{Drawing, Explain};
use crate::summary::Summary;
use crate::{decisions, drawing};

pub fn explain(arguments: &Explain) -> Result<String> {
    let job = &arguments.job;
    let options = job.options()?;
    let file = job.read_file()?;
    let graphs = file.stages(&job.read_inputs(&file)?.named(), &options)?;
    let plans = graphs.iter().map(|graph| rlx::plan(graph, &options));
    let plans = plans.collect::<rlx::Result<Vec<_>>>()?;
    if let Some(Drawing::Dot) = arguments.emit {
        let stages =
            graphs.iter().zip(&plans).map(|(graph, plan)| Ok((rlx::optimize(graph)?, plan)));
        return Ok(drawing::dot(&stages.collect::<Result<Vec<_>>>()?));
    }
    let mut summary = Summary::default();
    plans.iter().for_each(|plan| summary.add(plan, plan.counts()));
    let optimized = arguments.graph.then(|| {
        let texts = graphs.iter().map(|graph| Ok(format!("{:#}", rlx::optimize(graph)?)));
        texts.collect::<Result<_>>().map(by_stage)
    });
    let optimized = optimized.transpose()?;
    let kernels = arguments.kernels.then(|| distinct_kernels(&plans));

    if arguments.json {
        let mut report = summary.as_json();
        report["thunks"] = plans.iter().flat_map(Plan::thunk_lines).collect();
        decisions::add_to_report(&mut report, &plans);
        if let Some(graph) = optimized {
            report["graph"] = graph.into();
        }
        if let Some(kernels) = kernels {
            report["kernels"] = kernels.into();
        }
        return Ok(format!("{report}\n"));
    }
    let thunks = format!("{}{summary}", by_stage(plans.iter().map(Plan::to_string).collect()));
    let reasons: Vec<String> = plans.iter().map(|plan| plan.decisions.to_string()).collect();
    let reasons = reasons.iter().any(|text| !text.is_empty()).then(|| by_stage(reasons));
    let sections =
        optimized.into_iter().chain([thunks]).chain(reasons).chain(kernels.into_iter().flatten());
    Ok(sections.map(|section| format!("{}\n", section.trim_end())).collect::<Vec<_>>().join("\n"))
}

/// A text for each stage, under its number if there are several.
fn by_stage(texts: Vec<String>) -> String {
    if texts.len() == 1 {
        return texts.concat();
    }
    texts.iter().enumerate().map(|(number, text)| format!("stage {number}\n{text}\n")).collect()
}

/// Each kernel once, under the label of its first launch.
fn distinct_kernels(plans: &[Plan]) -> Vec<String> {
    let mut seen = HashSet::new();
    let firsts =
        plans.iter().flat_map(Plan::launches).filter(|&launch| seen.insert(&launch.kernel));
    firsts.map(|launch| format!("{}\n{}", launch.label, launch.kernel)).collect()
}
