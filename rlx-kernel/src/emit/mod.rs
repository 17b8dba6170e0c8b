//! Writes one step as a kernel in scheduled form.

mod control;
mod custom;
mod formula;
mod homes;
mod index;
mod lookahead;
mod reduce;
mod staging;
mod sweep;
mod teams;
mod threads;
mod words;

use homes::Home;
use lookahead::Element;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::element::Elements;
use crate::ir::{Kernel, KernelBuilder, Val};
use crate::memory::Memory;
use crate::nest::{Affine, Var, Vars};
use crate::schedule::BufferId;
use crate::step::{Step, Teams};
use crate::target::Machine;

/// A kernel, with what its arguments and parameters stand for.
pub(crate) struct Emitted {
    pub kernel: Kernel,
    pub buffers: Vec<BufferId>,
    /// The counters of the loops around the launch.
    pub counters: Vec<Var>,
}

/// `vars` makes variables that the step does not have yet.
pub(crate) fn emit(step: &Step, memory: &Memory, machine: Machine, vars: Vars) -> Emitted {
    let mut emitter = Emitter {
        builder: KernelBuilder::new(machine.index()),
        memory,
        machine,
        vars,
        written: step.written().into_iter().collect(),
        homes: FxHashMap::default(),
        registers: FxHashMap::default(),
        bindings: FxHashMap::default(),
        values: FxHashMap::default(),
        buffers: Vec::new(),
        counters: Vec::new(),
        teams: None,
        fetched: FxHashMap::default(),
    };
    match step {
        Step::Teams(teams) => emitter.teams(teams),
        _ => emitter.step(step),
    }
    Emitted {
        kernel: emitter.builder.finish(),
        buffers: emitter.buffers,
        counters: emitter.counters,
    }
}

struct Emitter<'a> {
    builder: KernelBuilder,
    memory: &'a Memory,
    machine: Machine,
    vars: Vars,
    /// The buffers that the kernel stores to.
    written: FxHashSet<BufferId>,
    homes: FxHashMap<BufferId, Home>,
    /// The present value of each element of the buffers that live in registers.
    registers: FxHashMap<BufferId, Vec<Val>>,
    /// The variables of the steps, in terms of the variables of the kernel's own loops.
    bindings: FxHashMap<Var, Affine>,
    /// The value of each of the latter.
    values: FxHashMap<Var, Val>,
    buffers: Vec<BufferId>,
    counters: Vec<Var>,
    /// The kernel, if it is one of a GPU's that hold loops and branches.
    teams: Option<&'a Teams>,
    /// The inputs of the current step that were loaded ahead of it.
    fetched: FxHashMap<Element, Val>,
}

impl AsMut<KernelBuilder> for Emitter<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}

impl Emitter<'_> {
    fn elements(&mut self) -> Elements<'_> {
        Elements { builder: &mut self.builder, machine: self.machine }
    }

    /// A constant of the index type.
    fn number(&mut self, value: i64) -> Val {
        self.builder.int(self.builder.index_type(), value)
    }
}
