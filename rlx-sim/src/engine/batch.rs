//! Runs a kernel's statements for a batch of threads, all in lockstep.

use std::ops::Range;

use super::access::Arrays;
use super::code::{Block, Branch, Code, Loop, Step};
use super::formulas::Formula;
use super::registers::{Register, Registers};
use super::{Poll, Stop};
use crate::timing::{Effort, WARP};

/// A kernel is asked whether to go on after so many steps of its loops: a few milliseconds at most.
const STEPS_PER_POLL: usize = 256;

pub(super) struct Batch<'a, 'memory> {
    pub code: &'a Code,
    pub registers: &'a mut Registers,
    pub arrays: Arrays<'a, 'memory>,
    pub params: &'a [usize],
    pub poll: Poll<'a>,
    pub pieces: Range<usize>,
    /// The threads that run the current block, in order. There is at least one.
    pub active: Vec<usize>,
    /// The operands and the results of one round of a fold.
    pub folding: &'a mut [Vec<u64>; 3],
    pub loop_steps: usize,
    pub effort: Effort,
}

impl Batch<'_, '_> {
    pub fn run(&mut self, pieces: Range<usize>) -> Result<Effort, Stop> {
        self.active.clear();
        self.active.extend(0..pieces.len() * self.code.team);
        self.arrays.poison_scratch();
        (self.pieces, self.effort) = (pieces, Effort::default());
        let body = &self.code.body;
        self.block(body, body.price.alone)?;
        Ok(self.effort)
    }

    /// The places of a column that the active threads, or the lanes of a vector, lie within.
    #[inline]
    fn span(&self) -> Range<usize> {
        self.active[0]..self.active[self.active.len() - 1] + self.code.lanes
    }

    fn block(&mut self, block: &Block, cycles: f64) -> Result<(), Stop> {
        let span = self.span();
        let warps = span.end.div_ceil(WARP) - span.start / WARP;
        self.effort.cycles += cycles;
        self.effort.issued += block.price.issue * warps as f64;
        for step in &block.steps {
            match *step {
                Step::Compute(result, formula, operands) => {
                    self.registers.compute(formula, result, operands, span.clone());
                }
                Step::Load(result, ref access) => {
                    self.arrays.load(access, result, self.registers, &self.active)?;
                }
                Step::Store(ref access, value) => {
                    self.arrays.store(access, value, self.registers, &self.active)?;
                }
                Step::Loop(ref repeated) => self.repeat(repeated)?,
                Step::Branch(ref branch) => self.branch(branch)?,
                _ => self.define(step),
            }
        }
        Ok(())
    }

    /// Runs a step that is not lane by lane, and cannot fail.
    fn define(&mut self, step: &Step) {
        let (team, first) = (self.code.team, self.pieces.start);
        match *step {
            Step::Const(result, bits) => self.registers.set_uniform(result, bits),
            Step::Param(result, position) => {
                self.registers.set_uniform(result, self.params[position] as u64);
            }
            Step::Piece(result) if self.pieces.len() == 1 => {
                self.registers.set_uniform(result, first as u64);
            }
            Step::Piece(result) => self.tabulate(result, |thread| first + (thread >> team.ilog2())),
            Step::Member(result) => self.tabulate(result, |thread| thread & (team - 1)),
            Step::Fold { total, value, combine, width, is_team } => {
                self.fold(total, value, combine, width, is_team);
            }
            Step::Pack(result, ref lanes) => {
                for (position, &lane) in lanes.iter().enumerate() {
                    self.registers.overwrite(result)[position] = self.scalar(lane);
                }
            }
            Step::Extract(result, vector, lane) => {
                let word = self.registers.column(vector)[lane];
                self.registers.set_uniform(result, word);
            }
            Step::Shuffle(result, sources, ref lanes) => {
                for (position, lane) in lanes.iter().map(|&lane| usize::from(lane)).enumerate() {
                    let word =
                        self.registers.column(sources[lane / lanes.len()])[lane % lanes.len()];
                    self.registers.overwrite(result)[position] = word;
                }
            }
            Step::LanesBelow(result, bound) => {
                let bound = self.scalar(bound) as i64;
                self.tabulate(result, |lane| ((lane as i64) < bound).into());
            }
            _ => unreachable!("`block` runs the other steps"),
        }
    }

