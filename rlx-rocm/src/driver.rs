//! AMD's runtime: opening a device, and the calls that run a plan.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use rlx_gpu::{
    DevicePointer, Driver, Error, Grid, Handle, NOT_READY, Options, Residency, Result, Transfer,
    log_failure, text_at, text_in, with_extra,
};

use crate::hip::{self, Hip, Status};

/// The oldest major release of HIP that is taken.
const OLDEST_RELEASE: i32 = 6;

/// The hardware queues for each priority, unless `GPU_MAX_HW_QUEUES` says otherwise. Further streams
/// share them, and would wait behind a resident kernel.
const HARDWARE_QUEUES: usize = 4;

const INSTALL_HELP: &str = "install ROCm 6 or later from AMD; if it is not in /opt/rocm, name its \
                            root in ROCM_PATH or RLX_LIBRARY_PATH";
const DEVICE_HELP: &str = "`rocminfo` should list the GPU. That needs the amdgpu kernel driver, and \
                           access to /dev/kfd, which the groups `render` and `video` give";

/// Calls a function of a table, and checks its status.
macro_rules! call {
    ($hip:expr, $function:ident($($argument:expr),*)) => {
        check(&$hip, ($hip.$function)($($argument),*), stringify!($function))
    };
}

fn check(hip: &Hip, status: Status, function: &'static str) -> Result<()> {
    if status == hip::SUCCESS {
        return Ok(());
    }
    // SAFETY: it gives a static string for any status.
    let description = unsafe { text_at((hip.hipGetErrorString)(status)) };
    Err(Error::of_status(function, status, &description))
}

/// The answer of a query.
fn is_ready(hip: &Hip, status: Status, function: &'static str) -> Result<bool> {
    if status != NOT_READY {
        return check(hip, status, function).map(|()| true);
    }
    // SAFETY: it takes nothing. It clears the status, so that a library in this process does not take
    // that for its own error.
    unsafe { (hip.hipGetLastError)() };
    Ok(false)
}

pub(crate) struct Properties {
    pub name: String,
    /// With its features: `gfx90a:sramecc+:xnack-`.
    pub architecture: String,
    pub cores: usize,
    pub residency: Option<Residency>,
}

/// A HIP that works.
pub(crate) struct Runtime {
    hip: Hip,
    /// Its major release.
    pub release: i32,
    pub devices: usize,
}

impl Runtime {
    pub fn start(options: &Options) -> Result<Runtime> {
        let not_installed = |problem: String| Error::Unavailable { problem, help: INSTALL_HELP };
        let hip = Hip::find(options).map_err(not_installed)?;
        let no_device = |error: Error| Error::Unavailable {
            problem: format!("the HIP runtime found no GPU: {error}"),
            help: DEVICE_HELP,
        };
        let (mut version, mut count) = (0, 0);
        // SAFETY: both pointers are to integers.
        unsafe { call!(hip, hipRuntimeGetVersion(&raw mut version)) }.map_err(no_device)?;
        let (release, minor) = (version / 10_000_000, version / 100_000 % 100);
        if release < OLDEST_RELEASE {
            return Err(not_installed(format!(
                "the HIP runtime is too old: it is {release}.{minor}, and {OLDEST_RELEASE}.0 is needed"
            )));
        }
        // SAFETY: the pointer is to an integer.
        unsafe { call!(hip, hipGetDeviceCount(&raw mut count)) }.map_err(no_device)?;
        Ok(Runtime { hip, release, devices: count as usize })
    }

    pub fn open(self, number: usize) -> Result<(Gpu, Properties)> {
        let Runtime { hip, devices: count, .. } = self;
        if number >= count {
            return Err(Error::NoSuchDevice { number, count });
        }
        let device = number as c_int;
        // SAFETY: the structure is plain bytes and integers, and has the size that HIP writes.
        let found = unsafe {
            let mut found: hip::Properties = std::mem::zeroed();
            call!(hip, hipGetDeviceProperties(&raw mut found, device))?;
            found
        };
        let (cores, mut rate) = (found.compute_units as usize, 0);
        // SAFETY: the pointer is to an integer.
        unsafe { call!(hip, hipDeviceGetAttribute(&raw mut rate, hip::WALL_CLOCK_RATE, device)) }?;
        let residency =
            Residency { kernels: HARDWARE_QUEUES, cores, ticks_per_millisecond: rate as u64 };
        let properties = Properties {
            name: text_in(&found.name),
            architecture: text_in(&found.architecture),
            cores,
            residency: (rate > 0).then_some(residency),
        };
        Ok((Gpu { hip, device }, properties))
    }
}

