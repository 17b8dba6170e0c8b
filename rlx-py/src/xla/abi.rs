//! The structs of XLA's foreign function interface, as in jaxlib's `xla/ffi/api/c_api.h`.
//!
//! Each is declared as far as the last field that is used here, since XLA only ever appends.

use std::ffi::{c_char, c_int, c_void};

use rlx::DType;

/// The version of that header. With one that it does not know, JAX cannot start its CPU backend.
pub const VERSION: (c_int, c_int) = (0, 3);

pub const EXTENSION_METADATA: c_int = 1;
pub const STAGE_INSTANTIATE: c_int = 0;
pub const OPERAND_BUFFER: c_int = 1;
pub const ATTRIBUTE_STRING: c_int = 4;
pub const ERROR_INTERNAL: c_int = 13;

/// The number of a type in `XLA_FFI_DataType`.
pub fn data_type(dtype: DType) -> c_int {
    match dtype {
        DType::Bool => 1,
        DType::I8 => 2,
        DType::I16 => 3,
        DType::I32 => 4,
        DType::I64 => 5,
        DType::U8 => 6,
        DType::U16 => 7,
        DType::U32 => 8,
        DType::U64 => 9,
        DType::F16 => 10,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::BF16 => 16,
    }
}

/// How nearly every struct begins.
#[repr(C)]
pub struct Header {
    pub struct_size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub fn of<T>() -> Header {
        Header { struct_size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    pub struct_size: usize,
    pub version: Version,
    pub traits: u32,
    pub state_type: i64,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major: c_int,
    pub minor: c_int,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub context: *mut c_void,
    pub stage: c_int,
    pub operands: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
}

/// `XLA_FFI_Args` and `XLA_FFI_Rets`, which are alike.
#[repr(C)]
pub struct Buffers {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub data_type: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub extents: *const i64,
}

#[repr(C)]
pub struct Attributes {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub names: *const *const Bytes,
    pub values: *const *const c_void,
}

#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

/// Null means success. XLA frees an error that a handler returns.
pub type Status = *mut c_void;
type Unused = *const c_void;

#[repr(C)]
pub struct Api {
    pub header: Header,
    pub version: Version,
    _internal: Unused,
    pub create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    _error_message: Unused,
    _destroy_error: Unused,
    _register_handler: Unused,
    _stream: Unused,
    pub register_type: unsafe extern "C" fn(*mut NewType) -> Status,
    _user_data: Unused,
    pub set_state: unsafe extern "C" fn(*mut State) -> Status,
    pub get_state: unsafe extern "C" fn(*mut State) -> Status,
}

#[repr(C)]
pub struct NewError {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

#[repr(C)]
pub struct NewType {
    pub header: Header,
    pub name: Bytes,
    pub id: *mut i64,
    pub info: *const TypeInfo,
}

#[repr(C)]
pub struct TypeInfo {
    pub header: Header,
    pub delete: unsafe extern "C" fn(*mut c_void),
}

/// The arguments of both `XLA_FFI_State_Set` and `XLA_FFI_State_Get`.
#[repr(C)]
pub struct State {
    pub header: Header,
    pub context: *mut c_void,
    pub stage: c_int,
    pub type_id: *mut i64,
    pub state: *mut c_void,
}
