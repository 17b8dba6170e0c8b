//! Random loads and stores: in range, and with no element that two lanes write.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rlx_ir::DType;
use rlx_kernel::ir::{Access, Binary, Index, Scalar, Val};

use super::{Buffer, Generator};

/// More than any affine index reaches. A power of two.
pub const INPUT_LEN: usize = 256;

/// So far outside every buffer that an access there faults.
const FAR_AWAY: i64 = 1 << 44;

impl Generator {
    pub(super) fn load(&mut self, scalar: Scalar) -> Val {
        let access = self.input_access(scalar);
        self.builder.load(access)
    }

    pub(super) fn masked_load(&mut self, scalar: Scalar) -> Val {
        let (mut access, mut mask) = (self.input_access(scalar), self.mask());
        if self.rng.random() {
            let (is_near, near, far) =
                (self.uniform_condition(), self.index(0), self.index(FAR_AWAY));
            access.index = access.index.plus(&self.builder.select(is_near, near, far).into(), 1);
            mask = self.builder.binary(Binary::And, mask, is_near);
        }
        let loaded = self.builder.load(Access { mask: Some(mask), ..access });
        let otherwise = self.operand(scalar);
        self.builder.select(mask, loaded, otherwise)
    }

    pub(super) fn prefetch(&mut self) {
        let Access { array, index, .. } = self.input_access(Scalar::F32);
        self.builder.prefetch(array, index.plus(&Index::constant(FAR_AWAY), 1));
    }

    pub(super) fn store(&mut self, value: Val) {
        let (index, len) = self.own_elements();
        let position = self.holding(self.builder.ty(value).scalar);
        let Buffer { array, len: start, .. } = self.outputs[position];
        self.outputs[position].len += len;
        let mask = self.rng.random_bool(0.2).then(|| self.mask());
        let index = index.plus(&Index::constant(start as i64), 1);
        self.builder.store(Access { array, index, mask }, value);
    }

    /// Writes a scratch element twice, and reads it after each.
    pub(super) fn round_trip(&mut self) {
        let dtype: DType = *self.dtypes.choose(&mut self.rng).unwrap();
        let (index, len) = self.own_elements();
        let access = Access::new(self.builder.scratch(dtype, len), index);
        for _ in 0..2 {
            let value = self.operand(Scalar::holding(dtype));
            self.builder.store(access.clone(), value);
            self.pool.push(self.builder.load(access.clone()));
        }
    }

    /// A sum of lanes and counters that is an element of every input.
    pub(super) fn affine_index(&mut self) -> Index {
        let mut index = Index::constant(self.rng.random_range(0..8));
        for axis in self.axes.clone() {
            let stride: i64 = *[0, 1, 1, 1, 1, 1, 2, 3, -1].choose(&mut self.rng).unwrap();
            index = index.plus(&axis.value.into(), stride);
            index.offset -= stride.min(0) * (axis.count as i64 - 1);
        }
        if self.rng.random() { index.plus(&self.uniform().into(), 5) } else { index }
    }

    fn mask(&mut self) -> Val {
        if self.rng.random() { self.index_comparison() } else { self.operand(Scalar::Bool) }
    }

    /// The position in `dtypes` of one that is loaded as this type.
    fn holding(&mut self, scalar: Scalar) -> usize {
        let fits = |&position: &usize| Scalar::holding(self.dtypes[position]) == scalar;
        let positions: Vec<usize> = (0..self.dtypes.len()).filter(fits).collect();
        *positions.choose(&mut self.rng).unwrap()
    }

    fn input_access(&mut self, scalar: Scalar) -> Access {
        let position = self.holding(scalar);
        let affine = self.affine_index();
        let sum = self.builder.index_value(&affine);
        let index = match self.rng.random_range(0..12) {
            0 => {
                let data = self.operand(Scalar::I32);
                let wide = self.builder.convert(data, Scalar::I64);
                self.with(Binary::And, wide, INPUT_LEN as i64 - 1).into()
            }
            1 => {
                let op = if self.rng.random() { Binary::Rem } else { Binary::Div };
                self.with(op, sum, 16).into()
            }
            2..=4 => sum.into(),
            _ => affine,
        };
        Access::new(self.inputs[position].array, index)
    }

    /// An index that differs for every lane and step, and how many elements it spans.
    fn own_elements(&mut self) -> (Index, usize) {
        let mut axes = self.axes.clone();
        match self.rng.random_range(0..4) {
            0 => axes.shuffle(&mut self.rng),
            _ => axes.sort_by_key(|axis| std::cmp::Reverse(axis.count)),
        }
        axes.into_iter().fold((Index::default(), 1), |(index, len), axis| {
            (index.plus(&axis.value.into(), len as i64), len * axis.count)
        })
    }
}
