//! Runs neighbouring nests on one band of rows at a time, so that what they pass on stays in cache.
//!
//!     s = q @ k; m = max(s); e = exp(s - m); y = (e / sum(e)) @ v
//!         =>   for band in rows { s = q[band] @ k; ..; y[band] = .. }
//!
//! That makes one kernel of a softmax, a normalisation or a whole attention, whose memory then grows
//! with the length of a sequence and not with its square.

mod find;

use find::{Lifetimes, Run, reread};
use rlx_ir::TensorType;
use rustc_hash::FxHashMap;

use crate::launch::ops_label;
use crate::lowering::{Lowering, Scope};
use crate::memory::Memory;
use crate::nest::{Affine, Nest, TermKind, Var};
use crate::schedule::BufferId;
use crate::step::{Region, Step, cycles};
use crate::tiling::Sweep;

/// Less than this stays in a cache without bands.
const MIN_PRIVATE_BYTES: usize = 64 << 10;
/// A band's largest buffer should leave room in the first-level cache for its others.
const BAND_BYTES: usize = 24 << 10;
/// Below this, the loops of a band are too short to run at speed.
const MIN_BAND_BYTES: usize = 2 << 10;
/// A few rows must fit the second-level cache.
const MAX_ROW_BYTES: usize = 128 << 10;
/// Enough for reductions to interleave, and a divisor of most register tiles.
const MIN_ROWS: usize = 4;
/// Enough for a few register tiles to share what a product rereads.
const MIN_PRODUCT_ROWS: usize = 24;
/// Threads that share the bands this unevenly do better to share each nest.
const MAX_IMBALANCE: f64 = 1.3;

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

/// The rows of one band.
struct Band<'a> {
    /// One variable for each step between a run's radices but the first, outermost first.
    outer: &'a [Var],
    first: Affine,
    len: usize,
}

