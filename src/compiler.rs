//! From a graph to a program: optimise, lower, load.

use std::fmt;

use rlx_cpu::Cpu;
use rlx_ir::{Graph, MappedFiles};
use rlx_kernel::Target;
use rlx_runtime::gpu::Statistics;
use rlx_runtime::{Device, Host, Plan, Program};

use crate::budget::plan_within_budget;
use crate::devices::Gpu;
use crate::{Options, Result};

/// Compiles one graph. For several, a [`Compiler`] opens the device only once.
pub fn compile(graph: &Graph, options: &Options) -> Result<Program> {
    Compiler::new(options)?.compile(graph)
}

/// What [`compile`] would run. It prints as a list of thunks, and the device need not be present.
pub fn plan(graph: &Graph, options: &Options) -> Result<Plan> {
    let target = match options.device.gpu_target(options)? {
        Some(target) => target,
        None => options.cpu()?.target().clone(),
    };
    plan_for(graph, &target, options)
}

/// As [`plan`], for a stated target in place of the device in `options`.
pub fn plan_for(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    MappedFiles::of_graph(graph).reading(|| plan_within_budget(graph, target, options))
}

/// The graph after the rewrites that compiling begins with.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    Ok(MappedFiles::of_graph(graph).reading(|| rlx_opt::optimize(graph))?)
}

/// An open device and its host. Graphs that it compiles share the kernels that they have in common.
pub struct Compiler {
    cpu: Cpu,
    gpu: Option<Gpu>,
    options: Options,
}

impl Compiler {
    /// Opens the device.
    pub fn new(options: &Options) -> Result<Compiler> {
        let (cpu, gpu) = (options.cpu()?, options.device.open_gpu(options)?);
        Ok(Compiler { cpu, gpu, options: options.clone() })
    }

    /// A program that takes the graph's inputs and gives its outputs, in order.
    pub fn compile(&self, graph: &Graph) -> Result<Program> {
        let plan = plan_for(graph, self.device().target(), &self.options)?;
        Ok(Program::load(plan, self.device(), self.host())?)
    }

    /// The counters of its GPU, over all the programs and arrays on it. A CPU has none.
    pub fn statistics(&self) -> Option<Statistics> {
        self.device().memory().map(|memory| memory.statistics())
    }

    /// The open simulator, if the device is [`Sim`](crate::Device::Sim).
    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<&rlx_sim::Simulator> {
        let device: &dyn std::any::Any = self.device();
        device.downcast_ref()
    }

    fn host(&self) -> &dyn Host {
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.simulator() {
            return simulator.host();
        }
        &self.cpu
    }

    fn device(&self) -> &dyn Device {
        self.gpu.as_ref().map_or(&self.cpu, |gpu| gpu.device.as_ref())
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler").field("target", self.device().target()).finish_non_exhaustive()
    }
}
