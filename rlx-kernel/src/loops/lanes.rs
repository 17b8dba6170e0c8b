//! Lanes outside, time inside: each vector lane runs every step for one independent part of the
//! carries, which stay in registers. Several vectors interleave, to hide the latency of a step.
//!
//!     scan(h: f32[64]; x) { a * h + x }   =>   for j in 64 lanes { scan(h[j]; x[.., j]) { .. } }

use rlx_ir::{Op, Result};
use rlx_opt::Lanes;

use super::lane_tiles::LaneWork;
use super::rows::Window;
use super::streams::streams;
use super::{PlacedScan, title};
use crate::lowering::{Lowering, Scope};
use crate::nest::{TermKind, Var, points};
use crate::pack::{Order, When};
use crate::step::{Region, Step};
use crate::tiling::{Stride, Sweep, stride};

impl Lowering<'_> {
    pub(super) fn in_vector_lanes(
        &mut self,
        placed: PlacedScan<'_>,
        lanes: &Lanes<'_>,
        scope: Scope,
    ) -> Result<Option<Step>> {
        let scan = placed.scan;
        if lanes.all().is_empty() || scan.body.contains(branches) || scan.length == 0 {
            return Ok(None);
        }
        let first_private = self.memory.count();
        let axes: Vec<Var> = lanes.all().iter().map(|lane| self.vars.fresh(lane.extent)).collect();
        let window = |(&lane, &axis): (_, &Var)| Window { lane, first: axis.into(), len: 1 };
        let windows: Vec<Window> = lanes.all().iter().zip(&axes).map(window).collect();
        let mut body = self.tile_steps(placed, lanes, &windows, true, Scope::Lane)?;
        let private = first_private..self.memory.count();

        let tile =
            lanes.tile(&windows.iter().map(|window| (window.lane, 1)).collect::<Vec<_>>())?;
        let lane =
            LaneWork { scan: &tile, body: &body, streams: streams(&body, &private), axes: &axes };
        let candidates = self.lane_tilings(&lane, scope);
        let sweep = self.dice.choose(candidates, |sweep| sweep.cycles).expect("there is a lane");
        self.pack_lane_constants(&mut body, &sweep);
        let tile = sweep.describe().unwrap_or_else(|| "1".into());
        let label =
            format!("{}, {tile} of {} lanes at a time", title("scan", placed.name), points(&axes));
        Ok(Some(Step::Region(Box::new(Region { label, sweep, body, last: None, private }))))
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
                        == Some(When::Early)
                {
                    self.pack(buffer, index, &order, When::Early);
                }
            }
        }
    }
}

/// Whether an op is control flow that could differ from lane to lane.
fn branches(op: &Op) -> bool {
    matches!(op, Op::While(_) | Op::If(_))
}