impl Lowering<'_> {
    /// Schedules the outermost work of a CPU. Nothing else uses the buffers from `first_own` on.
    pub fn in_bands(&mut self, mut work: Vec<Work>, first_own: usize) -> Vec<Step> {
        let mut lifetimes = Lifetimes::default();
        for (position, item) in work.iter_mut().enumerate() {
            if let Work::Nest(nest) = item {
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
            let runs = Run::all(&work, position, &lifetimes, &self.memory);
            if let Some((region, taken)) = self.best_region(runs, &work[position..]) {
                steps.push(Step::Region(Box::new(region)));
                position += taken;
                continue;
            }
            let single = std::mem::replace(&mut work[position], Work::Done(Vec::new()));
            steps.extend(self.tile_work(single, Scope::Launches));
            position += 1;
        }
        steps
    }

    /// Schedules one item by itself.
    pub fn tile_work(&mut self, work: Work, scope: Scope) -> Vec<Step> {
        match work {
            Work::Nest(nest) => self.tile(*nest, scope),
            Work::Done(steps) => steps,
        }
    }

    /// The region that keeps the most in cache, unless none is worth it, and how many nests it takes.
    fn best_region(&mut self, mut runs: Vec<Run>, work: &[Work]) -> Option<(Region, usize)> {
        loop {
            let cost = |choice: &Option<usize>| match *choice {
                None => -(MIN_PRIVATE_BYTES as f64),
                Some(position) => -(self.cached_bytes(&runs[position]) as f64),
            };
            let choices = [None].into_iter().chain((0..runs.len()).map(Some));
            let run = runs.remove(self.dice.choose(choices, cost)??);
            let nests: Vec<&Nest> = work[..run.axes.len()].iter().filter_map(Work::nest).collect();
            if let Some(region) = self.region_of_bands(&run, &nests) {
                return Some((region, nests.len()));
            }
        }
    }

    /// How much of what a run passes on would stay in cache.
    fn cached_bytes(&self, run: &Run) -> usize {
        let row = self.row_bytes(run);
        let suits = row <= MAX_ROW_BYTES && row * run.radices[1] >= MIN_BAND_BYTES;
        run.private.iter().filter(|_| suits).map(|&buffer| self.memory[buffer].ty.bytes()).sum()
    }

    /// The size of a row of the largest private buffer.
    fn row_bytes(&self, run: &Run) -> usize {
        let bytes = run.private.iter().map(|&buffer| self.memory[buffer].ty.bytes());
        bytes.max().unwrap_or(0) / run.rows
    }

    fn region_of_bands(&mut self, run: &Run, nests: &[&Nest]) -> Option<Region> {
        let reread =
            nests.iter().zip(&run.axes).flat_map(|(n, axes)| reread(n, axes, &self.memory));
        let mut reread: Vec<BufferId> = reread.map(|read| read.0).collect();
        reread.retain(|&buffer| nests.iter().flat_map(|n| n.written()).all(|w| w.0 != buffer));
        let extent = run.radices[1];
        let least = if reread.is_empty() { MIN_ROWS } else { MIN_PRODUCT_ROWS };
        let threads = if run.rows == extent { self.cpu().threads } else { 1 };
        let len = band_len(extent, (BAND_BYTES / self.row_bytes(run)).max(least), threads);
        let len = self.dice.choose([len, extent.min(3), 1], |_| 0.0)?;

        let steps = run.radices[1..].windows(2).rev();
        let outer: Vec<Var> = steps.map(|pair| self.vars.fresh(pair[1] / pair[0])).collect();
        let (number, first_private) = (self.vars.fresh(extent.div_ceil(len)), self.memory.count());
        (self.invariants, self.band_axes) = (Some(reread), outer.clone());
        let first = Affine::from(number) * len as i64;
        let body = self.band_steps(run, nests, &Band { outer: &outer, first, len });
        let rest = extent % len;
        let last = (rest > 0).then(|| {
            let first = Affine::constant((extent - rest) as i64);
            self.band_steps(run, nests, &Band { outer: &outer, first, len: rest })
        });
        (self.invariants, self.band_axes) = (None, Vec::new());

        let total = cycles(&body) * run.rows as f64 / len as f64;
        let sweep = Sweep::pointwise(&[&outer[..], &[number]].concat(), total);
        let sweep = self.share(sweep, &[], Scope::Launches);
        let row_by_row = Sweep::pointwise(&[self.vars.fresh(run.rows)], total);
        let ideal = self.share(row_by_row, &[], Scope::Launches);
        let is_even = sweep.cycles <= ideal.cycles * MAX_IMBALANCE;
        let ops = ops_label(nests.iter().flat_map(|nest| nest.ops.iter().copied()));
        let label = format!("{ops}, {len} of {} rows at a time", run.rows);
        let private = first_private..self.memory.count();
        let region = Region { label, sweep, body, last, private };
        self.dice.choose([true, false], |&takes| f64::from(takes != is_even))?.then_some(region)
    }

    fn band_steps(&mut self, run: &Run, nests: &[&Nest], band: &Band<'_>) -> Vec<Step> {
        let mut homes: FxHashMap<BufferId, BufferId> = FxHashMap::default();
        let mut steps = Vec::new();
        for (position, (&whole, axes)) in nests.iter().zip(&run.axes).enumerate() {
            for (buffer, index) in whole.written().filter(|write| run.private.contains(&write.0)) {
                let dead = overwritable(whole, index, &nests[position + 1..]).find(|dead| {
                    self.memory[*dead].ty.bytes() == self.memory[buffer].ty.bytes()
                        && homes.contains_key(dead)
                });
                let width = self.memory.elements(buffer) / run.rows;
                let ty = TensorType::new(self.memory.dtype(buffer), [band.len, width]);
                let reused = dead.map(|dead| homes[&dead]);
                let home = || reused.unwrap_or_else(|| self.memory.temporary(&ty).buffer);
                homes.entry(buffer).or_insert_with(home);
            }
            let (mut nest, row) = (whole.clone(), self.vars.fresh(band.len));
            for (buffer, index) in nest.accesses_mut() {
                if let Some(&home) = homes.get(buffer) {
                    let width = self.memory.elements(*buffer) / run.rows;
                    (*buffer, *index) =
                        (home, index.without(axes) + Affine::from(row) * width as i64);
                }
            }
            band.confine(&mut nest, axes, row, &run.radices);
            steps.extend(self.tile(nest, Scope::Kernel));
        }
        steps
    }
}

/// About `wanted` of `extent` rows, such that the bands are a multiple of `threads`. Equal bands
/// need only one copy of the code, and one packing of what they reread.
fn band_len(extent: usize, wanted: usize, threads: usize) -> usize {
    let count = extent.div_ceil(wanted).next_multiple_of(threads);
    let len = extent.div_ceil(count).next_multiple_of(MIN_ROWS).min(extent);
    let is_even = |&len: &usize| extent.is_multiple_of(len * threads);
    let near = (len * 2 / 3..=len * 3 / 2).filter(|len| len.is_multiple_of(MIN_ROWS) && *len > 0);
    near.filter(is_even).min_by_key(|near| near.abs_diff(len)).unwrap_or(len)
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

/// The buffers whose place a nest's only write can take: it reads them at that element alone, as the
/// same type, and no later nest uses them.
fn overwritable<'n>(
    nest: &'n Nest,
    index: &'n Affine,
    later: &'n [&Nest],
) -> impl Iterator<Item = BufferId> + 'n {
    let dtype = nest.terms[nest.writes[0].value].dtype;
    nest.terms.iter().filter_map(move |term| {
        let TermKind::Read(buffer, _) = term.kind else { return None };
        let is_pointwise = nest.reads().all(|read| read.0 != buffer || read.1 == index);
        let mut uses = later.iter().flat_map(|nest| nest.reads().chain(nest.written()));
        let is_dead = uses.all(|access| access.0 != buffer);
        (nest.writes.len() == 1 && term.dtype == dtype && is_pointwise && is_dead).then_some(buffer)
    })
}
