//! Bands on a CPU: as many rows as stay in a core's cache, with the bands shared among the threads.

use super::find::{Run, reread};
use super::{Band, Homes};
use crate::launch::ops_label;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Affine, Nest, TermKind};
use crate::schedule::BufferId;
use crate::step::{Region, Step, cycles};
use crate::tiling::Sweep;

/// Less than this stays in a cache without bands.
pub(super) const MIN_PRIVATE_BYTES: usize = 64 << 10;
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

impl Lowering<'_> {
    /// How much of what a run passes on would stay in cache.
    pub(super) fn cached_bytes(&self, run: &Run) -> usize {
        let row = self.row_bytes(run);
        let suits = row <= MAX_ROW_BYTES && row * run.radices[1] >= MIN_BAND_BYTES;
        run.private.iter().filter(|_| suits).map(|&buffer| self.memory[buffer].ty.bytes()).sum()
    }

    /// The size of a row of the largest private buffer.
    fn row_bytes(&self, run: &Run) -> usize {
        let bytes = run.private.iter().map(|&buffer| self.memory[buffer].ty.bytes());
        bytes.max().unwrap_or(0) / run.rows
    }

    pub(super) fn region_of_bands(&mut self, run: &Run, nests: &[&Nest]) -> Option<Step> {
        let reread =
            nests.iter().zip(&run.axes).flat_map(|(n, axes)| reread(n, axes, &self.memory));
        let mut reread: Vec<BufferId> = reread.map(|read| read.0).collect();
        reread.retain(|&buffer| nests.iter().flat_map(|n| n.written()).all(|w| w.0 != buffer));
        let extent = run.radices[1];
        let least = if reread.is_empty() { MIN_ROWS } else { MIN_PRODUCT_ROWS };
        let threads = if run.rows == extent { self.cpu().threads } else { 1 };
        let len = band_len(extent, (BAND_BYTES / self.row_bytes(run)).max(least), threads);
        let len = self.dice.choose([len, extent.min(3), 1], |_| 0.0)?;

        let outer = self.outer_axes(run);
        let (number, first_private) = (self.vars.fresh(extent.div_ceil(len)), self.memory.count());
        (self.invariants, self.band_axes) = (Some(reread), outer.clone());
        let first = Affine::from(number) * len as i64;
        let body = self.band_in_place(run, nests, &Band { outer: &outer, first, len });
        let rest = extent % len;
        let last = (rest > 0).then(|| {
            let first = Affine::constant((extent - rest) as i64);
            self.band_in_place(run, nests, &Band { outer: &outer, first, len: rest })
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
        self.dice
            .choose([true, false], |&takes| f64::from(takes != is_even))?
            .then(|| Step::Region(Box::new(region)))
    }

    /// The steps of one band, in which a private buffer takes the place of a dead one where it can.
    fn band_in_place(&mut self, run: &Run, nests: &[&Nest], band: &Band<'_>) -> Vec<Step> {
        let (mut homes, mut steps) = (Homes::default(), Vec::new());
        for (position, &nest) in nests.iter().enumerate() {
            for (buffer, index) in nest.written().filter(|write| run.private.contains(&write.0)) {
                let is_alike =
                    |&dead: &BufferId| self.memory.elements(dead) == self.memory.elements(buffer);
                let dead = overwritable(nest, index, &nests[position + 1..]).filter(is_alike);
                let reused = dead.filter_map(|dead| homes.get(&dead).copied()).next();
                let home = || reused.unwrap_or_else(|| self.band_of(buffer, run, band));
                homes.entry(buffer).or_insert_with(home);
            }
            steps.extend(self.band_steps(nest.clone(), (run, position), band, &homes));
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
