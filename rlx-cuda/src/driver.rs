//! NVIDIA's driver: finding it, opening a device, and the calls that run a plan.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use rlx_gpu::{
    Capabilities, DevicePointer, Driver, Error, Grid, Handle, NOT_READY, Residency, Result,
    Transfer, log_failure, text_in, with_extra,
};

use crate::Architecture;
use crate::status::{Status, call, first_missing};

/// The oldest major release of CUDA that a driver may be for.
pub(crate) const OLDEST_RELEASE: i32 = 12;

const HELP: &str = "install NVIDIA's driver, version 525 or later; `nvidia-smi` should then list \
                    the GPU. In a container, pass the GPU in, as `docker run --gpus all` does";

/// What is needed to learn the driver's release, and then the rest.
const FIRST_FUNCTIONS: [&str; 2] = ["cuDriverGetVersion", "cuGetErrorString"];
const FUNCTIONS: [&str; 39] = [
    "cuInit",
    "cuDeviceGetCount",
    "cuDeviceGet",
    "cuDeviceGetName",
    "cuDeviceGetAttribute",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuMemAlloc_v2",
    "cuMemGetInfo_v2",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemHostGetDevicePointer_v2",
    "cuMemFreeHost",
    "cuStreamCreate",
    "cuStreamCreateWithPriority",
    "cuStreamQuery",
    "cuStreamDestroy_v2",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventRecord",
    "cuEventQuery",
    "cuStreamBeginCapture_v2",
    "cuStreamEndCapture",
    "cuGraphInstantiateWithFlags",
    "cuGraphDestroy",
    "cuGraphLaunch",
    "cuGraphExecDestroy",
    "cuMemsetD32Async",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuModuleGetFunction",
    "cuFuncSetAttribute",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuLaunchKernel",
];

/// Ends the `extra` list of `cuLaunchKernel`.
const LAUNCH_PARAM_END: usize = 0;

/// The driver takes a priority that is out of range as the nearest in range, and lower is sooner.
const URGENT: c_int = -1000;

/// The hardware queues that a context has, unless `CUDA_DEVICE_MAX_CONNECTIONS` says otherwise.
const CONNECTIONS: usize = 8;

/// The first architecture with acquire and release.
const OLDEST_RESIDENT: i32 = 7;

/// Loads and starts the driver, and gives the major release of CUDA that it is for.
pub(crate) fn start() -> Result<i32> {
    let unavailable = |problem: String| Error::Unavailable { problem, help: HELP };
    let lacking =
        |name: &str| unavailable(format!("the NVIDIA driver is too old: it lacks {name}"));
    // SAFETY: the library is the system's driver. Each function is known to exist before its call,
    // and each pointer is to an integer.
    unsafe {
        if !sys::is_culib_present() {
            return Err(unavailable("the NVIDIA driver (libcuda) was not found".to_owned()));
        }
        first_missing!(FIRST_FUNCTIONS).map_or(Ok(()), |name| Err(lacking(name)))?;
        let mut version = 0;
        let asked = call!(cuDriverGetVersion(&raw mut version));
        asked.map_err(|error| unavailable(format!("the NVIDIA driver does not work: {error}")))?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        if major < OLDEST_RELEASE {
            return Err(unavailable(format!(
                "the NVIDIA driver is too old: it is for CUDA {major}.{minor}, \
                 and {OLDEST_RELEASE}.0 is needed"
            )));
        }
        first_missing!(FUNCTIONS).map_or(Ok(()), |name| Err(lacking(name)))?;
        let started = call!(cuInit(0));
        started.map_err(|error| unavailable(format!("the NVIDIA driver found no GPU: {error}")))?;
        Ok(major)
    }
}

/// The number of devices of a driver that has started.
pub(crate) fn count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the pointer is to an integer.
    unsafe { call!(cuDeviceGetCount(&raw mut count)) }?;
    Ok(count as usize)
}

pub(crate) struct Properties {
    pub name: String,
    pub architecture: Architecture,
    /// Those that it has with no library.
    pub capabilities: Capabilities,
    pub residency: Option<Residency>,
}

/// The primary context of a device, which other libraries in the process share.
pub(crate) struct Context {
    device: sys::CUdevice,
    handle: Handle,
}

