//! The choices that compiling takes.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use rlx_cpu::{Cpu, Emitter};
use rlx_kernel::{Costs, Tuning};
use rlx_runtime::gpu::LimitOverrides;
use rlx_runtime::{Placement, Registry};

use crate::{Device, Result};

/// Where and how a graph runs. The default is the CPU, with all of its threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// What runs the graph.
    pub device: Device,
    /// Which ops leave a GPU to run as host ops.
    pub placement: Placement,
    /// The figures by which work is placed on a GPU, so that a plan is the same on every machine. By
    /// default an open GPU is calibrated, and an absent one has typical figures.
    pub costs: Option<Costs>,
    /// The runs of each program, against which a GPU's start and a trial of placements are weighed. By
    /// default one for [`Device::Auto`], and many for a GPU that is named.
    pub expected_runs: Option<NonZeroU32>,
    /// The CPU threads, the caller's included. By default, as many as the process may use.
    pub threads: Option<NonZeroUsize>,
    /// What generates the CPU's code. By default, the fastest that suits this CPU.
    pub emitter: Option<Emitter>,
    /// The most bytes that a run may use beside its inputs, outputs and constants. Gradients through
    /// loops recompute more to stay within it, and a budget that cannot be met is an error. By
    /// default there is none, and gradients keep at most a quarter of the machine's memory.
    pub memory_budget: Option<usize>,
    /// Changes to a GPU's own limits on its queues, its memory and its segments.
    pub device_limits: LimitOverrides,
    /// Where CUDA and ROCm look for their libraries, before they ask the system's loader. Each is a
    /// folder of libraries, or the root of a toolkit or of a Python or conda environment.
    pub library_path: Vec<PathBuf>,
    /// The folder in which CUDA and ROCm keep compiled kernels, and every GPU the figures of its
    /// calibration and its trials. By default there is none.
    pub kernel_cache: Option<PathBuf>,
    /// The limits, the fault and the speed of [`Device::Sim`].
    #[cfg(feature = "sim")]
    pub sim_profile: rlx_sim::Profile,
    /// The workers of [`Device::Remote`], which [`Device::Auto`] weighs too. By default there is none.
    #[cfg(feature = "remote")]
    pub workers: rlx_remote::Workers,
    /// The custom ops that a model file may name. A graph holds those that it was built with.
    pub registry: Registry,
    /// Forces schedules, for tests.
    #[doc(hidden)]
    pub tuning: Tuning,
}

impl Options {
    /// The CPU, which is the device or its host.
    pub(crate) fn cpu(&self) -> Result<Cpu> {
        let threads = self.threads.unwrap_or_else(available_threads);
        Ok(Cpu::new(threads, self.emitter.unwrap_or_else(Emitter::best))?)
    }

    #[cfg(any(feature = "cuda", feature = "rocm"))]
    pub(crate) fn gpu(&self) -> rlx_gpu::Options {
        let Options { library_path, kernel_cache, .. } = self.clone();
        rlx_gpu::Options { library_path, kernel_cache }
    }

    pub(crate) fn lowering(&self) -> rlx_runtime::Options {
        rlx_runtime::Options { placement: self.placement, tuning: self.tuning.clone() }
    }
}

pub(crate) fn available_threads() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}
