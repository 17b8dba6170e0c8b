//! Lists the ways to group a scan's lanes into tiles, and estimates the time of each.

use rlx_ir::{Op, Scan};

use super::streams::Stream;
use crate::element;
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Var, points};
use crate::step::{Step, cycles};
use crate::tiling::{CONFLICT_BYTES, LANE_MOVE, Stride, Sweep, Tile, over_tiles, stride};

const MAX_VECTORS: usize = 8;
/// Bounds the code of one tile, as the cycles of one step.
const MAX_TILE_CYCLES: f64 = 400.0;
/// What it costs a stream to skip the rest of a row of at least so many bytes: first its prefetcher
/// wastes lines, and then it has a new page at every step.
const SKIP_CYCLES: [(usize, f64); 2] = [(128, 4.0), (2048, 10.0)];
/// A store and a load, partly hidden by the arithmetic.
const SPILL_CYCLES: f64 = 1.0;
/// The registers that a formula's temporaries take.
const WORKING_REGISTERS: usize = 6;
/// The share of the shorter of two overlapping costs that a core fails to hide.
const EXPOSED: f64 = 0.4;

/// Of lanes that are [`CONFLICT_BYTES`] apart, so many for each stream fit the first-level cache.
const CONFLICT_FREE_LANES: usize = 4;
/// The others miss at every step.
const MISS_CYCLES: f64 = 8.0;

/// What one lane does.
pub(super) struct LaneWork<'a> {
    /// The scan, cut down to that lane.
    pub scan: &'a Scan,
    pub body: &'a [Step],
    pub streams: Vec<Stream<'a>>,
    /// The variables that say which lane it is.
    pub axes: &'a [Var],
}

/// How lanes are grouped: `along` in vectors of `lanes`, and perhaps `copied` in copies.
#[derive(Clone, Copy)]
struct Layout {
    along: Var,
    /// 1 where gathering would cost more than vectors gain.
    lanes: usize,
    copied: Option<Var>,
}

/// What the streams cost over the whole loop, beyond their plain loads and stores.
#[derive(Default)]
struct StreamCycles {
    /// For each vector.
    gathers: PerCopy,
    /// For each lane that finds no room in the cache.
    misses: PerCopy,
    /// For each tile.
    skips: PerCopy,
}

/// Cycles that a tile pays once, and cycles that it pays for each copy.
#[derive(Default)]
struct PerCopy([f64; 2]);

impl PerCopy {
    fn at(&self, copies: usize) -> f64 {
        self.0[0] + self.0[1] * copies as f64
    }
}

