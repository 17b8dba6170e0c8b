//! Tensors in host memory.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock, PoisonError};

use half::{bf16, f16};
use rustc_hash::FxBuildHasher;

use crate::buffer::{Buffer, LentMemory, Mapped};
use crate::error::ensure;
use crate::number::Number;
use crate::wording::counted;
use crate::{DType, Error, MappedFile, MappedFiles, Result, TensorType};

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

/// A type and its elements, in row-major order.
///
/// Its memory is aligned to 64 bytes, unless it is [mapped](Tensor::mapped) from a file or has
/// [another owner](Tensor::borrowing). Clones share their memory until one is written.
///
/// Two tensors are equal if their types and bits are, so a NaN equals itself and the two zeros
/// differ.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    buffer: Arc<Buffer>,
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
        check_bytes(&ty, bytes)?;
        let mut tensor = Tensor::zeros(ty)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        if tensor.dtype() == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// A tensor that reads its elements from a file, at any offset. Writing to it makes a copy.
    ///
    /// Bools are copied at once, as by [`Tensor::from_bytes`].
    pub fn mapped(ty: TensorType, file: &Arc<MappedFile>, offset: usize) -> Result<Tensor> {
        ty.check()?;
        let (range, size) = (offset..offset.saturating_add(ty.bytes()), file.bytes().len());
        ensure!(range.end <= size, "expected {ty} at offset {offset}, found {size} bytes in all");
        if ty.dtype == DType::Bool {
            return Tensor::from_bytes(ty, &file.bytes()[range]);
        }
        let mapped =
            Mapped { file: file.clone(), range, aligned: OnceLock::new(), digest: OnceLock::new() };
        Ok(Tensor { ty, buffer: Arc::new(Buffer::of_file(mapped)) })
    }

    /// A tensor that reads `memory` in place, and keeps it for as long as it or a clone lives.
    /// Writing to it makes a copy. What is to outlast the contents has to be [`Tensor::owned`].
    ///
    /// Memory that is not aligned to the element, or has a bool above 1, is copied at once, as by
    /// [`Tensor::from_bytes`].
    pub fn borrowing(
        ty: TensorType,
        memory: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let bytes = memory.as_ref();
        check_bytes(&ty, bytes)?;
        let has_odd_bools = ty.dtype == DType::Bool && has_byte_above_one(bytes);
        if has_odd_bools || !suits(bytes, ty.dtype) {
            return Tensor::from_bytes(ty, bytes);
        }
        Ok(Tensor { ty, buffer: Arc::new(Buffer::borrowing(memory)) })
    }

    /// A tensor that reads and writes `memory` in place, which has to be aligned to the element.
    /// It is room for a result: the contents are left as they are. A write to it while it has a clone
    /// goes to a copy.
    pub fn within(ty: TensorType, memory: impl LentMemory) -> Result<Tensor> {
        check_bytes(&ty, memory.as_ref())?;
        if ty.elements() == 0 {
            return Tensor::zeros(ty);
        }
        ensure!(suits(memory.as_ref(), ty.dtype), "the memory for {ty} is not aligned");
        Ok(Tensor { ty, buffer: Arc::new(Buffer::within(memory)) })
    }

    /// The same tensor, with a copy of any memory that it [borrows](Tensor::borrowing).
    pub fn owned(&self) -> Result<Tensor> {
        match self.buffer.is_borrowed() {
            true => Tensor::from_bytes(self.ty.clone(), self.bytes()),
            false => Ok(self.clone()),
        }
    }

    /// A tensor of zeros, unless it is past the limits or the system has no room for it.
    pub fn zeros(ty: TensorType) -> Result<Tensor> {
        Tensor::allocated(ty, Buffer::zeroed)
    }

    /// As [`Tensor::zeros`], and quicker to fill if no tensor of this size has just been dropped.
    pub fn lasting_zeros(ty: TensorType) -> Result<Tensor> {
        Tensor::allocated(ty, Buffer::lasting)
    }

    fn allocated(ty: TensorType, allocate: fn(usize) -> Option<Buffer>) -> Result<Tensor> {
        ty.check()?;
        match allocate(ty.bytes()) {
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

    /// Whether [`Tensor::bytes`] starts at a multiple of the element's size.
    pub fn is_aligned(&self) -> bool {
        suits(self.bytes(), self.dtype())
    }

    /// As [`Tensor::bytes`], from a copy if those are not aligned.
    pub fn aligned_bytes(&self) -> &[u8] {
        match self.buffer.mapped().filter(|_| !self.is_aligned()) {
            Some(mapped) => mapped.aligned.get_or_init(|| Box::new((*self.buffer).clone())).bytes(),
            None => self.bytes(),
        }
    }

    /// The file that the tensor is mapped from, if any.
    pub fn file(&self) -> Option<&Arc<MappedFile>> {
        self.buffer.mapped().map(|mapped| &mapped.file)
    }

    /// The same tensor, independent of any file. Those that exist at one time share one copy.
    pub fn detached(&self) -> Result<Tensor> {
        if self.file().is_none() {
            return Ok(self.clone());
        }
        self.rearranged(self.ty.clone(), Vec::new(), |bytes| self.buffer.copy_into(bytes))
    }

    /// A tensor of type `ty` that `fill` makes from this one's contents, in a way that `recipe` fully
    /// describes. While the result lives, asking again with that recipe gives it again.
    ///
    /// So the programs of one model share their packed weights. The empty recipe is a plain copy.
    pub fn rearranged(
        &self,
        ty: TensorType,
        recipe: Vec<i64>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Tensor> {
        ty.check()?;
        let mut known = self.buffer.rearranged.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(_, copy)| copy.strong_count() > 0);
        let mut copies =
            known.iter().filter(|copy| copy.0 == recipe).filter_map(|copy| copy.1.upgrade());
        if let Some(buffer) = copies.find(|copy| copy.bytes().len() == ty.bytes()) {
            return Ok(Tensor { ty, buffer });
        }
        let mut buffer = Buffer::lasting(ty.bytes()).ok_or(Error::OutOfMemory(ty.clone()))?;
        fill(buffer.bytes_mut());
        let buffer = Arc::new(buffer);
        known.push((recipe, Arc::downgrade(&buffer)));
        Ok(Tensor { ty, buffer })
    }

    /// Frees the memory that reading a mapped tensor has taken. It can still be read afterwards.
    pub fn release_pages(&self) {
        if let Some(Mapped { file, range, .. }) = self.buffer.mapped() {
            file.release(range.clone());
        }
    }

    /// Calls `read` on the bytes. For a mapped tensor it fails if the file has changed, and it
    /// releases the pages.
    pub fn read_once<T, E: From<Error>>(
        &self,
        read: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome =
            self.file().into_iter().collect::<MappedFiles>().reading(|| read(self.bytes()));
        self.release_pages();
        outcome
    }

    /// The bytes, copied first if they are mapped, borrowed or shared. A bool must be left as 0 or 1.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.buffer).bytes_mut()
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "expected a tensor of {}, found {}", T::DTYPE, self.ty);
        bytemuck::checked::try_cast_slice(self.aligned_bytes())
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

fn suits(bytes: &[u8], dtype: DType) -> bool {
    bytes.as_ptr().addr().is_multiple_of(dtype.size())
}

/// Each column of the bytes has its own running result, so that they fill several vectors.
fn has_byte_above_one(bytes: &[u8]) -> bool {
    let (rows, rest) = bytes.as_chunks::<128>();
    let columns =
        rows.iter().fold([0; 128], |seen, row| std::array::from_fn(|at| seen[at] | row[at]));
    columns.iter().chain(rest).fold(0, |bits, byte| bits | byte) > 1
}

fn check_bytes(ty: &TensorType, bytes: &[u8]) -> Result<()> {
    ty.check()?;
    ensure!(bytes.len() == ty.bytes(), "{ty} has {} bytes, found {}", ty.bytes(), bytes.len());
    Ok(())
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
        let shared = std::ptr::eq(self.bytes(), other.bytes());
        self.ty == other.ty && (shared || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let ends = match self.buffer.mapped() {
            Some(mapped) => mapped.digest.get_or_init(|| {
                let digest = digest_of_ends(self.bytes());
                self.release_pages();
                digest
            }),
            None => &digest_of_ends(self.bytes()),
        };
        (&self.ty, ends).hash(state);
    }
}

fn digest_of_ends(bytes: &[u8]) -> u64 {
    let count = bytes.len().min(HASHED_BYTES);
    FxBuildHasher.hash_one((&bytes[..count], &bytes[bytes.len() - count..]))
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