    fn scalar(&self, register: Register) -> u64 {
        self.registers.uniform(register).expect("a kernel with vectors runs on one thread")
    }

    fn tabulate(&mut self, result: Register, number: impl Fn(usize) -> usize) {
        for (place, word) in self.registers.overwrite(result).iter_mut().enumerate() {
            *word = number(place) as u64;
        }
    }

    /// Combines neighbours in pairs, again and again, as a GPU's shuffles do.
    fn fold(
        &mut self,
        total: Register,
        value: Register,
        combine: Formula,
        width: usize,
        is_team: bool,
    ) {
        let span = if is_team { self.span() } else { 0..width };
        let [left, right, totals] = &mut *self.folding;
        self.registers.column(value)[span.clone()].clone_into(totals);
        for _ in 0..width.ilog2() {
            for (side, operands) in [&mut *left, &mut *right].into_iter().enumerate() {
                operands.clear();
                operands.extend(totals.chunks_exact(2).map(|pair| pair[side]));
            }
            totals.truncate(left.len());
            combine(totals, [left, right, right]);
        }
        if let [word] = totals[..] {
            return self.registers.set_uniform(total, word);
        }
        let groups = self.registers.overwrite(total)[span].chunks_mut(width);
        groups.zip(totals).for_each(|(group, word)| group.fill(*word));
    }

    /// The active threads for which a condition holds, unless that is all of them.
    fn those_where(&mut self, condition: Register, holds: bool) -> Option<Vec<usize>> {
        if let Some(word) = self.registers.uniform(condition) {
            return ((word != 0) != holds).then(Vec::new);
        }
        let column = self.registers.column(condition);
        let agrees = |thread: &usize| (column[*thread] != 0) == holds;
        let is_unanimous = self.active.iter().all(agrees);
        (!is_unanimous).then(|| self.active.iter().copied().filter(agrees).collect())
    }

    /// Unless `is_whole`, some threads are idle that will need what the registers held.
    fn assign(&mut self, to: &[Register], from: &[Register], is_whole: bool) {
        let span = self.span();
        for (&to, &from) in to.iter().zip(from) {
            match is_whole {
                true => self.registers.copy(to, from, span.clone()),
                false => self.registers.merge(to, from, &self.active),
            }
        }
    }

    fn branch(&mut self, branch: &Branch) -> Result<(), Stop> {
        for (holds, block) in [(true, &branch.then_block), (false, &branch.else_block)] {
            let everyone = match self.those_where(branch.condition, holds) {
                Some(takers) if takers.is_empty() => continue,
                Some(takers) => Some(std::mem::replace(&mut self.active, takers)),
                None => None,
            };
            self.block(block, block.price.alone)?;
            self.assign(&branch.results, &block.yields, everyone.is_none());
            match everyone {
                Some(everyone) => self.active = everyone,
                None => break,
            }
        }
        Ok(())
    }

    fn repeat(&mut self, repeated: &Loop) -> Result<(), Stop> {
        let Loop { initial, current, last, yields_carry, test, body } = repeated;
        self.assign(current, initial, true);
        let (mut everyone, mut cycles) = (None, body.price.alone);
        loop {
            self.block(test, test.price.alone)?;
            match self.those_where(test.yields[0], true) {
                Some(stayers) if stayers.is_empty() => break,
                Some(stayers) => {
                    everyone.get_or_insert(std::mem::replace(&mut self.active, stayers));
                }
                None => {}
            }
            self.block(body, std::mem::replace(&mut cycles, body.price.again))?;
            if *yields_carry {
                self.assign(last, &body.yields, true);
            }
            let next = if *yields_carry { last } else { &body.yields };
            self.assign(current, next, everyone.is_none());
            self.loop_steps += 1;
            if self.loop_steps.is_multiple_of(STEPS_PER_POLL) {
                (self.poll)()?;
            }
        }
        if let Some(everyone) = everyone {
            self.active = everyone;
        }
        self.assign(last, current, true);
        Ok(())
    }
}
