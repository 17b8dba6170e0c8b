//! Lists the tilings of a nest for a CPU, and takes the cheapest.

use super::prefetch::next_panel;
use super::profile::{Along, L1_BYTES, Layout, Profile, Shape, Stride, stride};
use super::words::word_part;
use super::{Style, Sweep, Tile, Tiling, over_tiles};
use crate::element::WORD_BYTES;
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::memory::Memory;
use crate::nest::{Dependence, Nest, Prefetch, TermKind, points};
use crate::pack::{Order, When};

/// Bounds the code of an unrolled nest.
const MAX_UNROLLED_CYCLES: f64 = 350.0;
/// Enough independent sums for two multiply-add units of latency 4, even with one row.
const MAX_VECTORS: usize = 8;
/// Two vectors by this many rows fill 32 registers, with their operands.
const MAX_COPIES: usize = 12;
/// The second-level cache of a Zen 4, a Zen 5 or a Skylake server core.
const L2_BYTES: usize = 1 << 20;

impl Lowering<'_> {
    /// Also gives the nests that pack what this one reads, and so must run before it.
    pub(super) fn tile_for_cpu(&mut self, nest: &mut Nest, scope: Scope) -> (Tiling, Vec<Nest>) {
        let dependences = nest.dependences();
        let mut families = vec![self.scalar_tilings(nest, &dependences, scope)];
        if scope != Scope::Lane {
            let tilings = |layout| self.vector_tilings(nest, &dependences, layout, scope);
            families.extend(layouts(nest, &dependences, &self.memory).into_iter().map(tilings));
        }
        let cheapest = |tilings| self.dice.choose(tilings, |tiling: &Tiling| tiling.sweep.cycles);
        let best: Vec<Tiling> = families.into_iter().filter_map(cheapest).collect();
        let tiling = cheapest(best).expect("scalar loops are always legal");
        let packs = self.pack_reads(nest, &dependences, &tiling.sweep);
        (tiling, packs)
    }

    fn scalar_tilings(&self, nest: &Nest, dependences: &[Dependence], scope: Scope) -> Vec<Tiling> {
        let profile = Profile::new(self, nest, dependences, Layout::plain(Along::Nothing, None));
        let (one, all) = (Shape { vectors: 1, copies: 1 }, points(&nest.axes) as f64);
        let partials = if scope == Scope::Lane { 1 } else { profile.partials(one) };
        let sweep =
            Sweep::pointwise(&nest.axes, profile.cycles(one, partials) * all + self.traffic(nest));
        let style = Style::Loops { kind: LaneKind::Copies, partials };
        let mut tilings = vec![Tiling { sweep: self.share(sweep, &nest.ordered, scope), style }];
        let cycles = profile.unrolled_cycles(scope == Scope::Lane);
        if cycles <= MAX_UNROLLED_CYCLES {
            let sweep = Sweep::pointwise(&nest.axes, cycles);
            tilings.push(Tiling { sweep, style: Style::Unrolled });
        }
        tilings
    }

    fn vector_tilings(
        &self,
        nest: &Nest,
        dependences: &[Dependence],
        layout: Layout,
        scope: Scope,
    ) -> Vec<Tiling> {
        let Layout { along, copied, .. } = layout;
        let profile = Profile::new(self, nest, dependences, layout);
        let (lanes, traffic) = (profile.lanes, self.traffic(nest));
        let vector = if let Along::Axis(bit) = along { Some(bit) } else { None };
        let extent = |bit: Option<usize>| bit.map_or(1, |bit| nest.axes[bit].extent);
        let (columns, rows) = (extent(vector).div_ceil(lanes), extent(copied));
        let repeats = (points(&nest.axes) / extent(vector) / rows) as f64;
        let order = self.loop_order(nest, dependences, vector, copied);

        let all_copies = match profile.joint_copies {
            Some(copies) => copies..=copies,
            None if layout.is_joint => return Vec::new(),
            None if copied.is_some() => 2..=rows.min(MAX_COPIES),
            None => 1..=1,
        };

        let mut tilings = Vec::new();
        for vectors in 1..=if vector.is_some() { columns.min(MAX_VECTORS) } else { 4 } {
            for copies in all_copies.clone() {
                let shape = Shape { vectors, copies };
                if !profile.fits(shape, self.cpu().vector_registers) {
                    break;
                }
                let partials = profile.partials(shape);
                let across = if vector.is_some() { columns } else { vectors };
                let cycles = over_tiles([across, rows], [vectors, copies], |vectors, copies| {
                    profile.cycles(Shape { vectors, copies }, partials)
                });
                let tile = |&bit: &usize| match nest.axes[bit] {
                    axis if Some(bit) == vector => {
                        Tile { axis, size: vectors * lanes, kind: LaneKind::Vector }
                    }
                    axis if Some(bit) == copied => Tile { size: copies, ..Tile::single(axis) },
                    axis => Tile::single(axis),
                };
                let style = match (layout.word_part, vector) {
                    (Some(part), Some(_)) => Style::Words(part),
                    (Some(part), None) => Style::ReducedWords {
                        part,
                        lanes: vectors * lanes * part.size() / WORD_BYTES,
                    },
                    (_, Some(_)) => Style::Loops { kind: LaneKind::Copies, partials },
                    _ => Style::Loops { kind: LaneKind::Vector, partials: vectors * lanes },
                };
                let sweep = Sweep {
                    tiles: order.iter().map(tile).collect(),
                    share: None,
                    cycles: cycles * repeats + traffic,
                    effort: Default::default(),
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
                Some(points(&nest.loops[d.inside?]).saturating_mul(other * term.dtype.size()))
            });
            bytes.fold(0, usize::saturating_add)
        };
        let (columns, rows) = (reread_along(copied), reread_along(vector));
        if columns > L2_BYTES / 2 || (columns > L1_BYTES && rows < L1_BYTES) {
            let moves_columns = |bit: &usize| {
                let reads = nest.terms.iter().zip(dependences).filter(|(term, dependence)| {
                    matches!(term.kind, TermKind::Read(..)) && dependence.inside.is_some()
                });
                let mut columns = reads.filter(|(_, read)| read.axes & (1 << copied) == 0);
                *bit != copied && columns.any(|(_, read)| read.axes & (1 << bit) != 0)
            };
            order.sort_by_key(|bit| (*bit == copied, !moves_columns(bit), *bit == vector));
        } else if columns.max(rows) > 0 {
            order.sort_by_key(|&bit| (bit == vector, bit == copied));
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
    fn pack_reads(
        &mut self,
        nest: &mut Nest,
        dependences: &[Dependence],
        sweep: &Sweep,
    ) -> Vec<Nest> {
        let Some(vector) = sweep.vector() else { return Vec::new() };
        let outer: Vec<_> = sweep.tiles.iter().map(|tile| tile.axis).collect();
        let (own, mut packs) = ([outer.clone(), nest.loops.concat()].concat(), Vec::new());
        for (term, dependence) in nest.terms.iter_mut().zip(dependences) {
            let TermKind::Read(buffer, index) = &mut term.kind else { continue };
            let inner = dependence.inside.map_or(&[][..], |over| &nest.loops[over]);
            let Some(when) =
                self.can_pack(*buffer, index, &own, points(&outer).saturating_mul(points(inner)))
            else {
                continue;
            };
            let gains = match (stride(index, vector.axis, |_| true), inner.last()) {
                (Stride::Same, _) | (Stride::Unit, None) => false,
                (Stride::Unit, Some(&step)) => {
                    let step = index.factor(step).unsigned_abs() as usize;
                    let is_spread = step * points(inner) * term.dtype.size() > L1_BYTES
                        && step > 2 * vector.size;
                    step != vector.size && (when == When::Early || is_spread)
                }
                (Stride::Scattered, _) => true,
            };
            let is_word = term.dtype != self.memory.dtype(*buffer);
            if gains && !is_word && nest.writes.iter().all(|write| write.buffer != *buffer) {
                let order = Order { outer: &outer, vector: vector.axis, tile: vector.size, inner };
                let is_cold = self.invariants.is_none() && self.memory.literal(*buffer).is_some();
                packs.extend(self.pack(buffer, index, &order, when));
                if let Some(over) = dependence.inside.filter(|_| is_cold) {
                    let ahead = next_panel(index, sweep, inner, term.dtype.size());
                    let buffer = *buffer;
                    nest.prefetches.extend(ahead.map(|index| Prefetch { over, buffer, index }));
                }
            }
        }
        packs
    }
}

/// Each choice of what fills the vectors, and of the axis that has copies.
fn layouts(nest: &Nest, dependences: &[Dependence], memory: &Memory) -> Vec<Layout> {
    let free = || (0..nest.axes.len()).rev().filter(|&bit| !nest.ordered.contains(&nest.axes[bit]));
    let reduces = nest.terms.iter().any(|term| term.kind.is_reduction());
    let mut all = Vec::new();
    for along in free().map(Along::Axis).chain(reduces.then_some(Along::Reductions)) {
        let plain = Layout::plain(along, None);
        all.push(plain);
        if let word_part @ Some(_) = word_part(nest, dependences, along, memory) {
            all.push(Layout { word_part, ..plain });
        }
        for bit in free().filter(|&bit| along != Along::Axis(bit)) {
            let copied = Layout::plain(along, Some(bit));
            all.push(copied);
            if nest.indices().any(|index| index.factor(nest.axes[bit]) == 1) {
                all.push(Layout { is_joint: true, ..copied });
            }
        }
    }
    all
}
