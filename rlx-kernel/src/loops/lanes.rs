//! Lanes outside, time inside: each vector lane runs every step for one independent part of the
//! carries, which stay in registers. Several vectors interleave, to hide the latency of a step.
//!
//!     scan(h: f32[64]; x) { a * h + x }   =>   for j in 64 lanes { scan(h[j]; x[.., j]) { .. } }

use rlx_ir::{Graph, Op, Result, Scan};
use rlx_opt::Lanes;

use super::rows::Window;
use super::{PlacedScan, title};
use crate::element;
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::nest::{TermKind, Var, points};
use crate::pack::Order;
use crate::step::{Region, Step, cycles};
use crate::tiling::{Stride, Sweep, Tile, stride};

const MAX_VECTORS: usize = 8;
/// Bounds the code of one tile, as the cycles of one step.
const MAX_TILE_CYCLES: f64 = 1200.0;
/// Moving one lane between memory and a vector.
const LANE_MOVE_CYCLES: f64 = 1.5;
/// Streaming one vector from the last-level cache.
const STREAM_CYCLES: f64 = 3.0;
/// What it costs a prefetcher each time that a stream skips the rest of a row.
const SKIP_CYCLES: f64 = 12.0;

impl Lowering<'_> {
    pub(super) fn in_vector_lanes(
        &mut self,
        placed: PlacedScan<'_>,
        lanes: &Lanes<'_>,
        scope: Scope,
    ) -> Result<Option<Step>> {
        let scan = placed.scan;
        if lanes.all().is_empty() || branches(&scan.body) || scan.length == 0 {
            return Ok(None);
        }
        let first_private = self.memory.count();
        let axes: Vec<Var> = lanes.all().iter().map(|lane| self.vars.fresh(lane.extent)).collect();
        let window = |(&lane, &axis): (_, &Var)| Window { lane, first: axis.into(), len: 1 };
        let windows: Vec<Window> = lanes.all().iter().zip(&axes).map(window).collect();
        let mut body = self.tile_steps(placed, lanes, &windows, true, Scope::Lane)?;
        let private = first_private..self.memory.count();

        let candidates =
            axes.iter().rev().flat_map(|&axis| self.lane_tilings(scan, &body, &axes, axis, scope));
        let sweep = self.dice.choose(candidates, |sweep| sweep.cycles).expect("there is a lane");
        self.pack_lane_constants(&mut body, &sweep);
        let tile = sweep.describe().unwrap_or_default();
        let label =
            format!("{}, {tile} of {} lanes at a time", title("scan", placed.name), points(&axes));
        Ok(Some(Step::Region(Box::new(Region { label, sweep, body, last: None, private }))))
    }

    /// The ways to put `vector` in the lanes of vectors, and to loop over the other axes.
    fn lane_tilings(
        &self,
        scan: &Scan,
        body: &[Step],
        axes: &[Var],
        vector: Var,
        scope: Scope,
    ) -> Vec<Sweep> {
        let repeated = body.iter().filter(|step| matches!(step, Step::Repeat { .. }));
        let nests: Vec<_> = repeated.flat_map(Step::nests).collect();
        let terms = nests.iter().flat_map(|nest| &nest.terms);
        let widest = terms.map(|term| term.dtype.size()).fold(4, usize::max);
        let lanes = self.cpu().vector_bytes / widest;

        // The cycles of one step of one vector, and the number of streams that it reads and writes.
        let (mut issue, mut streams) = (cycles(body) / scan.length as f64, 0.0);
        for nest in &nests {
            let own = [axes, &nest.axes, &nest.loops.concat()].concat();
            for (buffer, index) in nest.reads().chain(nest.written()) {
                let moving: Vec<Var> =
                    index.vars().filter(|var| own[axes.len()..].contains(var)).collect();
                let count = points(&moving) as f64;
                match stride(index, vector, |_| true) {
                    _ if self.can_pack(buffer, index, &own, 0) => {}
                    Stride::Same => {}
                    Stride::Unit => streams += count,
                    Stride::Scattered => issue += count * LANE_MOVE_CYCLES * lanes as f64,
                }
            }
        }
        let carries = scan.inputs(&scan.body.input_values()).carries;
        let carried: usize = carries
            .iter()
            .map(|&carry| scan.body.ty(carry).elements().div_ceil(points(axes)))
            .sum();
        let latency = latency(scan);

        let all_vectors = vector.extent.div_ceil(lanes);
        let sizes = (1..=all_vectors.min(MAX_VECTORS))
            .filter(|&n| n == 1 || n as f64 * issue <= MAX_TILE_CYCLES);
        let sweep = |vectors: usize| {
            // Each carry comes with about as many constants and temporaries again.
            let spilled =
                (2 * carried * vectors).saturating_sub(self.cpu().vector_registers - 6) as f64;
            let skips = if vectors < all_vectors { SKIP_CYCLES * streams } else { 0.0 };
            let step = |vectors: usize| {
                let busy = issue * vectors as f64 + 0.3 * spilled;
                busy.max(latency).max(STREAM_CYCLES * streams * vectors as f64 + skips)
                    + 0.2 * latency
            };
            let rest = all_vectors % vectors;
            let row = (all_vectors / vectors) as f64 * step(vectors)
                + if rest > 0 { step(rest) } else { 0.0 };
            let others: Vec<Var> = axes.iter().copied().filter(|&axis| axis != vector).collect();
            let mut sweep =
                Sweep::pointwise(&others, row * (points(&others) as f64) * scan.length as f64);
            sweep.tiles.push(Tile { axis: vector, size: vectors * lanes, kind: LaneKind::Vector });
            self.share(sweep, &[], scope)
        };
        sizes.map(sweep).collect()
    }

    /// Packs the constants that the lanes would otherwise gather.
    fn pack_lane_constants(&mut self, body: &mut [Step], sweep: &Sweep) {
        let Some(vector) = sweep.vector() else { return };
        let outer: Vec<Var> = sweep.tiles.iter().map(|tile| tile.axis).collect();
        let repeated = body.iter_mut().filter(|step| matches!(step, Step::Repeat { .. }));
        for nest in repeated.flat_map(Step::nests_mut) {
            let inner = [nest.axes.clone(), nest.loops.concat()].concat();
            let order =
                Order { outer: &outer, vector: vector.axis, tile: vector.size, inner: &inner };
            for term in &mut nest.terms {
                if let TermKind::Read(buffer, index) = &mut term.kind
                    && stride(index, vector.axis, |_| true) == Stride::Scattered
                    && self.can_pack(*buffer, index, &[&outer[..], &inner].concat(), 0)
                {
                    self.pack(buffer, index, &order);
                }
            }
        }
    }
}

/// Whether a graph has control flow that could differ from lane to lane.
fn branches(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::While(_) | Op::If(_) => true,
        Op::Scan(scan) => branches(&scan.body),
        _ => false,
    })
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
