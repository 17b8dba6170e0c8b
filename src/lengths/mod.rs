//! Runs a model at a new sequence length without compiling: as blocks of a fixed number of steps.
//!
//! Which way a graph runs depends on that graph alone, and never on what is kept or on the clock.
//! So equal calls give equal bits.

mod blocks;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use rlx_ir::{Graph, Op, Value};
use rlx_opt::Timeline;

pub(crate) use blocks::{Blocks, Family};

/// The work of a run, in multiply-adds, beside which compiling for its very length is small. It
/// takes two cores about 150 ms.
const EXACT_WORK: usize = 1 << 34;

/// A model has a family for each batch size, say.
const KEPT_FAMILIES: usize = 16;

/// An axis of one of a graph's inputs.
pub(crate) type InputAxis = (Value, usize);

/// What one model keeps in order to run in blocks.
#[derive(Debug, Default)]
pub(crate) struct Lengths {
    /// The latest first.
    families: Mutex<VecDeque<Arc<Family>>>,
}

impl Lengths {
    /// What runs a graph in blocks, and its length, unless it is better compiled as it is. Time has
    /// to be one of the `open` axes, whose extents may differ from call to call.
    pub fn family(&self, graph: &Graph, open: &[InputAxis]) -> Option<(Arc<Family>, usize)> {
        let length = open_length(graph, open)?;
        let mut families = self.families.lock().unwrap_or_else(PoisonError::into_inner);
        let family = match families.iter().position(|family| family.timeline.fits(graph, length)) {
            Some(position) => families.remove(position)?,
            None => Arc::new(Family::new(Timeline::of(graph, length)?)),
        };
        families.push_front(family.clone());
        families.truncate(KEPT_FAMILIES);

        let timeline = &family.timeline;
        let is_open = open.iter().any(|&(input, axis)| timeline.time_axis(input) == Some(axis));
        let is_short = timeline.work_per_step().saturating_mul(length) <= EXACT_WORK;
        (is_open && is_short).then_some((family, length))
    }
}

/// The one length that is both that of a scan and the extent of an open axis.
fn open_length(graph: &Graph, open: &[InputAxis]) -> Option<usize> {
    let is_open = |length| open.iter().any(|&(input, axis)| graph.shape(input)[axis] == length);
    let mut lengths = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Scan(scan) if is_open(scan.length) => Some(scan.length),
        _ => None,
    });
    lengths.next().filter(|&length| lengths.all(|other| other == length))
}
