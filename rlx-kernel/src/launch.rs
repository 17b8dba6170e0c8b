//! Turns the outermost steps into tasks, and gathers the buffers that those use.

use std::sync::Arc;

use rlx_ir::Result;
use rustc_hash::FxHashMap;

use crate::emit::emit;
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Nest, Var, points};
use crate::schedule::{Buffer, BufferId, Counter, Launch, LibraryCall, Origin, Schedule, Task};
use crate::step::Step;
use crate::tiling::{Style, Tiling};

/// A label names no more ops than this.
const MAX_LABEL_OPS: usize = 6;

/// The first `ports` buffers are the graph's inputs and outputs.
pub(crate) fn launches(steps: &[Step], ports: usize, lowering: Lowering<'_>) -> Result<Schedule> {
    let mut launcher = Launcher {
        lowering,
        buffers: Vec::new(),
        ids: FxHashMap::default(),
        counters: FxHashMap::default(),
    };
    (0..ports).try_for_each(|port| launcher.buffer(BufferId(port)).map(drop))?;
    let tasks = launcher.tasks(steps, false)?;
    Ok(Schedule { buffers: launcher.buffers, tasks, counters: launcher.counters.len() })
}

struct Launcher<'a> {
    lowering: Lowering<'a>,
    buffers: Vec<Buffer>,
    /// The position in `buffers` of each of the lowering's buffers that is used.
    ids: FxHashMap<BufferId, BufferId>,
    counters: FxHashMap<Var, Counter>,
}

impl Launcher<'_> {
    fn tasks(&mut self, steps: &[Step], in_loop: bool) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for step in steps {
            if !in_loop && !matches!(step, Step::Branch { .. }) {
                tasks.extend(self.pack_for(step)?);
            }
            tasks.push(match step {
                Step::Nest(nest, tiling) => {
                    self.launch(step, label(nest, tiling), pieces(nest, tiling))?
                }
                Step::Region(region) => {
                    self.launch(step, region.label.clone(), region.sweep.pieces())?
                }
                Step::Teams(teams) => {
                    self.launch(step, teams.label.clone(), points(&teams.lanes))?
                }
                Step::Custom(custom) => self.launch(step, custom.label.clone(), custom.pieces())?,
                Step::Function(call) => {
                    let mut buffers = call.operands.iter().chain(&call.results);
                    buffers.try_for_each(|&buffer| self.buffer(buffer).map(drop))?;
                    Task::Function(call.map(|buffer| self.ids[&buffer]))
                }
                Step::Library(call) => {
                    let [left, right, result] = call.buffers.map(|buffer| self.buffer(buffer));
                    Task::Library(LibraryCall { buffers: [left?, right?, result?], ..**call })
                }
                Step::Repeat { name, counter, body } => Task::Repeat {
                    name: name.clone(),
                    counter: self.counter(*counter),
                    steps: counter.extent,
                    body: self.tasks(body, true)?,
                },
                Step::While { name, counter, test, condition, body } => Task::While {
                    name: name.clone(),
                    counter: self.counter(*counter),
                    test: self.tasks(test, true)?,
                    condition: self.buffer(*condition)?,
                    body: self.tasks(body, true)?,
                },
                Step::Branch { name, condition, then_steps, else_steps } => Task::Branch {
                    name: name.clone(),
                    condition: self.buffer(*condition)?,
                    then_tasks: self.tasks(then_steps, in_loop)?,
                    else_tasks: self.tasks(else_steps, in_loop)?,
                },
            });
        }
        Ok(tasks)
    }

    /// The launches that make the packed copies which a step reads, but for those of constants.
    fn pack_for(&mut self, step: &Step) -> Result<Vec<Task>> {
        let mut read: Vec<BufferId> =
            step.nests().iter().flat_map(|nest| nest.reads().map(|read| read.0)).collect();
        read.sort_unstable();
        read.dedup();
        let mut tasks = Vec::new();
        for buffer in read {
            let Lowering { memory, vars, .. } = &mut self.lowering;
            if let Some(packing) =
                memory.packing(buffer).filter(|packing| memory.literal(packing.source).is_none())
            {
                let nest = packing.nest(buffer, memory, vars);
                let steps = self.lowering.tile(nest, Scope::Launches);
                tasks.extend(self.tasks(&steps, true)?);
            }
        }
        Ok(tasks)
    }

    fn launch(&mut self, step: &Step, label: String, pieces: usize) -> Result<Task> {
        let emitted =
            emit(step, &self.lowering.memory, self.lowering.machine, self.lowering.vars.clone());
        Ok(Task::Launch(Launch {
            kernel: Arc::new(emitted.kernel),
            label,
            buffers: emitted
                .buffers
                .into_iter()
                .map(|buffer| self.buffer(buffer))
                .collect::<Result<_>>()?,
            params: emitted.counters.into_iter().map(|counter| self.counter(counter)).collect(),
            pieces,
            cycles: step.cycles(),
            effort: step.effort(),
        }))
    }

    fn counter(&mut self, var: Var) -> Counter {
        let next = Counter(self.counters.len());
        *self.counters.entry(var).or_insert(next)
    }

    fn buffer(&mut self, id: BufferId) -> Result<BufferId> {
        if let Some(&known) = self.ids.get(&id) {
            return Ok(known);
        }
        let memory = &self.lowering.memory;
        let mut buffer = memory[id].clone();
        if let Some(packing) = memory.packing(id)
            && let Some(source) = memory.literal(packing.source)
        {
            buffer.origin = Origin::Constant(packing.apply(source)?);
        }
        self.ids.insert(id, BufferId(self.buffers.len()));
        self.buffers.push(buffer);
        Ok(self.ids[&id])
    }
}

fn pieces(nest: &Nest, tiling: &Tiling) -> usize {
    if let Style::Threads(grid) = tiling.style { grid.pieces(nest) } else { tiling.sweep.pieces() }
}

/// The first few distinct ops, and the last.
pub(crate) fn ops_label<'a>(all: impl IntoIterator<Item = &'a str>) -> String {
    let mut ops: Vec<&str> = Vec::new();
    for op in all {
        if !ops.contains(&op) {
            ops.push(op);
        }
    }
    if ops.len() > MAX_LABEL_OPS {
        ops.splice(MAX_LABEL_OPS - 1..ops.len() - 1, [".."]);
    }
    if ops.is_empty() { "copy".to_string() } else { ops.join("+") }
}

fn label(nest: &Nest, tiling: &Tiling) -> String {
    let mut parts = vec![ops_label(nest.ops.iter().copied())];
    parts.extend(tiling.sweep.describe().map(|tiles| format!("tiles {tiles}")));
    if let Style::Loops { kind: LaneKind::Vector, partials } = tiling.style {
        parts.push(format!("{partials} at a time"));
    }
    if let Style::Words(_) | Style::ReducedWords { .. } = tiling.style {
        parts.push("in words".to_owned());
    }
    if let Style::Threads(grid) = tiling.style {
        parts.extend(grid.describe());
    }
    parts.join(", ")
}
