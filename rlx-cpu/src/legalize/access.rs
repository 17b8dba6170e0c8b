//! Rewrites loads and stores to the widths, masks, types and addresses that an emitter has.

use rlx_ir::DType;
use rlx_kernel::ir::{Access, Array, Binary, Control, Expr, Index, Scalar, Type, Val};

use super::{Legalizer, Support};
use crate::jit::DISPLACEMENT_LIMIT;

/// The element type that an emitter is told an array has.
pub fn stored_as(support: &dyn Support, dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 if !support.access(dtype, 1, false) => DType::I16,
        _ => dtype,
    }
}

impl Legalizer<'_> {
    pub(super) fn load(&mut self, access: Access, ty: Type) -> Val {
        let dtype = self.kernel.moved(access.array, ty.scalar);
        let stored = stored_as(self.support, dtype);
        let loaded = self.transfer(access, ty.with(Scalar::holding(stored)), None)[0];
        if stored == dtype { loaded } else { self.widen_bits(dtype, loaded) }
    }

    pub(super) fn store(&mut self, access: Access, value: Val) {
        let dtype = self.kernel.moved(access.array, self.builder.ty(value).scalar);
        let value = match stored_as(self.support, dtype) == dtype {
            true => self.before_fitting(dtype, value).unwrap_or(value),
            false => self.stored_bits(dtype, value),
        };
        self.transfer(access, self.builder.ty(value), Some(value));
    }

    /// What `value` was made from, if that was only wrapped or rounded to this type.
    fn before_fitting(&self, dtype: DType, value: Val) -> Option<Val> {
        let width = 8 * dtype.size() as i64;
        match dtype {
            DType::U8 | DType::U16 => {
                let (x, mask) = self.operand_of(Binary::And, value)?;
                (mask == (1 << width) - 1).then_some(x)
            }
            DType::I8 | DType::I16 => {
                let (raised, down) = self.operand_of(Binary::ShiftRight, value)?;
                let (x, up) = self.operand_of(Binary::ShiftLeft, raised)?;
                ([up, down] == [32 - width; 2]).then_some(x)
            }
            _ => match *self.builder.definition(value)? {
                Expr::Narrow(to, x) if to == dtype => Some(x),
                _ => None,
            },
        }
    }

    /// The two operands, if `value` is `op` of something and a constant.
    pub(super) fn operand_of(&self, op: Binary, value: Val) -> Option<(Val, i64)> {
        match *self.builder.definition(value)? {
            Expr::Binary(own, x, constant) if own == op => {
                Some((x, self.builder.as_int(constant)?))
            }
            _ => None,
        }
    }

    /// `index` is one of the old kernel's.
    pub(super) fn prefetch(&mut self, array: Array, index: &Index) {
        let access = Access::new(array, index.clone()).map(|operand| self.get(operand));
        let index = self.reduce_index(&access, 1);
        self.builder.prefetch(array, index);
    }

    /// Stores `stored` and gives nothing, or else loads and gives one value.
    fn transfer(&mut self, mut access: Access, ty: Type, stored: Option<Val>) -> Vec<Val> {
        let skip = move |this: &mut Self| match stored {
            Some(_) => Vec::new(),
            None => vec![this.builder.int(ty, 0)],
        };
        match access.mask.and_then(|mask| self.builder.as_int(mask)) {
            Some(0) => return skip(self),
            Some(_) => access.mask = None,
            None => {}
        }
        // Before any branch, so that the sum is hoisted and shared.
        let covered = ty.lanes * self.kernel.elements_per_lane(access.array, ty.scalar);
        access.index = self.reduce_index(&access, covered);
        let dtype = stored_as(self.support, self.kernel.moved(access.array, ty.scalar));
        let has = |masked: bool| self.support.access(dtype, ty.lanes, masked);
        let unmasked = Access { mask: None, ..access.clone() };
        let whole = |this: &mut Self| this.transfer(unmasked, ty, stored);
        match access.mask {
            mask if has(mask.is_some()) => self.transfer_as_is(access, ty, stored),
            None if !ty.is_vector() => self.transfer_as_is(access, ty, stored),
            Some(mask) if !ty.is_vector() => self.if_else(mask, whole, skip),
            // Most masks that are computed guard an edge, and hold in every lane away from it.
            Some(mask) if has(false) && !self.is_constant_tail(mask) => {
                let all = self.expr(Expr::Fold(Binary::And, mask), Scalar::Bool.into());
                self.if_else(all, whole, |this| this.transfer_lanes(&access, ty, stored))
            }
            _ => self.transfer_lanes(&access, ty, stored),
        }
    }

    fn transfer_as_is(&mut self, access: Access, ty: Type, stored: Option<Val>) -> Vec<Val> {
        let Some(value) = stored else {
            return vec![self.builder.expr(Expr::Load(access), ty)];
        };
        self.builder.store(access, value);
        Vec::new()
    }

    fn transfer_lanes(&mut self, access: &Access, ty: Type, stored: Option<Val>) -> Vec<Val> {
        let (mut loaded, width) =
            (Vec::new(), self.kernel.elements_per_lane(access.array, ty.scalar));
        for lane in 0..ty.lanes {
            let index = access.index.clone().plus(&Index::constant(lane as i64), width as i64);
            let mask = access.mask.map(|mask| self.lane(mask, lane));
            let stored = stored.map(|vector| self.lane(vector, lane));
            let element = Access { array: access.array, index, mask };
            loaded.extend(self.transfer(element, ty.scalar.into(), stored));
        }
        match stored {
            Some(_) => Vec::new(),
            None => vec![self.builder.expr(Expr::Pack(loaded), ty)],
        }
    }

    fn is_constant_tail(&self, mask: Val) -> bool {
        match self.builder.definition(mask) {
            Some(&Expr::LanesBelow(bound)) => self.builder.as_int(bound).is_some(),
            _ => false,
        }
    }

    /// The index as at most one term with stride 1, and an offset that can be a displacement.
    fn reduce_index(&mut self, access: &Access, covered: usize) -> Index {
        let most = DISPLACEMENT_LIMIT / self.kernel.dtype(access.array).size() - covered;
        let fits = access.index.offset.unsigned_abs() < most as u64;
        let offset = if fits { access.index.offset } else { 0 };
        let rest = Index { offset: access.index.offset - offset, ..access.index.clone() };
        if rest == Index::default() {
            return Index::constant(offset);
        }
        Index { offset, ..self.builder.index_value(&rest).into() }
    }
}
