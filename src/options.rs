//! The choices that compiling takes.

use std::num::NonZeroUsize;

use rlx_cpu::{Cpu, Emitter};
use rlx_kernel::Tuning;
use rlx_runtime::Placement;

use crate::{Device, Result};

/// Where and how a graph runs. The default is the CPU, with all of its threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// What runs the graph.
    pub device: Device,
    /// Which ops leave a GPU to run as host ops.
    pub placement: Placement,
    /// The CPU threads, the caller's included. By default, as many as the process may use.
    pub threads: Option<NonZeroUsize>,
    /// What generates the CPU's code. By default, the fastest that suits this CPU.
    pub emitter: Option<Emitter>,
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

    pub(crate) fn lowering(&self) -> rlx_runtime::Options {
        rlx_runtime::Options { placement: self.placement, tuning: self.tuning.clone() }
    }
}

pub(crate) fn available_threads() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}
