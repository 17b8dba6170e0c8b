//! Writes a GPU kernel that holds loops and branches: a team's own buffers, and its shared nests.

use super::Emitter;
use super::formula::Formula;
use super::homes::Home;
use super::reduce::{Sum, Totals};
use crate::ir::{Binary, Val};
use crate::nest::{Affine, Var, points};
use crate::schedule::BufferId;
use crate::step::Teams;
use crate::tiling::{Sharing, Sweep};

/// A member starts another running result for every so many elements, up to the most.
const CHAIN: usize = 8;
const MOST_CHAINS: usize = 4;

impl<'e> Emitter<'e> {
    pub(super) fn teams(&mut self, teams: &'e Teams) {
        self.teams = Some(teams);
        let team = teams.member.extent;
        if team > 1 {
            let member = self.builder.team(team);
            self.values.insert(teams.member, member);
        }
        let mut number = self.piece(points(&teams.lanes));
        for &lane in teams.lanes.iter().rev() {
            self.bindings.insert(lane, number.remainder(lane.extent as i64));
            number = number.quotient(lane.extent as i64);
        }
        for (&buffer, offsets) in &teams.owned {
            let unset = self.unspecified(self.memory.dtype(buffer));
            self.registers.insert(buffer, vec![unset; offsets.len()]);
        }
        for &buffer in &teams.in_memory {
            let (dtype, len) = (self.memory.dtype(buffer), self.memory.elements(buffer));
            let array = if team > 1 {
                self.builder.shared(dtype, len)
            } else {
                self.builder.scratch(dtype, len)
            };
            self.homes.insert(buffer, Home::whole(array));
        }
        teams.body.iter().for_each(|step| self.step(step));
    }

    /// Which of a member's registers holds an element, if its buffer lives in those.
    pub(super) fn owned_register(&self, buffer: BufferId, index: &Affine) -> Option<usize> {
        let offsets = self.teams?.owned.get(&buffer)?;
        Some(offsets.binary_search(&index.offset).expect("every access was listed"))
    }

    fn is_shared(&self, buffer: BufferId) -> bool {
        self.teams.is_some_and(|teams| teams.member.extent > 1 && teams.in_memory.contains(&buffer))
    }

    /// The bool that steers a loop or a branch. In a team it is folded, which shows it to be uniform.
    pub(super) fn condition(&mut self, buffer: BufferId) -> Val {
        let is_shared = self.is_shared(buffer);
        let meet = |e: &mut Self| is_shared.then(|| e.builder.barrier());
        meet(self);
        let own = self.read(buffer, &Affine::default());
        meet(self);
        self.builder.team_fold(Binary::Or, own, self.teams.map_or(1, |teams| teams.member.extent))
    }

    pub(super) fn shared_nest(&mut self, formula: &mut Formula<'_>, sharing: Sharing) {
        if sharing.waits {
            self.builder.barrier();
        }
        let turns = sharing.turns(formula.nest);
        if sharing.is_written_out {
            (0..turns).for_each(|turn| self.turn(formula, sharing, Affine::constant(turn as i64)));
        } else {
            self.counted(turns, &[], |e, turn, _| {
                e.turn(formula, sharing, turn);
                Vec::new()
            });
        }
    }

    fn turn(&mut self, formula: &mut Formula<'_>, sharing: Sharing, turn: Affine) {
        let (nest, number) = (formula.nest, sharing.point(turn));
        let has_point = self.bind_wrapped(Sharing::free_axis(nest), &number);
        let is_first =
            self.is_below(&Affine::from(sharing.member).remainder(sharing.width as i64), 1);
        let stores = self.builder.binary(Binary::And, has_point, is_first);
        let overwritten = nest.reads_in_place().filter(|read| self.is_shared(read.1));
        formula.masks = overwritten.map(|read| (read.0, stores)).collect();
        let in_order = Sweep::pointwise(&nest.ordered, 0.0);
        self.sweep(&in_order, &|_| Vec::new(), &mut |e, _| e.point(formula, Some(stores)));
    }

    /// Binds a variable to a number that wraps around, and gives whether it did not have to.
    fn bind_wrapped(&mut self, var: Option<Var>, number: &Affine) -> Val {
        let extent = var.map_or(1, |var| var.extent) as i64;
        self.bindings.extend(var.map(|var| (var, number.remainder(extent))));
        self.is_below(number, extent)
    }

    /// Takes a reduction loop: the steps that are written out, the other whole steps, and the rest.
    pub(super) fn reduce_shared(
        &mut self,
        formula: &mut Formula<'_>,
        sharing: Sharing,
        var: Option<Var>,
        sums: &[Sum],
        initial: Totals,
    ) -> Totals {
        let extent = var.map_or(1, |var| var.extent);
        let whole = sharing.whole_steps(extent);
        let written = whole.min(sharing.resident);
        let count = (extent / sharing.width / CHAIN).clamp(1, MOST_CHAINS);
        let mut chains = vec![vec![None; sums.len()]; count];
        let mut step = |e: &mut Self, chains: &mut [Totals], number: Affine, first_chain: usize| {
            for lane in 0..sharing.run {
                e.bind_wrapped(var, &sharing.element(number.clone(), lane));
                let chain = &mut chains[(first_chain + lane) % count];
                *chain = e.accumulate(formula, sums, chain);
            }
        };
        for number in 0..written {
            step(self, &mut chains, Affine::constant(number as i64), number * sharing.run);
        }
        if written < whole {
            let totals = |values: &[Val]| -> Vec<Totals> {
                values
                    .chunks(sums.len())
                    .map(|own| own.iter().copied().map(Some).collect())
                    .collect()
            };
            let start: Vec<Val> =
                chains.into_iter().flat_map(|own| self.started(sums, own)).collect();
            chains = totals(&self.counted(whole - written, &start, |e, number, current| {
                let mut chains = totals(current);
                step(e, &mut chains, number + written as i64, 0);
                chains.into_iter().flatten().flatten().collect()
            }));
        }
        if whole * sharing.width * sharing.run < extent {
            let counts =
                self.bind_wrapped(var, &sharing.element(Affine::constant(whole as i64), 0));
            let nothing = vec![None; sums.len()];
            let elements = self.accumulate(formula, sums, &nothing).into_iter().flatten();
            let pairs = elements.zip(self.started(sums, nothing));
            let counted =
                |(element, identity)| Some(self.builder.select(counts, element, identity));
            chains.push(pairs.map(counted).collect());
        }
        let own =
            chains.into_iter().reduce(|a, b| self.merge(sums, a, b)).expect("there is a chain");
        self.fold_and_merge(sums, own, sharing.width, initial)
    }
}
