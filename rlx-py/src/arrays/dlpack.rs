//! DLPack, versions 0 and 1: takes other libraries' arrays, and hands them ours.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use rlx::ir::{MAX_RANK, row_major_strides};
use rlx::runtime::ForeignMemory;
use rlx::{DType, Device, Tensor, TensorType};

use super::{Array, dtype, host};
use crate::device::Opened;
use crate::error::raise;
use crate::running::detached;

/// `DLDevice`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Place {
    pub kind: i32,
    pub number: i32,
}

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;

/// `DLTensor`, with the fields of its `DLDataType` in line.
#[repr(C)]
struct Description {
    data: *mut c_void,
    place: Place,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    description: Description,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Versioned),
    flags: u64,
    description: Description,
}

/// What a capsule points to.
trait Payload: Sized {
    /// The capsule's name, until a consumer takes it over.
    const NAME: &CStr;

    fn new(description: Description) -> Self;
}

impl Payload for Managed {
    const NAME: &CStr = c"dltensor";

    fn new(description: Description) -> Managed {
        Managed { description, context: ptr::null_mut(), deleter: delete }
    }
}

impl Payload for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(description: Description) -> Versioned {
        Versioned {
            version: [1, 0],
            context: ptr::null_mut(),
            deleter: delete,
            flags: 0,
            description,
        }
    }
}

impl Place {
    pub const HOST: Place = Place { kind: CPU, number: 0 };

    /// Where a device takes its inputs from with no transfer of its own.
    pub fn of(device: Device) -> Place {
        match device {
            Device::Cuda(number) => Place { kind: CUDA, number: number as i32 },
            Device::Rocm(number) => Place { kind: ROCM, number: number as i32 },
            _ => Place::HOST,
        }
    }

    fn is_host(self) -> bool {
        matches!(self.kind, CPU | CUDA_HOST | ROCM_HOST)
    }

    fn refusal(self) -> PyErr {
        let name = match self.kind {
            CUDA => format!("cuda:{}", self.number),
            ROCM => format!("rocm:{}", self.number),
            kind => {
                return PyBufferError::new_err(format!(
                    "DLPack's device type {kind} is not supported"
                ));
            }
        };
        PyBufferError::new_err(format!(
            "it is on {name}\n  help: copy it to the CPU, or compile with device={name:?}"
        ))
    }
}

/// `DLDataTypeCode`.
fn code(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_float() => 2,
        _ if dtype.is_signed() => 0,
        _ => 1,
    }
}

/// A payload, and what it points to.
#[repr(C)]
struct Export<P> {
    payload: P,
    _shape_and_strides: Vec<i64>,
    _owner: Arc<dyn Send + Sync>,
}

/// A capsule for a row-major array at `address`, which `owner` keeps there.
pub fn export<'py>(
    py: Python<'py>,
    ty: &TensorType,
    place: Place,
    address: u64,
    owner: Arc<dyn Send + Sync>,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let numbers = ty.shape.iter().copied().chain(row_major_strides(&ty.shape));
    let numbers: Vec<i64> = numbers.map(|number| number as i64).collect();
    let description = Description {
        data: ptr::with_exposed_provenance_mut(address as usize),
        place,
        rank: ty.rank() as i32,
        code: code(ty.dtype),
        bits: 8 * ty.dtype.size() as u8,
        lanes: 1,
        shape: numbers.as_ptr(),
        strides: numbers[ty.rank()..].as_ptr(),
        byte_offset: 0,
    };
    match is_versioned {
        true => capsule::<Versioned>(py, description, numbers, owner),
        false => capsule::<Managed>(py, description, numbers, owner),
    }
}

fn capsule<P: Payload>(
    py: Python<'_>,
    description: Description,
    numbers: Vec<i64>,
    owner: Arc<dyn Send + Sync>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let export =
        Export { payload: P::new(description), _shape_and_strides: numbers, _owner: owner };
    let pointer = NonNull::from(Box::leak(Box::new(export))).cast();
    // SAFETY: the export starts with its payload, and is freed once: by its consumer, or else here.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, P::NAME, Some(destroy::<P>)) }
}

unsafe extern "C" fn delete<P>(payload: *mut P) {
    // SAFETY: it is the start of a boxed export, which its one owner is done with.
    drop(unsafe { Box::from_raw(payload.cast::<Export<P>>()) });
}

