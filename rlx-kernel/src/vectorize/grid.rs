//! The regions that enclose a statement, and the positions in them at which copies are made.

use std::cmp::Reverse;

use super::shape::{Shape, VECTOR_AXIS};

/// One region.
#[derive(Clone, Copy)]
struct Axis {
    count: usize,
    /// The lanes that one copy covers.
    step: usize,
}

/// The open regions, by axis. The vector's axis is always there, with one lane if it is not open.
pub struct Grid {
    axes: Vec<Axis>,
    has_vectors: bool,
}

/// A lane of each open region. A vector is named by its first lane.
#[derive(Clone)]
pub struct Position {
    lanes: Vec<usize>,
}

impl Position {
    pub fn lane(&self, axis: usize) -> usize {
        self.lanes[axis]
    }

    /// The same position, in another lane of the vector region.
    pub fn with_vector_lane(&self, lane: usize) -> Position {
        self.with_lane(VECTOR_AXIS, lane)
    }

    /// The same position, in another lane of any region.
    pub fn with_lane(&self, axis: usize, lane: usize) -> Position {
        let mut moved = self.clone();
        moved.lanes[axis] = lane;
        moved
    }

    /// Whether this is the first of the positions that share one copy of a value of this shape.
    pub fn is_first_for(&self, shape: Shape) -> bool {
        self.lanes.iter().enumerate().all(|(axis, &lane)| lane == 0 || shape.has(axis))
    }
}

const CLOSED: Axis = Axis { count: 1, step: 1 };

impl Grid {
    pub fn new(has_vectors: bool) -> Grid {
        Grid { axes: vec![CLOSED], has_vectors }
    }

    pub fn open(&mut self, axis: usize, count: usize, step: usize) {
        if axis != VECTOR_AXIS {
            self.axes.push(CLOSED);
        }
        self.axes[axis] = Axis { count, step };
    }

    pub fn close(&mut self, axis: usize) {
        match axis {
            VECTOR_AXIS => self.axes[axis] = CLOSED,
            _ => self.axes.truncate(axis),
        }
    }

    pub fn origin(&self) -> Position {
        Position { lanes: vec![0; self.axes.len()] }
    }

    /// The lanes in each vector.
    pub fn vector_lanes(&self) -> usize {
        self.axes[VECTOR_AXIS].step
    }

    /// How many lanes of a vector are within the region. The rest are dead.
    pub fn live_lanes(&self, vector: &Position) -> usize {
        let Axis { count, step } = self.axes[VECTOR_AXIS];
        step.min(count - vector.lane(VECTOR_AXIS))
    }

    /// The position of each live lane of a vector.
    pub fn lanes_of(&self, vector: &Position) -> Vec<Position> {
        let first = vector.lane(VECTOR_AXIS);
        (0..self.live_lanes(vector)).map(|lane| vector.with_vector_lane(first + lane)).collect()
    }

    /// The number of lanes, in all, of a value of this shape.
    pub fn lanes(&self, shape: Shape) -> usize {
        shape.axes().map(|axis| self.axes[axis].count).product()
    }

    /// Numbers the lanes of a value of this shape from 0. Those of one vector are consecutive.
    pub fn slot(&self, shape: Shape, at: &Position) -> usize {
        shape.axes().fold(0, |slot, axis| slot * self.axes[axis].count + at.lane(axis))
    }

    /// The number of copies of a value of this shape.
    pub fn copies(&self, shape: Shape) -> usize {
        shape.axes().map(|axis| self.extent(axis)).product()
    }

    /// The axes in the order of [`Grid::positions`], outermost first.
    ///
    /// An operand that varies only with the inner axes is live until the last copy. So the longest
    /// axis goes outside. Without vectors the regions keep their order, which keeps a GPU thread's
    /// neighbouring accesses together.
    pub fn nesting(&self, shape: Shape) -> Vec<usize> {
        let mut axes: Vec<usize> = shape.axes().collect();
        if self.has_vectors {
            axes.sort_by_key(|&axis| Reverse(self.extent(axis)));
        }
        axes
    }

    /// Where the copies of a value of this shape are made.
    pub fn positions(&self, shape: Shape) -> Vec<Position> {
        let mut positions = vec![self.origin()];
        for axis in self.nesting(shape) {
            let Axis { count, step } = self.axes[axis];
            let along_axis = |outer: Position| {
                (0..count).step_by(step).map(move |lane| outer.with_lane(axis, lane))
            };
            positions = positions.into_iter().flat_map(along_axis).collect();
        }
        positions
    }

    fn extent(&self, axis: usize) -> usize {
        self.axes[axis].count.div_ceil(self.axes[axis].step)
    }
}
