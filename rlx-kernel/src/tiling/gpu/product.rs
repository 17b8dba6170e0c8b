//! Tiles products and convolutions: reductions with one operand that is the same along the columns
//! of the result, and another that is the same along its rows.
//!
//! A team takes a tile of the result, and shares the operands. Each member keeps a smaller tile in
//! registers. Where the rows or the columns have several axes, as in a convolution, those become one.

use super::strides::{self, traffic};
use super::{Grid, Planner, Spread, Sums};
use crate::ir::Scalar;
use crate::nest::{Nest, TermId, TermKind, Var, points};

/// The sides that a team's tile may have, as `(repeats, members, run)`. With runs of 4, a member
/// reads 16 bytes of shared memory at a time, and the members of a warp cover all its banks.
const SIDES: [(usize, usize, usize); 5] = [(2, 16, 4), (1, 16, 4), (1, 8, 4), (1, 8, 2), (1, 4, 2)];
/// The steps that may be staged at a time, the best first.
const DEPTHS: [usize; 3] = [16, 8, 4];
/// The registers of a thread that its running results may take. As many again go to the rest.
const ACCUMULATOR_REGISTERS: usize = 64;
/// The registers that the next steps' operands may wait in.
const WAITING_REGISTERS: usize = 12;
/// The smallest team fills a warp.
const SMALLEST_TEAM: usize = 32;
/// With a shorter side or sum than this, there is too little to share.
const SHORTEST_SIDE: usize = 8;
/// With fewer multiply-adds than this, a launch is over before sharing pays.
const LEAST_WORK: usize = 1 << 20;
/// What a word from shared memory and one from global memory cost, in multiply-adds: an H100's core
/// does 128 of those in a cycle, in which it gets about 64 words from the one and 8 from its L2.
const SHARED_WORD: usize = 2;
const GLOBAL_WORD: usize = 16;

/// A term of a reduction loop that the team computes once, and shares.
pub(crate) struct Operand {
    pub term: TermId,
    /// The rows or the columns. It does not depend on the other.
    pub spread: Spread,
    /// Whether its reads are closer along the loop than along that axis.
    pub follows_loop: bool,
}

impl Operand {
    /// The elements from one step to the next in shared memory. The extra ones keep each step
    /// aligned, and send the stores of neighbouring steps to different banks.
    pub fn pitch(&self) -> usize {
        self.spread.tile() + 4
    }
}

/// What a team shares in the loop at position `over`. Without any, each thread takes it alone.
pub(crate) fn operands(nest: &Nest, grid: Grid, over: usize) -> Vec<Operand> {
    let ([Some(rows), Some(columns)], &[var]) = (grid.spreads, &nest.loops[over][..]) else {
        return Vec::new();
    };
    let bit = |axis: Var| nest.axes.iter().position(|&own| own == axis).map_or(0, |bit| 1 << bit);
    let (dependences, sides) = (nest.dependences(), [bit(rows.axis), bit(columns.axis)]);
    let operand = |term: TermId| {
        let spread = if dependences[term].axes & sides[1] == 0 { rows } else { columns };
        let needed = nest.needed_for(term);
        let cost = |var| traffic(&strides::reads(nest, var, |id| needed[id]));
        Operand { term, spread, follows_loop: cost(var) < cost(spread.axis) }
    };
    shared_terms(nest, sides, over).into_iter().map(operand).collect()
}

/// The terms at which the work of a loop that depends on only one of two sets of axes ends. There
/// are none unless the rest is arithmetic alone.
fn shared_terms(nest: &Nest, sides: [u64; 2], over: usize) -> Vec<TermId> {
    let dependences = nest.dependences();
    let has_both = |id: TermId| sides.iter().all(|side| dependences[id].axes & side != 0);
    let is_inside = |id: TermId| dependences[id].inside == Some(over);
    let mut shared = Vec::new();
    for (id, term) in nest.terms.iter().enumerate() {
        match &term.kind {
            TermKind::Reduce { over: own, body, .. } if *own == over && !is_inside(*body) => {
                return Vec::new();
            }
            TermKind::Reduce { body, .. } if !has_both(*body) => return Vec::new(),
            _ if !is_inside(id) || !has_both(id) => {}
            TermKind::Apply(_, operands) => {
                shared.extend(operands.iter().filter(|&&id| is_inside(id) && !has_both(id)));
            }
            _ => return Vec::new(),
        }
    }
    shared.sort_unstable();
    shared.dedup();
    shared
}

