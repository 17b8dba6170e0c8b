//! Matrix products through cuBLASLt.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtMatmulDescAttributes_t as OperationField,
    cublasLtMatmulPreferenceAttributes_t as PreferenceField,
    cublasLtMatrixLayoutAttribute_t as LayoutField, cudaDataType as DataType,
};
use rlx_gpu::{
    Blas, BlasQueue, DevicePointer, Error, Gemm, GemmOperand, Handle, Library, Options, Result,
    log_failure,
};
use rlx_ir::DType;
use rlx_kernel::ProductLibrary;
use rustc_hash::FxHashMap;

use crate::Architecture;
use crate::driver::{Context, OLDEST_RELEASE};
use crate::status::{Status, call, first_missing};

/// What NVIDIA recommends for Hopper. Earlier architectures need less.
const WORKSPACE_BYTES: usize = 32 << 20;

/// The most alignment that any algorithm asks for.
const LARGEST_ALIGNMENT: u64 = 256;

const FUNCTIONS: [&str; 14] = [
    "cublasLtGetStatusString",
    "cublasLtCreate",
    "cublasLtDestroy",
    "cublasLtMatmulDescCreate",
    "cublasLtMatmulDescSetAttribute",
    "cublasLtMatmulDescDestroy",
    "cublasLtMatrixLayoutCreate",
    "cublasLtMatrixLayoutSetAttribute",
    "cublasLtMatrixLayoutDestroy",
    "cublasLtMatmulPreferenceCreate",
    "cublasLtMatmulPreferenceSetAttribute",
    "cublasLtMatmulPreferenceDestroy",
    "cublasLtMatmulAlgoGetHeuristic",
    "cublasLtMatmul",
];

/// Before Ampere no hardware has bf16, and on some of those GPUs the library refuses it.
pub(crate) fn library(architecture: Architecture) -> ProductLibrary {
    use DType::{BF16, F16, F32, F64};
    let dtypes: &[DType] =
        if architecture.major >= 8 { &[F16, BF16, F32, F64] } else { &[F16, F32, F64] };
    ProductLibrary { name: "cuBLASLt", dtypes }
}

pub(crate) struct CublasLt {
    context: Arc<Context>,
}

impl CublasLt {
    /// The library, if it is installed and works under a driver for this major release of CUDA.
    pub fn find(context: &Arc<Context>, release: i32, options: &Options) -> Option<CublasLt> {
        // cudarc asks the system's loader, which then knows this one by its name.
        (OLDEST_RELEASE..=release).rev().find_map(|release| {
            let names = [format!("libcublasLt.so.{release}"), format!("cublasLt64_{release}.dll")];
            Library::search(&[&names[0], &names[1]], options).next()
        })?;
        // SAFETY: the library has cuBLASLt's name, and is known to load before it is searched.
        if unsafe { !sys::is_culib_present() || first_missing!(FUNCTIONS).is_some() } {
            return None;
        }
        let works = context.enter(|| library_handle().map(drop));
        works.inspect_err(|error| tracing::warn!("cuBLASLt is not used: {error}")).ok()?;
        Some(CublasLt { context: context.clone() })
    }
}

impl Blas for CublasLt {
    fn workspace_bytes(&self) -> usize {
        WORKSPACE_BYTES
    }

    unsafe fn queue(&self, stream: Handle, workspace: DevicePointer) -> Result<Box<dyn BlasQueue>> {
        let library = Some(self.context.enter(library_handle)?);
        let (context, prepared) = (self.context.clone(), FxHashMap::default());
        Ok(Box::new(Queue { context, library, stream, workspace, prepared }))
    }
}

/// One of the library's objects, and how it is destroyed.
struct Owned(Handle, unsafe fn(Handle) -> Result<()>);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each is made with the function that destroys its kind of object.
        log_failure(unsafe { (self.1)(self.0) });
    }
}

/// Calls a function that makes an object, and pairs the object with the one that destroys it.
macro_rules! owned {
    ($create:ident($($argument:expr),*), $destroy:ident) => {
        Handle::created(|place| call!($create(place, $($argument),*)))
            .map(|handle| Owned(handle, |handle| call!($destroy(handle.as_ptr()))))
    };
}

/// Sets a field of an object. The value has the type that `cublasLt.h` gives for the field.
macro_rules! set {
    ($function:ident, $object:expr, $field:expr, $value:expr) => {{
        let value = $value;
        call!($function($object.0.as_ptr(), $field, (&raw const value).cast(), size_of_val(&value)))
    }};
}

/// It belongs to the thread's context.
fn library_handle() -> Result<Owned> {
    // SAFETY: the place is a handle's.
    unsafe { owned!(cublasLtCreate(), cublasLtDestroy) }
}

struct Queue {
    context: Arc<Context>,
    /// There is one until the queue is dropped.
    library: Option<Owned>,
    stream: Handle,
    workspace: DevicePointer,
    /// An arena's products are the same on every run.
    prepared: FxHashMap<Gemm, Prepared>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        log_failure(self.context.enter(|| {
            self.library = None;
            Ok(())
        }));
    }
}

