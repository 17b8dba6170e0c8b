//! Shares the host's memory between tensors and NumPy's arrays.
//!
//! As everywhere in NumPy, Python can write an array while another thread reads it. The values are
//! then unspecified, but no kernel's addresses depend on them unchecked.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyString};
use rlx::{DType, Pool, Tensor, TensorType, View};
use smallvec::SmallVec;

use super::dtype;
use crate::error::raise;

/// The most memory that waits for later outputs.
const POOL_BYTES: usize = 512 << 20;

/// Where the memory of outputs comes from.
pub static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(POOL_BYTES));

/// Bytes that have another owner.
struct Foreign<O> {
    bytes: NonNull<[u8]>,
    _owner: O,
}

// SAFETY: the bytes are plain data, which the owner keeps in place for any thread.
unsafe impl<O: Send> Send for Foreign<O> {}
// SAFETY: as for `Send`.
unsafe impl<O: Sync> Sync for Foreign<O> {}

impl<O> AsRef<[u8]> for Foreign<O> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the callers of `borrow` and `lend` have promised that they can be read.
        unsafe { self.bytes.as_ref() }
    }
}

impl<O> AsMut<[u8]> for Foreign<O> {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: only a tensor from `lend` asks, whose caller has promised that they can be written.
        unsafe { self.bytes.as_mut() }
    }
}

fn foreign<O>(ty: &TensorType, start: *mut u8, owner: O) -> rlx::ir::Result<Foreign<O>> {
    ty.check()?;
    let start = NonNull::new(start).filter(|_| ty.elements() > 0);
    let bytes = start.map_or(0, |_| ty.bytes());
    let bytes = NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), bytes);
    Ok(Foreign { bytes, _owner: owner })
}

/// A tensor that reads foreign memory: see [`Tensor::borrowing`].
///
/// # Safety
///
/// The bytes of `ty` at `start` can be read until the tensor and its clones are gone. `owner` lives
/// that long.
pub unsafe fn borrow(
    ty: TensorType,
    start: *const u8,
    owner: impl Send + Sync + 'static,
) -> rlx::ir::Result<Tensor> {
    let memory = foreign(&ty, start.cast_mut(), owner)?;
    Tensor::borrowing(ty, memory)
}

/// A tensor that writes foreign memory: see [`Tensor::within`].
///
/// # Safety
///
/// Nothing else uses the bytes of `ty` at `start` until the tensor and its clones are gone.
pub unsafe fn lend(ty: TensorType, start: *mut u8) -> rlx::ir::Result<Tensor> {
    let memory = foreign(&ty, start, ())?;
    Tensor::within(ty, memory)
}

/// A tensor whose memory nothing else in Rust shares, so that Python may write it.
#[pyclass(frozen, module = "rlx._native", name = "_Memory")]
pub struct Exposed {
    tensor: Tensor,
    start: *mut u8,
}

// SAFETY: `start` points into `tensor`, which any thread may have.
unsafe impl Send for Exposed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Exposed {}

impl Exposed {
    /// A tensor that shares its memory with an input, a constant or another output is copied.
    pub fn new(mut tensor: Tensor) -> Exposed {
        Exposed { start: tensor.bytes_mut().as_mut_ptr(), tensor }
    }

    pub fn ty(&self) -> &TensorType {
        self.tensor.ty()
    }

    /// It stays valid for as long as `self` lives.
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

/// A writable array that takes over a tensor's memory, and shares it with nothing else.
pub fn to_numpy(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyUntypedArray>> {
    let owner = Bound::new(py, Exposed::new(tensor))?;
    let memory = owner.get();
    // SAFETY: the owner keeps these bytes, which are Python's alone.
    unsafe { view(owner.as_any(), memory.ty().dtype, &memory.ty().shape, None, memory.start) }
}

/// An array with a copy of a tensor. For a small one that costs less than [`to_numpy`].
pub fn copy_to_numpy<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the new array is row-major and has the tensor's size, and nothing else has seen it.
    unsafe {
        let array = new_array(py, tensor.dtype(), tensor.shape(), None, ptr::null_mut())?;
        start_of(&array).copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len());
        Ok(array.into_any())
    }
}