pub(crate) struct Gpu {
    hip: Hip,
    device: c_int,
}

impl Gpu {
    /// Makes calls while this is the thread's device, and then restores the one that was.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut before = 0;
        // SAFETY: the pointer is to an integer.
        unsafe { call!(self.hip, hipGetDevice(&raw mut before)) }?;
        if before == self.device {
            return calls();
        }
        // SAFETY: it takes any number.
        let select = |device| unsafe { call!(self.hip, hipSetDevice(device)) };
        select(self.device)?;
        let outcome = calls();
        log_failure(select(before));
        outcome
    }
}

impl Driver for Gpu {
    fn allocate(&self, bytes: usize) -> Result<DevicePointer> {
        // SAFETY: the place is a pointer's.
        let allocate = |place| unsafe { call!(self.hip, hipMalloc(place, bytes)) };
        let start = self.enter(|| Handle::created(allocate))?;
        Ok(DevicePointer(start.as_ptr::<c_void>().addr() as u64))
    }

    fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to sizes.
        self.enter(|| unsafe { call!(self.hip, hipMemGetInfo(&raw mut free, &raw mut total)) })?;
        Ok(free)
    }

    unsafe fn free(&self, memory: DevicePointer) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipFree(memory.as_ptr())) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: the place is a pointer's. With no flags, the memory is not write-combined.
        let allocate = |place| unsafe { call!(self.hip, hipHostMalloc(place, bytes, 0)) };
        self.enter(|| Handle::created(allocate))
    }

    fn allocate_mapped(&self, bytes: usize) -> Result<(Handle, DevicePointer)> {
        // SAFETY: each place is a pointer's, and the memory is released only if it is not handed out.
        self.enter(|| unsafe {
            let flags = hip::MAPPED_AND_COHERENT;
            let start =
                Handle::created(|place| call!(self.hip, hipHostMalloc(place, bytes, flags)))?;
            let map = |place| call!(self.hip, hipHostGetDevicePointer(place, start.as_ptr(), 0));
            let mapped = Handle::created(map)
                .inspect_err(|_| log_failure(call!(self.hip, hipHostFree(start.as_ptr()))))?;
            Ok((start, DevicePointer(mapped.as_ptr::<c_void>().addr() as u64)))
        })
    }

    unsafe fn free_pinned(&self, memory: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipHostFree(memory.as_ptr())) })
    }

    fn create_stream(&self) -> Result<Handle> {
        let flags = hip::STREAM_NON_BLOCKING;
        // SAFETY: the place is a handle's.
        let create = |place| unsafe { call!(self.hip, hipStreamCreateWithFlags(place, flags)) };
        self.enter(|| Handle::created(create))
    }

    fn create_urgent_stream(&self) -> Result<Handle> {
        let flags = hip::STREAM_NON_BLOCKING;
        // SAFETY: the place is a handle's.
        let create = |place| unsafe {
            call!(self.hip, hipStreamCreateWithPriority(place, flags, hip::URGENT))
        };
        self.enter(|| Handle::created(create))
    }

    unsafe fn is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller's promise.
        let query = || unsafe { (self.hip.hipStreamQuery)(stream.as_ptr()) };
        self.enter(|| is_ready(&self.hip, query(), "hipStreamQuery"))
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipStreamDestroy(stream.as_ptr())) })
    }

    fn create_event(&self) -> Result<Handle> {
        let flags = hip::EVENT_DISABLE_TIMING;
        // SAFETY: the place is a handle's.
        let create = |place| unsafe { call!(self.hip, hipEventCreateWithFlags(place, flags)) };
        self.enter(|| Handle::created(create))
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipEventDestroy(event.as_ptr())) })
    }

    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipEventRecord(event.as_ptr(), stream.as_ptr())) })
    }

    unsafe fn has_happened(&self, event: Handle) -> Result<bool> {
        // SAFETY: the caller's promise.
        let query = || unsafe { (self.hip.hipEventQuery)(event.as_ptr()) };
        self.enter(|| is_ready(&self.hip, query(), "hipEventQuery"))
    }

    unsafe fn begin_capture(&self, stream: Handle) -> Result<()> {
        let mode = hip::CAPTURE_THREAD_LOCAL;
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipStreamBeginCapture(stream.as_ptr(), mode)) })
    }

    unsafe fn end_capture(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the caller's promise. An instance does not need the graph that it was made from.
        self.enter(|| unsafe {
            let end = |place| call!(self.hip, hipStreamEndCapture(stream.as_ptr(), place));
            let graph = Handle::created(end)?.as_ptr();
            let instance = Handle::created(|place| {
                call!(self.hip, hipGraphInstantiateWithFlags(place, graph, 0))
            });
            log_failure(call!(self.hip, hipGraphDestroy(graph)));
            instance
        })
    }

    unsafe fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipGraphLaunch(graph.as_ptr(), stream.as_ptr())) })
    }

    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipGraphExecDestroy(graph.as_ptr())) })
    }

    unsafe fn set_word(&self, stream: Handle, at: DevicePointer, value: u32) -> Result<()> {
        let (at, value, stream) = (at.as_ptr(), value.cast_signed(), stream.as_ptr());
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipMemsetD32Async(at, value, 1, stream)) })
    }

    unsafe fn copy(&self, stream: Handle, transfer: Transfer, bytes: usize) -> Result<()> {
        let (to, from, kind): (*mut u8, *mut u8, _) = match transfer {
            Transfer::ToDevice { to, from } => (to.as_ptr(), from, hip::HOST_TO_DEVICE),
            Transfer::ToHost { to, from } => (to, from.as_ptr(), hip::DEVICE_TO_HOST),
            Transfer::Within { to, from } => (to.as_ptr(), from.as_ptr(), hip::DEVICE_TO_DEVICE),
        };
        // SAFETY: the caller's promise.
        self.enter(|| unsafe {
            call!(self.hip, hipMemcpyAsync(to.cast(), from.cast(), bytes, kind, stream.as_ptr()))
        })
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Handle> {
        // SAFETY: the caller's promise. A code object holds its own length.
        let load =
            |place| unsafe { call!(self.hip, hipModuleLoadData(place, image.as_ptr().cast())) };
        self.enter(|| Handle::created(load))
    }

    unsafe fn unload_module(&self, module: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.enter(|| unsafe { call!(self.hip, hipModuleUnload(module.as_ptr())) })
    }

    unsafe fn function(&self, module: Handle, name: &CStr, _: u32) -> Result<Handle> {
        let (module, name) = (module.as_ptr(), name.as_ptr());
        // SAFETY: the caller's promise.
        let get = |place| unsafe { call!(self.hip, hipModuleGetFunction(place, module, name)) };
        self.enter(|| Handle::created(get))
    }

    unsafe fn blocks_per_core(&self, function: Handle, grid: Grid) -> Result<usize> {
        let (threads, shared) = (grid.threads_per_block as c_int, grid.shared_bytes as usize);
        let (function, mut blocks) = (function.as_ptr(), 0);
        // SAFETY: the caller's promise, and the pointer is to an integer.
        self.enter(|| unsafe {
            call!(
                self.hip,
                hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                    &raw mut blocks,
                    function,
                    threads,
                    shared
                )
            )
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
        // SAFETY: the caller's promise. The runtime only reads the parameters, during the call.
        let launch = |extra| unsafe {
            call!(
                self.hip,
                hipModuleLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, shared, stream, unused, extra
                )
            )
        };
        self.enter(|| with_extra(parameters, hip::LAUNCH_PARAM_END, launch))
    }
}
