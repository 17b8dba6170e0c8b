//! Runs neighbouring nests on one band of rows at a time, so that what they pass on stays in cache.
//!
//!     s = q @ k; m = max(s); e = exp(s - m); y = (e / sum(e)) @ v
//!         =>   for band in rows { s = q[band] @ k; ..; y[band] = .. }
//!
//! That makes one kernel of a softmax or a normalisation. A CPU takes in a whole attention, whose memory
//! then grows with the length of a sequence and not with its square.

mod cpu;
mod find;
mod gpu;

use find::{Lifetimes, Run};
use rlx_ir::{Result, TensorType};
use rustc_hash::FxHashMap;

use crate::lowering::{Lowering, Scope};
use crate::memory::Memory;
use crate::nest::{Affine, Nest, Var};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::target::Machine;

/// Fused work that has no tiling yet, or that is scheduled already.
pub(crate) enum Work {
    Nest(Box<Nest>),
    Done(Vec<Step>),
}

impl Work {
    fn nest(&self) -> Option<&Nest> {
        if let Work::Nest(nest) = self { Some(nest) } else { None }
    }

    /// The buffers that it uses, itself or through a packed copy.
    fn buffers(&self, memory: &Memory) -> Vec<BufferId> {
        let source = |buffer| memory.packing(buffer).map_or(buffer, |packing| packing.source);
        match self {
            Work::Nest(nest) => nest.reads().chain(nest.written()).map(|at| at.0).collect(),
            Work::Done(steps) => steps.iter().flat_map(Step::buffers).map(source).collect(),
        }
    }
}

type Homes = FxHashMap<BufferId, BufferId>;

/// The rows of one band.
struct Band<'a> {
    /// See [`Lowering::outer_axes`].
    outer: &'a [Var],
    first: Affine,
    len: usize,
}

impl Lowering<'_> {
    /// Schedules the outermost work. Nothing else uses the buffers from `first_own` on.
    pub fn in_bands(&mut self, mut work: Vec<Work>, first_own: usize) -> Result<Vec<Step>> {
        let mut lifetimes = Lifetimes::default();
        for (position, item) in work.iter_mut().enumerate() {
            if let (Work::Nest(nest), Machine::Cpu(_)) = (&mut *item, self.machine) {
                self.order_axes(nest);
            }
            for buffer in
                item.buffers(&self.memory).into_iter().filter(|buffer| buffer.0 >= first_own)
            {
                lifetimes.entry(buffer).or_insert((position, position)).1 = position;
            }
        }
        let (mut steps, mut position) = (Vec::new(), 0);
        while position < work.len() {
            let runs = Run::all(&work, position, &lifetimes, self);
            if let Some((kernel, taken)) = self.best_kernel(runs, &work[position..])? {
                steps.push(kernel);
                position += taken;
                continue;
            }
            let single = std::mem::replace(&mut work[position], Work::Done(Vec::new()));
            steps.extend(self.tile_work(single, Scope::Launches));
            position += 1;
        }
        Ok(steps)
    }

    /// Schedules one item by itself.
    pub fn tile_work(&mut self, work: Work, scope: Scope) -> Vec<Step> {
        match work {
            Work::Nest(nest) => self.tile(*nest, scope),
            Work::Done(steps) => steps,
        }
    }

    /// The kernel that saves the most, unless none is worth it, and how many nests it takes.
    fn best_kernel(&mut self, mut runs: Vec<Run>, work: &[Work]) -> Result<Option<(Step, usize)>> {
        loop {
            let saved = |choice: &Option<usize>| match (self.machine, *choice) {
                (Machine::Cpu(_), None) => cpu::MIN_PRIVATE_BYTES,
                (Machine::Cpu(_), Some(position)) => self.cached_bytes(&runs[position]),
                (Machine::Gpu(_), choice) => choice.map_or(0, |position| runs[position].axes.len()),
            };
            let choices = [None].into_iter().chain((0..runs.len()).map(Some));
            let Some(Some(best)) = self.dice.choose(choices, |choice| -(saved(choice) as f64))
            else {
                return Ok(None);
            };
            let run = runs.remove(best);
            let nests: Vec<&Nest> = work[..run.axes.len()].iter().filter_map(Work::nest).collect();
            let kernel = match self.machine {
                Machine::Cpu(_) => self.region_of_bands(&run, &nests),
                Machine::Gpu(_) => self.team_for_each_row(&run, &nests)?,
            };
            if let Some(kernel) = kernel {
                return Ok(Some((kernel, nests.len())));
            }
        }
    }

    /// A variable for each step between a run's radices but the first, outermost first.
    fn outer_axes(&mut self, run: &Run) -> Vec<Var> {
        run.radices[1..].windows(2).rev().map(|pair| self.vars.fresh(pair[1] / pair[0])).collect()
    }

    /// Room for a band of one of a run's buffers.
    fn band_of(&mut self, buffer: BufferId, run: &Run, band: &Band<'_>) -> BufferId {
        let width = self.memory.elements(buffer) / run.rows;
        self.memory.temporary(&TensorType::new(self.memory.dtype(buffer), [band.len, width])).buffer
    }

    /// Schedules one band of the nest at `position` in a run. Each buffer in `homes` is replaced with
    /// one that holds the band alone.
    fn band_steps(
        &mut self,
        mut nest: Nest,
        (run, position): (&Run, usize),
        band: &Band<'_>,
        homes: &Homes,
    ) -> Vec<Step> {
        let (axes, row) = (&run.axes[position], self.vars.fresh(band.len));
        for (buffer, index) in nest.accesses_mut() {
            if let Some(&home) = homes.get(buffer) {
                let width = self.memory.elements(*buffer) / run.rows;
                (*buffer, *index) = (home, index.without(axes) + Affine::from(row) * width as i64);
            }
        }
        band.confine(&mut nest, axes, row, &run.radices);
        self.tile(nest, Scope::Kernel)
    }
}

impl Band<'_> {
    /// Replaces the axes that number a nest's rows with one over this band, whose position is `row`.
    fn confine(&self, nest: &mut Nest, axes: &[Var], row: Var, radices: &[usize]) {
        let outer = self.outer.iter().rev().map(|&var| Affine::from(var));
        let digits = [self.first.clone() + Affine::from(row)].into_iter().chain(outer);
        let digits: Vec<(Affine, usize)> = digits.zip(radices.iter().copied()).collect();
        let mut unit = 1;
        for (position, &axis) in axes.iter().enumerate() {
            let own = digits.iter().filter(|digit| (unit..unit * axis.extent).contains(&digit.1));
            let terms = own.map(|(digit, radix)| digit.clone() * (radix / unit) as i64);
            let value = terms.fold(Affine::default(), |sum, term| sum + term);
            let successors: &[Var] = if position == 0 && self.len > 1 { &[row] } else { &[] };
            nest.replace(axis, successors, &value);
            unit *= axis.extent;
        }
    }
}