/// An array over memory that `owner` keeps. `strides` are in bytes, and by default row-major.
///
/// # Safety
///
/// Every element lies in that memory. If that may not be written, the array is never handed out.
pub unsafe fn view<'py>(
    owner: &Bound<'py, PyAny>,
    dtype: DType,
    shape: &[usize],
    strides: Option<&[isize]>,
    start: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = owner.py();
    // SAFETY: the caller answers for the memory. NumPy takes over the owner's reference, even if it fails.
    unsafe {
        let array = new_array(py, dtype, shape, strides, start)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.clone().into_ptr())
        {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// If `start` is null, NumPy allocates the elements, and leaves them unset.
///
/// # Safety
///
/// Otherwise every element lies in memory that outlives the array.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    strides: Option<&[isize]>,
    start: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let descr = dtype::to_numpy(py, dtype)?.clone();
    let strides = strides.filter(|strides| strides.len() == shape.len());
    // With no memory given, any flag asks for column-major order.
    let flags = if start.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy copies the extents and the strides, and takes over the type's reference, even if
    // it fails.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            shape.len() as i32,
            shape.as_ptr().cast_mut().cast(),
            strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut().cast()),
            start.cast(),
            flags,
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

fn start_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is an array, which the reference keeps alive.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// A tensor that reads an array in place if that is row-major, aligned and in the native byte order.
/// Any other is copied.
pub fn from_numpy(array: &Bound<'_, PyUntypedArray>) -> PyResult<Tensor> {
    let (py, descr) = (array.py(), array.dtype());
    let ty = TensorType::new(dtype::from_numpy(&descr)?, array.shape());
    let copy;
    let array = match is_in_order(array, &descr) {
        true => array,
        false => {
            copy = to_numpy(py, POOL.tensor(ty.clone()).map_err(raise)?)?;
            // SAFETY: both are arrays.
            if unsafe {
                PY_ARRAY_API.PyArray_CopyInto(py, copy.as_array_ptr(), array.as_array_ptr())
            } != 0
            {
                return Err(PyErr::fetch(py));
            }
            &copy
        }
    };
    // SAFETY: the array is contiguous, and does not move or free its memory while it has a reference.
    unsafe { borrow(ty, start_of(array), array.clone().unbind()) }.map_err(raise)
}

/// A tensor that reads a buffer in place, if that is row-major and holds plain numbers in the native
/// byte order. Nothing else has `memory`, so it cannot be released early.
pub fn from_buffer(memory: &Bound<'_, PyMemoryView>) -> Option<Tensor> {
    let (mut buffer, request) = (MaybeUninit::uninit(), ffi::PyBUF_ND | ffi::PyBUF_FORMAT);
    // SAFETY: a request that succeeds fills in the buffer, with a format, and an extent for each axis.
    // The elements stay in place for as long as `memory` lives.
    unsafe {
        if ffi::PyObject_GetBuffer(memory.as_ptr(), buffer.as_mut_ptr(), request) != 0 {
            drop(PyErr::take(memory.py()));
            return None;
        }
        let buffer: &mut ffi::Py_buffer = buffer.assume_init_mut();
        let dtype = dtype::from_format(CStr::from_ptr(buffer.format), buffer.itemsize as usize);
        let shape = (0..buffer.ndim as usize).map(|axis| *buffer.shape.add(axis) as usize);
        let (shape, start) = (Vec::from_iter(shape), buffer.buf.cast());
        ffi::PyBuffer_Release(buffer);
        borrow(TensorType::new(dtype?, shape), start, memory.clone().unbind()).ok()
    }
}

/// Calls `read` on views of arrays, if each is a plain one of NumPy's that needs no copy.
///
/// `read` runs no Python, which could change an array's shape: being `Send`, it has no token.
pub fn viewing<T>(
    named: &[(Bound<'_, PyAny>, Bound<'_, PyAny>)],
    read: impl FnOnce(&[(&str, View<'_>)]) -> T + Send,
) -> Option<T> {
    let mut views = SmallVec::<[_; 4]>::new();
    for (name, object) in named {
        let array = object.cast_exact::<PyUntypedArray>().ok()?;
        let (descr, shape) = (array.dtype(), array.shape());
        let is_plain = descr.num() < dtype::FIRST_USER_TYPE && is_in_order(array, &descr);
        let dtype = is_plain.then(|| dtype::from_numpy(&descr).ok())??;
        let start = NonNull::new(start_of(array))?;
        // SAFETY: the array is contiguous, and does not move or free its memory while it has a reference.
        let bytes =
            unsafe { std::slice::from_raw_parts(start.as_ptr(), array.len() * dtype.size()) };
        let name = name.cast::<PyString>().ok()?.to_str().ok()?;
        views.push((name, View::new(dtype, shape, bytes).ok()?));
    }
    Some(read(&views))
}

fn is_in_order(array: &Bound<'_, PyUntypedArray>, descr: &Bound<'_, PyArrayDescr>) -> bool {
    array.is_c_contiguous() && descr.is_native_byteorder() != Some(false)
}

/// Frees the memory that waits for later outputs, and gives its size in bytes.
#[pyfunction]
pub fn release_memory() -> usize {
    POOL.release()
}
