//! Makes a strided access of whole vectors and shuffles, where that beats moving each lane.
//!
//! ```text
//! vector j { x[2j] }                           =>   shuffle(x[0..16], x[15..31])
//! copies i { vector j { x[100j + i] } }        =>   load a row for each j, and transpose
//! copies(3) i { vector j { y[3j + i] = v } }   =>   interleave the three, and store y[0..48]
//! ```
//!
//! A load may cover the elements between those that it wants, but none before or after them. A store
//! covers only its own.

use rlx_ir::CompareOp;

use super::analysis::Form;
use super::expander::Expander;
use super::grid::Position;
use super::shape::{Shape, VECTOR_AXIS};
use crate::ir::{Access, Binary, Expr, Index, Scalar, Stmt, Val};

/// With fewer copies a transposition is mostly waste, and up to this stride plain shuffles beat it.
const FEW: usize = 4;
/// Interleaving takes a shuffle for each pair of vectors.
const MOST_INTERLEAVED: usize = 8;

/// Whether a load with this stride along a vector takes whole vectors, and picks from them.
pub fn is_dense(stride: i64, lanes: usize) -> bool {
    stride.unsigned_abs() as usize <= lanes / 2
}

/// Whether such a load, whose copies read neighbouring elements, takes rows and transposes them.
pub fn transposes(stride: i64, lanes: usize, copies: usize) -> bool {
    copies >= FEW.min(lanes) && stride.unsigned_abs() as usize > FEW.min(lanes / 2)
}

/// Whether such a store interleaves its copies, which then fill the gaps between its lanes.
pub fn interleaves(stride: i64, lanes: usize, copies: usize) -> bool {
    stride == copies as i64 && copies <= MOST_INTERLEAVED.min(lanes)
}

/// A vector, and one of its lanes.
type Pick = (Val, usize);

impl Expander<'_, '_> {
    /// `first` is the access of the first lane, with any mask the same in all lanes.
    pub fn strided_load(
        &mut self,
        first: &Access,
        stride: i64,
        element: Scalar,
        at: &Position,
    ) -> Val {
        let (lanes, live) = (self.grid.vector_lanes(), self.grid.live_lanes(at));
        let reach = stride * (live as i64 - 1);
        let (lowest, span) = (reach.min(0), reach.unsigned_abs() as usize + 1);
        // The last vector overlaps the one before it, so that it ends with the span.
        let start = |number: usize| (number * lanes).min(span.saturating_sub(lanes));
        let vectors: Vec<Val> = (0..span.div_ceil(lanes))
            .map(|number| self.load_run(first, lowest + start(number) as i64, span, element))
            .collect();
        let picks = (0..live as i64).map(|lane| {
            let position = (stride * lane - lowest) as usize;
            (vectors[position / lanes], position - start(position / lanes))
        });
        let picked = self.pick(&picks.collect::<Vec<_>>());
        self.restored(picked, element)
    }

    /// `first` is the access of the first lane, and each later lane goes one element lower.
    pub fn reversed_store(&mut self, first: Access, value: Val, at: &Position) {
        let (live, vector) = (self.grid.live_lanes(at), self.vector(value, at));
        let numbers = self.as_numbers(vector);
        let picks: Vec<Pick> = (0..live).rev().map(|lane| (numbers, lane)).collect();
        self.store_run(&first, 1 - live as i64, &picks, self.builder.ty(vector).scalar);
    }

    /// The region of copies along which a load is transposed, or a store is interleaved.
    pub fn joint_axis(&self, stmt: &Stmt) -> Option<usize> {
        let (access, value, pays): (_, _, fn(_, _, _) -> bool) = match stmt {
            Stmt::Let(value, Expr::Load(access)) => (access, value, transposes),
            Stmt::Store(access, value) => (access, value, interleaves),
            _ => return None,
        };
        let (analysis, kernel) = (self.analysis, self.analysis.kernel);
        let shape = analysis.shapes.of_all(access.operands());
        let scalar = kernel.ty(*value).scalar;
        // A loaded index is wanted lane by lane.
        let is_plain = shape.has_vector()
            && access.mask.is_none()
            && !kernel.is_word(access.array, scalar)
            && (matches!(stmt, Stmt::Store(..)) || *analysis.form(*value) == Form::Vector)
            && shape.covers(analysis.shapes.of(*value));
        let stride = analysis.stride_along(&access.index, VECTOR_AXIS).filter(|_| is_plain)?;
        shape.without(Shape::of_axis(VECTOR_AXIS)).axes().find(|&axis| {
            analysis.stride_along(&access.index, axis) == Some(1)
                && pays(stride, self.grid.vector_lanes(), self.grid.lanes(Shape::of_axis(axis)))
        })
    }

    /// Makes all the copies of an access that has a [`joint_axis`](Self::joint_axis).
    pub fn joint_access(&mut self, stmt: &Stmt, axis: usize) {
        let (&Stmt::Let(value, Expr::Load(ref access)) | &Stmt::Store(ref access, value)) = stmt
        else {
            unreachable!("it is an access")
        };
        let own = Shape::of_axis(axis);
        let others = self.analysis.shapes.of_all(access.operands()).without(own);
        for at in self.grid.positions(others) {
            let copies: Vec<Position> =
                (0..self.grid.lanes(own)).map(|copy| at.with_lane(axis, copy)).collect();
            if let Stmt::Store(..) = stmt {
                self.interleaved_store(access, value, &copies);
            } else {
                let blocks = copies.chunks(self.grid.vector_lanes());
                blocks.for_each(|block| self.transposed_load(access, value, block));
            }
        }
    }

