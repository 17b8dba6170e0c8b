//! The way from a graph to a [`Schedule`], and the state that its stages share.

use rlx_ir::{DType, Graph, Op, Port, Result, TensorType};
use rlx_opt::Room;
use rustc_hash::FxHashSet;

use crate::memory::{Memory, Place};
use crate::nest::{Var, Vars};
use crate::refusal::{can_hold, first_refusal};
use crate::schedule::{BufferId, Origin, Schedule};
use crate::target::{CpuTarget, GpuTarget, Machine, Target};
use crate::tuning::Tuning;
use crate::{launch, tuning::Dice};

/// The longest sum that one accumulator takes. Even if every rounding goes the same way, that keeps
/// five digits of an f32.
pub(crate) const REDUCE_BLOCK: usize = 1024;
/// The same for a product, whose partial results take more room, and whose errors tend to cancel.
pub(crate) const DOT_BLOCK: usize = 4096;
/// What a GPU computes for many steps of a loop at once, by default: a share of a large card.
const BATCH_BYTES: usize = 4 << 30;

/// Fuses a graph, chooses how each part of it runs, and generates the kernels.
///
/// The target must not [refuse](crate::refusal) any of the graph's nodes.
pub fn schedule(graph: &Graph, target: &Target, tuning: &Tuning) -> Result<Schedule> {
    let graph = match target.machine {
        Machine::Cpu(_) => {
            let graph = rlx_opt::prepare_loops(&rlx_opt::sort_by_function(graph)?, Room::Caches)?;
            let graph = rlx_opt::pad_in_place(&graph)?;
            rlx_opt::block_reductions(&graph, REDUCE_BLOCK, DOT_BLOCK)?
        }
        // Its tiling splits long sums, since it knows how many threads they would have.
        Machine::Gpu(_) => prepare_for_gpu(graph, target, tuning)?,
    };
    let mut lowering = Lowering {
        target,
        machine: target.machine,
        dtypes: &target.dtypes,
        largest_buffer: target.largest_buffer,
        tuning,
        dice: Dice::new(tuning),
        memory: Memory::default(),
        vars: Vars::default(),
        invariants: None,
        band_axes: Vec::new(),
        carried: FxHashSet::default(),
        first_private: None,
        is_in_chunks: false,
    };
    let inputs = lowering.ports(&graph, graph.inputs(), Origin::Input);
    let outputs = lowering.ports(&graph, graph.outputs(), Origin::Output);
    let ports = lowering.memory.count();
    let outputs: Vec<_> = outputs.into_iter().map(Some).collect();
    let steps = lowering.fuse(&graph, &inputs, &outputs, Scope::Launches)?;
    launch::launches(&steps, ports, lowering)
}

fn prepare_for_gpu(graph: &Graph, target: &Target, tuning: &Tuning) -> Result<Graph> {
    let is_loop =
        |op: &Op| !op.graphs().is_empty() || matches!(op, Op::Cumulative { .. } | Op::Sort { .. });
    if !graph.nodes().iter().any(|node| is_loop(&node.op)) {
        return Ok(graph.clone());
    }
    let room = Room::Device(tuning.batch_bytes.unwrap_or(BATCH_BYTES).min(target.largest_buffer));
    let prepared = rlx_opt::prepare_loops(graph, room)?;
    // A value for many steps at once may be more than the device can hold.
    match first_refusal(&prepared, target) {
        None => Ok(prepared),
        Some(_) => rlx_opt::expand_loops(graph, room),
    }
}

/// What lowering has made so far.
pub(crate) struct Lowering<'a> {
    pub target: &'a Target,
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
    /// The buffers of carries, which may yet be renamed or become part of a ring.
    pub carried: FxHashSet<BufferId>,
    /// Inside a GPU's kernel, the number of the first buffer that was made for it.
    pub first_private: Option<usize>,
    /// Whether the steps are those of a scan that runs parallel in time.
    pub is_in_chunks: bool,
}

/// What the steps that are being made will run in, and so what parallelism is left to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Each is a launch, and may use every thread.
    Launches,
    /// The same, in a loop whose threads are already awake.
    RepeatedLaunches,
    /// They are part of a kernel, on one thread of a CPU or one team of a GPU.
    Kernel,
    /// They are what one vector lane does, or one thread of a GPU.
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
            Machine::Gpu(_) => unreachable!("a GPU has tilings and forms of its own"),
        }
    }

    /// The target, in code that only a GPU reaches.
    pub fn gpu(&self) -> GpuTarget {
        match self.machine {
            Machine::Gpu(gpu) => gpu,
            Machine::Cpu(_) => unreachable!("a CPU has tilings and forms of its own"),
        }
    }

    /// Whether only the GPU kernel that is being made uses a buffer.
    pub fn is_private(&self, buffer: BufferId) -> bool {
        self.first_private.is_some_and(|first| buffer.0 >= first)
            && self.memory.is_working_space(buffer)
    }

    pub fn can_hold(&self, ty: &TensorType) -> bool {
        can_hold(ty, self.largest_buffer)
    }

    pub fn can_run(&self, graph: &Graph) -> bool {
        first_refusal(graph, self.target).is_none()
    }

    fn ports(&mut self, graph: &Graph, ports: &[Port], origin: fn(usize) -> Origin) -> Vec<Place> {
        let add = |(position, port): (usize, &Port)| {
            self.memory.add(port.name.clone(), graph.ty(port.value).clone(), origin(position))
        };
        ports.iter().enumerate().map(add).collect()
    }
}
