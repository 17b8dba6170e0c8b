//! Schedules each device region, and joins all regions over one table of buffers with no addresses.

use std::sync::Arc;

use rlx_ir::{Graph, Name, Op, Tensor, TensorType, Value};
use rlx_kernel::{BufferId, Machine, Origin, Schedule, Target, Task, Tuning};
use rustc_hash::{FxHashMap, FxHashSet};

use super::place::literal;
use super::regions::Region;
use crate::print::named;
use crate::{Location, Result, Side};

/// How many ops the label of a host op lists.
const LABELLED_OPS: usize = 4;

/// The work of a whole graph.
#[derive(Default)]
pub(super) struct Linked {
    pub buffers: Vec<Stored>,
    pub steps: Vec<Step>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub constants: Vec<(BufferId, Tensor)>,
    /// Regions run one after another, so they share their counters.
    pub counters: usize,
}

pub(super) struct Stored {
    pub name: Name,
    pub ty: TensorType,
    pub home: Home,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// Outside the arena.
    InPlace(Location),
    /// In the arena, from one run to the next.
    Resident,
    /// In the arena, while it is alive.
    Temporary,
}

pub(super) enum Step {
    Task(Task),
    HostOp { label: String, body: Arc<Graph>, operands: Vec<BufferId>, results: Vec<BufferId> },
}

pub(super) fn schedule_regions(
    graph: &Graph,
    regions: Vec<Region>,
    target: &Target,
    tuning: &Tuning,
) -> Result<Linked> {
    let mut linker = Linker::new(graph, &regions, target);
    linker.add_inputs(&regions);
    for region in regions {
        match region.side {
            Side::Device => {
                let schedule = rlx_kernel::schedule(&region.graph, target, tuning)?;
                linker.add_schedule(&region, schedule);
            }
            Side::Host => linker.add_host_op(region),
        }
    }
    Ok(linker.finish())
}

struct Linker<'a> {
    graph: &'a Graph,
    linked: Linked,
    /// Whether the device shares the caller's memory. If so there is one region, the whole graph.
    in_place: bool,
    largest_buffer: usize,
    /// The outputs, and the operands of device regions.
    wanted_on_device: FxHashSet<Value>,
    output_names: FxHashMap<Value, Name>,
    /// Where the device, or the caller after the run, finds each value.
    buffers: FxHashMap<Value, BufferId>,
    /// The host's own copy of each result of a host op.
    held: FxHashMap<Value, BufferId>,
    device_constants: FxHashMap<Tensor, BufferId>,
    host_ops: usize,
}

