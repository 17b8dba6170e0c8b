//! Tensors in host memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use half::{bf16, f16};

use crate::error::ensure;
use crate::number::Number;
use crate::wording::counted;
use crate::{DType, Error, Result, TensorType};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// How much of each end of a tensor is hashed.
const HASHED_BYTES: usize = 128;

/// How many elements a summary shows.
const SHOWN_ELEMENTS: usize = 8;

/// A Rust type that is the element of a tensor.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
    /// What graphs call it.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}
elements!(bool => Bool, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// A type and its elements, in row-major order and aligned to 64 bytes.
///
/// Clones share their memory until one is written. Two tensors are equal if their types and bits
/// are, so a NaN equals itself and the two zeros differ.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    buffer: Arc<Buffer>,
}

/// Aligned by hand, because only an allocation of small alignment gets its zero pages lazily.
struct Buffer(Box<[u8]>);

impl Buffer {
    fn zeroed(len: usize) -> Option<Buffer> {
        bytemuck::try_zeroed_slice_box(len + ALIGNMENT).ok().map(Buffer)
    }

    fn aligned_range(&self) -> std::ops::Range<usize> {
        let start = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        start..start + self.0.len() - ALIGNMENT
    }

    fn bytes(&self) -> &[u8] {
        &self.0[self.aligned_range()]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let range = self.aligned_range();
        &mut self.0[range]
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        let mut copy = Buffer(vec![0; self.0.len()].into());
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}

impl Tensor {
    /// A tensor with a copy of `elements`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: &[T]) -> Result<Tensor> {
        let ty = TensorType::new(T::DTYPE, shape);
        check_count(&ty, elements.len())?;
        Tensor::from_bytes(ty, bytemuck::cast_slice(elements))
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(element: T) -> Tensor {
        Tensor::new([], &[element]).expect("a scalar has one element")
    }

    /// A tensor with a copy of little-endian `bytes`. Any bool that is not 0 becomes 1.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Tensor> {
        ty.check()?;
        ensure!(bytes.len() == ty.bytes(), "{ty} has {} bytes, found {}", ty.bytes(), bytes.len());
        let mut tensor = Tensor::zeros(ty)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        if tensor.dtype() == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// A tensor of zeros, unless it is past the limits or the system has no room for it.
    pub fn zeros(ty: TensorType) -> Result<Tensor> {
        ty.check()?;
        match Buffer::zeroed(ty.bytes()) {
            Some(buffer) => Ok(Tensor { ty, buffer: Arc::new(buffer) }),
            None => Err(Error::OutOfMemory(ty)),
        }
    }

    /// A tensor of `elements`, converted as by [`Op::Convert`](crate::Op::Convert).
    pub fn from_f64(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        elements: &[f64],
    ) -> Result<Tensor> {
        let ty = TensorType::new(dtype, shape);
        check_count(&ty, elements.len())?;
        Tensor::from_fn(ty, |position| Number::Float(elements[position]))
    }

    /// A tensor of what `element` gives for each position in turn, converted to the type.
    pub(crate) fn from_fn(
        ty: TensorType,
        mut element: impl FnMut(usize) -> Number,
    ) -> Result<Tensor> {
        let dtype = ty.dtype;
        let mut tensor = Tensor::zeros(ty)?;
        for (position, bytes) in tensor.bytes_mut().chunks_exact_mut(dtype.size()).enumerate() {
            element(position).write(dtype, bytes);
        }
        Ok(tensor)
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The elements as bytes.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    /// The bytes, copied first if a clone shares them. A bool must be left as 0 or 1.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.buffer).bytes_mut()
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "expected a tensor of {}, found {}", T::DTYPE, self.ty);
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|_| Error::Invalid(format!("{} holds a byte that is not 0 or 1", self.ty)))
    }

    /// The elements, converted as by [`Op::Convert`](crate::Op::Convert).
    pub fn to_f64(&self) -> Vec<f64> {
        self.numbers().map(Number::to_f64).collect()
    }

    /// The elements, converted as by [`Op::Convert`](crate::Op::Convert).
    pub fn to_i64(&self) -> Vec<i64> {
        self.numbers().map(|number| number.to_integer(DType::I64) as i64).collect()
    }

    /// The same elements in another shape, sharing their memory.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Result<Tensor> {
        let ty = TensorType::new(self.dtype(), shape);
        check_count(&ty, self.ty.elements())?;
        Ok(Tensor { ty, buffer: self.buffer.clone() })
    }

    /// The bytes of the element at a row-major position.
    pub(crate) fn element(&self, position: usize) -> &[u8] {
        let size = self.dtype().size();
        &self.bytes()[position * size..(position + 1) * size]
    }

    pub(crate) fn element_mut(&mut self, position: usize) -> &mut [u8] {
        let size = self.dtype().size();
        &mut self.bytes_mut()[position * size..(position + 1) * size]
    }

    pub(crate) fn number(&self, position: usize) -> Number {
        Number::read(self.dtype(), self.element(position))
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = Number> {
        let dtype = self.dtype();
        self.bytes().chunks_exact(dtype.size()).map(move |bytes| Number::read(dtype, bytes))
    }
}

pub(crate) fn check_count(ty: &TensorType, found: usize) -> Result<()> {
    ty.check()?;
    ensure!(
        found == ty.elements(),
        "{ty} has {}, found {found}",
        counted(ty.elements(), "element")
    );
    Ok(())
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        let shared = Arc::ptr_eq(&self.buffer, &other.buffer);
        self.ty == other.ty && (shared || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let bytes = self.bytes();
        let count = bytes.len().min(HASHED_BYTES);
        (&self.ty, &bytes[..count], &bytes[bytes.len() - count..]).hash(state);
    }
}

/// The type and the first few elements, such as `f32[2,8] [0.5, 1.0, ...]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.numbers().take(SHOWN_ELEMENTS);
        let shown: Vec<String> = first.map(|number| number.spelled(self.dtype())).collect();
        let rest = if self.ty.elements() > SHOWN_ELEMENTS { ", ..." } else { "" };
        write!(f, "{} [{}{rest}]", self.ty, shown.join(", "))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
