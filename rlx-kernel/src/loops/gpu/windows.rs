//! Gives each thread or team of a kernel one index of each of a scan's lanes.

use std::cmp::Reverse;

use rlx_opt::{Lane, Lanes};

use super::PlacedScan;
use crate::loops::rows::Window;
use crate::lowering::Lowering;
use crate::nest::{Affine, Var};
use crate::tiling::SECTOR_BYTES;

impl Lowering<'_> {
    /// The variables that number the threads, outermost first, and the index of each lane.
    ///
    /// Lanes that no value has together belong to unrelated carries. They share a variable, and the
    /// shorter wraps around, since otherwise each would repeat its work for every index of the other.
    pub(super) fn deal_lanes(
        &mut self,
        placed: PlacedScan<'_>,
        lanes: &Lanes<'_>,
    ) -> (Vec<Var>, Vec<Window>) {
        let body = &placed.scan.body;
        let meet = |a: Lane, b: Lane| {
            body.values()
                .any(|value| lanes.axis(value, a).is_some() && lanes.axis(value, b).is_some())
        };
        let mut groups: Vec<Vec<Lane>> = Vec::new();
        for &lane in lanes.all() {
            let apart =
                groups.iter_mut().filter(|group| group.iter().all(|&other| !meet(lane, other)));
            match apart.max_by_key(|group| extent(group)) {
                Some(group) => group.push(lane),
                None => groups.push(vec![lane]),
            }
        }
        groups.sort_by_cached_key(|group| {
            Reverse(group.iter().map(|&lane| traffic(placed, lanes, lane)).sum::<usize>())
        });
        let (mut axes, mut windows) = (Vec::new(), Vec::new());
        for group in groups {
            let axis = self.vars.fresh(extent(&group));
            let first = |lane: Lane| Affine::from(axis).remainder(lane.extent as i64);
            windows.extend(group.into_iter().map(|lane| Window {
                lane,
                first: first(lane),
                len: 1,
            }));
            axes.push(axis);
        }
        (axes, windows)
    }
}

fn extent(group: &[Lane]) -> usize {
    group.iter().map(|lane| lane.extent).max().unwrap_or(1)
}

/// The bytes that each thread adds to a step's traffic, if neighbouring threads differ in this lane.
fn traffic(placed: PlacedScan<'_>, lanes: &Lanes<'_>, lane: Lane) -> usize {
    let (scan, body) = (placed.scan, &placed.scan.body);
    let values =
        [scan.inputs(&body.input_values()).per_step, scan.outputs(&body.output_values()).per_step];
    let places = [scan.inputs(placed.operands).per_step, scan.outputs(placed.results).per_step];
    let streams = values.concat().into_iter().zip(places.concat()).filter_map(|(value, place)| {
        let stride = place.strides[1 + lanes.axis(value, lane)?].unsigned_abs() as usize;
        Some((stride * body.ty(value).dtype.size()).min(SECTOR_BYTES))
    });
    streams.sum()
}
