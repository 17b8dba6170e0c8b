//! The buffers of a schedule in the making, and where values lie in them.

use rlx_ir::{DType, Name, Tensor, TensorType, row_major_strides};
use rustc_hash::FxHashMap;

use crate::nest::{Affine, Var};
use crate::pack::Packing;
use crate::schedule::{Buffer, BufferId, Origin};

/// The room to leave for an array of so many bytes, among others laid end to end.
///
/// Arrays that start a whole number of pages apart compete for the same cache sets, and a CPU takes
/// a load from one for a load of what it just stored to another.
pub fn staggered(bytes: usize) -> usize {
    const PAGE: usize = 4096;
    const SHIFT: usize = 9 * 64;
    if bytes >= PAGE && bytes.is_multiple_of(PAGE / 2) {
        bytes.saturating_add(SHIFT)
    } else {
        bytes
    }
}

/// Every buffer that was asked for, whether or not the chosen steps use it.
#[derive(Default)]
pub(crate) struct Memory {
    buffers: Vec<Buffer>,
    constants: FxHashMap<Tensor, BufferId>,
    packed: FxHashMap<Packing, BufferId>,
    packings: FxHashMap<BufferId, Packing>,
}

impl Memory {
    /// The number that the next buffer will get.
    pub fn count(&self) -> usize {
        self.buffers.len()
    }

    pub fn add(&mut self, name: Name, ty: TensorType, origin: Origin) -> Place {
        let place = Place::whole(BufferId(self.count()), &ty.shape);
        self.buffers.push(Buffer { name, ty, origin });
        place
    }

    pub fn temporary(&mut self, ty: &TensorType) -> Place {
        self.add(Name::default(), ty.clone(), Origin::Temporary)
    }

    /// Room for a value whose elements are side by side along `axis`.
    pub fn temporary_with_innermost(&mut self, ty: &TensorType, axis: usize) -> Place {
        let mut stored = ty.clone();
        stored.shape[axis..].rotate_left(1);
        let mut place = self.temporary(&stored);
        place.strides[axis..].rotate_right(1);
        place
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Place {
        if let Some(&buffer) = self.constants.get(tensor) {
            return Place::whole(buffer, tensor.shape());
        }
        let place =
            self.add(Name::default(), tensor.ty().clone(), Origin::Constant(tensor.clone()));
        self.constants.insert(tensor.clone(), place.buffer);
        place
    }

    /// The buffer that holds a rearranged copy of another.
    pub fn packed(&mut self, packing: Packing) -> BufferId {
        if let Some(&buffer) = self.packed.get(&packing) {
            return buffer;
        }
        let ty = TensorType::new(self.dtype(packing.source), packing.shape());
        let buffer = self.temporary(&ty).buffer;
        self.packed.insert(packing.clone(), buffer);
        self.packings.insert(buffer, packing);
        buffer
    }

    pub fn packing(&self, buffer: BufferId) -> Option<&Packing> {
        self.packings.get(&buffer)
    }

    /// The contents of a buffer, if they are known now.
    pub fn literal(&self, buffer: BufferId) -> Option<&Tensor> {
        match &self[buffer].origin {
            Origin::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether a buffer holds only what the steps themselves put there.
    pub fn is_working_space(&self, buffer: BufferId) -> bool {
        matches!(self[buffer].origin, Origin::Temporary) && self.packing(buffer).is_none()
    }

    pub fn dtype(&self, buffer: BufferId) -> DType {
        self[buffer].ty.dtype
    }

    pub fn elements(&self, buffer: BufferId) -> usize {
        self[buffer].ty.elements()
    }
}

impl std::ops::Index<BufferId> for Memory {
    type Output = Buffer;

    fn index(&self, buffer: BufferId) -> &Buffer {
        &self.buffers[buffer.0]
    }
}

/// Where a value's elements lie: a strided part of a buffer, which may move with outer loops.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub buffer: BufferId,
    pub start: Affine,
    pub strides: Vec<i64>,
}

impl Place {
    fn whole(buffer: BufferId, shape: &[usize]) -> Place {
        let strides = row_major_strides(shape).into_iter().map(|stride| stride as i64).collect();
        Place { buffer, start: Affine::default(), strides }
    }

    /// The position in the buffer of the element at an index.
    pub fn at(&self, index: &[Affine]) -> Affine {
        Affine::flatten(index, self.strides.iter().copied()) + self.start.clone()
    }

    /// The place whose element at `vars` is this one's at `index`, if that is strided too.
    pub fn view(&self, vars: &[Var], index: &[Affine]) -> Option<Place> {
        let position = Affine::flatten(index, self.strides.iter().copied());
        let strides = vars.iter().map(|&var| position.factor(var)).collect();
        let start = self.start.clone() + position.offset;
        position.is_linear().then_some(Place { buffer: self.buffer, start, strides })
    }

    /// Whether the elements of a value of this shape lie side by side, in row-major order.
    pub fn is_contiguous(&self, shape: &[usize]) -> bool {
        let strides = self.strides.iter().zip(row_major_strides(shape));
        strides.zip(shape).all(|((&found, plain), &extent)| extent <= 1 || found == plain as i64)
    }

    /// The part that begins at `first` along an axis.
    pub fn starting_at(&self, axis: usize, first: Affine) -> Place {
        Place { start: self.start.clone() + first * self.strides[axis], ..self.clone() }
    }

    /// One slice of the leading axis.
    pub fn row(&self, row: Affine) -> Place {
        Place { strides: self.strides[1..].to_vec(), ..self.starting_at(0, row) }
    }
}
