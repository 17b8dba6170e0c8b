//! The table of HIP's functions. It is filled at run time, or from hip-sys with that feature.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

#[cfg(feature = "hip-sys")]
use hip_sys::hiprt;
use rlx_gpu::Options;

/// A `hipError_t`. It is not an enum, since each release has more of them.
pub(crate) type Status = c_uint;
pub(crate) const SUCCESS: Status = 0;

/// Values of `hipMemcpyKind`.
pub(crate) const HOST_TO_DEVICE: c_uint = 1;
pub(crate) const DEVICE_TO_HOST: c_uint = 2;
pub(crate) const DEVICE_TO_DEVICE: c_uint = 3;

pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const CAPTURE_THREAD_LOCAL: c_uint = 1;

/// `hipHostMallocMapped` and `hipHostMallocCoherent`.
pub(crate) const MAPPED_AND_COHERENT: c_uint = 0x2 | 0x4000_0000;
/// The highest priority of a stream.
pub(crate) const URGENT: c_int = -1;
/// `hipDeviceAttributeWallClockRate`, in kilohertz.
pub(crate) const WALL_CLOCK_RATE: c_uint = 10017;

/// Ends the `extra` list of `hipModuleLaunchKernel`.
pub(crate) const LAUNCH_PARAM_END: usize = 3;

/// HIP 5's `hipDeviceProp_t`. Later releases keep it for the function with the unversioned name.
#[repr(C, align(8))]
pub(crate) struct Properties {
    pub name: [u8; 256],
    before_compute_units: [u8; 80],
    pub compute_units: c_int,
    before_architecture: [u8; 56],
    pub architecture: [u8; 256],
    rest: [u8; 140],
}

#[cfg(feature = "hip-sys")]
const _: () = {
    use std::mem::offset_of;

    use hiprt::hipDeviceProp_t as Theirs;
    assert!(size_of::<Properties>() == size_of::<Theirs>());
    assert!(offset_of!(Properties, compute_units) == offset_of!(Theirs, multiProcessorCount));
    assert!(offset_of!(Properties, architecture) == offset_of!(Theirs, gcnArchName));
};

type Pointer = *mut c_void;

macro_rules! table {
    ($($name:ident($($parameter:ident: $ty:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Hip {
            $(pub $name: unsafe extern "C" fn($($parameter: $ty),*) -> $result,)*
        }

        impl Hip {
            /// The table, or a sentence that says what is missing.
            #[cfg(not(feature = "hip-sys"))]
            pub fn find(options: &Options) -> Result<Hip, String> {
                let names = [
                    "libamdhip64.so.7",
                    "libamdhip64.so.6",
                    "libamdhip64.so.5",
                    "amdhip64_7.dll",
                    "amdhip64_6.dll",
                ];
                let library = rlx_gpu::Library::search(&names, options).next();
                let library = library.ok_or("the HIP runtime (libamdhip64) was not found")?;
                // SAFETY: the types are those of `hip_runtime_api.h`.
                unsafe { Ok(Hip { $($name: library.function(stringify!($name))?,)* }) }
            }

            /// The table, which the linker has made sure of.
            #[cfg(feature = "hip-sys")]
            pub fn find(_: &Options) -> Result<Hip, String> {
                Ok(Hip {
                    $($name: {
                        type Ours = unsafe extern "C" fn($($ty),*) -> $result;
                        // SAFETY: the C function is the same. hip-sys has enums and typed
                        // pointers where the table has integers and plain pointers.
                        unsafe { std::mem::transmute::<*const (), Ours>(hiprt::$name as *const ()) }
                    },)*
                })
            }
        }
    };
}

table! {
    hipGetErrorString(status: Status) -> *const c_char;
    hipGetLastError() -> Status;
    hipRuntimeGetVersion(version: *mut c_int) -> Status;
    hipGetDeviceCount(count: *mut c_int) -> Status;
    hipGetDeviceProperties(properties: *mut Properties, device: c_int) -> Status;
    hipDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int) -> Status;
    hipGetDevice(device: *mut c_int) -> Status;
    hipSetDevice(device: c_int) -> Status;
    hipMalloc(memory: *mut Pointer, bytes: usize) -> Status;
    hipMemGetInfo(free: *mut usize, total: *mut usize) -> Status;
    hipFree(memory: Pointer) -> Status;
    hipHostMalloc(memory: *mut Pointer, bytes: usize, flags: c_uint) -> Status;
    hipHostGetDevicePointer(mapped: *mut Pointer, memory: Pointer, flags: c_uint) -> Status;
    hipHostFree(memory: Pointer) -> Status;
    hipStreamCreateWithFlags(stream: *mut Pointer, flags: c_uint) -> Status;
    hipStreamCreateWithPriority(stream: *mut Pointer, flags: c_uint, priority: c_int) -> Status;
    hipStreamQuery(stream: Pointer) -> Status;
    hipStreamDestroy(stream: Pointer) -> Status;
    hipEventCreateWithFlags(event: *mut Pointer, flags: c_uint) -> Status;
    hipEventDestroy(event: Pointer) -> Status;
    hipEventRecord(event: Pointer, stream: Pointer) -> Status;
    hipEventQuery(event: Pointer) -> Status;
    hipStreamBeginCapture(stream: Pointer, mode: c_uint) -> Status;
    hipStreamEndCapture(stream: Pointer, graph: *mut Pointer) -> Status;
    hipGraphInstantiateWithFlags(
        instance: *mut Pointer, graph: Pointer, flags: c_ulonglong
    ) -> Status;
    hipGraphDestroy(graph: Pointer) -> Status;
    hipGraphLaunch(instance: Pointer, stream: Pointer) -> Status;
    hipGraphExecDestroy(instance: Pointer) -> Status;
    hipMemsetD32Async(at: Pointer, value: c_int, count: usize, stream: Pointer) -> Status;
    hipMemcpyAsync(
        to: Pointer, from: *const c_void, bytes: usize, kind: c_uint, stream: Pointer
    ) -> Status;
    hipModuleLoadData(module: *mut Pointer, image: *const c_void) -> Status;
    hipModuleUnload(module: Pointer) -> Status;
    hipModuleGetFunction(function: *mut Pointer, module: Pointer, name: *const c_char) -> Status;
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: Pointer, threads: c_int, shared_bytes: usize
    ) -> Status;
    hipModuleLaunchKernel(
        function: Pointer,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint, stream: Pointer, parameters: *mut Pointer, extra: *mut Pointer
    ) -> Status;
}