impl Context {
    /// Opens a device of a driver that has started.
    pub fn open(number: usize) -> Result<(Context, Properties)> {
        let count = count()?;
        if number >= count {
            return Err(Error::NoSuchDevice { number, count });
        }
        let (mut device, mut name) = (0, [0u8; 256]);
        // SAFETY: each pointer is to a local of the size that the function writes.
        unsafe {
            call!(cuDeviceGet(&raw mut device, number as c_int))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
            let attribute = |which: Attribute| {
                let mut value = 0;
                call!(cuDeviceGetAttribute(&raw mut value, which, device)).map(|()| value)
            };
            let architecture = Architecture {
                major: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                minor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            };
            let cores = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            let shared_bytes =
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                    as usize;
            let has_watchdog = attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0;
            let capabilities = Capabilities { cores, shared_bytes, has_watchdog, library: None };
            let maps = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)? != 0;
            let residency =
                Residency { kernels: CONNECTIONS, cores, ticks_per_millisecond: 1_000_000 };
            let residency = (maps && architecture.major >= OLDEST_RESIDENT).then_some(residency);
            let handle = Handle::created(|place| call!(cuDevicePrimaryCtxRetain(place, device)))?;
            Ok((
                Context { device, handle },
                Properties { name: text_in(&name), architecture, capabilities, residency },
            ))
        }
    }

    /// Makes calls while this is the thread's context, and then restores the one that was.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle.as_ptr())) }?;
        let outcome = calls();
        let mut popped = ptr::null_mut();
        // SAFETY: it pops what was pushed above.
        log_failure(unsafe { call!(cuCtxPopCurrent_v2(&raw mut popped)) });
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it holds this value.
        log_failure(unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) });
    }
}

/// The answer of a query.
fn is_ready(status: sys::CUresult, function: &'static str) -> Result<bool> {
    if status as u32 == NOT_READY { Ok(false) } else { status.check(function).map(|()| true) }
}

impl Driver for Context {
    fn allocate(&self, bytes: usize) -> Result<DevicePointer> {
        self.enter(|| {
            let mut start = 0;
            // SAFETY: the pointer is to an address.
            unsafe { call!(cuMemAlloc_v2(&raw mut start, bytes)) }?;
            Ok(DevicePointer(start))
        })
    }

    fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to sizes.
        self.enter(|| unsafe { call!(cuMemGetInfo_v2(&raw mut free, &raw mut total)) })?;
        Ok(free)
    }

    unsafe fn free(&self, memory: DevicePointer) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuMemFree_v2(memory.0)) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: the place is a pointer's. With no flags, the memory is not write-combined.
        self.enter(|| Handle::created(|place| unsafe { call!(cuMemHostAlloc(place, bytes, 0)) }))
    }

    fn allocate_mapped(&self, bytes: usize) -> Result<(Handle, DevicePointer)> {
        // SAFETY: each place is a pointer's, and the memory is released only if it is not handed out.
        self.enter(|| unsafe {
            let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
            let start = Handle::created(|place| call!(cuMemHostAlloc(place, bytes, flags)))?;
            let mut mapped = 0;
            call!(cuMemHostGetDevicePointer_v2(&raw mut mapped, start.as_ptr(), 0))
                .inspect_err(|_| log_failure(call!(cuMemFreeHost(start.as_ptr()))))?;
            Ok((start, DevicePointer(mapped)))
        })
    }

    unsafe fn free_pinned(&self, memory: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuMemFreeHost(memory.as_ptr())) })
    }

    fn create_stream(&self) -> Result<Handle> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the place is a handle's.
        self.enter(|| Handle::created(|place| unsafe { call!(cuStreamCreate(place, flags)) }))
    }

    fn create_urgent_stream(&self) -> Result<Handle> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the place is a handle's.
        let create = |place| unsafe { call!(cuStreamCreateWithPriority(place, flags, URGENT)) };
        self.enter(|| Handle::created(create))
    }

    unsafe fn is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.enter(|| is_ready(unsafe { sys::cuStreamQuery(stream.as_ptr()) }, "cuStreamQuery"))
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuStreamDestroy_v2(stream.as_ptr())) })
    }

    fn create_event(&self) -> Result<Handle> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the place is a handle's.
        self.enter(|| Handle::created(|place| unsafe { call!(cuEventCreate(place, flags)) }))
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuEventDestroy_v2(event.as_ptr())) })
    }

    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuEventRecord(event.as_ptr(), stream.as_ptr())) })
    }

    unsafe fn has_happened(&self, event: Handle) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.enter(|| is_ready(unsafe { sys::cuEventQuery(event.as_ptr()) }, "cuEventQuery"))
    }

    unsafe fn begin_capture(&self, stream: Handle) -> Result<()> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuStreamBeginCapture_v2(stream.as_ptr(), mode)) })
    }

    unsafe fn end_capture(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the caller's promise. An instance does not need the graph that it was made from.
        self.enter(|| unsafe {
            let graph = Handle::created(|place| call!(cuStreamEndCapture(stream.as_ptr(), place)))?;
            let instance = Handle::created(|place| {
                call!(cuGraphInstantiateWithFlags(place, graph.as_ptr(), 0))
            });
            log_failure(call!(cuGraphDestroy(graph.as_ptr())));
            instance
        })
    }

    unsafe fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuGraphLaunch(graph.as_ptr(), stream.as_ptr())) })
    }

    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuGraphExecDestroy(graph.as_ptr())) })
    }

    unsafe fn set_word(&self, stream: Handle, at: DevicePointer, value: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuMemsetD32Async(at.0, value, 1, stream.as_ptr())) })
    }

    unsafe fn copy(&self, stream: Handle, transfer: Transfer, bytes: usize) -> Result<()> {
        let stream = stream.as_ptr();
        // SAFETY: the caller's promise.
        self.enter(|| unsafe {
            match transfer {
                Transfer::ToDevice { to, from } => {
                    call!(cuMemcpyHtoDAsync_v2(to.0, from.cast(), bytes, stream))
                }
                Transfer::ToHost { to, from } => {
                    call!(cuMemcpyDtoHAsync_v2(to.cast(), from.0, bytes, stream))
                }
                Transfer::Within { to, from } => {
                    call!(cuMemcpyDtoDAsync_v2(to.0, from.0, bytes, stream))
                }
            }
        })
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Handle> {
        // SAFETY: the caller's promise. A cubin holds its own length.
        let load = |place| unsafe { call!(cuModuleLoadData(place, image.as_ptr().cast())) };
        self.enter(|| Handle::created(load))
    }

    unsafe fn unload_module(&self, module: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(cuModuleUnload(module.as_ptr())) })
    }

    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle> {
        // SAFETY: the caller's promise.
        let get =
            |place| unsafe { call!(cuModuleGetFunction(place, module.as_ptr(), name.as_ptr())) };
        self.enter(|| {
            let function = Handle::created(get)?;
            if shared_bytes > 0 {
                let limit =
                    sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the function has just been found.
                unsafe {
                    call!(cuFuncSetAttribute(function.as_ptr(), limit, shared_bytes as c_int))
                }?;
            }
            Ok(function)
        })
    }

    unsafe fn blocks_per_core(&self, function: Handle, grid: Grid) -> Result<usize> {
        let (threads, shared) = (grid.threads_per_block as c_int, grid.shared_bytes as usize);
        let (function, mut blocks) = (function.as_ptr(), 0);
        // SAFETY: the caller's promise, and the pointer is to an integer.
        self.enter(|| unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &raw mut blocks,
                function,
                threads,
                shared
            ))
        })?;
        Ok(blocks as usize)
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        grid: Grid,
        parameters: &[u64],
    ) -> Result<()> {
        let (function, stream) = (function.as_ptr(), stream.as_ptr());
        let Grid { blocks, threads_per_block: threads, shared_bytes: shared } = grid;
        let unused = ptr::null_mut();
        // SAFETY: the caller's promise. The driver only reads the parameters, during the call.
        let launch = |extra| unsafe {
            call!(cuLaunchKernel(
                function, blocks, 1, 1, threads, 1, 1, shared, stream, unused, extra
            ))
        };
        self.enter(|| with_extra(parameters, LAUNCH_PARAM_END, launch))
    }
}
