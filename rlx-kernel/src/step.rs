//! Scheduled work: loop nests, and the control flow around them.
//!
//! The steps at the top become launches. Those inside a [`Region`] or [`Teams`] become one kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rlx_ir::Name;
use rustc_hash::FxHashMap;

use crate::costs::Effort;
use crate::custom::CustomStep;
use crate::nest::{Affine, Nest, Var};
use crate::schedule::{BufferId, FunctionCall, LibraryCall};
use crate::tiling::{Sweep, Tiling};

/// The steps that a `While` is taken to run, since its speed matters when they are many.
pub const TYPICAL_STEPS: f64 = 100.0;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Nest(Box<Nest>, Tiling),
    /// Runs `body` for each value of `counter`.
    Repeat {
        name: Name,
        counter: Var,
        body: Vec<Step>,
    },
    /// As [`Task::While`](crate::Task::While).
    While {
        name: Name,
        counter: Var,
        test: Vec<Step>,
        condition: BufferId,
        body: Vec<Step>,
    },
    /// As [`Task::Branch`](crate::Task::Branch).
    Branch {
        name: Name,
        condition: BufferId,
        then_steps: Vec<Step>,
        else_steps: Vec<Step>,
    },
    Region(Box<Region>),
    /// Only among the launches of a GPU.
    Teams(Box<Teams>),
    /// Only among the launches of a GPU. None of its buffers is a carry.
    Library(Box<LibraryCall>),
    /// A kernel that a user wrote.
    Custom(Box<CustomStep>),
    /// Never within a region. Its buffers are whole, and none of them is a carry.
    Function(Box<FunctionCall>),
}

/// Steps that run once for each of some independent tiles, with buffers of their own.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    /// What it is, for people.
    pub label: String,
    /// The loops over the tiles.
    pub sweep: Sweep,
    pub body: Vec<Step>,
    /// What runs in place of `body` for the last tile of the innermost axis, if that tile is smaller.
    pub last: Option<Vec<Step>>,
    /// The numbers of the buffers of which each tile has its own.
    pub private: Range<usize>,
}

/// A GPU's kernel, in which a team of threads runs some steps for each of some independent lanes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Teams {
    /// What it is, for people.
    pub label: String,
    /// The variables that say which team it is.
    pub lanes: Vec<Var>,
    /// Which thread of its team it is. The extent is the team's size, which may be 1.
    pub member: Var,
    /// Nests, loops and branches. They never read what they have written to a buffer of the caller's.
    pub body: Vec<Step>,
    /// The team's own buffers that live in its members' registers, each with the constant parts of
    /// the positions that a member has, in order.
    pub owned: BTreeMap<BufferId, Vec<i64>>,
    /// Its other buffers, which are scratch memory.
    pub in_memory: BTreeSet<BufferId>,
    /// For the counters of some loops, the steps whose inputs are loaded before they are needed.
    pub lookahead: FxHashMap<Var, usize>,
    /// The estimated time of all of it.
    pub cycles: f64,
    pub effort: Effort,
}

impl Step {
    /// The steps directly within this one.
    pub fn children(&self) -> impl Iterator<Item = &Step> {
        let lists: [&[Step]; 2] = match self {
            Step::Nest(..) | Step::Library(_) | Step::Custom(_) | Step::Function(_) => [&[], &[]],
            Step::Repeat { body, .. } => [body, &[]],
            Step::While { test, body, .. } => [test, body],
            Step::Branch { then_steps, else_steps, .. } => [then_steps, else_steps],
            Step::Region(region) => [&region.body, region.last.as_deref().unwrap_or_default()],
            Step::Teams(teams) => [&teams.body, &[]],
        };
        lists.into_iter().flatten()
    }

    /// Every nest in this step.
    pub fn nests(&self) -> Vec<&Nest> {
        match self {
            Step::Nest(nest, _) => vec![nest],
            _ => self.children().flat_map(Step::nests).collect(),
        }
    }

    pub fn nests_mut(&mut self) -> Vec<&mut Nest> {
        match self {
            Step::Nest(nest, _) => vec![nest],
            _ => self.children_mut().flat_map(Step::nests_mut).collect(),
        }
    }

