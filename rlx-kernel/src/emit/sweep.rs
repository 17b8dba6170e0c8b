//! Writes the loops over a sweep's tiles, and the lane regions within a tile.

use std::ops::Range;

use super::Emitter;
use super::control::LONG_CYCLES;
use crate::ir::{Binary, Control, Expr, LaneKind, Val};
use crate::nest::{Affine, Var};
use crate::tiling::{Sweep, Tile};

/// Writes the code of one point. It takes the point's position within its tile.
pub(super) type Point<'a, 'e> = dyn FnMut(&mut Emitter<'e>, &Affine) + 'a;

/// Writes the code of one tile.
type Tiler<'a, 'e> = dyn FnMut(&mut Emitter<'e>, &[Span]) + 'a;

/// The points of one axis that are in the current tile.
#[derive(Clone)]
pub(super) struct Span {
    pub tile: Tile,
    pub first: Affine,
    pub len: usize,
    /// From each to the next.
    pub step: usize,
}

impl Span {
    pub fn part(&self, range: Range<usize>) -> Span {
        Span {
            first: self.first.clone() + (range.start * self.step) as i64,
            len: range.len(),
            ..*self
        }
    }

    /// The parts between these ascending positions. A tile that holds one is not in a longer loop.
    pub fn split_at(&self, cuts: &[usize]) -> Vec<Span> {
        let first = *self.first.range().start() as usize;
        let within = cuts
            .iter()
            .map(|cut| cut.saturating_sub(first))
            .filter(|cut| (1..self.len).contains(cut));
        let edges: Vec<usize> = [0].into_iter().chain(within).chain([self.len]).collect();
        edges.windows(2).map(|pair| self.part(pair[0]..pair[1])).collect()
    }
}

impl<'e> Emitter<'e> {
    /// Visits every point. The tiles on either side of each of an axis's `cuts` get their own code.
    pub(super) fn sweep(
        &mut self,
        sweep: &Sweep,
        cuts: &dyn Fn(Var) -> Vec<usize>,
        point: &mut Point<'_, 'e>,
    ) {
        self.tiles(sweep, cuts, &mut |e, spans| e.tile_lanes(spans, &Affine::default(), point));
    }

    /// The same, but visits each tile as a whole.
    pub(super) fn tiles(
        &mut self,
        sweep: &Sweep,
        cuts: &dyn Fn(Var) -> Vec<usize>,
        tiler: &mut Tiler<'_, 'e>,
    ) {
        self.tile_loops(sweep, cuts, &[], tiler);
    }

    fn tile_loops(
        &mut self,
        sweep: &Sweep,
        cuts: &dyn Fn(Var) -> Vec<usize>,
        spans: &[Span],
        tiler: &mut Tiler<'_, 'e>,
    ) {
        let Some(&tile) = sweep.tiles.get(spans.len()) else {
            return tiler(self, spans);
        };
        let mut edges = vec![0, tile.axis.extent / tile.size, tile.count()];
        edges.extend(
            cuts(tile.axis).into_iter().flat_map(|cut| [cut / tile.size, cut.div_ceil(tile.size)]),
        );
        edges.sort_unstable();
        edges.dedup();
        for (first, end) in edges.windows(2).map(|pair| (pair[0], pair[1])) {
            let mut inner = |e: &mut Self, number: Affine| {
                let len = tile.size.min(tile.axis.extent - first * tile.size);
                let span =
                    Span { tile, first: (number + first as i64) * tile.size as i64, len, step: 1 };
                e.tile_loops(sweep, cuts, &[spans, &[span]].concat(), tiler);
            };
            let (mut start, mut stop) = (self.number(0), self.number((end - first) as i64));
            if let Some(share) = sweep.share.filter(|share| share.axis == tile.axis) {
                let piece = self.piece(share.pieces) * share.tiles_per_piece as i64 - first as i64;
                let (low, high) = (
                    self.index_value(&piece),
                    self.index_value(&(piece + share.tiles_per_piece as i64)),
                );
                start = self.builder.binary(Binary::Max, start, low);
                stop = self.builder.binary(Binary::Min, stop, high);
            } else if end - first == 1 {
                inner(self, Affine::default());
                continue;
            }
            self.for_loop(start, stop, &[], |e, counter, _| {
                let outer: f64 = spans.iter().map(|span| span.tile.count() as f64).product();
                e.poll_if(sweep.cycles / outer >= LONG_CYCLES);
                let number = e.variable(counter, end - first);
                inner(e, number);
                Vec::new()
            });
        }
    }

    pub(super) fn piece(&mut self, pieces: usize) -> Affine {
        let piece = self.builder.expr(Expr::Piece, self.builder.index_type());
        self.variable(piece, pieces)
    }

    /// Opens the regions of copies, and within them the region of vectors.
    pub(super) fn tile_lanes(
        &mut self,
        spans: &[Span],
        within: &Affine,
        point: &mut Point<'_, 'e>,
    ) {
        let outermost = (0..spans.len()).min_by_key(|&i| spans[i].tile.kind == LaneKind::Vector);
        let Some(position) = outermost else { return point(self, within) };
        let mut rest = spans.to_vec();
        let Span { tile, first, len, step } = rest.remove(position);
        self.side_by_side(tile.kind, len, |e, lane| {
            e.bindings.insert(tile.axis, first + lane.clone() * step as i64);
            e.tile_lanes(&rest, &(within.clone() * tile.size as i64 + lane), point);
            Vec::new()
        });
    }

    /// A lane region, unless there is only one lane.
    pub(super) fn side_by_side(
        &mut self,
        kind: LaneKind,
        count: usize,
        body: impl FnOnce(&mut Self, Affine) -> Vec<(Binary, Val)>,
    ) -> Vec<Val> {
        if count == 1 {
            return body(self, Affine::default()).into_iter().map(|fold| fold.1).collect();
        }
        self.lanes(kind, count, |e, lane| {
            let lane = e.variable(lane, count);
            body(e, lane)
        })
    }
}