/// The axes that only the first operand of a product depends on, and those of the second.
fn sides(nest: &Nest) -> Option<[u64; 2]> {
    let dependences = nest.dependences();
    nest.terms.iter().find_map(|term| {
        let TermKind::Apply(_, operands) = &term.kind else { return None };
        let [a, b] = <[TermId; 2]>::try_from(&operands[..]).ok()?.map(|id| dependences[id]);
        let sides = [a.axes & !b.axes, b.axes & !a.axes];
        let over = a.inside.and(b.inside).filter(|_| !sides.contains(&0))?;
        (!shared_terms(nest, sides, over).is_empty()).then_some(sides)
    })
}

impl Planner<'_> {
    pub(super) fn product(&mut self, nest: &mut Nest) -> Option<Grid> {
        let mut sides = sides(nest)?;
        // The columns have the later axis, along which the stores are closer.
        sides.sort_unstable();
        let [rows, columns] = sides.map(|side| {
            let axes = nest.axes.iter().enumerate().filter(|(bit, _)| side >> bit & 1 == 1);
            axes.map(|(_, &axis)| axis).collect::<Vec<Var>>()
        });
        let longest = super::longest_loop(nest);
        let is_worthwhile = points(&rows).min(points(&columns)).min(longest) >= SHORTEST_SIDE
            && points(&nest.axes).saturating_mul(longest) >= LEAST_WORK;
        if !self.prefer(is_worthwhile, [true]) {
            return None;
        }

        let mut flat = nest.clone();
        flat.axes.sort_by_key(|axis| (columns.contains(axis), rows.contains(axis)));
        let [rows, columns] = [flat.flatten(&rows, self.vars)?, flat.flatten(&columns, self.vars)?];
        for position in 0..flat.loops.len() {
            flat.flatten(&flat.loops[position].clone(), self.vars);
        }
        let spreads =
            |axis| SIDES.map(|(repeats, members, run)| Spread { axis, repeats, members, run });
        let pairs = spreads(rows).into_iter().flat_map(|a| spreads(columns).map(|b| [a, b]));
        let grids: Vec<Grid> = pairs.filter_map(|pair| self.staged(&flat, pair)).collect();
        let grid = self.dice.choose(grids, |grid| self.cost(&flat, grid))?;
        *nest = flat;
        Some(grid)
    }

    /// The grid with these rows and columns, if its registers and its shared memory suffice.
    fn staged(&self, nest: &Nest, spreads: [Spread; 2]) -> Option<Grid> {
        let team = spreads[0].members * spreads[1].members;
        let grid = Grid { team, spreads: spreads.map(Some), ..Grid::PLAIN };
        let bytes = |id: TermId| Scalar::holding(nest.terms[id].dtype).size();
        let sums = (0..nest.terms.len()).filter(|&id| nest.terms[id].kind.is_reduction());
        // The sum that starts from another takes over its registers.
        let is_first = |&id: &TermId| nest.terms[id].kind.operands().len() == 1;
        let registers = sums.filter(is_first).map(bytes).sum::<usize>().max(4) / 4 * grid.copies();
        if team < SMALLEST_TEAM
            || grid.copies() > self.most_copies
            || registers > ACCUMULATOR_REGISTERS
        {
            return None;
        }
        let loops = (0..nest.loops.len()).map(|over| {
            let all = operands(nest, grid, over);
            all.iter().map(|operand| operand.pitch() * bytes(operand.term)).sum::<usize>()
        });
        let step_bytes: Vec<usize> = loops.collect();
        let fits = |&depth: &usize| {
            step_bytes.iter().sum::<usize>() * depth <= self.gpu.shared_bytes
                && step_bytes.iter().all(|bytes| bytes * depth <= 4 * WAITING_REGISTERS * team)
        };
        let depth = self.dice.choose(DEPTHS.into_iter().filter(fits), |_| 0.0)?;
        Some(Grid { sums: Sums::Staged { depth }, ..grid })
    }

    /// The multiply-adds that the busiest core could do in the time that it takes for one step.
    fn cost(&self, nest: &Nest, grid: &Grid) -> f64 {
        let spreads = grid.spreads.iter().flatten();
        let shared: usize = spreads.clone().map(Spread::copies).sum();
        let global: usize = spreads.map(Spread::tile).sum();
        let of_thread = grid.copies() + SHARED_WORD * shared + GLOBAL_WORD * global / grid.team;
        let threads = grid.pieces(nest).div_ceil(self.gpu.cores) * grid.team;
        // A core with fewer threads than lanes is no faster for it.
        (of_thread * threads.max(super::PRODUCT_THREADS_PER_CORE / 2)) as f64
    }
}
