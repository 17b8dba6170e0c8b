//! Cuts a graph that walks a sequence into passes, whose graphs do not depend on its length.
//!
//!     ys = scan(h; x[1000]); zs = reverse scan(g; ys); sum(zs) / 1000
//!         =>   for each block:             ys[16], h = scan(h; x[16])
//!              for each block, last first: zs, g = reverse scan(g; ys[16]); s += sum(zs); s / n
//!
//! The last block may be partly filled. Its spare steps run, and change no carry.

mod axes;
mod block;
mod likeness;
mod order;
mod steps;
mod work;

use axes::Axes;
use order::Order;
use rlx_ir::{Direction, Graph, Op, Result, Value};
pub use steps::{Causal, Steps};

use crate::rewrite::may_diverge;

/// How time runs through a graph, and the order in which its nodes can follow it.
#[derive(Debug)]
pub struct Timeline {
    axes: Axes,
    order: Order,
    work_per_step: usize,
}

impl Timeline {
    /// Takes the steps of every scan of this length to be time, unless it is nested in another op.
    ///
    /// Gives nothing if there is no such scan, or if steps meet in any other way than in a carry, a
    /// reduction or a pick of single steps. A length below 2 is refused too, since its axis cannot
    /// be told from others.
    pub fn of(graph: &Graph, length: usize) -> Option<Timeline> {
        let ops = graph.nodes().iter().map(|node| &node.op);
        let scans: Vec<_> =
            ops.filter(|op| matches!(op, Op::Scan(s) if s.length == length)).collect();
        // The spare steps of a block must not be able to fail or hang.
        if length < 2 || scans.is_empty() || scans.into_iter().any(may_diverge) {
            return None;
        }
        let axes = Axes::follow(graph, length).ok()?;
        let work_per_step = work::per_step(&axes);
        Some(Timeline { order: Order::choose(&axes, work_per_step)?, axes, work_per_step })
    }

    /// Whether another graph, at its own length, has this very timeline. The passes then serve it.
    pub fn fits(&self, graph: &Graph, length: usize) -> bool {
        likeness::differs_only_by_length(&self.axes, &self.order, graph, length)
    }

    /// The axis of a value that holds time.
    pub fn time_axis(&self, value: Value) -> Option<usize> {
        self.axes.time(value).map(|time| time.axis)
    }

    /// An estimate for one step through all passes, in multiply-adds of a product.
    pub fn work_per_step(&self) -> usize {
        self.work_per_step
    }

    /// The passes for blocks of this many steps, in the order in which they run.
    ///
    /// Only their graphs depend on `steps`, so a pass may go on with a block of another size.
    pub fn passes(&self, steps: usize) -> Result<Vec<Pass>> {
        block::passes(&self.axes, &self.order, steps)
    }
}

/// One walk along the sequences. Each [`Value`] in it is one of the graph that was cut.
#[derive(Clone, Debug)]
pub struct Pass {
    /// Computes one block.
    pub graph: Graph,
    /// The order of the blocks. Without one, the pass has no steps, and its graph runs once.
    pub direction: Option<Direction>,
    /// What each input of the graph is.
    pub inputs: Vec<PassInput>,
    /// What each output of the graph is.
    pub outputs: Vec<PassOutput>,
}

/// What the graph of a pass is given.
#[derive(Clone, Copy, Debug)]
pub enum PassInput {
    /// An i64: the lowest index in the block.
    Start,
    /// A bool: whether no block of this pass has run before.
    IsFirst,
    /// A bool for each step of the block: whether the sequence reaches that far.
    IsActive,
    /// An i64: the highest index in the sequence.
    LastIndex,
    /// An i64: the start along this axis of the `Slice` that defines this value.
    SliceStart(Value, usize),
    /// An input or a constant of the whole graph, or an output of an earlier pass.
    Whole(Value),
    /// The block's steps of such a value. Spare steps may hold anything.
    Steps(Value, Layout),
    /// What the block before gave as the output at this position. The first may get anything.
    Carry(usize),
}

/// What the graph of a pass gives.
#[derive(Clone, Copy, Debug)]
pub enum PassOutput {
    /// A value, which is right once the last block has run.
    Whole(Value),
    /// The block's steps of a value.
    Steps(Value, Layout),
    /// State for the next block.
    Carry,
}

/// Where the steps of a sequence are: its bytes have the shape `[rows, steps, step_bytes]`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The number of elements of the axes before time.
    pub rows: usize,
    /// The bytes of the axes after time.
    pub step_bytes: usize,
}
