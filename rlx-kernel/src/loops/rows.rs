//! Rows outside, time inside: each thread runs every step for some rows of the carries.
//!
//!     scan(h: f32[32,128]) { .. }   =>   for tile in 0..2 { scan(h[16 * tile..][..16]) { .. } }

use rlx_ir::{Result, Scan, Value};
use rlx_opt::{Lane, Lanes};

use super::streams::streams;
use super::{PlacedScan, title};
use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::nest::Affine;
use crate::step::{Region, Step, cycles};
use crate::tiling::Sweep;

/// A tile's largest value should leave room in the first-level cache for its others.
const TILE_BYTES: usize = 24 << 10;
/// With fewer rows than this, a product rereads its weights too often to gain from a small tile.
const MIN_ROWS: usize = 24;

/// A range of one lane.
pub(super) struct Window {
    pub lane: Lane,
    pub first: Affine,
    pub len: usize,
}

impl Lowering<'_> {
    pub(super) fn in_rows(
        &mut self,
        placed: PlacedScan<'_>,
        lanes: &Lanes<'_>,
        scope: Scope,
    ) -> Result<Option<Step>> {
        let threads = if scope.is_launches() { self.cpu().threads } else { 1 };
        // An outer lane keeps each tile contiguous, if it divides well enough.
        let divides =
            |lane: &&Lane| lane.extent.is_multiple_of(threads) || lane.extent >= 8 * threads;
        let widest = lanes.all().iter().max_by_key(|lane| lane.extent);
        let Some(&lane) = lanes.all().iter().find(divides).or(widest) else { return Ok(None) };

        let body = &placed.scan.body;
        let computed =
            body.nodes().iter().filter(|node| !node.op.is_view()).flat_map(|node| &node.results);
        let with_lane = computed.filter(|&&value| lanes.axis(value, lane).is_some());
        let row_bytes =
            with_lane.map(|&value| body.ty(value).bytes() / lane.extent).max().unwrap_or(0);
        let most_rows = (TILE_BYTES / row_bytes.max(1)).max(MIN_ROWS);
        let mut rows =
            lane.extent.div_ceil(lane.extent.div_ceil(most_rows).next_multiple_of(threads));
        if row_bytes < 64 {
            // The lane is innermost, so tiles keep to whole cache lines.
            rows = rows.next_multiple_of(if rows > 16 { 16 } else { 1 });
        }
        if rows >= lane.extent {
            return Ok(None);
        }

        let first_private = self.memory.count();
        let axis = self.vars.fresh(lane.extent.div_ceil(rows));
        let window = Window { lane, first: Affine::from(axis) * rows as i64, len: rows };
        let body = self.tile_steps(placed, lanes, &[window], true, Scope::Kernel)?;
        let (len, mut last) = (lane.extent % rows, None);
        if len > 0 {
            let window = Window { lane, first: Affine::constant((lane.extent - len) as i64), len };
            last = Some(self.tile_steps(placed, lanes, &[window], false, Scope::Kernel)?);
        }
        let private = first_private..self.memory.count();
        let sweep = Sweep::pointwise(&[axis], cycles(&body) * axis.extent as f64);
        let sweep = self.share_tiles(sweep, &streams(&body, &private), scope);
        let label =
            format!("{}, {rows} of {} rows at a time", title("scan", placed.name), lane.extent);
        Ok(Some(Step::Region(Box::new(Region { label, sweep, body, last, private }))))
    }

    /// The steps that run a scan within some windows of its lanes.
    ///
    /// A carry that lacks a lane is the same in every tile of it. Equal code gives equal bits, so
    /// all may write it, but a tile with other code must not: it passes false for `writes_shared`.
    pub(super) fn tile_steps(
        &mut self,
        placed: PlacedScan<'_>,
        lanes: &Lanes<'_>,
        windows: &[Window],
        writes_shared: bool,
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let body = &placed.scan.body;
        let scan: Scan =
            lanes.tile(&windows.iter().map(|w| (w.lane, w.len)).collect::<Vec<_>>())?;
        let within = |(value, place): (Value, &Place)| {
            // A per-step value has a leading axis that the body's lacks.
            let leading = place.strides.len() - body.ty(value).rank();
            windows.iter().fold(place.clone(), |place, window| {
                match lanes.axis(value, window.lane) {
                    Some(axis) => place.starting_at(axis + leading, window.first.clone()),
                    None => place,
                }
            })
        };
        let operands: Vec<Place> =
            body.input_values().into_iter().zip(placed.operands).map(within).collect();
        let mut results: Vec<Place> =
            body.output_values().into_iter().zip(placed.results).map(within).collect();
        for (value, place) in body.output_values().into_iter().zip(&mut results) {
            if !writes_shared
                && windows.iter().all(|window| lanes.axis(value, window.lane).is_none())
            {
                *place = self.memory.temporary(body.ty(value));
            }
        }
        self.scan_steps(
            PlacedScan { scan: &scan, operands: &operands, results: &results, ..placed },
            scope,
        )
    }
}
