//! What a model would run, as text for people.

use std::collections::HashSet;
use std::fmt;

use rlx_ir::Graph;
use rlx_runtime::{ByteSize, Counts, Plan};

use crate::Result;

/// The graph and the plan of each stage of a model.
#[derive(Debug)]
pub struct Explanation {
    /// From [`ModelFile::stages`](crate::ModelFile::stages).
    pub graphs: Vec<Graph>,
    /// One for each graph.
    pub plans: Vec<Plan>,
}

impl Explanation {
    /// Plans each of the graphs.
    pub fn new(graphs: Vec<Graph>, plan: impl Fn(&Graph) -> Result<Plan>) -> Result<Explanation> {
        Ok(Explanation { plans: graphs.iter().map(plan).collect::<Result<_>>()?, graphs })
    }

    /// The totals, as planned.
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        self.plans.iter().for_each(|plan| summary.add(plan, plan.counts()));
        summary
    }

    /// The graphs after the rewrites that compiling begins with.
    pub fn optimized(&self) -> Result<String> {
        let texts = self.graphs.iter().map(|graph| Ok(format!("{:#}", crate::optimize(graph)?)));
        texts.collect::<Result<_>>().map(by_stage)
    }

    /// Each kernel once, under the label of its first launch.
    pub fn kernels(&self) -> Vec<String> {
        let (launches, mut seen) = (self.plans.iter().flat_map(Plan::launches), HashSet::new());
        let firsts = launches.filter(|&launch| seen.insert(&launch.kernel));
        firsts.map(|launch| format!("{}\n{}", launch.label, launch.kernel)).collect()
    }

    /// The thunks, their totals and the reasons for their placement, and on request the graphs before
    /// them and the kernels within them.
    pub fn text(&self, with_graphs: bool, with_kernels: bool) -> Result<String> {
        let optimized = with_graphs.then(|| self.optimized()).transpose()?;
        let thunks = by_stage(self.plans.iter().map(Plan::to_string).collect());
        let thunks = format!("{thunks}{}", self.summary());
        let reasons = Vec::from_iter(self.plans.iter().map(|plan| plan.decisions.to_string()));
        let reasons = reasons.iter().any(|text| !text.is_empty()).then(|| by_stage(reasons));
        let kernels = with_kernels.then(|| self.kernels()).into_iter().flatten();
        let sections = optimized.into_iter().chain([thunks]).chain(reasons).chain(kernels);
        Ok(Vec::from_iter(sections.map(|section| format!("{}\n", section.trim_end()))).join("\n"))
    }
}

/// A text for each stage, under its number if there are several.
fn by_stage(texts: Vec<String>) -> String {
    if texts.len() == 1 {
        return texts.concat();
    }
    texts.iter().enumerate().map(|(number, text)| format!("stage {number}\n{text}\n")).collect()
}

/// The totals over all of a model's stages.
#[derive(Debug, Default)]
pub struct Summary {
    /// The device of the last stage.
    pub device: String,
    /// How many there are.
    pub stages: usize,
    /// What one run of each counts.
    pub counts: Counts,
    /// The size of their arenas.
    pub arena_bytes: usize,
}

impl Summary {
    /// Adds a stage, with what a run of it counts.
    pub fn add(&mut self, plan: &Plan, counts: Counts) {
        self.device = plan.target.name.to_string();
        self.stages += 1;
        self.arena_bytes += plan.arena_bytes();
        let total = &mut self.counts;
        total.host_ops += counts.host_ops;
        total.launches = total.launches.saturating_add(counts.launches);
        total.bytes_to_host += counts.bytes_to_host;
        total.bytes_to_device += counts.bytes_to_device;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.stages > 1 {
            write!(f, "stages {}, ", self.stages)?;
        }
        write!(
            f,
            "launches {}, host ops {}, down {}, up {}, arena {}",
            self.counts.launches,
            self.counts.host_ops,
            ByteSize(self.counts.bytes_to_host),
            ByteSize(self.counts.bytes_to_device),
            ByteSize(self.arena_bytes)
        )
    }
}
