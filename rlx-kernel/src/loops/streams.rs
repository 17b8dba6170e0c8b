//! What the tiles of a loop read and write outside themselves, and what that costs threads.

use std::ops::Range;

use crate::lowering::{Lowering, Scope};
use crate::nest::{Affine, Var, points};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::tiling::{LINE_BYTES, Share, Sweep};

/// A prefetcher runs on to the end of a page, into lines that the next thread is using.
const PAGE_BYTES: usize = 4096;
/// What each line then costs to write and to read, measured on two Zen 5 cores with no cache in common.
const CONTENDED_WRITE_CYCLES: f64 = 24.0;
const CONTENDED_READ_CYCLES: f64 = 10.0;
/// What it costs there when two threads write into one line, at each step.
const SPLIT_LINE_CYCLES: f64 = 100.0;

/// An access that a tile makes again and again.
pub(super) struct Stream<'s> {
    pub buffer: BufferId,
    pub index: &'s Affine,
    /// The variables of the nest that makes it.
    pub own: Vec<Var>,
    /// How many elements it takes in all, in one tile.
    pub elements: f64,
    pub is_write: bool,
}

impl Stream<'_> {
    /// The least that it moves, in elements, from one step to the next, unless it stays where it
    /// is. `axes` are those of the tiles.
    pub fn leap(&self, axes: &[Var]) -> Option<usize> {
        let in_time = self.index.without(&[axes, &self.own].concat());
        in_time.parts().iter().map(|part| part.1.unsigned_abs() as usize).min()
    }
}

/// The accesses within the loops among some steps, to buffers that are not `private`.
pub(super) fn streams<'s>(steps: &'s [Step], private: &Range<usize>) -> Vec<Stream<'s>> {
    fn visit<'s>(step: &'s Step, repeats: f64, all: &mut Vec<Stream<'s>>) {
        let repeats = match step {
            Step::Nest(nest, _) => {
                let own = [nest.axes.clone(), nest.loops.concat()].concat();
                let accesses = nest
                    .reads()
                    .map(|read| (read, false))
                    .chain(nest.written().map(|write| (write, true)));
                return all.extend(accesses.map(|((buffer, index), is_write)| {
                    let moving: Vec<Var> =
                        own.iter().copied().filter(|&var| index.vars().any(|v| v == var)).collect();
                    Stream {
                        buffer,
                        index,
                        own: own.clone(),
                        elements: repeats * points(&moving) as f64,
                        is_write,
                    }
                }));
            }
            Step::Repeat { counter, .. } => repeats * counter.extent as f64,
            Step::Region(region) => {
                repeats
                    * region.sweep.tiles.iter().map(|tile| tile.axis.extent as f64).product::<f64>()
            }
            _ => repeats,
        };
        step.children().for_each(|child| visit(child, repeats, all));
    }
    let mut all = Vec::new();
    steps
        .iter()
        .filter(|step| !matches!(step, Step::Nest(..)))
        .for_each(|step| visit(step, 1.0, &mut all));
    all.retain(|stream| !private.contains(&stream.buffer.0));
    all
}

impl Lowering<'_> {
    /// As [`Lowering::share`], for the tiles of a loop. Threads that use short stretches of the
    /// same rows, step after step, keep taking cache lines from each other.
    pub(super) fn share_tiles(&self, sweep: Sweep, streams: &[Stream<'_>], scope: Scope) -> Sweep {
        let tiles = sweep.tiles.clone();
        let axes: Vec<Var> = tiles.iter().map(|tile| tile.axis).collect();
        let per_thread = tiles.iter().map(|tile| tile.axis.extent as f64).product::<f64>()
            / self.cpu().threads as f64;
        let contention = |share: &Share| {
            let size =
                tiles.iter().find(|tile| tile.axis == share.axis).map_or(1, |tile| tile.size);
            let cycles = streams
                .iter()
                .filter(|stream| stream.is_write || stream.leap(&axes).is_some())
                .map(|stream| {
                    let bytes = self.memory.dtype(stream.buffer).size();
                    let stretch = stream.index.factor(share.axis).unsigned_abs() as usize
                        * size
                        * share.tiles_per_piece
                        * bytes;
                    let lines = stream.elements * per_thread * bytes as f64 / LINE_BYTES as f64;
                    let row = stream.leap(&axes).unwrap_or(0) * bytes;
                    let splits_lines = !(row | stretch).is_multiple_of(LINE_BYTES);
                    let each = match (stream.is_write, splits_lines) {
                        (false, _) => CONTENDED_READ_CYCLES,
                        (true, false) => CONTENDED_WRITE_CYCLES,
                        (true, true) => {
                            CONTENDED_WRITE_CYCLES
                                + SPLIT_LINE_CYCLES / stretch.div_ceil(LINE_BYTES) as f64
                        }
                    };
                    if (1..PAGE_BYTES / 2).contains(&stretch) { lines * each } else { 0.0 }
                });
            cycles.sum()
        };
        self.share_at_least(sweep, &[], scope, &contention)
    }
}
