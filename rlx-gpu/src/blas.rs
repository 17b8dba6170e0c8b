//! What a vendor's library of matrix products has to offer, in that library's own terms.
#![allow(unsafe_code)]

use rlx_ir::DType;
use rlx_kernel::{Matrix, Product};

use crate::{DevicePointer, Handle, Result};

/// cuBLASLt or hipBLAS, on one device.
pub trait Blas: Send + Sync {
    /// The bytes of device memory that a queue wants for itself.
    fn workspace_bytes(&self) -> usize;

    /// Gets ready to queue products on a stream.
    ///
    /// # Safety
    ///
    /// The stream and the workspace belong to this device, and outlive the queue.
    unsafe fn queue(&self, stream: Handle, workspace: DevicePointer) -> Result<Box<dyn BlasQueue>>;
}

/// The library's state for one stream. It is dropped only after the stream has been waited for.
pub trait BlasQueue: Send {
    /// Queues a product. It sums in at least f32, and in the same order on every run.
    ///
    /// # Safety
    ///
    /// The matrices lie in this device's memory until the stream has been waited for.
    unsafe fn multiply(&mut self, gemm: &Gemm) -> Result<()>;
}

/// `c[m, n] = op(a)[m, k] op(b)[k, n]`, `batch` times, with every matrix stored by columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    /// That of all three matrices.
    pub dtype: DType,
    /// The number of products.
    pub batch: usize,
    /// The rows of the result.
    pub m: usize,
    /// The columns of the result.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// The left operand.
    pub a: GemmOperand,
    /// The right operand.
    pub b: GemmOperand,
    /// The result, which is never transposed.
    pub c: GemmOperand,
}

/// One matrix of a [`Gemm`]. Distances are in elements, and all numbers fit an `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmOperand {
    /// Its first element.
    pub start: DevicePointer,
    /// Whether what is stored is its transpose.
    pub transposed: bool,
    /// From one stored column to the next.
    pub leading: usize,
    /// From one matrix of the batch to the next.
    pub batch_stride: usize,
}

impl Gemm {
    /// `slots` has the start of the left operand's slot, the right one's and the result's.
    ///
    /// A matrix stored by rows is its transpose stored by columns, so this computes `Cᵀ = Bᵀ Aᵀ`.
    pub(crate) fn of(product: &Product, slots: [DevicePointer; 3]) -> Gemm {
        let operand = |matrix: &Matrix, slot: DevicePointer| GemmOperand {
            start: slot.advanced(matrix.start * product.dtype.size()),
            transposed: matrix.by_columns,
            leading: matrix.leading,
            batch_stride: matrix.batch_stride,
        };
        Gemm {
            dtype: product.dtype,
            batch: product.batch,
            m: product.columns,
            n: product.rows,
            k: product.depth,
            a: operand(&product.right, slots[1]),
            b: operand(&product.left, slots[0]),
            c: operand(&product.result, slots[2]),
        }
    }
}
