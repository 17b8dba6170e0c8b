//! From a graph to a program: optimise, lower, load.

use std::fmt;

use rlx_cpu::Cpu;
use rlx_ir::Graph;
use rlx_runtime::{Device, Plan, Program, lower};

use crate::devices::Gpu;
use crate::{Options, Result};

/// Compiles one graph. For several, a [`Compiler`] opens the device only once.
pub fn compile(graph: &Graph, options: &Options) -> Result<Program> {
    Compiler::new(options)?.compile(graph)
}

/// What [`compile`] would run. It prints as a list of thunks, and the device need not be present.
pub fn plan(graph: &Graph, options: &Options) -> Result<Plan> {
    let target = match options.device.gpu_target()? {
        Some(target) => target,
        None => options.cpu()?.target().clone(),
    };
    Ok(lower(&optimize(graph)?, &target, &options.lowering())?)
}

/// The graph after the rewrites that compiling begins with.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    Ok(rlx_opt::optimize(graph)?)
}

/// An open device and its host. Graphs that it compiles share the kernels that they have in common.
pub struct Compiler {
    cpu: Cpu,
    gpu: Option<Gpu>,
    lowering: rlx_runtime::Options,
}

impl Compiler {
    /// Opens the device.
    pub fn new(options: &Options) -> Result<Compiler> {
        let (cpu, gpu) = (options.cpu()?, options.device.open_gpu()?);
        Ok(Compiler { cpu, gpu, lowering: options.lowering() })
    }

    /// A program that takes the graph's inputs and gives its outputs, in order.
    pub fn compile(&self, graph: &Graph) -> Result<Program> {
        let plan = lower(&optimize(graph)?, self.device().target(), &self.lowering)?;
        Ok(Program::load(plan, self.device(), &self.cpu)?)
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