impl BlasQueue for Queue {
    unsafe fn multiply(&mut self, gemm: &Gemm) -> Result<()> {
        let library = self.library.as_ref().expect("the queue has not been dropped").0;
        let (one, zero): (*const c_void, *const c_void) = match gemm.dtype {
            DType::F64 => (std::ptr::from_ref(&1f64).cast(), std::ptr::from_ref(&0f64).cast()),
            _ => (std::ptr::from_ref(&1f32).cast(), std::ptr::from_ref(&0f32).cast()),
        };
        self.context.enter(|| {
            let Prepared { operation, layouts: [a, b, c], algorithm } =
                match self.prepared.entry(*gemm) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(room) => room.insert(Prepared::new(library, gemm)?),
                };
            // SAFETY: the caller's promise. The factors are static, and of the operation's scale
            // type. With a factor of zero, the result's old contents are not read.
            unsafe {
                call!(cublasLtMatmul(
                    library.as_ptr(),
                    operation.0.as_ptr(),
                    one,
                    gemm.a.start.as_ptr(),
                    a.0.as_ptr(),
                    gemm.b.start.as_ptr(),
                    b.0.as_ptr(),
                    zero,
                    gemm.c.start.as_ptr(),
                    c.0.as_ptr(),
                    gemm.c.start.as_ptr(),
                    c.0.as_ptr(),
                    algorithm,
                    self.workspace.as_ptr(),
                    WORKSPACE_BYTES,
                    self.stream.as_ptr(),
                ))
            }
        })
    }
}

/// A product as the library describes it.
struct Prepared {
    operation: Owned,
    layouts: [Owned; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

impl Prepared {
    fn new(library: Handle, gemm: &Gemm) -> Result<Prepared> {
        let (operation, preference) = (operation(gemm)?, preference(gemm)?);
        let layouts = [
            layout(gemm, &gemm.a, gemm.m, gemm.k)?,
            layout(gemm, &gemm.b, gemm.k, gemm.n)?,
            layout(gemm, &gemm.c, gemm.m, gemm.n)?,
        ];
        let [a, b, c] = layouts.each_ref().map(|layout| layout.0.as_ptr());
        let (library, wishes, mut found) = (library.as_ptr(), preference.0.as_ptr(), 0);
        // SAFETY: zeros are a valid result, and there is room for the one that is asked for.
        let best = unsafe {
            let mut best: sys::cublasLtMatmulHeuristicResult_t = std::mem::zeroed();
            let (operation, best_place) = (operation.0.as_ptr(), &raw mut best);
            call!(cublasLtMatmulAlgoGetHeuristic(
                library,
                operation,
                a,
                b,
                c,
                c,
                wishes,
                1,
                best_place,
                &raw mut found
            ))?;
            best
        };
        let function = "cublasLtMatmulAlgoGetHeuristic";
        if found == 0 {
            return Err(Error::Call {
                function,
                reason: format!("it has no algorithm for {gemm:?}"),
            });
        }
        best.state.check(function)?;
        Ok(Prepared { operation, layouts, algorithm: best.algo })
    }
}

fn operation(gemm: &Gemm) -> Result<Owned> {
    // Only the compute types whose names have `FAST` may round f32 operands to TF32.
    let (compute, scale) = match gemm.dtype {
        DType::F64 => (Compute::CUBLAS_COMPUTE_64F, DataType::CUDA_R_64F),
        _ => (Compute::CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
    };
    let sides = [
        (OperationField::CUBLASLT_MATMUL_DESC_TRANSA, gemm.a),
        (OperationField::CUBLASLT_MATMUL_DESC_TRANSB, gemm.b),
    ];
    // SAFETY: the fields are of type `int32_t`. `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
    unsafe {
        let operation =
            owned!(cublasLtMatmulDescCreate(compute, scale), cublasLtMatmulDescDestroy)?;
        for (field, side) in sides {
            set!(cublasLtMatmulDescSetAttribute, operation, field, i32::from(side.transposed))?;
        }
        Ok(operation)
    }
}

fn layout(gemm: &Gemm, matrix: &GemmOperand, rows: usize, columns: usize) -> Result<Owned> {
    let element = match gemm.dtype {
        DType::F16 => DataType::CUDA_R_16F,
        DType::BF16 => DataType::CUDA_R_16BF,
        DType::F32 => DataType::CUDA_R_32F,
        DType::F64 => DataType::CUDA_R_64F,
        _ => return Err(Error::Inexpressible("a library's product of integers")),
    };
    let (rows, columns) = if matrix.transposed { (columns, rows) } else { (rows, columns) };
    let count = LayoutField::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
    let stride = LayoutField::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
    // SAFETY: the count is an `int32_t`, and the stride an `int64_t`.
    unsafe {
        let layout = owned!(
            cublasLtMatrixLayoutCreate(element, rows as u64, columns as u64, matrix.leading as i64),
            cublasLtMatrixLayoutDestroy
        )?;
        set!(cublasLtMatrixLayoutSetAttribute, layout, count, gemm.batch as i32)?;
        set!(cublasLtMatrixLayoutSetAttribute, layout, stride, matrix.batch_stride as i64)?;
        Ok(layout)
    }
}

fn preference(gemm: &Gemm) -> Result<Owned> {
    let alignment = |matrix: GemmOperand| {
        let steps = ((matrix.leading | matrix.batch_stride) * gemm.dtype.size()) as u64;
        1u32 << (matrix.start.0 | steps | LARGEST_ALIGNMENT).trailing_zeros()
    };
    // The other ways to split a sum round its parts to the result's type.
    let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    let fields = [
        (PreferenceField::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction as u32),
        (PreferenceField::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(gemm.a)),
        (PreferenceField::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(gemm.b)),
        (PreferenceField::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(gemm.c)),
        (PreferenceField::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(gemm.c)),
    ];
    let workspace = PreferenceField::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    // SAFETY: the workspace's size is a `uint64_t`, and the other fields are of type `uint32_t`.
    unsafe {
        let wishes = owned!(cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceDestroy)?;
        set!(cublasLtMatmulPreferenceSetAttribute, wishes, workspace, WORKSPACE_BYTES as u64)?;
        for (field, value) in fields {
            set!(cublasLtMatmulPreferenceSetAttribute, wishes, field, value)?;
        }
        Ok(wishes)
    }
}