    /// The buffers that its kernels read, perhaps with repeats.
    pub fn reads(&self) -> Vec<BufferId> {
        match self {
            Step::Nest(nest, _) => nest.reads().map(|read| read.0).collect(),
            Step::Custom(custom) => custom.operands.iter().map(|operand| operand.0).collect(),
            _ => self.children().flat_map(Step::reads).collect(),
        }
    }

    /// The buffers that its kernels write, perhaps with repeats.
    pub fn written(&self) -> Vec<BufferId> {
        match self {
            Step::Nest(nest, _) => nest.written().map(|write| write.0).collect(),
            Step::Custom(custom) => custom.results.iter().map(|result| result.0).collect(),
            _ => self.children().flat_map(Step::written).collect(),
        }
    }

    /// The buffers that its kernels and calls use, perhaps with repeats.
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Step::Nest(..) | Step::Custom(_) => [self.reads(), self.written()].concat(),
            Step::Function(call) => [&call.operands[..], &call.results].concat(),
            Step::Library(call) => call.buffers.into(),
            _ => self.children().flat_map(Step::buffers).collect(),
        }
    }

    /// Where its kernels read and write, to be redirected.
    pub fn accesses_mut(&mut self) -> Vec<(&mut BufferId, &mut Affine)> {
        match self {
            Step::Nest(nest, _) => nest.accesses_mut().collect(),
            Step::Custom(custom) => {
                let places = custom.operands.iter_mut().chain(&mut custom.results);
                places.map(|(buffer, start)| (buffer, start)).collect()
            }
            _ => self.children_mut().flat_map(Step::accesses_mut).collect(),
        }
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.lists_mut().into_iter().flatten()
    }

    /// The lists of steps directly within this one.
    pub fn lists_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Step::Nest(..) | Step::Library(_) | Step::Custom(_) | Step::Function(_) => Vec::new(),
            Step::Repeat { body, .. } => vec![body],
            Step::While { test, body, .. } => vec![test, body],
            Step::Branch { then_steps, else_steps, .. } => vec![then_steps, else_steps],
            Step::Region(region) => {
                [&mut region.body].into_iter().chain(&mut region.last).collect()
            }
            Step::Teams(teams) => vec![&mut teams.body],
        }
    }

    /// The buffers that steer its loops and branches.
    pub fn conditions(&self) -> Vec<BufferId> {
        let mut all: Vec<BufferId> = self.children().flat_map(Step::conditions).collect();
        if let Step::While { condition, .. } | Step::Branch { condition, .. } = self {
            all.push(*condition);
        }
        all
    }

    /// What it asks of a GPU, if it is one launch there.
    pub fn effort(&self) -> Effort {
        match self {
            Step::Nest(_, tiling) => tiling.sweep.effort,
            Step::Teams(teams) => teams.effort,
            Step::Custom(custom) => custom.sweep.effort,
            _ => Effort::default(),
        }
    }

    /// The estimated time.
    pub fn cycles(&self) -> f64 {
        self.cycles_by(&cycles)
    }

    /// The same, given the time of a list of nested steps.
    pub fn cycles_by(&self, cycles: &dyn Fn(&[Step]) -> f64) -> f64 {
        match self {
            Step::Nest(_, tiling) => tiling.sweep.cycles,
            Step::Repeat { counter, body, .. } => counter.extent as f64 * cycles(body),
            Step::While { test, body, .. } => TYPICAL_STEPS * (cycles(test) + cycles(body)),
            Step::Branch { then_steps, else_steps, .. } => {
                cycles(then_steps).max(cycles(else_steps))
            }
            Step::Region(region) => region.sweep.cycles,
            Step::Teams(teams) => teams.cycles,
            Step::Custom(custom) => custom.sweep.cycles,
            // It is the same in every form of a loop that has it.
            Step::Function(_) => 0.0,
            Step::Library(_) => unreachable!("only a GPU has one, and it prices its own launches"),
        }
    }
}

pub(crate) fn cycles(steps: &[Step]) -> f64 {
    steps.iter().map(Step::cycles).sum()
}
