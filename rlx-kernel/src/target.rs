//! What lowering needs to know about a device, as plain data.

use rlx_ir::DType;

use crate::costs::Costs;
use crate::ir::Scalar;

/// The scratch memory of one thread of a GPU. WGSL promises a function 8 KiB of variables, and the
/// kernel's own take some.
pub(crate) const THREAD_SCRATCH_BYTES: usize = 4 << 10;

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

impl Target {
    /// The figures of a GPU. A CPU has none.
    pub fn costs(&self) -> Option<Costs> {
        match self.machine {
            Machine::Cpu(_) => None,
            Machine::Gpu(gpu) => Some(gpu.costs),
        }
    }

    /// The same device with other figures, if it is a GPU.
    pub fn with_costs(&self, costs: Costs) -> Target {
        let mut target = self.clone();
        if let Machine::Gpu(gpu) = &mut target.machine {
            gpu.costs = costs;
        }
        target
    }

    /// Whether the two differ at most in their figures, so that a plan for one runs on the other.
    pub fn is_like(&self, other: &Target) -> bool {
        self.with_costs(Costs::DESKTOP) == other.with_costs(Costs::DESKTOP)
    }
}

/// The two ways to run a kernel's pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "a target has only one, and it must be `Copy`")]
pub enum Machine {
    /// A few threads each take large pieces, and run them with vectors.
    Cpu(CpuTarget),
    /// Each piece is small: one of very many threads, or a team of them.
    Gpu(GpuTarget),
}

impl Machine {
    /// The type of its kernels' indices.
    pub(crate) fn index(self) -> Scalar {
        if matches!(self, Machine::Cpu(_)) { Scalar::I64 } else { Scalar::I32 }
    }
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
    /// Whether [`Expr::DotBytes`](crate::ir::Expr::DotBytes) is one instruction on a vector.
    pub has_byte_products: bool,
}

/// A GPU's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuTarget {
    /// The loop iterations, in all, that one thread can be relied on to finish.
    pub thread_iterations: usize,
    /// Whether the system ends a launch that takes long, so that a long scan must be cut into several.
    /// If not, a scan may exceed `thread_iterations`.
    pub has_watchdog: bool,
    /// The most threads in a team: a power of two from 256 to
    /// [`Kernel::MAX_TEAM`](crate::ir::Kernel::MAX_TEAM).
    pub largest_team: usize,
    /// The 32-bit registers of one core, which the members of a team divide among them.
    pub core_registers: usize,
    /// The bytes of scratch that one team may share: at least 16,000.
    pub shared_bytes: usize,
    /// The widest load or store of one thread: 16 bytes with
    /// [`Kernel::with_wide_accesses`](crate::ir::Kernel::with_wide_accesses), and otherwise 4.
    pub access_bytes: usize,
    /// Its multiprocessors or compute units. A launch should have a few teams for each.
    pub cores: usize,
    /// The separate allocations that one launch may use: at least 4.
    pub bindings: usize,
    /// The size at which an arena is split, if that is below [`Target::largest_buffer`]. A larger
    /// buffer has a segment to itself.
    pub segment_bytes: usize,
    /// What takes its large matrix products, if anything does.
    pub library: Option<ProductLibrary>,
    /// How fast it is. An open device states typical figures here, and a calibration gives its own.
    pub costs: Costs,
}

/// A vendor's library of matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductLibrary {
    /// What plans call it.
    pub name: &'static str,
    /// The types of float that it takes on this device. It sums in at least f32.
    pub dtypes: &'static [DType],
}

impl GpuTarget {
    /// What every WebGPU adapter can do, with the cores of a small desktop card.
    pub const PORTABLE: GpuTarget = GpuTarget {
        thread_iterations: 1 << 14,
        has_watchdog: true,
        largest_team: 256,
        core_registers: 32 << 10,
        shared_bytes: 16 << 10,
        access_bytes: 4,
        cores: 32,
        bindings: 8,
        segment_bytes: usize::MAX,
        library: None,
        costs: Costs::DESKTOP,
    };

    /// The elements that one thread may take in sequence. The tests of nested loops, and the loops in
    /// math functions, take the rest of its iterations.
    pub(crate) fn reduction_budget(self) -> usize {
        (self.thread_iterations / 4).max(2)
    }
}
