//! From a graph to a program: optimise, lower, load.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rlx_cpu::Cpu;
use rlx_ir::{Graph, MappedFiles, Tensor, TensorType};
use rlx_kernel::{Costs, Target};
use rlx_runtime::gpu::Statistics;
use rlx_runtime::{Device as _, DeviceArray, ForeignMemory, Plan, Program};

use crate::auto::Auto;
use crate::budget::plan_within_budget;
use crate::gpu::{Gpu, stated_costs};
use crate::{Device, Options, Result};

/// Compiles one graph. For several, a [`Compiler`] opens the device only once.
pub fn compile(graph: &Graph, options: &Options) -> Result<Program> {
    Compiler::new(options)?.compile(graph)
}

/// What [`compile`] would run. It prints as a list of thunks, and the device need not be present.
pub fn plan(graph: &Graph, options: &Options) -> Result<Plan> {
    match (Compiler::new(options), options.device.typical_target(options)) {
        (Ok(compiler), _) => compiler.plan(graph),
        (Err(_), Some(target)) => {
            let costs = stated_costs(&target, &options.cpu()?);
            plan_for(graph, &target.with_costs(costs), options)
        }
        (Err(error), None) => Err(error),
    }
}

/// As [`plan`], for a stated target in place of the device in `options`. Nothing is measured.
pub fn plan_for(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    let costs = options.costs.or(target.costs()).unwrap_or(Costs::DESKTOP);
    plan_within_budget(graph, target, options, &|| Ok(costs))
}

/// The graph after the rewrites that compiling begins with.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    Ok(MappedFiles::of_graph(graph).reading(|| rlx_opt::optimize(graph))?)
}

/// An open device and its host. Graphs that it compiles share the kernels that they have in common.
///
/// Clones share the open device.
#[derive(Clone)]
pub struct Compiler {
    cpu: Arc<Cpu>,
    backend: Arc<Backend>,
    options: Options,
}

enum Backend {
    Cpu,
    Gpu(Gpu),
    Auto(Auto),
    #[cfg(feature = "remote")]
    Remote,
}

impl Compiler {
    /// Opens the device. [`Device::Auto`] opens a GPU only when some graph is worth that.
    pub fn new(options: &Options) -> Result<Compiler> {
        let cpu = Arc::new(options.cpu()?);
        let backend = match options.device {
            Device::Auto => Backend::Auto(Auto::default()),
            #[cfg(feature = "remote")]
            Device::Remote => Backend::Remote,
            named => named.open_gpu(options)?.map_or(Backend::Cpu, Backend::Gpu),
        };
        Ok(Compiler { cpu, backend: Arc::new(backend), options: options.clone() })
    }

    /// A program that takes the graph's inputs and gives its outputs, in order.
    pub fn compile(&self, graph: &Graph) -> Result<Program> {
        self.compile_with(graph, &self.options)
    }

    /// Of `options`, those that choose and open a device have to be its own.
    pub(crate) fn compile_with(&self, graph: &Graph, options: &Options) -> Result<Program> {
        let cpu = &*self.cpu;
        match &*self.backend {
            Backend::Cpu => Ok(Program::load(plan_for(graph, cpu.target(), options)?, cpu, cpu)?),
            Backend::Gpu(gpu) => gpu.load(gpu.plan(graph, cpu, options)?, cpu),
            Backend::Auto(auto) => auto.compile(graph, &self.cpu, options),
            #[cfg(feature = "remote")]
            Backend::Remote => Ok(crate::remote::compile(graph, cpu, options)?),
        }
    }

