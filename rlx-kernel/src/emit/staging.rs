//! Writes a product's loop for a team that shares its operands, a few steps at a time.
//!
//!     next = fetch(0)
//!     for each stage { shared = next; barrier; next = fetch(stage + 1); multiply(shared); barrier }
//!
//! The fetches wait in registers, so their latency passes while the team multiplies. None of that
//! depends on the thread's current point, so it is done once however many points the thread has.

use super::Emitter;
use super::formula::Formula;
use super::reduce::{Sum, Totals};
use super::threads::{Place, Run};
use crate::ir::{Access, Array, Kernel, LaneKind, Scalar, Val};
use crate::nest::{Affine, Var};
use crate::tiling::{Grid, Operand, operands};

/// One operand's part of the team's shared memory: a row for each step.
struct Panel {
    operand: Operand,
    array: Array,
    place: Place,
    /// The elements that this thread fills.
    slots: Vec<Slot>,
}

/// An element of a panel. One of its coordinates is in a run of several.
struct Slot {
    step: Run,
    point: Run,
    /// False in the threads that a small panel has no element for.
    exists: Val,
}

impl Run {
    fn position(&self) -> Affine {
        self.number.clone() * self.len as i64 + self.lane.clone()
    }

    /// The same place in the block with this number, where blocks have `size` positions.
    fn in_block(&self, block: &Affine, size: usize) -> Run {
        let number = block.clone() * (size / self.len) as i64 + self.number.clone();
        Run { number, len: self.len, lane: self.lane.clone() }
    }
}

impl Emitter<'_> {
    pub(super) fn reduce_staged(
        &mut self,
        formula: &mut Formula<'_>,
        (grid, depth): (Grid, usize),
        over: usize,
        sums: &[Sum],
        initial: Totals,
    ) -> Totals {
        let (vars, operands) = (&formula.nest.loops[over], operands(formula.nest, grid, over));
        if operands.is_empty() {
            return self.reduce_in_parts(formula, vars, sums, initial, LaneKind::Copies, 1);
        }
        let panel = |operand| self.panel(formula, operand, grid.team, depth);
        let (var, panels): (Var, Vec<Panel>) = (vars[0], operands.into_iter().map(panel).collect());

        let mut state = self.started(sums, initial);
        state.extend(self.fetch(formula, &panels, var, &Affine::default(), depth));
        let state = self.counted(var.extent / depth, &state, |e, stage, state| {
            let (totals, fetched) = state.split_at(sums.len());
            e.publish(&panels, fetched);
            let next = e.fetch(formula, &panels, var, &(stage + 1), depth);
            [e.multiply(formula, sums, &panels, depth, totals), next].concat()
        });
        let (totals, fetched) = state.split_at(sums.len());
        let mut totals = totals.to_vec();
        if !var.extent.is_multiple_of(depth) {
            self.publish(&panels, fetched);
            totals = self.multiply(formula, sums, &panels, var.extent % depth, &totals);
        }
        totals.into_iter().map(Some).collect()
    }

    /// Deals a panel out in runs, with neighbouring threads along the way that its reads are closest.
    fn panel(
        &mut self,
        formula: &Formula<'_>,
        operand: Operand,
        team: usize,
        depth: usize,
    ) -> Panel {
        let (seat, tile) = (&formula.seat, operand.spread.tile());
        let dtype = formula.nest.terms[operand.term].dtype;
        let register = Scalar::holding(dtype).dtype();
        let fast_side = if operand.follows_loop { depth } else { tile };
        let share = (tile * depth).div_ceil(team);
        let len = (Kernel::GPU_ALIGNMENT / register.size()).min(share).min(fast_side);
        let slot = |element: usize| {
            let number = seat.member.clone() + (element / len * team) as i64;
            let (runs, lines) = ((fast_side / len) as i64, (tile * depth / fast_side) as i64);
            let lane = Affine::constant((element % len) as i64);
            let fast = Run { number: number.remainder(runs), len, lane };
            let line = number.quotient(runs).remainder(lines);
            let slow = Run { number: line, len: 1, lane: Affine::default() };
            let (step, point) = if operand.follows_loop { (fast, slow) } else { (slow, fast) };
            Slot { step, point, exists: self.is_below(&number, runs * lines) }
        };
        let slots = (0..share).map(slot).collect();
        let place = seat.places.iter().find(|place| place.spread == operand.spread);
        let place = place.expect("an operand follows one of the spreads").clone();
        let array = self.builder.shared(register, depth * operand.pitch());
        Panel { operand, array, place, slots }
    }

    /// Computes the thread's slots for one stage. Those past an end get a value that nothing uses.
    fn fetch(
        &mut self,
        formula: &mut Formula<'_>,
        panels: &[Panel],
        var: Var,
        stage: &Affine,
        depth: usize,
    ) -> Vec<Val> {
        let (bindings, known) = (self.bindings.clone(), formula.known.clone());
        let mut fetched = Vec::new();
        for Panel { operand, place, slots, .. } in panels {
            for slot in slots {
                let spread = place.spread;
                self.bind_confined(spread.axis, slot.point.in_block(&place.block, spread.tile()));
                self.bind_confined(var, slot.step.in_block(stage, depth));
                formula.known.fill(None);
                fetched.push(self.term(formula, operand.term));
            }
        }
        (self.bindings, formula.known) = (bindings, known);
        fetched
    }

    fn publish(&mut self, panels: &[Panel], fetched: &[Val]) {
        let slots =
            panels.iter().flat_map(|panel| panel.slots.iter().map(move |slot| (panel, slot)));
        for ((panel, slot), &value) in slots.zip(fetched) {
            let access = self.element_of(panel, slot.step.position(), slot.point.position());
            self.builder.store(Access { mask: Some(slot.exists), ..access }, value);
        }
        self.builder.barrier();
    }

    /// Adds the first `steps` rows of the panels to the totals, and waits until all have done so.
    fn multiply(
        &mut self,
        formula: &mut Formula<'_>,
        sums: &[Sum],
        panels: &[Panel],
        steps: usize,
        totals: &[Val],
    ) -> Vec<Val> {
        let totals = self.counted(steps, totals, |e, step, totals| {
            for panel in panels {
                let access = e.element_of(panel, step.clone(), panel.place.within.clone());
                formula.known[panel.operand.term] = Some(e.builder.load(access));
            }
            e.add_element(formula, sums, totals)
        });
        self.builder.barrier();
        totals
    }

    fn element_of(&mut self, panel: &Panel, step: Affine, point: Affine) -> Access {
        Access::new(panel.array, self.index(&(step * panel.operand.pitch() as i64 + point)))
    }
}