unsafe extern "C" fn destroy<P: Payload>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule. If that still has its name, no consumer has taken it over.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, P::NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, P::NAME.as_ptr()).cast::<P>());
        }
    }
}

/// An object that has `__dlpack__`, as an input for a device.
///
/// The capsule is never taken over. It is kept as the memory's owner, and frees that by itself.
pub fn import(object: &Bound<'_, PyAny>, opened: Option<&Arc<Opened>>) -> PyResult<Array> {
    let py = object.py();
    let (kind, number) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let place = Place { kind, number };
    let gpu = match opened {
        _ if place.is_host() => None,
        Some(opened) if Place::of(opened.device()) == place => Some(opened),
        _ => return Err(place.refusal()),
    };
    // PyTorch may keep a tensor's sign apart from its memory, and a capsule would lose it.
    let resolved = object.getattr_opt(intern!(py, "resolve_neg"))?.map(|method| method.call0());
    let capsule = request(resolved.transpose()?.as_ref().unwrap_or(object), place)?;
    let layout = Layout::read(&capsule)?;
    if layout.place != place && !(layout.place.is_host() && place.is_host()) {
        return Err(PyBufferError::new_err("its capsule is not on the device that it names"));
    }
    take(&capsule, &layout, gpu)
}

/// A bare capsule for the host's memory. One for a GPU's could not wait for its producer's stream.
pub fn import_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<Array> {
    let layout = Layout::read(capsule)?;
    if !layout.place.is_host() {
        return Err(PyBufferError::new_err("expected the array itself, found a capsule on a GPU"));
    }
    take(capsule, &layout, None)
}

/// `layout` is the capsule's, and `gpu` is where it is, unless that is the host.
fn take(
    capsule: &Bound<'_, PyCapsule>,
    layout: &Layout,
    gpu: Option<&Arc<Opened>>,
) -> PyResult<Array> {
    let (py, Layout { ty, address, .. }) = (capsule.py(), layout);
    if ty.elements() == 0 {
        return Tensor::zeros(ty.clone()).map(Array::Host).map_err(raise);
    }
    let Some(gpu) = gpu else {
        // SAFETY: the capsule keeps the memory that it describes.
        return unsafe { layout.on_host(capsule.as_any(), *address) }.map(Array::Host);
    };
    let borrow = |ty: TensorType, start| {
        // SAFETY: as above. The producer has put its work ahead of the default stream.
        let memory = unsafe { ForeignMemory::new(start, ty.bytes(), capsule.clone().unbind()) };
        detached(py, || gpu.compiler.borrow(ty, memory)).map(Array::Device)
    };
    if layout.is_row_major() {
        return borrow(ty.clone(), *address);
    }
    // Other strides are put right on the host.
    let (before, bytes) = layout.span()?;
    let span = borrow(TensorType::new(DType::U8, [bytes]), address.wrapping_sub(before))?;
    let copy = Bound::new(py, host::Exposed::new(span.into_host(py)?))?;
    let address = copy.get().start().expose_provenance() as u64 + before;
    // SAFETY: the copy has all of the span.
    unsafe { layout.on_host(copy.as_any(), address) }.map(Array::Host)
}

fn request<'py>(object: &Bound<'py, PyAny>, place: Place) -> PyResult<Bound<'py, PyCapsule>> {
    let py = object.py();
    let (method, keywords) = (object.getattr(intern!(py, "__dlpack__"))?, PyDict::new(py));
    // The protocol's numbers for the default stream.
    match place.kind {
        CUDA => keywords.set_item(intern!(py, "stream"), 1)?,
        ROCM => keywords.set_item(intern!(py, "stream"), 0)?,
        _ => {}
    }
    let versioned = keywords.copy()?;
    versioned.set_item(intern!(py, "max_version"), (1, 0))?;
    let capsule = match method.call((), Some(&versioned)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => method.call((), Some(&keywords)),
        outcome => outcome,
    };
    Ok(capsule?.cast_into()?)
}

/// What a capsule says, checked.
struct Layout {
    ty: TensorType,
    place: Place,
    address: u64,
    /// In bytes.
    strides: Vec<isize>,
}

