//! Writes what one GPU thread does: finds its points, and takes its share of their reductions.

use super::Emitter;
use super::formula::Formula;
use super::reduce::{Sum, Totals};
use crate::ir::{Binary, Control, LaneKind, Scalar, Val};
use crate::nest::{Affine, Var};
use crate::tiling::{Grid, Spread, Sums, Sweep};

/// Where the current thread and its current point are.
#[derive(Clone, Default)]
pub(super) struct Seat {
    /// The thread's number within its team.
    pub member: Affine,
    pub places: Vec<Place>,
}

/// Where a thread is along one axis.
#[derive(Clone)]
pub(super) struct Place {
    pub spread: Spread,
    pub block: Affine,
    pub member: Affine,
    /// The position of the current point within the block.
    pub within: Affine,
}

/// One of `len` neighbouring positions, which start at `number * len`.
pub(super) struct Run {
    pub number: Affine,
    pub len: usize,
    pub lane: Affine,
}

impl Emitter<'_> {
    /// Writes a nest. A thread that is past the end of an axis repeats a point that is within it, so
    /// that it can meet its team, but stores nothing.
    pub(super) fn threads(&mut self, formula: &mut Formula<'_>, grid: Grid) {
        let nest = formula.nest;
        let mut member = Affine::default();
        if grid.team > 1 {
            let value = self.builder.team(grid.team);
            member = self.variable(value, grid.team);
        }
        let width = grid.sums.width() as i64;
        let number =
            self.piece(grid.pieces(nest)) * (grid.team as i64 / width) + member.quotient(width);
        let run = Run { number, len: 1, lane: Affine::default() };
        let (mut digits, has_points) = self.confine(run, grid.groups(nest));
        let is_first = self.is_below(&member.remainder(width), 1);
        let stores = self.builder.binary(Binary::And, has_points, is_first);

        let mut digit = |base: usize| {
            let digit = digits.remainder(base as i64);
            digits = digits.quotient(base as i64);
            digit
        };
        let place = |spread: Spread| {
            let (block, within) = Default::default();
            Place { spread, member: digit(spread.members), block, within }
        };
        let mut places: Vec<Place> = grid.all_spreads(nest).into_iter().map(place).collect();
        places.iter_mut().for_each(|place| place.block = digit(place.spread.blocks()));
        let axes = places.len();
        formula.seat = Seat { member, places };
        self.copies(formula, axes, stores);
    }

    /// Opens the regions of the first `axes` places, the last outermost, and writes the point.
    fn copies(&mut self, formula: &mut Formula<'_>, axes: usize, stores: Val) {
        let Some(position) = axes.checked_sub(1) else {
            let in_order = Sweep::pointwise(&formula.nest.ordered, 0.0);
            return self
                .sweep(&in_order, &|_| Vec::new(), &mut |e, _| e.point(formula, Some(stores)));
        };
        let Place { spread, block, member, .. } = formula.seat.places[position].clone();
        self.in_runs(spread.repeats, spread.run, |e, repeat, lane| {
            let number = repeat * spread.members as i64 + member;
            formula.seat.places[position].within =
                number.clone() * spread.run as i64 + lane.clone();
            let number = block * (spread.repeats * spread.members) as i64 + number;
            let is_inside = e.bind_confined(spread.axis, Run { number, len: spread.run, lane });
            let stores = e.builder.binary(Binary::And, stores, is_inside);
            e.copies(formula, position, stores);
            Vec::new()
        });
    }

    /// Copies of some code for each lane of each of `count` runs, with their folds.
    fn in_runs(
        &mut self,
        count: usize,
        len: usize,
        body: impl FnOnce(&mut Self, Affine, Affine) -> Vec<(Binary, Val)>,
    ) -> Vec<Val> {
        self.side_by_side(LaneKind::Copies, count, |e, number| {
            let mut ops = Vec::new();
            let folded = e.side_by_side(LaneKind::Copies, len, |e, lane| {
                let folds = body(e, number, lane);
                ops.extend(folds.iter().map(|fold| fold.0));
                folds
            });
            ops.into_iter().zip(folded).collect()
        })
    }

    /// Binds a variable to a position, or to one that it can take, and gives whether it is the former.
    pub(super) fn bind_confined(&mut self, var: Var, run: Run) -> Val {
        let (position, is_inside) = self.confine(run, var.extent);
        self.bindings.insert(var, position);
        is_inside
    }

    /// Whole runs move together where they can, so that they stay aligned.
    fn confine(&mut self, Run { number, len, lane }: Run, extent: usize) -> (Affine, Val) {
        if !extent.is_multiple_of(len) {
            let number = number * len as i64 + lane;
            return self.confine(Run { number, len: 1, lane: Affine::default() }, extent);
        }
        let runs = extent / len;
        if number.is_within(runs) {
            return (number * len as i64 + lane, self.builder.int(Scalar::Bool, 1));
        }
        let is_inside = self.is_below(&number, runs as i64);
        let (value, last) = (self.index_value(&number), self.number(runs as i64 - 1));
        let confined = self.builder.binary(Binary::Min, value, last);
        (self.variable(confined, runs) * len as i64 + lane, is_inside)
    }

    /// Takes the reduction loop at position `over`.
    pub(super) fn reduce_on_threads(
        &mut self,
        formula: &mut Formula<'_>,
        grid: Grid,
        over: usize,
        sums: &[Sum],
        initial: Totals,
    ) -> Totals {
        let vars = &formula.nest.loops[over];
        let (width, run, partials) = match grid.sums {
            Sums::Together { width, run, partials } => (width, run, partials),
            Sums::Staged { depth } => {
                return self.reduce_staged(formula, (grid, depth), over, sums, initial);
            }
            Sums::Alone { partials } => {
                return self.reduce_in_parts(
                    formula,
                    vars,
                    sums,
                    initial,
                    LaneKind::Copies,
                    partials,
                );
            }
        };
        let own = self.share_of_sums(formula, sums, vars[0], [partials, width, run]);
        self.fold_and_merge(sums, own, width, initial)
    }

    /// Combines the totals of `width` neighbouring threads, and then those with `initial`.
    pub(super) fn fold_and_merge(
        &mut self,
        sums: &[Sum],
        own: Totals,
        width: usize,
        initial: Totals,
    ) -> Totals {
        let fold = |(sum, own): (&Sum, Option<Val>)| {
            own.map(|own| self.builder.team_fold(sum.combiner(), own, width))
        };
        let totals = sums.iter().zip(own).map(fold).collect();
        self.merge(sums, initial, totals)
    }

    /// What one of `width` threads reduces: whole steps in a loop, and then what is left.
    fn share_of_sums(
        &mut self,
        formula: &mut Formula<'_>,
        sums: &[Sum],
        var: Var,
        [partials, width, len]: [usize; 3],
    ) -> Totals {
        let member = formula.seat.member.remainder(width as i64);
        let run =
            |turn: Affine, lane| Run { number: turn * width as i64 + member.clone(), len, lane };
        let folds = |totals: Vec<Val>| sums.iter().map(Sum::combiner).zip(totals).collect();
        let identities = self.started(sums, vec![None; sums.len()]);
        let steps = var.extent / (partials * width * len);
        let mut totals = vec![None; sums.len()];
        if steps > 0 {
            let whole = self.in_runs(partials, len, |e, partial, lane| {
                folds(e.counted(steps, &identities, |e, step, current| {
                    e.bind_confined(var, run(step * partials as i64 + partial, lane));
                    e.add_element(formula, sums, current)
                }))
            });
            totals = whole.into_iter().map(Some).collect();
        }
        let turns = var.extent.div_ceil(width * len) - steps * partials;
        if turns > 0 {
            let rest = self.in_runs(turns, len, |e, turn, lane| {
                let is_inside = e.bind_confined(var, run(turn + (steps * partials) as i64, lane));
                let elements = e.accumulate(formula, sums, &vec![None; sums.len()]);
                let counted = |(element, &identity)| e.builder.select(is_inside, element, identity);
                folds(elements.into_iter().flatten().zip(&identities).map(counted).collect())
            });
            totals = self.merge(sums, totals, rest.into_iter().map(Some).collect());
        }
        totals
    }

    /// A loop of so many steps, or its one step.
    pub(super) fn counted(
        &mut self,
        steps: usize,
        initial: &[Val],
        body: impl FnOnce(&mut Self, Affine, &[Val]) -> Vec<Val>,
    ) -> Vec<Val> {
        match steps {
            0 => initial.to_vec(),
            1 => body(self, Affine::default(), initial),
            _ => {
                let (start, end) = (self.number(0), self.number(steps as i64));
                self.for_loop(start, end, initial, |e, counter, current| {
                    let step = e.variable(counter, steps);
                    body(e, step, current)
                })
            }
        }
    }

    /// [`accumulate`](Self::accumulate), for totals that have all started.
    pub(super) fn add_element(
        &mut self,
        formula: &mut Formula<'_>,
        sums: &[Sum],
        totals: &[Val],
    ) -> Vec<Val> {
        let totals = totals.iter().copied().map(Some).collect();
        self.accumulate(formula, sums, &totals).into_iter().flatten().collect()
    }
}
