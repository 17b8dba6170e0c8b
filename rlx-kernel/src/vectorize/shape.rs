//! Finds the lane regions that each value varies with.

use std::ops::BitOr;

use rustc_hash::FxHashMap;

use crate::ir::{Block, Carry, LaneKind, Lanes, Stmt, Val};

/// A set of the regions that enclose some statement, each named by its axis.
///
/// Axis 0 is the region that is expanded into vectors, of which there is at most one. The others
/// count the regions of copies, from the outside in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape(u64);

/// The axis of the region that is expanded into vectors.
pub const VECTOR_AXIS: usize = 0;

impl Shape {
    pub fn of_axis(axis: usize) -> Shape {
        Shape(1u64.checked_shl(axis as u32).expect("regions nest fewer than 64 deep"))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has(self, axis: usize) -> bool {
        self.covers(Shape::of_axis(axis))
    }

    pub fn has_vector(self) -> bool {
        self.has(VECTOR_AXIS)
    }

    pub fn covers(self, other: Shape) -> bool {
        other.without(self).is_empty()
    }

    pub fn without(self, other: Shape) -> Shape {
        Shape(self.0 & !other.0)
    }

    /// The axes, with the vector's last.
    pub fn axes(self) -> impl Iterator<Item = usize> {
        let end = (u64::BITS - self.0.leading_zeros()) as usize;
        (1..end).chain([VECTOR_AXIS]).filter(move |&axis| self.has(axis))
    }
}

impl BitOr for Shape {
    type Output = Shape;

    fn bitor(self, other: Shape) -> Shape {
        Shape(self.0 | other.0)
    }
}

/// The shape of every value that a block defines, and the axis of every region in it.
#[derive(Default)]
pub struct Shapes {
    values: FxHashMap<Val, Shape>,
    /// By the region's lane.
    axes: FxHashMap<Val, usize>,
}

impl Shapes {
    /// The least shapes in which every value covers those that it is computed from.
    pub fn find(block: &Block, use_vectors: bool) -> Shapes {
        let mut flow = Flow { use_vectors, ..Flow::default() };
        flow.block(block, VECTOR_AXIS + 1);
        let Flow { readers, mut changed, mut shapes, .. } = flow;
        // A shape only grows, so a value comes back at most once for each axis.
        while let Some(value) = changed.pop() {
            let shape = shapes.of(value);
            for &(reader, folded) in readers.get(&value).into_iter().flatten() {
                let known = shapes.values.entry(reader).or_default();
                if !known.covers(shape.without(folded)) {
                    *known = *known | shape.without(folded);
                    changed.push(reader);
                }
            }
        }
        shapes
    }

    pub fn of(&self, value: Val) -> Shape {
        self.values.get(&value).copied().unwrap_or_default()
    }

    /// The union of the values' shapes.
    pub fn of_all(&self, values: impl IntoIterator<Item = Val>) -> Shape {
        values.into_iter().fold(Shape::default(), |shape, value| shape | self.of(value))
    }

    /// The axis of the region with this lane.
    pub fn axis(&self, lane: Val) -> usize {
        self.axes[&lane]
    }
}

/// The graph that shapes spread through.
#[derive(Default)]
struct Flow {
    use_vectors: bool,
    /// For each value, those computed from it, each with the region that is folded away on the way.
    readers: FxHashMap<Val, Vec<(Val, Shape)>>,
    changed: Vec<Val>,
    shapes: Shapes,
}

impl Flow {
    fn block(&mut self, block: &Block, next_axis: usize) {
        for stmt in &block.stmts {
            match stmt {
                Stmt::Let(value, expr) => {
                    expr.operands().into_iter().for_each(|operand| self.edge(operand, *value));
                }
                Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => {}
                Stmt::For { carries, body, .. } => self.repeated(carries, body, next_axis),
                Stmt::While { carries, test, body } => {
                    self.block(test, next_axis);
                    self.repeated(carries, body, next_axis);
                }
                Stmt::If { condition, results, then_block, else_block } => {
                    results.iter().for_each(|&result| self.edge(*condition, result));
                    for block in [then_block, else_block] {
                        self.block(block, next_axis);
                        for (&value, &result) in block.yields.iter().zip(results) {
                            self.edge(value, result);
                        }
                    }
                }
                Stmt::Lanes(lanes) => self.region(lanes, next_axis),
            }
        }
    }

    fn repeated(&mut self, carries: &[Carry], body: &Block, next_axis: usize) {
        self.block(body, next_axis);
        for (carry, &next) in carries.iter().zip(&body.yields) {
            self.edge(carry.initial, carry.current);
            self.edge(next, carry.current);
            self.edge(carry.current, carry.last);
        }
    }

    fn region(&mut self, lanes: &Lanes, next_axis: usize) {
        let varies = lanes.count > 1;
        let is_vector = varies && self.use_vectors && lanes.kind == LaneKind::Vector;
        let axis = if is_vector { VECTOR_AXIS } else { next_axis };
        self.shapes.axes.insert(lanes.lane, axis);
        if varies {
            self.shapes.values.insert(lanes.lane, Shape::of_axis(axis));
            self.changed.push(lanes.lane);
        }
        self.block(&lanes.body, next_axis + usize::from(!is_vector));
        for (&value, &(_, result)) in lanes.body.yields.iter().zip(&lanes.folds) {
            self.readers.entry(value).or_default().push((result, Shape::of_axis(axis)));
        }
    }

    fn edge(&mut self, from: Val, to: Val) {
        self.readers.entry(from).or_default().push((to, Shape::default()));
    }
}
