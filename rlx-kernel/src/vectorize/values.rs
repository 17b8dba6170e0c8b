//! Makes the copies of an expression, and gives any copy as a scalar or as a vector.

use rlx_ir::CompareOp;

use super::analysis::{Form, Threshold, is_small};
use super::expander::{Expander, Slot};
use super::grid::Position;
use super::shape::{Shape, VECTOR_AXIS};
use crate::ir::{Binary, Expr, Index, Scalar, Type, Unary, Val};

impl Expander<'_, '_> {
    pub fn slot(&self, value: Val, at: &Position) -> Slot {
        (value, self.grid.slot(self.analysis.shapes.of(value), at))
    }

    pub fn record(&mut self, value: Val, at: &Position, copy: Val) {
        self.copies.insert(self.slot(value, at), copy);
    }

    /// The type of a vector in the open region.
    pub fn vector_type(&self, scalar: Scalar) -> Type {
        Type { scalar, lanes: self.grid.vector_lanes() }
    }

    /// The one copy of a value that varies with no region.
    pub fn uniform(&mut self, value: Val) -> Val {
        self.scalar(value, &self.grid.origin())
    }

    /// A value in one lane.
    pub fn scalar(&mut self, value: Val, at: &Position) -> Val {
        match self.analysis.form(value) {
            Form::Scalar | Form::PerLane => self.copies[&self.slot(value, at)],
            Form::Affine(_) => {
                let sum = self.index(&value.into(), at);
                self.builder.index_value(&sum)
            }
            Form::Vector => {
                let lane = at.lane(VECTOR_AXIS) % self.grid.vector_lanes();
                let vector = self.vector(value, &at.with_vector_lane(at.lane(VECTOR_AXIS) - lane));
                self.extract(vector, lane)
            }
        }
    }

    /// A value in all the lanes of one vector.
    pub fn vector(&mut self, value: Val, at: &Position) -> Val {
        if self.analysis.is_ramp(value) {
            return self.ramp(value, self.builder.index_type(), at);
        }
        match self.analysis.form(value) {
            Form::Vector => self.copies[&self.slot(value, at)],
            Form::PerLane => unreachable!("what is read as a vector is held as one"),
            Form::Scalar | Form::Affine(_) => {
                let scalar = self.scalar(value, at);
                self.splat(scalar)
            }
        }
    }

    /// A value as an operand of something with this shape.
    pub fn copy_for(&mut self, shape: Shape, value: Val, at: &Position) -> Val {
        if shape.has_vector() { self.vector(value, at) } else { self.scalar(value, at) }
    }

    /// An index in one lane. Lanes and constants go into its offset, so that copies share the rest.
    pub fn index(&mut self, index: &Index, at: &Position) -> Index {
        let mut sum = Index::constant(index.offset);
        for &(value, stride) in &index.terms {
            let part = match self.analysis.form(value) {
                // Only a lane is a term of itself.
                Form::Affine(part) if part.terms == [(value, 1)] => {
                    Index::constant(at.lane(self.analysis.shapes.axis(value)) as i64)
                }
                Form::Affine(part) => self.index(part, at),
                _ => {
                    let term = self.scalar(value, at);
                    let constant = self.builder.as_int(term).filter(|&number| is_small(number));
                    constant.map_or(term.into(), Index::constant)
                }
            };
            sum = sum.plus(&part, stride);
        }
        sum
    }

    pub fn splat(&mut self, scalar: Val) -> Val {
        let ty = self.vector_type(self.builder.ty(scalar).scalar);
        self.builder.expr(Expr::Splat(scalar), ty)
    }

    pub fn extract(&mut self, vector: Val, lane: usize) -> Val {
        self.builder.expr(Expr::Extract(vector, lane), self.builder.ty(vector).scalar)
    }

    /// A vector from a scalar for each live lane. The dead lanes repeat the last of them.
    pub fn pack(
        &mut self,
        at: &Position,
        mut lane: impl FnMut(&mut Self, &Position) -> Val,
    ) -> Val {
        let mut lanes: Vec<Val> = self.grid.lanes_of(at).iter().map(|at| lane(self, at)).collect();
        let ty = self.vector_type(self.builder.ty(lanes[0]).scalar);
        lanes.resize(ty.lanes, lanes[lanes.len() - 1]);
        self.builder.expr(Expr::Pack(lanes), ty)
    }

    /// The mask of a vector's live lanes: a constant.
    pub fn live_mask(&mut self, at: &Position) -> Val {
        self.first_lanes(self.grid.live_lanes(at))
    }

    /// The mask of so many lanes.
    pub fn first_lanes(&mut self, count: usize) -> Val {
        let count = self.builder.int(self.builder.index_type(), count as i64);
        self.lanes_below(count)
    }

