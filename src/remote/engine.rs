//! A compiler and its models, as a worker serves them.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use rlx_ir::custom::Catalog;
use rlx_ir::{Graph, Tensor};
use rlx_kernel::Costs;
use rlx_remote::{Compiled, Description, Engine, Fault, Hints, Port, Runnable, Server, Settings};
use rlx_runtime::cost::run_time;
use rlx_runtime::{Cancel, Program};
use sysinfo::{MemoryRefreshKind, System};

use super::{constant_bytes, estimate};
use crate::{Compiler, Declaration, Device, Error, Extent, Model, ModelFile, Options, Result};

/// The working memory of one run, unless the options state a budget.
const DEFAULT_BUDGET: usize = 2 << 30;
/// A worker's programs are taken to run so many times, unless the options say otherwise.
const DEFAULT_RUNS: NonZeroU32 = NonZeroU32::new(100).unwrap();
/// Roughly what a program keeps for each node: its code, its thunks and their names.
const NODE_BYTES: usize = 1 << 10;
/// A run that is estimated at less than this stays on one thread. Helpers fall asleep between requests,
/// and once woken they spin on the cores that send the response. At 1 MiB that added half to a call.
const BRIEF: Duration = Duration::from_micros(150);

struct Opened {
    compiler: Arc<Compiler>,
    /// For brief runs, if `compiler` is for several threads of the CPU.
    one_thread: Option<Compiler>,
    costs: Costs,
    description: Description,
    concurrency: usize,
}

/// Opens and calibrates the device of `options`, and takes the port of `settings`. The worker serves
/// each of `models` by its name, and the graphs that clients upload.
///
/// [`Options::memory_budget`] holds for each run, and is 2 GiB by default. A worker uses no others.
pub fn bind(
    models: Vec<(String, ModelFile)>,
    options: &Options,
    settings: Settings,
) -> Result<Server> {
    settings.check()?;
    let refusal = |problem: String| Err(rlx_remote::Error::Serving(problem).into());
    if options.device == Device::Remote {
        return refusal("a worker needs a device of its own, and not `remote`".into());
    }
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = models.iter().find(|(name, _)| !names.insert(name)) {
        return refusal(format!("two models are named {name:?}"));
    }
    let compiler = Arc::new(Compiler::new(&Options {
        workers: Default::default(),
        memory_budget: options.memory_budget.or(Some(DEFAULT_BUDGET)),
        expected_runs: options.expected_runs.or(Some(DEFAULT_RUNS)),
        ..options.clone()
    })?);
    let costs = compiler.warm_up()?;
    let device = compiler.gpu_device().unwrap_or(Device::Cpu).to_string();
    let description = Description { device, figures: estimate::write(&costs) };
    let serve = |(name, file)| (name, Arc::new(Served(Model::on(file, &compiler))) as _);
    let models = models.into_iter().map(serve).collect();
    let concurrency = settings.limits.concurrency.get();
    let has_helpers = compiler.gpu_device().is_none() && costs.host.cpu.threads > 1;
    let alone = Options {
        device: Device::Cpu,
        threads: Some(NonZeroUsize::MIN),
        ..compiler.options().clone()
    };
    let one_thread = has_helpers.then(|| Compiler::new(&alone)).transpose()?;
    let opened = Opened { compiler, one_thread, costs, description, concurrency };
    Ok(Server::bind(opened, models, settings)?)
}

impl Opened {
    fn program(&self, graph: &Graph, options: &Options) -> Result<Program> {
        let is_brief =
            |it: &Program| run_time(it.plan(), &self.costs).is_ok_and(|time| time < BRIEF);
        let program = self.compiler.compile_with(graph, options)?;
        match &self.one_thread {
            Some(one_thread) if rlx_remote::is_steady(graph) && is_brief(&program) => {
                let alone = one_thread.compile_with(graph, options)?;
                Ok(if is_brief(&alone) { alone } else { program })
            }
            _ => Ok(program),
        }
    }
}

impl Engine for Opened {
    fn description(&self) -> Description {
        self.description.clone()
    }

    fn free_memory(&self) -> usize {
        if self.compiler.gpu_device().is_some() {
            return self.compiler.free_memory().unwrap_or(0);
        }
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // What a cgroup calls free leaves out the files that it has cached.
        let allowed =
            system.cgroup_limits().map(|group| group.total_memory.saturating_sub(group.rss));
        let free = system.available_memory().min(allowed.unwrap_or(u64::MAX));
        usize::try_from(free).unwrap_or(usize::MAX)
    }

    fn catalog(&self) -> &Catalog {
        self.compiler.options().registry.catalog()
    }

    fn compile(&self, graph: &Graph, hints: Hints) -> Result<Compiled, Fault> {
        let own = self.compiler.options();
        let memory_budget = own.memory_budget.into_iter().chain(hints.memory_budget).min();
        let options = Options { placement: hints.placement, memory_budget, ..own.clone() };
        let program = self.program(graph, &options).map_err(fault)?;
        let plan = program.plan();
        let constants = plan.constants.iter().map(|constant| constant.tensor.ty().bytes());
        // A plan for a GPU keeps its graph, and has one arena. On a CPU each run at a time has one.
        let (graph_bytes, arenas) = match &plan.decisions.graph {
            Some(placed) => (constant_bytes(placed), 1),
            None => (0, self.concurrency),
        };
        let rest =
            [graph_bytes, plan.arena_bytes().saturating_mul(arenas), graph.size() * NODE_BYTES];
        Ok(Compiled { bytes: constants.chain(rest).fold(0, usize::saturating_add), program })
    }
}

struct Served(Model);

impl Runnable for Served {
    fn inputs(&self) -> Vec<Port> {
        let required = self.0.file().inputs().into_iter().filter(|input| !input.has_default);
        required.map(port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.0.file().outputs().into_iter().map(port).collect()
    }

    fn run(&self, inputs: &[(&str, &Tensor)], cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let outputs = self.0.run_until(inputs, cancel).map_err(fault)?;
        Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
    }
}

/// The protocol cannot say that the number of axes is open, so that shows as one open axis.
fn port(Declaration { name, dtype, shape, .. }: Declaration) -> Port {
    let fixed = |extent| if let Extent::Fixed(extent) = extent { Some(extent) } else { None };
    Port {
        name,
        dtype,
        shape: shape.unwrap_or(vec![Extent::Open]).into_iter().map(fixed).collect(),
    }
}

fn fault(error: Error) -> Fault {
    match error {
        Error::Graph(error) => error.into(),
        Error::Runtime(error) => error.into(),
        Error::Budget { .. } => Fault::Unfit(error.to_string()),
        _ => Fault::Invalid(error.to_string()),
    }
}
