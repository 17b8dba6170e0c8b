//! Element types, as NumPy names them.

use std::ffi::CStr;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rlx::DType;

use crate::running::gate;

/// NumPy numbers the types of other libraries from here.
pub const FIRST_USER_TYPE: i32 = 256;

/// The type of these elements, in either byte order.
pub fn from_numpy(descr: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    let found = match descr.num() >= FIRST_USER_TYPE {
        true => (descr.typeobj().name()? == "bfloat16").then_some(DType::BF16),
        false => of_kind(descr.kind(), descr.itemsize()),
    };
    found.ok_or_else(|| {
        PyTypeError::new_err(format!(
            "expected bools, integers, or floats of 16 to 64 bits, found elements of type {descr}"
        ))
    })
}

/// The type of a buffer's elements, if they are plain numbers in the native byte order.
pub fn from_format(format: &CStr, size: usize) -> Option<DType> {
    let ([code] | [b'@' | b'=', code]) = format.to_bytes() else { return None };
    let kind = match code {
        b'?' => b'b',
        b'b' | b'h' | b'i' | b'l' | b'q' => b'i',
        b'B' | b'H' | b'I' | b'L' | b'Q' => b'u',
        b'e' | b'f' | b'd' => b'f',
        _ => return None,
    };
    of_kind(kind, size)
}

/// `kind` is NumPy's letter.
fn of_kind(kind: u8, size: usize) -> Option<DType> {
    use DType::*;
    match kind {
        b'b' => of_size([Bool], size),
        b'i' => of_size([I8, I16, I32, I64], size),
        b'u' => of_size([U8, U16, U32, U64], size),
        b'f' => of_size([F32, F64, F16], size),
        _ => None,
    }
}

pub fn of_size(candidates: impl IntoIterator<Item = DType>, size: usize) -> Option<DType> {
    candidates.into_iter().find(|dtype| dtype.size() == size)
}

/// NumPy's type for these elements. That of bf16 comes from `ml_dtypes`.
pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let find = || match dtype {
        DType::BF16 => {
            let help = "NumPy needs the package ml_dtypes for bfloat16; a DeviceArray does not";
            let module =
                py.import("ml_dtypes").inspect_err(|error| _ = error.add_note(py, help))?;
            PyArrayDescr::new(py, module.getattr("bfloat16")?)
        }
        _ => PyArrayDescr::new(py, numpy_name(dtype)),
    };
    let cell = &KNOWN[dtype as usize];
    let fill = || gate::hold(py, || cell.get_or_try_init(py, || find().map(Bound::unbind)));
    Ok(cell.get(py).map_or_else(fill, Ok)?.bind(py))
}

/// Such as `float32`.
pub fn numpy_name(dtype: DType) -> String {
    let family = match dtype {
        DType::Bool => return "bool".into(),
        DType::BF16 => "bfloat",
        _ if dtype.is_float() => "float",
        _ if dtype.is_signed() => "int",
        _ => "uint",
    };
    format!("{family}{}", 8 * dtype.size())
}