impl Lowering<'_> {
    pub(super) fn lane_tilings(&self, work: &LaneWork<'_>, scope: Scope) -> Vec<Sweep> {
        let terms = work.body.iter().flat_map(Step::nests).flat_map(|nest| &nest.terms);
        let lanes =
            self.cpu().vector_bytes / terms.map(|term| term.dtype.size()).fold(4, usize::max);
        let mut layouts = Vec::new();
        for &along in work.axes.iter().rev() {
            let others = work.axes.iter().copied().filter(|&axis| axis != along).map(Some);
            layouts.extend([None].into_iter().chain(others).map(|copied| Layout {
                along,
                lanes,
                copied,
            }));
            layouts.push(Layout { along, lanes: 1, copied: None });
        }
        let sweeps = layouts.into_iter().flat_map(|layout| self.tile_sizes(work, layout));
        sweeps.map(|sweep| self.share_tiles(sweep, &work.streams, scope)).collect()
    }

    fn tile_sizes(&self, work: &LaneWork<'_>, layout: Layout) -> Vec<Sweep> {
        let Layout { along, lanes, copied } = layout;
        let (scan, steps) = (work.scan, innermost_steps(work.scan) as f64);
        let carries = scan.inputs(&scan.body.input_values()).carries;
        let carried: usize = carries.iter().map(|&carry| scan.body.ty(carry).elements()).sum();
        // These are for one vector, over the whole loop.
        let (issue, latency) = (cycles(work.body), latency(scan) * scan.length as f64);
        let memory = self.stream_cycles(work, layout);
        let (columns, rows) = (along.extent.div_ceil(lanes), copied.map_or(1, |axis| axis.extent));

        let tile_cycles = |vectors: usize, copies: usize| {
            // Each carry comes with about as many constants again.
            let wanted = 2 * carried * vectors * copies + WORKING_REGISTERS;
            let spills =
                wanted.saturating_sub(self.cpu().vector_registers) as f64 * SPILL_CYCLES * steps;
            let evicted = (vectors * lanes).min(along.extent).saturating_sub(CONFLICT_FREE_LANES);
            let moves = memory.gathers.at(copies) * vectors as f64
                + memory.misses.at(copies) * evicted as f64;
            let is_whole_row = vectors == columns && work.axes.len() == 1;
            let skips = if is_whole_row { 0.0 } else { memory.skips.at(copies) };
            overlap(overlap(issue * (vectors * copies) as f64 + moves + spills, skips), latency)
        };
        let sweep = |(vectors, copies): (usize, usize)| {
            let others: Vec<Var> =
                work.axes.iter().copied().filter(|&axis| axis != along).collect();
            let planes = (points(&others) / rows) as f64;
            let mut sweep = Sweep::pointwise(
                &others,
                over_tiles([columns, rows], [vectors, copies], tile_cycles) * planes,
            );
            if let Some(tile) = sweep.tiles.iter_mut().find(|tile| Some(tile.axis) == copied) {
                tile.size = copies;
            }
            let kind = if lanes == 1 { LaneKind::Copies } else { LaneKind::Vector };
            sweep.tiles.push(Tile { axis: along, size: vectors * lanes, kind });
            sweep
        };
        let most = ((MAX_TILE_CYCLES * steps / issue) as usize).clamp(1, MAX_VECTORS);
        let sizes = (1..=columns.min(most)).flat_map(|vectors| {
            let copies = if copied.is_some() { 2..=rows.min(most / vectors) } else { 1..=1 };
            copies.map(move |copies| (vectors, copies))
        });
        sizes.map(sweep).collect()
    }

    fn stream_cycles(&self, work: &LaneWork<'_>, layout: Layout) -> StreamCycles {
        let mut cycles = StreamCycles::default();
        for stream in &work.streams {
            let (index, size) = (stream.index, self.memory.dtype(stream.buffer).size());
            if self.can_pack(stream.buffer, index, &[work.axes, &stream.own].concat(), 0).is_some()
            {
                continue;
            }
            let class = usize::from(layout.copied.is_some_and(|axis| index.factor(axis) != 0));
            if layout.lanes > 1 && stride(index, layout.along, |_| true) == Stride::Scattered {
                cycles.gathers.0[class] += stream.elements * LANE_MOVE * layout.lanes as f64;
            }
            let apart = index.factor(layout.along).unsigned_abs() as usize * size;
            if apart > 0 && apart.is_multiple_of(CONFLICT_BYTES) {
                cycles.misses.0[class] += stream.elements * MISS_CYCLES;
            }
            let leap = stream.leap(work.axes).unwrap_or(0) * size;
            let run =
                stream.own.iter().find(|&&var| index.factor(var) == 1).map_or(1, |var| var.extent);
            let skip = SKIP_CYCLES.iter().rfind(|skip| leap >= skip.0).map_or(0.0, |skip| skip.1);
            cycles.skips.0[class] += stream.elements / run as f64 * skip;
        }
        cycles
    }
}

fn overlap(a: f64, b: f64) -> f64 {
    a.max(b) + EXPOSED * a.min(b)
}

/// How many steps a scan takes in all, counting those of the scans within it.
fn innermost_steps(scan: &Scan) -> usize {
    let inner = scan
        .body
        .nodes()
        .iter()
        .map(|node| if let Op::Scan(inner) = &node.op { innermost_steps(inner) } else { 0 });
    scan.length.saturating_mul(inner.fold(0, usize::saturating_add).max(1))
}

/// The cycles from a scan's carries to their next values, with no limit on what runs at once.
fn latency(scan: &Scan) -> f64 {
    const PER_INSTRUCTION: f64 = 2.8;
    let body = &scan.body;
    let mut ready: Vec<Option<f64>> = vec![None; body.value_count()];
    scan.inputs(&body.input_values())
        .carries
        .iter()
        .for_each(|carry| ready[carry.index()] = Some(0.0));
    for node in body.nodes() {
        let own = match &node.op {
            op if op.is_elementwise() => {
                element::cost(op, body.ty(node.operands[0]).dtype) as f64 * PER_INSTRUCTION
            }
            Op::Reduce { .. } | Op::Dot { .. } => 4.0 * PER_INSTRUCTION,
            Op::Scan(inner) => inner.length as f64 * latency(inner),
            _ => 0.0,
        };
        let start = node.operands.iter().filter_map(|x| ready[x.index()]).reduce(f64::max);
        node.results
            .iter()
            .for_each(|result| ready[result.index()] = start.map(|start| start + own));
    }
    let next = scan.outputs(&body.output_values()).carries;
    next.iter().filter_map(|carry| ready[carry.index()]).fold(1.0, f64::max)
}
