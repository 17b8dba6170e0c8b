//! Lists the tilings of a nest for a CPU, and takes the cheapest.

use super::profile::{Along, Profile, Shape, Stride, stride};
use super::{Style, Sweep, Tile, Tiling};
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Dependence, Nest, TermKind, points};
use crate::pack::Order;

/// The most instructions that an unrolled nest may have.
const MAX_UNROLLED: f64 = 700.0;
const MAX_VECTORS: usize = 8;
const MAX_COPIES: usize = 12;
const L1_BYTES: usize = 32 << 10;
const L2_BYTES: usize = 1 << 20;

impl Lowering<'_> {
    pub(super) fn tile_for_cpu(&mut self, nest: &mut Nest, scope: Scope) -> Tiling {
        let dependences = nest.dependences();
        let mut families = vec![self.scalar_tilings(nest, &dependences, scope)];
        if scope != Scope::Lane {
            let free = || {
                (0..nest.axes.len()).rev().filter(|&bit| !nest.ordered.contains(&nest.axes[bit]))
            };
            let reduces =
                nest.terms.iter().any(|term| matches!(term.kind, TermKind::Reduce { .. }));
            for along in free().map(Along::Axis).chain(reduces.then_some(Along::Reductions)) {
                let others = free().filter(|&bit| along != Along::Axis(bit)).map(Some);
                for copied in [None].into_iter().chain(others) {
                    families.push(self.vector_tilings(nest, &dependences, along, copied, scope));
                }
            }
        }
        let cheapest = |tilings| self.dice.choose(tilings, |tiling: &Tiling| tiling.sweep.cycles);
        let best: Vec<Tiling> = families.into_iter().filter_map(cheapest).collect();
        let tiling = cheapest(best).expect("scalar loops are always legal");
        self.pack_reads(nest, &dependences, &tiling.sweep);
        tiling
    }

    fn scalar_tilings(&self, nest: &Nest, dependences: &[Dependence], scope: Scope) -> Vec<Tiling> {
        let profile = Profile::new(self, nest, dependences, Along::Nothing, None);
        let (one, all) = (Shape { vectors: 1, copies: 1 }, points(&nest.axes) as f64);
        let partials = if scope == Scope::Lane { 1 } else { profile.partials(one) };
        let sweep =
            Sweep::pointwise(&nest.axes, profile.cycles(one, partials) * all + self.traffic(nest));
        let style = Style::Loops { kind: LaneKind::Copies, partials };
        let mut tilings = vec![Tiling { sweep: self.share(sweep, &nest.ordered, scope), style }];
        if (profile.unrolled_instructions() + 1.0) * all <= MAX_UNROLLED {
            let sweep = Sweep::pointwise(&nest.axes, profile.unrolled_cycles());
            tilings.push(Tiling { sweep, style: Style::Unrolled });
        }
        tilings
    }

    fn vector_tilings(
        &self,
        nest: &Nest,
        dependences: &[Dependence],
        along: Along,
        copied: Option<usize>,
        scope: Scope,
    ) -> Vec<Tiling> {
        let profile = Profile::new(self, nest, dependences, along, copied);
        let (lanes, traffic) = (profile.lanes, self.traffic(nest));
        let vector = if let Along::Axis(bit) = along { Some(bit) } else { None };
        let extent = |bit: Option<usize>| bit.map_or(1, |bit| nest.axes[bit].extent);
        let (columns, rows) = (extent(vector).div_ceil(lanes), extent(copied));
        let repeats = (points(&nest.axes) / extent(vector) / rows) as f64;
        let order = self.loop_order(nest, dependences, vector, copied);

        let mut tilings = Vec::new();
        for vectors in 1..=if vector.is_some() { columns.min(MAX_VECTORS) } else { 4 } {
            for copies in if copied.is_some() { 2..=rows.min(MAX_COPIES) } else { 1..=1 } {
                let shape = Shape { vectors, copies };
                if !profile.fits(shape, self.cpu().vector_registers) {
                    break;
                }
                let partials = profile.partials(shape);
                let mut cycles = 0.0;
                for (across, vectors) in
                    if vector.is_some() { parts(columns, vectors) } else { [(1, vectors), (0, 0)] }
                {
                    for (down, copies) in
                        parts(rows, copies).into_iter().filter(|part| part.0 * across > 0)
                    {
                        cycles += (across * down) as f64
                            * profile.cycles(Shape { vectors, copies }, partials);
                    }
                }
                let tile = |&bit: &usize| match nest.axes[bit] {
                    axis if Some(bit) == vector => {
                        Tile { axis, size: vectors * lanes, kind: LaneKind::Vector }
                    }
                    axis if Some(bit) == copied => Tile { size: copies, ..Tile::single(axis) },
                    axis => Tile::single(axis),
                };
                let style = match vector {
                    Some(_) => Style::Loops { kind: LaneKind::Copies, partials },
                    None => Style::Loops { kind: LaneKind::Vector, partials: vectors * lanes },
                };
                let sweep = Sweep {
                    tiles: order.iter().map(tile).collect(),
                    share: None,
                    cycles: cycles * repeats + traffic,
                };
                tilings.push(Tiling { sweep: self.share(sweep, &nest.ordered, scope), style });
            }
        }
        tilings
    }

    /// The positions of the axes, outermost first. The vector axis goes last, unless what is read
    /// along it would then be fetched from further away for each tile of copies.
    fn loop_order(
        &self,
        nest: &Nest,
        dependences: &[Dependence],
        vector: Option<usize>,
        copied: Option<usize>,
    ) -> Vec<usize> {
        let mut order: Vec<usize> = (0..nest.axes.len()).collect();
        let (Some(vector), Some(copied)) = (vector, copied) else { return order };
        let reread_along = |bit: usize| -> usize {
            let reads = nest.terms.iter().zip(dependences).filter(|(term, dependence)| {
                matches!(term.kind, TermKind::Read(..)) && dependence.axes & (1 << bit) == 0
            });
            let other = nest.axes[vector + copied - bit].extent;
            let bytes = reads.filter_map(|(term, d)| {
                Some(points(&nest.loops[d.inside?]) * other * term.dtype.size())
            });
            bytes.sum()
        };
        let (columns, rows) = (reread_along(copied), reread_along(vector));
        if columns + rows > 0 {
            let columns_stay = columns > rows
                && (columns > L2_BYTES / 2 || (columns > L1_BYTES && rows < L1_BYTES));
            order.retain(|&bit| bit != vector && bit != copied);
            order.extend(if columns_stay { [vector, copied] } else { [copied, vector] });
        }
        order
    }

    /// The time to move a nest's data once from the cache that can hold it.
    fn traffic(&self, nest: &Nest) -> f64 {
        let mut touched: Vec<_> = (nest.reads().chain(nest.written()))
            .map(|(buffer, index)| {
                let own = nest.axes.iter().chain(nest.loops.iter().flatten());
                let moving = own.filter(|&&var| index.vars().any(|other| other == var));
                let elements =
                    moving.fold(1usize, |product, var| product.saturating_mul(var.extent));
                (
                    buffer,
                    elements.min(self.memory.elements(buffer)) * self.memory.dtype(buffer).size(),
                )
            })
            .collect();
        touched.sort_unstable();
        touched.dedup();
        let bytes: usize = touched.iter().map(|access| access.1).sum();
        match bytes {
            ..=L1_BYTES => 0.0,
            bytes if bytes <= L2_BYTES => bytes as f64 / 64.0,
            bytes => bytes as f64 / 16.0,
        }
    }

    /// Packs the vectors that a reduction streams through, and those that would be gathered.
    fn pack_reads(&mut self, nest: &mut Nest, dependences: &[Dependence], sweep: &Sweep) {
        let Some(vector) = sweep.vector() else { return };
        let outer: Vec<_> = sweep.tiles.iter().map(|tile| tile.axis).collect();
        let own = [outer.clone(), nest.loops.concat()].concat();
        for (term, dependence) in nest.terms.iter_mut().zip(dependences) {
            let TermKind::Read(buffer, index) = &mut term.kind else { continue };
            let inner = dependence.inside.map_or(&[][..], |over| &nest.loops[over]);
            let gains = match stride(index, vector.axis, |_| true) {
                Stride::Same => false,
                Stride::Unit => {
                    index.vars().any(|var| inner.contains(&var))
                        && index.factor(inner[inner.len() - 1]) != vector.size as i64
                }
                Stride::Scattered => true,
            };
            let is_written = nest.writes.iter().any(|write| write.buffer == *buffer);
            if gains
                && !is_written
                && self.can_pack(*buffer, index, &own, points(&outer) * points(inner))
            {
                self.pack(
                    buffer,
                    index,
                    &Order { outer: &outer, vector: vector.axis, tile: vector.size, inner },
                );
            }
        }
    }
}

/// How many whole tiles cover an extent and their size, then the same for the smaller last one.
fn parts(extent: usize, size: usize) -> [(usize, usize); 2] {
    [(extent / size, size), (usize::from(!extent.is_multiple_of(size)), extent % size)]
}
