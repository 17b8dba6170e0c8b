//! Covers a sequence with blocks, and compiles their programs once for all lengths.

use std::sync::{Arc, OnceLock};

use rlx_ir::{Graph, Name, Port, Tensor};
use rlx_opt::{Pass, Timeline};
use rlx_runtime::{Cancel, Program};

use super::walk::{Stretch, Values};
use crate::specialization::Stage;
use crate::{Compiler, Pool, Result};

// Work is in multiply-adds, of which two cores do about 100 in a nanosecond.

/// The work of a block that makes the cost of starting it small.
const BLOCK_WORK: usize = 1 << 20;
/// Fewer steps would not share the weights of their products well.
const FEWEST_STEPS: usize = 16;
/// More would make even the cheapest steps slow on short sequences.
const MOST_STEPS: usize = 256;
/// The work that the spare steps of a block may take, before single steps are worth compiling.
const SPARE_WORK: usize = 1 << 24;

/// The programs for graphs that differ only by their length.
#[derive(Debug)]
pub(crate) struct Family {
    pub(super) timeline: Timeline,
    pub(super) blocks: Tier,
    pub(super) single_steps: Tier,
}

/// The passes for one size of block, which are compiled when they are first needed.
#[derive(Debug)]
pub(super) struct Tier {
    steps: usize,
    pub passes: OnceLock<Vec<(Pass, Program)>>,
}

impl Family {
    pub(super) fn new(timeline: Timeline) -> Family {
        let steps = (BLOCK_WORK / timeline.work_per_step().max(1)).next_power_of_two();
        let tier = |steps| Tier { steps, passes: OnceLock::new() };
        let blocks = tier(steps.clamp(FEWEST_STEPS, MOST_STEPS));
        Family { timeline, blocks, single_steps: tier(1) }
    }

    /// How many of a sequence's first steps run in blocks. The others run singly.
    fn steps_in_blocks(&self, length: usize) -> usize {
        let left_over = length % self.blocks.steps;
        let spare = self.blocks.steps - left_over;
        let is_dear = spare.saturating_mul(self.timeline.work_per_step()) > SPARE_WORK;
        if is_dear && spare > left_over { length - left_over } else { length }
    }
}

impl Tier {
    fn compiled(&self, timeline: &Timeline, compiler: &Compiler) -> Result<&[(Pass, Program)]> {
        if let Some(passes) = self.passes.get() {
            return Ok(passes);
        }
        let passes = timeline.passes(self.steps)?;
        let programs =
            compiler.compile_all(&Vec::from_iter(passes.iter().map(|pass| &pass.graph)))?;
        Ok(self.passes.get_or_init(|| passes.into_iter().zip(programs).collect()))
    }
}

/// A graph that runs in blocks.
#[derive(Debug)]
pub(crate) struct Blocks {
    graph: Graph,
    length: usize,
    family: Arc<Family>,
    exact: OnceLock<Arc<Stage>>,
}

impl Blocks {
    /// `family` and `length` are what [`Lengths::family`](super::Lengths::family) gave for the graph.
    pub fn new(graph: Graph, family: Arc<Family>, length: usize) -> Blocks {
        Blocks { graph, length, family, exact: OnceLock::new() }
    }

    /// The one program for this very length, which [`Blocks::run`] does without.
    pub fn exact(&self, compiler: &Compiler) -> Result<Arc<Stage>> {
        if let Some(stage) = self.exact.get() {
            return Ok(stage.clone());
        }
        let program = Arc::new(compiler.compile(&self.graph)?);
        let stage = Stage { graph: self.graph.clone(), program };
        Ok(self.exact.get_or_init(|| Arc::new(stage)).clone())
    }

    /// The graph's outputs. `input` gives each of its inputs, of the type that the graph states.
    pub fn run(
        &self,
        compiler: &Compiler,
        cancel: &Cancel,
        pool: Option<&Pool>,
        input: impl Fn(&Name) -> Result<Tensor>,
    ) -> Result<Vec<(Name, Tensor)>> {
        let Family { timeline, blocks, single_steps } = &*self.family;
        let end = self.family.steps_in_blocks(self.length);
        let mut stretches = Vec::new();
        for (tier, range) in [(blocks, 0..end), (single_steps, end..self.length)] {
            if !range.is_empty() {
                let passes = tier.compiled(timeline, compiler)?;
                stretches.push(Stretch { passes, steps: tier.steps, range });
            }
        }

        let mut values = Values::new(&self.graph, self.length, cancel, pool);
        for port in self.graph.inputs() {
            values.set(port.value, input(&port.name)?);
        }
        for position in 0..stretches[0].passes.len() {
            values.walk(position, &stretches)?;
        }
        let named = |port: &Port| (port.name.clone(), values.get(port.value).clone());
        Ok(self.graph.outputs().iter().map(named).collect())
    }
}
