//! Matrix products through hipBLAS.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_longlong, c_uint, c_void};
use std::sync::Arc;

use rlx_gpu::{
    Blas, BlasQueue, DevicePointer, Error, Gemm, GemmOperand, Handle, Library, Options, Result,
    log_failure,
};
use rlx_ir::DType;

use crate::driver::Gpu;

type Status = c_uint;
type Pointer = *mut c_void;

/// Values of `hipblasOperation_t` and `hipblasAtomicsMode_t`.
const AS_STORED: c_uint = 111;
const TRANSPOSED: c_uint = 112;
const ATOMICS_NOT_ALLOWED: c_uint = 0;

type Multiply<T> = unsafe extern "C" fn(
    handle: Pointer,
    a_operation: c_uint,
    b_operation: c_uint,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const T,
    a: *const T,
    a_leading: c_int,
    a_stride: c_longlong,
    b: *const T,
    b_leading: c_int,
    b_stride: c_longlong,
    beta: *const T,
    c: *mut T,
    c_leading: c_int,
    c_stride: c_longlong,
    batch: c_int,
) -> Status;

#[derive(Clone)]
pub(crate) struct HipBlas {
    gpu: Arc<Gpu>,
    create: unsafe extern "C" fn(*mut Pointer) -> Status,
    destroy: unsafe extern "C" fn(Pointer) -> Status,
    set_stream: unsafe extern "C" fn(Pointer, Pointer) -> Status,
    set_atomics: unsafe extern "C" fn(Pointer, c_uint) -> Status,
    multiply_f32: Multiply<f32>,
    multiply_f64: Multiply<f64>,
}

impl HipBlas {
    /// The library that goes with this major release of HIP, if it is installed for this
    /// processor.
    pub fn find(
        gpu: &Arc<Gpu>,
        processor: &str,
        release: i32,
        options: &Options,
    ) -> Option<HipBlas> {
        // ROCm 6 has hipBLAS 2, and ROCm 7 has hipBLAS 3.
        let name = format!("libhipblas.so.{}", release - 4);
        let library = Library::search(&[&name, "hipblas.dll"], options).next()?;
        let blas = check_kernels(&library, processor).and_then(|()| HipBlas::new(gpu, &library));
        blas.inspect_err(|problem| tracing::warn!("hipBLAS is not used: {problem}")).ok()
    }

    fn new(gpu: &Arc<Gpu>, library: &Library) -> Result<HipBlas, String> {
        // SAFETY: the types are those of `hipblas.h`.
        unsafe {
            Ok(HipBlas {
                gpu: gpu.clone(),
                create: library.function("hipblasCreate")?,
                destroy: library.function("hipblasDestroy")?,
                set_stream: library.function("hipblasSetStream")?,
                set_atomics: library.function("hipblasSetAtomicsMode")?,
                multiply_f32: library.function("hipblasSgemmStridedBatched")?,
                multiply_f64: library.function("hipblasDgemmStridedBatched")?,
            })
        }
    }
}

/// rocBLAS, which does the work, aborts the process at the first product on a processor that it has no
/// kernels for, as on many consumer cards. It keeps those in files that are named for the processor.
fn check_kernels(library: &Library, processor: &str) -> Result<(), String> {
    let has = |name: &str| {
        !library.files_beside("hipblasCreate", &format!("rocblas/**/*{name}*")).is_empty()
    };
    match has(processor) || !has("gfx") {
        true => Ok(()),
        false => Err(format!("rocBLAS has no kernels for {processor}")),
    }
}

fn check(status: Status, function: &'static str) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::Call { function, reason: format!("hipblasStatus_t {status}") }),
    }
}

impl Blas for HipBlas {
    /// A handle allocates its own.
    fn workspace_bytes(&self) -> usize {
        0
    }

    unsafe fn queue(&self, stream: Handle, _: DevicePointer) -> Result<Box<dyn BlasQueue>> {
        // SAFETY: the caller's promise. The handle belongs to the thread's device.
        self.gpu.enter(|| unsafe {
            let handle = Handle::created(|place| check((self.create)(place), "hipblasCreate"))?;
            let queue: Box<dyn BlasQueue> = Box::new(Queue { blas: self.clone(), handle });
            check((self.set_stream)(handle.as_ptr(), stream.as_ptr()), "hipblasSetStream")?;
            // Atomics would sum in another order on each run.
            check(
                (self.set_atomics)(handle.as_ptr(), ATOMICS_NOT_ALLOWED),
                "hipblasSetAtomicsMode",
            )?;
            Ok(queue)
        })
    }
}

struct Queue {
    blas: HipBlas,
    handle: Handle,
}

impl Queue {
    /// # Safety
    ///
    /// As for [`BlasQueue::multiply`], and the elements are of type `T`.
    unsafe fn call<T: From<f32>>(&self, function: Multiply<T>, gemm: &Gemm) -> Status {
        let operation =
            |matrix: GemmOperand| if matrix.transposed { TRANSPOSED } else { AS_STORED };
        let Gemm { batch, m, n, k, a, b, c, .. } = *gemm;
        // SAFETY: the caller's promise. By default the factors are read on the host, during the call.
        unsafe {
            function(
                self.handle.as_ptr(),
                operation(a),
                operation(b),
                m as c_int,
                n as c_int,
                k as c_int,
                &T::from(1.0),
                a.start.as_ptr(),
                a.leading as c_int,
                a.batch_stride as c_longlong,
                b.start.as_ptr(),
                b.leading as c_int,
                b.batch_stride as c_longlong,
                &T::from(0.0),
                c.start.as_ptr(),
                c.leading as c_int,
                c.batch_stride as c_longlong,
                batch as c_int,
            )
        }
    }
}

impl BlasQueue for Queue {
    unsafe fn multiply(&mut self, gemm: &Gemm) -> Result<()> {
        let HipBlas { gpu, multiply_f32, multiply_f64, .. } = &self.blas;
        // SAFETY: the caller's promise, and each function gets its own type.
        gpu.enter(|| unsafe {
            match gemm.dtype {
                DType::F32 => check(self.call(*multiply_f32, gemm), "hipblasSgemmStridedBatched"),
                DType::F64 => check(self.call(*multiply_f64, gemm), "hipblasDgemmStridedBatched"),
                _ => Err(Error::Inexpressible("a library's product of this type")),
            }
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is this queue's own, and its stream is idle.
        let destroy =
            || check(unsafe { (self.blas.destroy)(self.handle.as_ptr()) }, "hipblasDestroy");
        log_failure(self.blas.gpu.enter(destroy));
    }
}