    fn interleaved_store(&mut self, access: &Access, value: Val, copies: &[Position]) {
        let first = Access::new(access.array, self.index(&access.index, &copies[0]));
        let mut vectors = Vec::new();
        for at in copies {
            let vector = self.vector(value, at);
            vectors.push(self.as_numbers(vector));
        }
        let lanes = 0..self.grid.live_lanes(&copies[0]);
        let picks: Vec<Pick> =
            lanes.flat_map(|lane| vectors.iter().map(move |&vector| (vector, lane))).collect();
        let (width, element) = (self.grid.vector_lanes(), self.analysis.kernel.ty(value).scalar);
        for (offset, run) in (0..).step_by(width).zip(picks.chunks(width)) {
            self.store_run(&first, offset, run, element);
        }
    }

    /// Each round swaps the blocks that are off the diagonal, and the next takes blocks of half the
    /// size. The work for columns past the last copy is dead code.
    fn transposed_load(&mut self, access: &Access, value: Val, copies: &[Position]) {
        let (lanes, element) = (self.grid.vector_lanes(), self.analysis.kernel.ty(value).scalar);
        let mut rows = vec![None; lanes];
        for (row, at) in rows.iter_mut().zip(self.grid.lanes_of(&copies[0])) {
            let first = Access::new(access.array, self.index(&access.index, &at));
            *row = Some(self.load_run(&first, 0, copies.len(), element));
        }
        for size in (0..lanes.ilog2()).rev().map(|power| 1 << power) {
            for upper in (0..lanes).filter(|row| row & size == 0) {
                let Some(a) = rows[upper] else { continue };
                let b = rows[upper + size].unwrap_or(a);
                for half in [0, size] {
                    let source =
                        |lane: usize| (if lane & size == 0 { a } else { b }, lane & !size | half);
                    rows[upper + half] =
                        Some(self.pick(&(0..lanes).map(source).collect::<Vec<_>>()));
                }
            }
        }
        for (at, column) in copies.iter().zip(rows) {
            let column =
                self.restored(column.expect("the first row reaches every column"), element);
            self.record(value, at, column);
        }
    }

    /// Up to `count` neighbouring elements, as numbers.
    fn load_run(&mut self, first: &Access, offset: i64, count: usize, element: Scalar) -> Val {
        let run = self.run(first, offset, count);
        let loaded = self.emit_load(run, self.vector_type(element));
        self.as_numbers(loaded)
    }

    fn store_run(&mut self, first: &Access, offset: i64, picks: &[Pick], element: Scalar) {
        let (run, picked) = (self.run(first, offset, picks.len()), self.pick(picks));
        let vector = self.restored(picked, element);
        self.emit_store(run, vector);
    }

    fn run(&mut self, first: &Access, offset: i64, count: usize) -> Access {
        let wanted = self.first_lanes(count);
        let mask = first.mask.map_or(wanted, |mask| self.builder.binary(Binary::And, mask, wanted));
        let index = first.index.clone().plus(&Index::constant(offset), 1);
        Access { array: first.array, index, mask: Some(mask) }
    }

    /// A vector that starts with these lanes. Each shuffle brings in one more source.
    fn pick(&mut self, picks: &[Pick]) -> Val {
        let mut picks = picks.to_vec();
        let lanes = self.grid.vector_lanes();
        while !picks.iter().enumerate().all(|(lane, &pick)| pick == (picks[0].0, lane)) {
            let a = picks[0].0;
            let b = picks.iter().map(|pick| pick.0).find(|&source| source != a).unwrap_or(a);
            let chosen = (0..lanes).map(|lane| match picks.get(lane) {
                Some(&(source, from)) if source == a => from as u8,
                Some(&(source, from)) if source == b => (lanes + from) as u8,
                _ => lane as u8,
            });
            let both = self.builder.expr(Expr::Shuffle(a, b, chosen.collect()), self.builder.ty(a));
            for (lane, pick) in picks.iter_mut().enumerate() {
                if pick.0 == a || pick.0 == b {
                    *pick = (both, lane);
                }
            }
        }
        picks[0].0
    }

    /// A mask is shuffled as ones and zeros.
    fn as_numbers(&mut self, vector: Val) -> Val {
        if self.builder.ty(vector).scalar != Scalar::Bool {
            return vector;
        }
        let [one, zero] = [1, 0].map(|bit| self.builder.int(self.vector_type(Scalar::I32), bit));
        self.builder.select(vector, one, zero)
    }

    fn restored(&mut self, numbers: Val, element: Scalar) -> Val {
        if element != Scalar::Bool {
            return numbers;
        }
        let zero = self.builder.int(self.builder.ty(numbers), 0);
        self.builder.compare(CompareOp::Gt, numbers, zero)
    }
}