    /// What [`compile`](Compiler::compile) would run.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        match &*self.backend {
            Backend::Cpu => self.plan_on_cpu(graph),
            Backend::Gpu(gpu) => gpu.plan(graph, &self.cpu, &self.options),
            Backend::Auto(auto) => auto.plan(graph, &self.cpu, &self.options),
            #[cfg(feature = "remote")]
            Backend::Remote => Ok(crate::remote::plan(graph, &self.cpu)?),
        }
    }

    /// The figures of its open GPU, which is calibrated now unless they are known. A CPU has none.
    pub fn costs(&self) -> Result<Option<Costs>> {
        self.gpu().map(|gpu| gpu.costs(&self.cpu, &self.options)).transpose()
    }

    /// Why [`Device::Auto`] first gave the CPU some work that was meant for a GPU or a worker.
    pub fn fallback(&self) -> Option<&str> {
        match &*self.backend {
            Backend::Auto(auto) => auto.fallback(),
            _ => None,
        }
    }

    /// What it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The GPU that it has opened, if any.
    pub fn gpu_device(&self) -> Option<Device> {
        self.gpu().and_then(|gpu| match self.options.device {
            Device::Auto => gpu.device.target().name.parse().ok(),
            named => Some(named),
        })
    }

    /// Puts a tensor on the device, for any program of this compiler. On a CPU, and with
    /// [`Device::Auto`], that copies nothing.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceArray> {
        let Backend::Gpu(Gpu { device, .. }) = &*self.backend else {
            return Ok(tensor.clone().into());
        };
        Ok(DeviceArray::upload(tensor, device.memory().as_ref(), device.target().largest_buffer)?)
    }

    /// An array in memory that another library has on the same CUDA or ROCm device.
    pub fn borrow(&self, ty: TensorType, foreign: ForeignMemory) -> Result<DeviceArray> {
        let problem = || rlx_ir::Error::Invalid("no GPU is open to read a GPU's memory".into());
        let memory = self.gpu().and_then(|gpu| gpu.device.memory()).ok_or_else(problem)?;
        Ok(DeviceArray::borrowing(ty, foreign, memory)?)
    }

    /// A program for each graph. The CPU's threads share the graphs.
    pub(crate) fn compile_all(&self, graphs: &[&Graph]) -> Result<Vec<Program>> {
        let programs: Vec<OnceLock<Result<Program>>> =
            graphs.iter().map(|_| OnceLock::new()).collect();
        self.cpu.threads().share(graphs.len(), &|position| {
            programs[position].get_or_init(|| self.compile(graphs[position]));
        });
        programs.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// A stream's step, which stays where its state is and so has no fallback. `is_on_gpu` says where
    /// that is, once it is settled.
    pub(crate) fn compile_step(&self, graph: &Graph, is_on_gpu: Option<bool>) -> Result<Program> {
        // The state is here, so `auto` never sends a step away, and `remote` sends the state with each.
        #[cfg(feature = "remote")]
        match *self.backend {
            Backend::Remote => return self.compile(graph),
            Backend::Auto(_) if !self.options.workers.is_empty() => {
                let options = Options { workers: Default::default(), ..self.options.clone() };
                return Compiler { options, ..self.clone() }.compile_step(graph, is_on_gpu);
            }
            _ => {}
        }
        let plan = match (is_on_gpu, self.gpu()) {
            (Some(false), _) if matches!(*self.backend, Backend::Auto(_)) => {
                self.plan_on_cpu(graph)
            }
            (Some(true), Some(gpu)) => gpu.plan(graph, &self.cpu, &self.options),
            _ => self.plan(graph),
        };
        let plan = plan?.for_streaming()?;
        match self.gpu().filter(|_| plan.target != *self.cpu.target()) {
            Some(gpu) => gpu.load(plan, &self.cpu),
            None => Ok(Program::load(plan, &*self.cpu, &*self.cpu)?),
        }
    }

    /// The outputs of a graph that has no inputs.
    pub(crate) fn evaluate_on_cpu(&self, graph: &Graph) -> Result<Vec<Tensor>> {
        Ok(Program::load(self.plan_on_cpu(graph)?, &*self.cpu, &*self.cpu)?.run(&[])?)
    }

    fn plan_on_cpu(&self, graph: &Graph) -> Result<Plan> {
        plan_for(graph, self.cpu.target(), &self.options)
    }

    /// Itself on the open device of another, if both were made for the same one.
    pub(crate) fn beside(self, other: &Compiler) -> Compiler {
        match self.options.device == other.options.device {
            true => Compiler { backend: other.backend.clone(), ..self },
            false => self,
        }
    }

    /// Whether a graph may run as many short runs of several programs. A GPU would wait for each,
    /// and a memory budget is a promise about one plan.
    pub(crate) fn allows_blocks(&self) -> bool {
        matches!(*self.backend, Backend::Cpu) && self.options.memory_budget.is_none()
    }

    /// The counters of its GPU, over all the programs and arrays on it. A CPU has none.
    pub fn statistics(&self) -> Option<Statistics> {
        self.gpu()?.device.memory().map(|memory| memory.statistics())
    }

    /// The bytes that its GPU has free, if it has one that can tell.
    pub fn free_memory(&self) -> Option<usize> {
        self.gpu()?.device.memory()?.free_bytes()
    }

    /// Opens and calibrates the GPU that it may use, and gives the figures of that or of its CPU.
    #[cfg(feature = "remote")]
    pub(crate) fn warm_up(&self) -> Result<Costs> {
        if let Backend::Auto(auto) = &*self.backend {
            auto.open(&self.options);
        }
        Ok(self.costs()?.unwrap_or_else(|| stated_costs(self.cpu.target(), &self.cpu)))
    }

    /// The open simulator, if the device is [`Sim`](crate::Device::Sim).
    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<&rlx_sim::Simulator> {
        self.gpu()?.simulator()
    }

    fn gpu(&self) -> Option<&Gpu> {
        match &*self.backend {
            Backend::Gpu(gpu) => Some(gpu),
            Backend::Auto(auto) => auto.gpu(),
            _ => None,
        }
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler").field("device", &self.options.device).finish_non_exhaustive()
    }
}
