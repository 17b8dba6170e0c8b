//! A program whose one thunk is a call to a worker.
//!
//! Like a CPU it takes its inputs and outputs in place, so all that runs a program runs this too.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rlx_cpu::Cpu;
use rlx_ir::custom::CustomOp;
use rlx_ir::{Graph, Port, Tensor, TensorType};
use rlx_kernel::{FunctionCall, Target};
use rlx_remote::{Hints, Patience, RemoteGraph};
use rlx_runtime::{
    Arena, Cancel, Device, Error, Executable, Location, Plan, Program, Result, Slot, Thunk,
};

use crate::Options;

const NAME: &str = "remote";

/// Is told why no worker has taken a run, and gives a program for the same graph on this machine.
pub(crate) type Local = dyn Fn(&Error) -> Result<Program> + Send + Sync;

/// Both the device and its arena, since a run needs no memory here.
#[derive(Clone)]
struct Caller(Arc<Shared>);

struct Shared {
    target: Target,
    graph: RemoteGraph,
    local: Option<Box<Local>>,
    local_program: OnceLock<Program>,
}

/// The plan that has a worker run the whole graph. No worker need be present.
pub(crate) fn plan(graph: &Graph, cpu: &Cpu) -> Result<Plan> {
    let slots = |ports: &[Port], first_id: usize, place: fn(usize) -> Location| {
        Vec::from_iter(ports.iter().enumerate().map(|(position, port)| Slot {
            id: first_id + position,
            name: port.name.clone(),
            ty: graph.ty(port.value).clone(),
            location: place(position),
        }))
    };
    let inputs = slots(graph.inputs(), 0, Location::Input);
    let outputs = slots(graph.outputs(), inputs.len(), Location::Output);
    let types =
        |slots: &[Slot]| slots.iter().map(|slot| slot.ty.clone()).collect::<Vec<TensorType>>();
    let mut thunks = Vec::new();
    if !outputs.is_empty() {
        let results = types(&outputs);
        let op = CustomOp::new("worker", move |_, _| Ok(results.clone()));
        let op = Arc::new(op).with_attributes(&[])?;
        let (signature, operands) = (op.signature(types(&inputs))?, inputs.clone());
        let call = FunctionCall { op, signature, operands, results: outputs.clone() };
        thunks.push(Thunk::Function(Box::new(call)));
    }
    let target = Target { name: NAME.into(), ..cpu.target().clone() };
    let (constants, segments, decisions) = Default::default();
    Ok(Plan { target, inputs, outputs, constants, segments, counters: 0, thunks, decisions })
}

/// A program that has to use a worker. One of them compiles it now.
pub(crate) fn compile(graph: &Graph, cpu: &Cpu, options: &Options) -> Result<Program> {
    if options.workers.is_empty() {
        let problem = "no worker is listed\n  help: set RLX_WORKERS=host:port,host:port".into();
        return Err(Error::Device { device: NAME.into(), problem });
    }
    load(graph, plan(graph, cpu)?, (0..options.workers.len()).collect(), None, cpu, options)
}

/// A program for the workers at these positions in the list. With `local`, each run that no worker
/// takes is done here, and the next one asks them again.
pub(crate) fn load(
    graph: &Graph,
    plan: Plan,
    workers: Vec<usize>,
    local: Option<Box<Local>>,
    cpu: &Cpu,
    options: &Options,
) -> Result<Program> {
    let hints = Hints { placement: options.placement, memory_budget: options.memory_budget };
    let patience = if local.is_some() { Patience::Little } else { Patience::Much };
    let graph = RemoteGraph::new(&options.workers, workers, graph, hints, patience)?;
    match graph.load() {
        Err(cause) if cause.is_of_device() && local.is_some() => {}
        outcome => outcome?,
    }
    let target = plan.target.clone();
    let caller = Caller(Arc::new(Shared { target, graph, local, local_program: OnceLock::new() }));
    Ok(Program::load(plan, &caller, cpu)?.taking_any_array())
}

impl Device for Caller {
    fn target(&self) -> &Target {
        &self.0.target
    }

    fn load(&self, _: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(self.clone()))
    }
}

impl Executable for Caller {
    fn allocate(&self) -> Result<Box<dyn Arena>> {
        Ok(Box::new(self.clone()))
    }
}

impl Arena for Caller {
    fn run(
        &mut self,
        _: Range<usize>,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
        cancel: &Cancel,
    ) -> Result<usize> {
        let Shared { graph, local, local_program, .. } = &*self.0;
        let (cause, local) = match (graph.run(inputs, outputs, cancel), local) {
            (Err(cause), Some(local)) if cause.is_of_device() => (cause, local),
            (outcome, _) => return outcome.map(|()| 0),
        };
        let program = match local_program.get() {
            Some(program) => program,
            None => local(&cause).map(|made| local_program.get_or_init(|| made))?,
        };
        // The caller's tensors may be memory that it has lent, so they are filled and not replaced.
        for (output, given) in outputs.iter_mut().zip(program.until(cancel).run(inputs)?) {
            output.bytes_mut().copy_from_slice(given.bytes());
        }
        Ok(0)
    }
}
