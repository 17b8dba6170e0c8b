//! Makes the plan, by replacing each buffer with its slot.

use rlx_ir::{Graph, Port, Tensor};
use rlx_kernel::{BufferId, Target, Task};

use super::arena::Layout;
use super::link::{Home, Linked, Step};
use crate::{Constant, HostOpDesc, Launch, LibraryCall, Location, Plan, Result, Slot, Thunk};

pub(super) fn assemble(
    graph: &Graph,
    linked: &Linked,
    layout: Layout,
    target: &Target,
) -> Result<Plan> {
    let assembler = Assembler { linked, layout: &layout };
    let constant = |(buffer, tensor): &(BufferId, Tensor)| Constant {
        tensor: tensor.clone(),
        slot: assembler.slot(*buffer),
    };
    // An output keeps its own name where it shares its buffer with an input or another output.
    let output = |(&buffer, port): (&BufferId, &Port)| Slot {
        name: port.name.clone(),
        ..assembler.slot(buffer)
    };
    Ok(Plan {
        target: target.clone(),
        inputs: assembler.slots(&linked.inputs),
        outputs: linked.outputs.iter().zip(graph.outputs()).map(output).collect(),
        constants: linked.constants.iter().map(constant).collect(),
        counters: linked.counters,
        thunks: linked.steps.iter().map(|step| assembler.step(step)).collect::<Result<_>>()?,
        segments: layout.segments,
        decisions: Default::default(),
    })
}

struct Assembler<'a> {
    linked: &'a Linked,
    layout: &'a Layout,
}

impl Assembler<'_> {
    fn slot(&self, BufferId(id): BufferId) -> Slot {
        let stored = &self.linked.buffers[id];
        let location = match stored.home {
            Home::InPlace(location) => location,
            Home::Resident | Home::Temporary => Location::Arena(
                self.layout.addresses[id].expect("a buffer that is used has an address"),
            ),
        };
        Slot { id, name: stored.name.clone(), ty: stored.ty.clone(), location }
    }

    fn slots(&self, buffers: &[BufferId]) -> Vec<Slot> {
        buffers.iter().map(|&buffer| self.slot(buffer)).collect()
    }

    fn step(&self, step: &Step) -> Result<Thunk> {
        match step {
            Step::Task(task) => Ok(self.thunk(task)),
            Step::HostOp { label, body, operands, results } => {
                let (operands, results) = (self.slots(operands), self.slots(results));
                HostOpDesc::new(
                    label.clone(),
                    body.clone(),
                    operands,
                    results,
                    &self.layout.segments,
                )
                .map(Thunk::HostOp)
            }
        }
    }

    fn thunks(&self, tasks: &[Task]) -> Vec<Thunk> {
        tasks.iter().map(|task| self.thunk(task)).collect()
    }

    fn thunk(&self, task: &Task) -> Thunk {
        match task {
            Task::Launch(launch) => Thunk::Launch(Launch {
                kernel: launch.kernel.clone(),
                label: launch.label.clone(),
                slots: self.slots(&launch.buffers),
                params: launch.params.clone(),
                pieces: launch.pieces,
                cycles: launch.cycles,
                effort: launch.effort,
            }),
            Task::Library(call) => {
                let [left, right, result] = call.buffers.map(|buffer| self.slot(buffer));
                let (library, product) = (call.library, call.product);
                Thunk::Library(Box::new(LibraryCall { library, product, left, right, result }))
            }
            Task::Function(call) => Thunk::Function(Box::new(call.map(|id| self.slot(id)))),
            Task::Repeat { name, counter, steps, body } => Thunk::Repeat {
                name: name.clone(),
                counter: *counter,
                steps: *steps,
                body: self.thunks(body),
            },
            Task::While { name, counter, test, condition, body } => Thunk::While {
                name: name.clone(),
                counter: *counter,
                test: self.thunks(test),
                condition: self.slot(*condition),
                body: self.thunks(body),
            },
            Task::Branch { name, condition, then_tasks, else_tasks } => Thunk::Branch {
                name: name.clone(),
                condition: self.slot(*condition),
                then_thunks: self.thunks(then_tasks),
                else_thunks: self.thunks(else_tasks),
            },
        }
    }
}
