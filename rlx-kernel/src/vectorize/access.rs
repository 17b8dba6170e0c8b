//! Expands loads and stores: into accesses of vectors, one scalar access, or one for each lane.

use super::expander::Expander;
use super::grid::Position;
use super::shape::VECTOR_AXIS;
use super::shuffles::is_dense;
use crate::ir::{Access, Array, Binary, Expr, Index, Scalar, Type, Val};

/// The elements that the live lanes of one vector reach.
enum Reach {
    Same(Index),
    Consecutive(Index),
    /// The first, and the distance from each to the next.
    Strided(Index, i64),
    Scattered,
}

impl Expander<'_, '_> {
    pub fn scalar_load(&mut self, access: &Access, element: Scalar, at: &Position) -> Val {
        let copy = self.scalar_access(access, at);
        self.emit_load(copy, element.into())
    }

    pub fn vector_load(&mut self, access: &Access, element: Scalar, at: &Position) -> Val {
        let array = access.array;
        match self.reach_of(access, element, at) {
            Reach::Consecutive(index) => {
                let mask = Some(self.vector_mask(access.mask, at));
                self.emit_load(Access { array, index, mask }, self.vector_type(element))
            }
            Reach::Same(index) => {
                let mask = access.mask.map(|mask| self.in_any_lane(mask, at));
                let scalar = self.emit_load(Access { array, index, mask }, element.into());
                self.splat(scalar)
            }
            Reach::Strided(index, stride)
                if is_dense(stride, self.grid.live_lanes(at))
                    && !self.analysis.shapes.of_all(access.mask).has_vector() =>
            {
                let mask = access.mask.map(|mask| self.vector(mask, at));
                self.strided_load(&Access { array, index, mask }, stride, element, at)
            }
            Reach::Strided(..) | Reach::Scattered => {
                self.pack(at, |this, lane| this.scalar_load(access, element, lane))
            }
        }
    }

    pub fn store(&mut self, access: &Access, value: Val, at: &Position) {
        let shapes = &self.analysis.shapes;
        if !shapes.of_all(access.operands().chain([value])).has_vector() {
            return self.scalar_store(access, value, at);
        }
        match self.reach_of(access, self.analysis.kernel.ty(value).scalar, at) {
            Reach::Consecutive(index) => {
                let mask = Some(self.vector_mask(access.mask, at));
                let vector = self.vector(value, at);
                self.emit_store(Access { array: access.array, index, mask }, vector);
            }
            Reach::Same(_) if !shapes.of_all(access.mask).has_vector() => {
                self.scalar_store(access, value, at);
            }
            Reach::Strided(index, -1) if access.mask.is_none() => {
                self.reversed_store(Access::new(access.array, index), value, at);
            }
            Reach::Same(_) | Reach::Strided(..) | Reach::Scattered => {
                for lane in self.grid.lanes_of(at) {
                    self.scalar_store(access, value, &lane);
                }
            }
        }
    }

    pub fn prefetch(&mut self, array: Array, index: &Index, at: &Position) {
        let lanes = match self.reach(index, at) {
            Reach::Same(_) | Reach::Consecutive(_) => vec![at.clone()],
            Reach::Strided(..) | Reach::Scattered => self.grid.lanes_of(at),
        };
        for lane in lanes {
            let index = self.index(index, &lane);
            self.builder.prefetch(array, index);
        }
    }

    /// The live lanes of a vector in which a bool holds: all of them, if there is no bool.
    pub fn vector_mask(&mut self, mask: Option<Val>, at: &Position) -> Val {
        let live = self.live_mask(at);
        mask.map_or(live, |mask| {
            let mask = self.vector(mask, at);
            self.builder.binary(Binary::And, mask, live)
        })
    }

    /// Adds a load in vector form, less its mask if that is a constant.
    pub fn emit_load(&mut self, access: Access, ty: Type) -> Val {
        match self.settle_mask(access) {
            Some(access) => self.builder.expr(Expr::Load(access), ty),
            None => self.builder.int(ty, 0),
        }
    }

    /// Adds a store in vector form, less its mask if that is a constant.
    pub fn emit_store(&mut self, access: Access, value: Val) {
        if let Some(access) = self.settle_mask(access) {
            self.builder.store(access, value);
        }
    }

    /// The access, unless it never happens.
    fn settle_mask(&self, access: Access) -> Option<Access> {
        match access.mask.and_then(|mask| self.builder.as_int(mask)) {
            None => Some(access),
            Some(0) => None,
            Some(_) => Some(Access { mask: None, ..access }),
        }
    }

    fn in_any_lane(&mut self, mask: Val, at: &Position) -> Val {
        if !self.analysis.varies_along_vector(mask) {
            return self.scalar(mask, at);
        }
        let lanes = self.vector_mask(Some(mask), at);
        self.builder.expr(Expr::Fold(Binary::Or, lanes), Scalar::Bool)
    }

    fn scalar_store(&mut self, access: &Access, value: Val, at: &Position) {
        let (copy, value) = (self.scalar_access(access, at), self.scalar(value, at));
        self.emit_store(copy, value);
    }

    fn scalar_access(&mut self, access: &Access, at: &Position) -> Access {
        let mask = access.mask.map(|mask| self.scalar(mask, at));
        Access { array: access.array, index: self.index(&access.index, at), mask }
    }

    /// Words make a vector only if each starts where the one before it ends.
    fn reach_of(&mut self, access: &Access, element: Scalar, at: &Position) -> Reach {
        let width = self.analysis.kernel.elements_per_lane(access.array, element) as i64;
        match self.reach(&access.index, at) {
            Reach::Strided(index, stride) if stride == width => Reach::Consecutive(index),
            Reach::Consecutive(_) | Reach::Strided(..) if width > 1 => Reach::Scattered,
            reach => reach,
        }
    }

    /// Compares the lanes' own indices, so `lane % 32` is consecutive within each vector too.
    fn reach(&mut self, index: &Index, at: &Position) -> Reach {
        let is_affine = self.analysis.stride_along(index, VECTOR_AXIS).is_some();
        let live = self.grid.live_lanes(at);
        let lanes_to_compare = if is_affine { live.min(2) } else { live };
        let first = self.index(index, at);
        let (mut previous, mut stride) = (first.offset, None);
        for lane in 1..lanes_to_compare {
            let other = self.index(index, &at.with_vector_lane(at.lane(VECTOR_AXIS) + lane));
            let step = other.offset - std::mem::replace(&mut previous, other.offset);
            if other.terms != first.terms || *stride.get_or_insert(step) != step {
                return Reach::Scattered;
            }
        }
        match stride {
            None | Some(0) => Reach::Same(first),
            Some(1) => Reach::Consecutive(first),
            Some(stride) => Reach::Strided(first, stride),
        }
    }
}
