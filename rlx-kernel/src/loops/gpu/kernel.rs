//! Makes one kernel of some steps: tries each size of team, and checks the kernel against the limits.

use std::collections::BTreeSet;

use rlx_ir::{Result, TensorType};
use rustc_hash::FxHashSet;

use super::phases::Phases;
use crate::ir::Scalar;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Nest, Var, points};
use crate::schedule::BufferId;
use crate::step::{Step, Teams};
use crate::target::THREAD_SCRATCH_BYTES;
use crate::tiling::{Sharing, pruned};
use crate::tuning::LoopForm;

/// What a kernel is for.
pub(crate) struct Outline {
    pub title: String,
    pub form: LoopForm,
    /// The variables that say which team it is.
    pub lanes: Vec<Var>,
    /// The most steps of the `While` in it.
    pub while_steps: usize,
}

pub(crate) struct Planned {
    pub teams: Teams,
    /// A bound on the tests of loops that one thread makes.
    pub iterations: f64,
}

impl Planned {
    pub fn into_step(self) -> Step {
        Step::Teams(Box::new(self.teams))
    }
}

impl Lowering<'_> {
    /// The fastest kernel for the steps that `build` makes, if any has room for them.
    pub(crate) fn one_kernel(
        &mut self,
        outline: Outline,
        build: impl FnOnce(&mut Self, Scope) -> Result<Vec<Step>>,
    ) -> Result<Option<Planned>> {
        let count = outline.lanes.iter().fold(1usize, |n, lane| n.saturating_mul(lane.extent));
        if !self.can_hold(&TensorType::new(rlx_ir::DType::U8, [count])) {
            return Ok(None);
        }
        let scope = if outline.form == LoopForm::Lanes { Scope::Lane } else { Scope::Kernel };
        self.first_private = Some(self.memory.count());
        let planned = build(self, scope).map(|body| self.choose_team(&outline, body));
        self.first_private = None;
        planned
    }

    fn choose_team(&mut self, outline: &Outline, mut body: Vec<Step>) -> Option<Planned> {
        let mut read: FxHashSet<BufferId> = body.iter().flat_map(Step::reads).collect();
        body.iter().for_each(|step| read.extend(step.conditions()));
        drop_writes(&mut body, &|buffer| self.is_private(buffer) && !read.contains(&buffer));

        let is_argument = |buffer: &BufferId| {
            let is_number =
                self.memory.literal(*buffer).is_some() && self.memory.elements(*buffer) == 1;
            !self.is_private(*buffer) && !is_number
        };
        let used = body.iter().flat_map(|step| [step.reads(), step.written()].concat());
        if used.filter(is_argument).collect::<BTreeSet<_>>().len() > self.gpu().bindings {
            return None;
        }
        let widest = body.iter().flat_map(Step::nests).map(useful_members).max().unwrap_or(1);
        let largest = widest.clamp(2, self.gpu().largest_team).next_power_of_two();
        let exponents = if outline.form == LoopForm::Lanes { 0..=0 } else { 1..=largest.ilog2() };
        let members: Vec<Var> = exponents.map(|exponent| self.vars.fresh(1 << exponent)).collect();
        let all = members.into_iter().filter_map(|member| self.plan_teams(outline, &body, member));
        self.dice.choose(all.collect::<Vec<_>>(), |planned| planned.teams.cycles)
    }

    fn plan_teams(&self, outline: &Outline, body: &[Step], member: Var) -> Option<Planned> {
        let (mut body, count) = (body.to_vec(), points(&outline.lanes));
        let mut phases = Phases::new(self, member, outline.while_steps);
        let work = phases.plan(&mut body)?;
        let mut teams = Teams {
            label: label(outline, member.extent),
            lanes: outline.lanes.clone(),
            member,
            body,
            ..Teams::default()
        };
        self.choose_homes(&mut teams);

        let word = |dtype| Scalar::holding(dtype).size();
        let bytes = teams.in_memory.iter().map(|&buffer| {
            (self.memory.elements(buffer) * word(self.memory.dtype(buffer)).max(4))
                .next_multiple_of(16)
        });
        // A backend may exchange the values of a fold through an array for each type.
        let terms = teams.body.iter().flat_map(Step::nests).flat_map(|nest| &nest.terms);
        let folded =
            terms.filter(|term| term.kind.is_reduction()).map(|term| Scalar::holding(term.dtype));
        let has_conditions = teams.body.iter().any(|step| !step.conditions().is_empty());
        let folded: BTreeSet<Scalar> =
            folded.chain(has_conditions.then_some(Scalar::Bool)).collect();
        let exchanged = folded.iter().map(|scalar| scalar.size().max(4) * member.extent);
        let bytes = bytes.chain(exchanged).sum::<usize>();
        let room = if member.extent == 1 { THREAD_SCRATCH_BYTES } else { self.gpu().shared_bytes };

        (teams.cycles, teams.effort) =
            work.cycles(self.gpu(), count, member.extent, phases.registers(), bytes);
        teams.lookahead = phases.lookahead;
        (bytes <= room).then_some(Planned { teams, iterations: work.iterations })
    }
}

/// The most members that could each have a part of a nest.
fn useful_members(nest: &Nest) -> usize {
    let longest = nest.loops.iter().map(|vars| points(vars)).max().unwrap_or(1);
    Sharing::points(nest).saturating_mul(longest)
}

fn drop_writes(steps: &mut Vec<Step>, is_dead: &dyn Fn(BufferId) -> bool) {
    steps.retain_mut(|step| {
        let Step::Nest(nest, _) = step else {
            step.lists_mut().into_iter().for_each(|list| drop_writes(list, is_dead));
            return true;
        };
        nest.writes.retain(|write| !is_dead(write.buffer));
        **nest = pruned(std::mem::take(nest));
        !nest.writes.is_empty()
    });
}

fn label(outline: &Outline, team: usize) -> String {
    let title = &outline.title;
    match (points(&outline.lanes), team) {
        (1, 1) => format!("{title}, one thread"),
        (1, _) => format!("{title}, one team of {team}"),
        (count, 1) => format!("{title}, a thread for each of {count} lanes"),
        (count, _) => format!("{title}, a team of {team} for each of {count} rows"),
    }
}