impl<'a> Linker<'a> {
    fn new(graph: &'a Graph, regions: &[Region], target: &Target) -> Linker<'a> {
        let on_device = regions.iter().filter(|region| region.side == Side::Device);
        let operands = on_device.flat_map(|region| region.operands.iter().copied());
        let outputs = graph.outputs().iter().rev();
        Linker {
            graph,
            linked: Linked::default(),
            in_place: matches!(target.machine, Machine::Cpu(_)),
            largest_buffer: target.largest_buffer,
            wanted_on_device: operands.chain(graph.output_values()).collect(),
            output_names: outputs.map(|port| (port.value, port.name.clone())).collect(),
            buffers: FxHashMap::default(),
            held: FxHashMap::default(),
            device_constants: FxHashMap::default(),
            host_ops: 0,
        }
    }

    fn add(&mut self, name: Name, ty: &TensorType, home: Home) -> BufferId {
        self.linked.buffers.push(Stored { name, ty: ty.clone(), home });
        BufferId(self.linked.buffers.len() - 1)
    }

    fn add_result(&mut self, value: Value, home: Home) -> BufferId {
        let name = self.output_names.get(&value).cloned().unwrap_or_default();
        let buffer = self.add(name, self.graph.ty(value), home);
        self.buffers.insert(value, buffer);
        buffer
    }

    fn add_constant(&mut self, name: Name, tensor: Tensor, in_place: bool) -> BufferId {
        let location = Location::Constant(self.linked.constants.len());
        let home = if in_place { Home::InPlace(location) } else { Home::Resident };
        let buffer = self.add(name, tensor.ty(), home);
        self.linked.constants.push((buffer, tensor));
        buffer
    }

    fn fits(&self, value: Value) -> bool {
        self.graph.ty(value).bytes() <= self.largest_buffer
    }

    fn add_inputs(&mut self, regions: &[Region]) {
        let read: FxHashSet<&Value> = regions.iter().flat_map(|region| &region.operands).collect();
        for (position, port) in self.graph.inputs().iter().enumerate() {
            let is_uploaded = !self.in_place && read.contains(&port.value) && self.fits(port.value);
            let home =
                if is_uploaded { Home::Resident } else { Home::InPlace(Location::Input(position)) };
            let buffer = self.add(port.name.clone(), self.graph.ty(port.value), home);
            self.buffers.insert(port.value, buffer);
            self.linked.inputs.push(buffer);
        }
    }

    fn add_schedule(&mut self, region: &Region, schedule: Schedule) {
        let operands: Vec<BufferId> =
            region.operands.iter().map(|operand| self.buffers[operand]).collect();
        let results: Vec<BufferId> = if self.in_place {
            self.add_outputs_in_place()
        } else {
            region.results.iter().map(|&value| self.add_result(value, Home::Temporary)).collect()
        };
        let mut taken = FxHashSet::default();
        let link = |buffer: rlx_kernel::Buffer| match buffer.origin {
            Origin::Input(position) => operands[position],
            Origin::Output(position) => results[position],
            Origin::Constant(tensor) => self.device_constant(buffer.name, tensor, &mut taken),
            Origin::Temporary => self.add(buffer.name, &buffer.ty, Home::Temporary),
        };
        let linked_ids: Vec<BufferId> = schedule.buffers.into_iter().map(link).collect();
        let mut tasks = schedule.tasks;
        renumber(&mut tasks, &linked_ids);
        self.linked.steps.extend(tasks.into_iter().map(Step::Task));
        self.linked.counters = self.linked.counters.max(schedule.counters);
    }

    fn add_outputs_in_place(&mut self) -> Vec<BufferId> {
        for (position, port) in self.graph.outputs().iter().enumerate() {
            let home = Home::InPlace(Location::Output(position));
            let buffer = self.add(port.name.clone(), self.graph.ty(port.value), home);
            self.linked.outputs.push(buffer);
        }
        self.linked.outputs.clone()
    }

    /// Regions that use one constant share one copy of it. Equal constants of one region stay
    /// apart, since a launch may name both: `taken` holds those that this region has already.
    fn device_constant(
        &mut self,
        name: Name,
        tensor: Tensor,
        taken: &mut FxHashSet<BufferId>,
    ) -> BufferId {
        if self.in_place {
            return self.add_constant(name, tensor, true);
        }
        let shared = self.device_constants.get(&tensor).filter(|&buffer| !taken.contains(buffer));
        let buffer =
            shared.copied().unwrap_or_else(|| self.add_constant(name, tensor.clone(), false));
        self.device_constants.insert(tensor, buffer);
        taken.insert(buffer);
        buffer
    }

    fn add_host_op(&mut self, region: Region) {
        let nearest = |value| *self.held.get(value).unwrap_or(&self.buffers[value]);
        let operands = region.operands.iter().map(nearest).collect();
        let mut results = Vec::new();
        for (result, &value) in region.results.iter().enumerate() {
            let location = Location::Host { op: self.host_ops, result };
            let held = self.add_result(value, Home::InPlace(location));
            self.held.insert(value, held);
            let is_uploaded = self.wanted_on_device.contains(&value) && self.fits(value);
            results.push(if is_uploaded { self.add_result(value, Home::Temporary) } else { held });
        }
        let (label, body) = (label(&region.graph), Arc::new(region.graph));
        self.linked.steps.push(Step::HostOp { label, body, operands, results });
        self.host_ops += 1;
    }

    fn finish(mut self) -> Linked {
        if !self.in_place {
            for port in self.graph.outputs() {
                let buffer = match literal(self.graph, port.value) {
                    Some(tensor) => self.add_constant(port.name.clone(), tensor.clone(), true),
                    None => self.buffers[&port.value],
                };
                self.linked.outputs.push(buffer);
            }
        }
        self.linked
    }
}

fn renumber(tasks: &mut [Task], ids: &[BufferId]) {
    for task in tasks {
        match task {
            Task::Launch(launch) => {
                launch.buffers.iter_mut().for_each(|buffer| *buffer = ids[buffer.0]);
            }
            Task::Library(call) => call.buffers = call.buffers.map(|buffer| ids[buffer.0]),
            Task::Function(call) => *call = call.map(|buffer| ids[buffer.0]),
            Task::Repeat { body, .. } => renumber(body, ids),
            Task::While { test: first, condition, body: second, .. }
            | Task::Branch { condition, then_tasks: first, else_tasks: second, .. } => {
                *condition = ids[condition.0];
                renumber(first, ids);
                renumber(second, ids);
            }
        }
    }
}

/// The first few ops that do real work, with the names of those that have a nested body.
fn label(body: &Graph) -> String {
    let is_work = |op: &Op| !op.is_view() && !matches!(op, Op::Constant(_));
    let has_work = body.nodes().iter().any(|node| is_work(&node.op));
    let nodes = body.nodes().iter().filter(|node| is_work(&node.op) || !has_work);
    let mut names: Vec<String> = nodes
        .map(|node| match &node.op {
            Op::Custom(op) => rlx_kernel::custom::label(op),
            op if op.graphs().is_empty() => op.name().into(),
            op => named(op.name(), &node.name),
        })
        .collect();
    if names.len() > LABELLED_OPS {
        let more = names.drain(LABELLED_OPS - 1..).count();
        names.push(format!("{more} more"));
    }
    names.join("+")
}