    /// Makes one copy of a value.
    pub fn define(&mut self, value: Val, expr: &Expr, at: &Position) {
        let scalar = self.analysis.kernel.ty(value).scalar;
        match self.analysis.form(value) {
            Form::Affine(_) => {}
            Form::Scalar => {
                let copy = self.scalar_expr(expr, scalar, at);
                self.record(value, at, copy);
            }
            Form::PerLane => {
                for lane in self.grid.lanes_of(at) {
                    let copy = self.scalar_expr(expr, scalar, &lane);
                    self.record(value, &lane, copy);
                }
            }
            Form::Vector => {
                let copy = match self.analysis.threshold(value) {
                    Some(threshold) => self.threshold_mask(threshold, at),
                    None => self.vector_expr(expr, scalar, at),
                };
                self.record(value, at, copy);
            }
        }
    }

    fn scalar_expr(&mut self, expr: &Expr, scalar: Scalar, at: &Position) -> Val {
        if let Expr::Load(access) = expr {
            return self.scalar_load(access, scalar, at);
        }
        let copy = expr.map(|operand| self.scalar(operand, at));
        self.builder.expr(copy, scalar)
    }

    fn vector_expr(&mut self, expr: &Expr, scalar: Scalar, at: &Position) -> Val {
        let ty = self.vector_type(scalar);
        let copy = match *expr {
            Expr::Load(ref access) => return self.vector_load(access, scalar, at),
            // Neither way needs a vector of indices, which would halve the region's lanes.
            Expr::Convert(x) if self.analysis.is_ramp(x) => {
                let wraps =
                    scalar.is_integer() && scalar.size() <= self.builder.index_type().size();
                return match wraps {
                    true => self.ramp(x, scalar, at),
                    false => self.pack(at, |this, lane| this.scalar_expr(expr, scalar, lane)),
                };
            }
            // A dead lane's divisor may be 0, which would trap.
            Expr::Binary(op @ (Binary::Div | Binary::Rem), a, b)
                if scalar.is_integer() && self.analysis.varies_along_vector(b) =>
            {
                let (a, b) = (self.vector(a, at), self.vector(b, at));
                let (live, one) = (self.live_mask(at), self.builder.int(ty, 1));
                Expr::Binary(op, a, self.builder.select(live, b, one))
            }
            _ => expr.map(|operand| self.vector(operand, at)),
        };
        self.builder.expr(copy, ty)
    }

    /// An affine value as a vector of integers, wrapped to their type.
    fn ramp(&mut self, value: Val, scalar: Scalar, at: &Position) -> Val {
        let ty = self.vector_type(scalar);
        let stride = self.analysis.vector_stride(value).expect("a ramp has a stride");
        let steps = (0..ty.lanes as i64).map(|lane| self.builder.int(scalar, lane * stride));
        let steps = Expr::Pack(steps.collect());
        let steps = self.builder.expr(steps, ty);
        let first = self.scalar(value, at);
        let first = self.builder.convert(first, scalar);
        let first = self.splat(first);
        self.builder.binary(Binary::Add, first, steps)
    }

    fn threshold_mask(&mut self, Threshold { op, moving, bound }: Threshold, at: &Position) -> Val {
        let index = self.builder.index_type();
        let first = self.scalar(moving, at);
        let mut limit = self.scalar(bound, at);
        if !self.analysis.ranges.is_within_limit(bound) {
            // `moving` is within the limit, so no answer changes, and the difference cannot wrap.
            let most = self.builder.int(index, self.analysis.ranges.limit());
            let least = self.builder.int(index, -self.analysis.ranges.limit());
            limit = self.builder.binary(Binary::Min, limit, most);
            limit = self.builder.binary(Binary::Max, limit, least);
        }
        // Restated as `lane op crossing`.
        let (op, crossing) = match self.analysis.vector_stride(moving) {
            Some(1) => (op, self.builder.binary(Binary::Sub, limit, first)),
            _ => (op.mirrored(), self.builder.binary(Binary::Sub, first, limit)),
        };
        let one = self.builder.int(index, 1);
        let after = self.builder.binary(Binary::Add, crossing, one);
        let (below, up_to) = (self.lanes_below(crossing), self.lanes_below(after));
        let mask = match op {
            CompareOp::Lt | CompareOp::Ge => below,
            CompareOp::Le | CompareOp::Gt => up_to,
            CompareOp::Eq | CompareOp::Ne => self.builder.binary(Binary::Xor, below, up_to),
        };
        match op {
            CompareOp::Lt | CompareOp::Le | CompareOp::Eq => mask,
            CompareOp::Ge | CompareOp::Gt | CompareOp::Ne => self.builder.unary(Unary::Not, mask),
        }
    }

    fn lanes_below(&mut self, bound: Val) -> Val {
        self.builder.expr(Expr::LanesBelow(bound), self.vector_type(Scalar::Bool))
    }
}
