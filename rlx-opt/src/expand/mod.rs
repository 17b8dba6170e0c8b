//! Rewrites that turn an op into simpler ones, so that no scheduler needs code for it.

mod backward;
mod cumulative;
mod long_reductions;
mod ordering;
mod padding;
mod sort;

pub(crate) use backward::{in_other_order, record_checkpoints};
pub use long_reductions::block_reductions;
pub use ordering::sort_by_function;
pub use padding::pad_in_place;
use rlx_ir::{Graph, Op, Result};

use crate::Room;
use crate::rewrite::everywhere;

/// Turns each `ScanBackward` into scans.
pub fn expand_backward_sweeps(graph: &Graph, room: Room) -> Result<Graph> {
    everywhere(graph, &mut |site, out| match site.op {
        Op::ScanBackward(sweep) => backward::as_scans(sweep, site.operands, room, out).map(Some),
        _ => Ok(None),
    })
}

/// Turns each `Cumulative` and each `Sort` into a scan.
pub(crate) fn expand_sequential_ops(graph: &Graph, room: Room) -> Result<Graph> {
    everywhere(graph, &mut |site, out| match *site.op {
        Op::Cumulative { op, axis, direction } => {
            let running = cumulative::Running { op, direction, room };
            Ok(Some(vec![running.along(axis, site.operands[0], out)?]))
        }
        Op::Sort { axis, descending } => {
            sort::as_scan(axis, descending, site.operands, out).map(Some)
        }
        _ => Ok(None),
    })
}
