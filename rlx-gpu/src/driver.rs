//! What a vendor's driver has to offer.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use crate::Result;

/// An address in a device's memory. The host cannot follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DevicePointer(pub u64);

impl DevicePointer {
    pub(crate) fn advanced(self, bytes: usize) -> DevicePointer {
        DevicePointer(self.0 + bytes as u64)
    }

    /// The address, for a function that takes it as a pointer.
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.0 as usize)
    }
}

/// A pointer from a driver: to a context, a stream, a module, pinned memory and so on.
#[derive(Clone, Copy, Debug)]
pub struct Handle(*mut c_void);

// SAFETY: both vendors let any thread use these, and following the pointer is itself unsafe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    /// The handle that `create` writes to the place that it is given.
    pub fn created<T>(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Handle> {
        let mut pointer = std::ptr::null_mut();
        create(&raw mut pointer)?;
        Ok(Handle(pointer.cast()))
    }

    /// The handle as the driver's own type.
    pub fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }
}

/// The two ends of a copy. The host's end is pinned memory.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    /// An upload.
    ToDevice {
        /// The first byte that is written.
        to: DevicePointer,
        /// The first byte that is read.
        from: *mut u8,
    },
    /// A download.
    ToHost {
        /// The first byte that is written.
        to: *mut u8,
        /// The first byte that is read.
        from: DevicePointer,
    },
    /// A copy on the device.
    Within {
        /// The first byte that is written.
        to: DevicePointer,
        /// The first byte that is read.
        from: DevicePointer,
    },
}

/// The threads of a launch, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// At least 1.
    pub blocks: u32,
    /// At most what the kernel's launch bounds allow.
    pub threads_per_block: u32,
    /// What each block gets beyond the shared arrays that its kernel declares.
    pub shared_bytes: u32,
}

/// One device of a vendor's driver. Any thread may call it, and is left as it was found.
///
/// # Safety
///
/// A method that is `unsafe` takes only handles and addresses that this driver gave, and that have
/// not been released. Whatever queued work uses must stay so until the stream has been waited for.
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Send + Sync {
    /// Device memory, aligned to 256 bytes. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<DevicePointer>;

    /// The device memory that no process has allocated.
    fn free_bytes(&self) -> Result<usize>;

    /// Releases device memory.
    unsafe fn free(&self, memory: DevicePointer) -> Result<()>;

    /// Page-locked host memory that the CPU caches, so it is not write-combined. `bytes` is not 0.
    fn allocate_pinned(&self, bytes: usize) -> Result<Handle>;

    /// The same, which a running kernel shares coherently with the host at the address that comes
    /// with it. It is released like other page-locked memory.
    fn allocate_mapped(&self, bytes: usize) -> Result<(Handle, DevicePointer)>;

    /// Releases page-locked memory.
    unsafe fn free_pinned(&self, memory: Handle) -> Result<()>;

    /// A stream that never waits for another.
    fn create_stream(&self) -> Result<Handle>;

    /// One of the highest priority, whose blocks go before those of ordinary streams.
    fn create_urgent_stream(&self) -> Result<Handle>;

    /// Whether all the work of a stream has finished. It reports any fault in that, and never waits.
    unsafe fn is_idle(&self, stream: Handle) -> Result<bool>;

    /// Releases a stream.
    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()>;

    /// An event that keeps no time.
    fn create_event(&self) -> Result<Handle>;

    /// Releases an event.
    unsafe fn destroy_event(&self, event: Handle) -> Result<()>;

    /// Queues an event, in place of any earlier time that it was.
    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()>;

    /// Whether the work before an event has finished. It reports any fault in that, and never waits.
    unsafe fn has_happened(&self, event: Handle) -> Result<bool>;

    /// From now on, what is queued on the stream goes into a graph. It restricts no other thread.
    unsafe fn begin_capture(&self, stream: Handle) -> Result<()>;

    /// Ends this thread's capture, even if that has failed, and gives a graph that is ready to launch.
    unsafe fn end_capture(&self, stream: Handle) -> Result<Handle>;

    /// Queues the work of a graph.
    unsafe fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()>;

    /// Releases a graph.
    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()>;

    /// Queues a store of an aligned word.
    unsafe fn set_word(&self, stream: Handle, at: DevicePointer, value: u32) -> Result<()>;

    /// Queues a copy. Both ends lie within one allocation.
    unsafe fn copy(&self, stream: Handle, transfer: Transfer, bytes: usize) -> Result<()>;

    /// Loads what the vendor's compiler has made. The image has to outlive the module.
    unsafe fn load_module(&self, image: &[u8]) -> Result<Handle>;

    /// Releases a module and its functions.
    unsafe fn unload_module(&self, module: Handle) -> Result<()>;

    /// A kernel of a module, which may be launched with so many [`Grid::shared_bytes`].
    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle>;

    /// How many blocks of a grid one core can hold at once.
    unsafe fn blocks_per_core(&self, function: Handle, grid: Grid) -> Result<usize>;

    /// Queues a kernel, each of whose parameters has 8 bytes. They are copied before this returns.
    unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        grid: Grid,
        parameters: &[u64],
    ) -> Result<()>;
}

/// Hands `launch` the `extra` list that both vendors' functions take packed parameters in. They
/// differ only in the marker at its `end`.
pub fn with_extra<T>(
    parameters: &[u64],
    end: usize,
    launch: impl FnOnce(*mut *mut c_void) -> T,
) -> T {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let mut size = size_of_val(parameters);
    let mut extra: [*mut c_void; 5] = [
        std::ptr::without_provenance_mut(BUFFER_POINTER),
        parameters.as_ptr().cast_mut().cast(),
        std::ptr::without_provenance_mut(BUFFER_SIZE),
        (&raw mut size).cast(),
        std::ptr::without_provenance_mut(end),
    ];
    launch(extra.as_mut_ptr())
}
