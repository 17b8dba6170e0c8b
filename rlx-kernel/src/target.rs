//! What lowering needs to know about a device, as plain data.

use rlx_ir::DType;

/// A device's types, limits and costs. The device itself need not be present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What plans and messages call the device, such as `wgpu`.
    pub name: String,
    /// The element types that its kernels can use.
    pub dtypes: Vec<DType>,
    /// The size in bytes of the largest buffer that one of its kernels can use.
    pub largest_buffer: usize,
    /// How it runs kernels.
    pub machine: Machine,
}

/// The two ways to run a kernel's pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// A few threads each take large pieces, and run them with vectors.
    Cpu(CpuTarget),
    /// Each piece is small, and is one of very many threads.
    Gpu(GpuTarget),
}

/// A CPU, as its emitter sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuTarget {
    /// The threads that may share a launch, the caller's included.
    pub threads: usize,
    /// The width of a vector register.
    pub vector_bytes: usize,
    /// The number of vector registers.
    pub vector_registers: usize,
    /// Whether [`Expr::Scale`](crate::ir::Expr::Scale) is available.
    pub has_scale: bool,
}

/// A GPU's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuTarget {
    /// The loop iterations, in all, that one thread can be relied on to finish.
    pub thread_iterations: usize,
}

impl GpuTarget {
    /// The elements that one thread may reduce. Outer loops and math functions take the rest of its
    /// iterations.
    pub(crate) fn reduction_budget(self) -> usize {
        (self.thread_iterations / 4).max(2)
    }
}
