//! How the members of a team share a nest that is one phase of a longer kernel, as plain data.
//!
//! A lone thread is a team of one.

use rlx_ir::TensorType;

use super::split::pruned;
use crate::lowering::Lowering;
use crate::nest::{Affine, Atom, Nest, Term, TermId, TermKind, Var, Write};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::tiling::{Style, Sweep, Tiling};

/// The members form groups of `width`. At each turn, each group takes a point:
///
///     turn * groups + member / width
///
/// At each step of a reduction, each member of a group takes `run` neighbouring elements:
///
///     (step * width + member % width) * run + lane
///
/// A number past the end wraps around, so every member always has a valid point, and all the members
/// of a group get its totals. The nest has at most one axis that is not ordered, and each of its loops
/// has at most one variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sharing {
    /// Its extent is the size of the team.
    pub member: Var,
    pub width: usize,
    /// More than 1 only if every reduction is a whole number of steps.
    pub run: usize,
    /// Whether the turns are straight-line code, and not a loop.
    pub is_written_out: bool,
    /// The steps of each reduction that are straight-line code. What those load from a constant
    /// leaves the loops around the nest, and so stays in registers.
    pub resident: usize,
    /// Whether the team meets at a barrier first.
    pub waits: bool,
}

impl Sharing {
    pub fn free_axis(nest: &Nest) -> Option<Var> {
        nest.axes.iter().copied().find(|axis| !nest.ordered.contains(axis))
    }

    pub fn points(nest: &Nest) -> usize {
        Sharing::free_axis(nest).map_or(1, |axis| axis.extent)
    }

    pub fn groups(&self) -> usize {
        self.member.extent / self.width
    }

    pub fn turns(&self, nest: &Nest) -> usize {
        Sharing::points(nest).div_ceil(self.groups())
    }

    /// The steps of a reduction in which every member has elements.
    pub fn whole_steps(&self, extent: usize) -> usize {
        extent / (self.width * self.run)
    }

    /// The number of a member's point, before it wraps.
    pub fn point(&self, turn: Affine) -> Affine {
        turn * self.groups() as i64 + Affine::from(self.member).quotient(self.width as i64)
    }

    /// The number of a member's element, before it wraps.
    pub fn element(&self, step: Affine, lane: usize) -> Affine {
        let within = Affine::from(self.member).remainder(self.width as i64);
        (step * self.width as i64 + within) * self.run as i64 + lane as i64
    }

    /// The value of an index at each place where it is written out, if no loop of the nest moves it.
    pub fn positions(&self, nest: &Nest, index: &Affine) -> Option<Vec<Affine>> {
        let has = |var: &Var| index.vars().any(|other| other == *var);
        if follows_data(index) || nest.ordered.iter().any(has) {
            return None;
        }
        let mut all = vec![index.clone()];
        let mut expand = |var: Var, numbers: Vec<Affine>| {
            let at = |index: &Affine, number: &Affine| {
                let value = number.remainder(var.extent as i64);
                index.substitute(&mut |atom| (*atom == Atom::Var(var)).then(|| value.clone()))
            };
            all = all.iter().flat_map(|index| numbers.iter().map(|n| at(index, n))).collect();
        };
        let constant = |number: usize| Affine::constant(number as i64);
        if let Some(axis) = Sharing::free_axis(nest).filter(has) {
            let turns = self.is_written_out.then(|| 0..self.turns(nest))?;
            expand(axis, turns.map(|turn| self.point(constant(turn))).collect());
        }
        if let Some(&var) = nest.loops.iter().flatten().find(|var| has(var)) {
            let steps = var.extent.div_ceil(self.width * self.run);
            let count =
                (self.whole_steps(var.extent) <= self.resident).then_some(steps * self.run)?;
            let element = |number| self.element(constant(number / self.run), number % self.run);
            expand(var, (0..count).map(element).collect());
        }
        Some(all)
    }
}

pub(crate) fn follows_data(index: &Affine) -> bool {
    index.atoms().iter().any(|atom| matches!(atom, Atom::Data { .. }))
}

impl Nest {
    /// The terms that read an element which the same point writes, with their buffers.
    pub(crate) fn reads_in_place(&self) -> impl Iterator<Item = (TermId, BufferId)> {
        self.terms.iter().enumerate().filter_map(|(id, term)| match &term.kind {
            TermKind::Read(buffer, index) if self.written().any(|w| w == (*buffer, index)) => {
                Some((id, *buffer))
            }
            _ => None,
        })
    }
}

impl Lowering<'_> {
    /// Gives a nest the axes that a [`Sharing`] needs. Its tiling is chosen with the rest of its kernel.
    pub(in crate::tiling) fn prepare_for_team(&mut self, nest: Nest) -> Vec<Step> {
        let mut nest = pruned(nest);
        nest.choose_axes(&mut self.vars);
        nest.chain_sums();
        let free = nest.axes.iter().copied().filter(|axis| !nest.ordered.contains(axis)).collect();
        for vars in [free].into_iter().chain(nest.loops.clone()).filter(|vars| vars.len() > 1) {
            nest.flatten(&vars, &mut self.vars);
        }
        let mut nests = self.confine_reads(&mut nest);
        nests.push(nest);
        let tiling = Tiling { sweep: Sweep::default(), style: Style::Unrolled };
        nests.into_iter().map(|nest| Step::Nest(Box::new(nest), tiling.clone())).collect()
    }

    /// Keeps the reads that a `Choose` discards away from what other members are writing. They wrap
    /// around within their buffer, and if the nest writes that too, they read a copy.
    fn confine_reads(&mut self, nest: &mut Nest) -> Vec<Nest> {
        let chooses = nest.terms.iter().any(|term| matches!(term.kind, TermKind::Choose { .. }));
        let mut copies = Vec::new();
        for term in nest.terms.iter_mut().filter(|_| chooses) {
            let TermKind::Read(buffer, index) = &mut term.kind else { continue };
            let len = self.memory.elements(*buffer);
            if !self.is_private(*buffer) || len == 0 {
                continue;
            }
            if nest.writes.iter().any(|write| write.buffer == *buffer && write.index != *index) {
                let copy = self.memory.temporary(&TensorType::new(term.dtype, [len])).buffer;
                let axis = self.vars.fresh(len);
                copies.push(Nest {
                    axes: Vec::from_iter((len > 1).then_some(axis)),
                    terms: vec![Term {
                        dtype: term.dtype,
                        kind: TermKind::Read(*buffer, axis.into()),
                    }],
                    writes: vec![Write { buffer: copy, index: axis.into(), value: 0, guard: None }],
                    ..Nest::default()
                });
                *buffer = copy;
            }
            if !index.is_within(len) {
                *index = index.remainder(len as i64);
            }
        }
        copies
    }
}
