//! The way from a graph to a [`Schedule`], and the state that its stages share.

use std::borrow::Cow;

use rlx_ir::{DType, Graph, Port, Result};

use crate::memory::{Memory, Place};
use crate::nest::{Var, Vars};
use crate::schedule::{BufferId, Origin, Schedule};
use crate::target::{CpuTarget, Machine, Target};
use crate::tuning::Tuning;
use crate::{launch, tuning::Dice};

/// The longest sum that one accumulator takes. Even if every rounding goes the same way, that keeps
/// five digits of an f32.
pub(crate) const REDUCE_BLOCK: usize = 1024;
/// The same for a product, whose partial results take more room, and whose errors tend to cancel.
pub(crate) const DOT_BLOCK: usize = 4096;

/// Fuses a graph, chooses how each part of it runs, and generates the kernels.
///
/// The target must not [refuse](crate::refusal) any of the graph's nodes.
pub fn schedule(graph: &Graph, target: &Target, tuning: &Tuning) -> Result<Schedule> {
    let graph = match target.machine {
        Machine::Cpu(_) => {
            let graph = rlx_opt::pad_in_place(&rlx_opt::prepare_loops(graph)?)?;
            Cow::Owned(rlx_opt::block_reductions(&graph, REDUCE_BLOCK, DOT_BLOCK)?)
        }
        // Its tiling splits long sums, since it knows how many threads they would have.
        Machine::Gpu(_) => Cow::Borrowed(graph),
    };
    let mut lowering = Lowering {
        machine: target.machine,
        dtypes: &target.dtypes,
        largest_buffer: target.largest_buffer,
        tuning,
        dice: Dice::new(tuning),
        memory: Memory::default(),
        vars: Vars::default(),
        invariants: None,
        band_axes: Vec::new(),
    };
    let inputs = lowering.ports(&graph, graph.inputs(), Origin::Input);
    let outputs = lowering.ports(&graph, graph.outputs(), Origin::Output);
    let ports = lowering.memory.count();
    let outputs: Vec<_> = outputs.into_iter().map(Some).collect();
    let steps = lowering.fuse(&graph, &inputs, &outputs, Scope::Launches)?;
    launch::launches(&steps, ports, lowering)
}

/// What lowering has made so far.
pub(crate) struct Lowering<'a> {
    pub machine: Machine,
    pub dtypes: &'a [DType],
    /// See [`Target::largest_buffer`].
    pub largest_buffer: usize,
    pub tuning: &'a Tuning,
    pub dice: Dice,
    pub memory: Memory,
    pub vars: Vars,
    /// Inside a loop, the buffers of the outermost loop's constants. Likewise inside bands.
    pub invariants: Option<Vec<BufferId>>,
    /// Inside bands, the outer axes, along which an invariant may differ.
    pub band_axes: Vec<Var>,
}

/// What the steps that are being made will run in, and so what parallelism is left to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Each is a launch, and may use every thread.
    Launches,
    /// The same, in a loop whose threads are already awake.
    RepeatedLaunches,
    /// They are part of a kernel, on one thread.
    Kernel,
    /// They are what one vector lane does.
    Lane,
}

impl Scope {
    pub fn is_launches(self) -> bool {
        matches!(self, Scope::Launches | Scope::RepeatedLaunches)
    }
}

impl Lowering<'_> {
    /// The target, in code that only a CPU reaches.
    pub fn cpu(&self) -> CpuTarget {
        match self.machine {
            Machine::Cpu(cpu) => cpu,
            Machine::Gpu(_) => unreachable!("a GPU refuses loops, and has a tiling of its own"),
        }
    }

    fn ports(&mut self, graph: &Graph, ports: &[Port], origin: fn(usize) -> Origin) -> Vec<Place> {
        let add = |(position, port): (usize, &Port)| {
            self.memory.add(port.name.clone(), graph.ty(port.value).clone(), origin(position))
        };
        ports.iter().enumerate().map(add).collect()
    }
}