impl Layout {
    fn read(capsule: &Bound<'_, PyCapsule>) -> PyResult<Layout> {
        let refusal = |problem: String| PyBufferError::new_err(problem);
        // SAFETY: a capsule of either name points to that payload, which lives as long as it does.
        // Every version starts with its number.
        let description = unsafe {
            if capsule.is_valid_checked(Some(Versioned::NAME)) {
                let payload = capsule.pointer_checked(Some(Versioned::NAME))?;
                match payload.cast::<u32>().read() {
                    1 => &(*payload.cast::<Versioned>().as_ptr()).description,
                    major => return Err(refusal(format!("expected DLPack 1, found {major}"))),
                }
            } else {
                capsule.pointer_checked(Some(Managed::NAME))?.cast::<Description>().as_ref()
            }
        };
        let &Description { data, place, rank, code: family, bits, lanes, .. } = description;
        let of_family = DType::ALL.into_iter().filter(|&dtype| code(dtype) == family);
        let dtype = dtype::of_size(of_family, usize::from(bits / 8));
        let dtype = dtype.filter(|_| lanes == 1 && bits % 8 == 0).ok_or_else(|| {
            refusal(format!("DLPack's element type {family} of {bits} bits is not supported"))
        })?;
        let rank = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK);
        let rank = rank.ok_or_else(|| refusal(format!("expected at most {MAX_RANK} axes")))?;
        // SAFETY: each list is null, or has a number for each axis.
        let list = |start: *const i64| unsafe {
            (!start.is_null()).then(|| std::slice::from_raw_parts(start, rank))
        };
        // A negative extent becomes one that is too large.
        let shape = list(description.shape).unwrap_or_default().iter().map(|&n| n as usize);
        let ty = TensorType::new(dtype, Vec::from_iter(shape));
        ty.check().map_err(raise)?;
        let size = dtype.size() as isize;
        let strides = match list(description.strides) {
            Some(strides) => strides.iter().map(|&n| (n as isize).saturating_mul(size)).collect(),
            None => row_major_strides(&ty.shape).iter().map(|&n| n as isize * size).collect(),
        };
        if ty.rank() != rank || (data.is_null() && ty.elements() > 0) {
            return Err(refusal("its capsule has no shape or no data".into()));
        }
        let address = (data.expose_provenance() as u64).wrapping_add(description.byte_offset);
        Ok(Layout { ty, place, address, strides })
    }

    fn is_row_major(&self) -> bool {
        let expected = row_major_strides(&self.ty.shape).into_iter().zip(&self.ty.shape);
        expected.zip(&self.strides).all(|((expected, &extent), &stride)| {
            extent == 1 || stride == (expected * self.ty.dtype.size()) as isize
        })
    }

    /// The bytes from the lowest element to the first, and from the lowest to the end of the highest.
    fn span(&self) -> PyResult<(u64, usize)> {
        let axes = self.strides.iter().zip(&self.ty.shape);
        let reaches = axes.map(|(&stride, &extent)| stride as i128 * (extent as i128 - 1));
        let before = -reaches.clone().filter(|&reach| reach < 0).sum::<i128>();
        let bytes = reaches.map(i128::abs).sum::<i128>() + self.ty.dtype.size() as i128;
        Ok((before.try_into()?, bytes.try_into()?))
    }

    /// # Safety
    ///
    /// `owner` keeps the host's memory for this layout, with its first element at `address`.
    unsafe fn on_host(&self, owner: &Bound<'_, PyAny>, address: u64) -> PyResult<Tensor> {
        let (ty, start) = (self.ty.clone(), ptr::with_exposed_provenance_mut(address as usize));
        if self.is_row_major() {
            // SAFETY: the caller's promise.
            return unsafe { host::borrow(ty, start, owner.clone().unbind()) }.map_err(raise);
        }
        // NumPy gathers the bits, and needs no package for those of bf16.
        let bits = if ty.dtype == DType::BF16 { DType::U16 } else { ty.dtype };
        // SAFETY: the caller's promise. The view is only read.
        let view = unsafe { host::view(owner, bits, &ty.shape, Some(&self.strides), start) }?;
        let gathered = host::from_numpy(&view)?;
        // SAFETY: the tensor keeps its own bytes.
        unsafe { host::borrow(ty, gathered.bytes().as_ptr(), gathered.clone()) }.map_err(raise)
    }
}
