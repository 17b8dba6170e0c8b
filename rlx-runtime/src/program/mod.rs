//! The executor: runs a loaded plan, handing its thunks to the device and its host ops to the host.

mod arrays;
mod fallback;
mod trace;
mod workspaces;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rlx_ir::{MappedFiles, Tensor, TensorType};

use crate::gpu::Statistics;
use crate::staging::{Workspace, provide};
use crate::{
    Cancel, Counts, Device, Error, Host, HostOpDesc, HostOpSpan, Memory, Plan, Result, Thunk,
};
use fallback::Fallback;
pub use trace::{Span, Track};
use workspaces::Workspaces;

/// A compiled graph. Any number of threads may run it at once; on a GPU they take turns.
///
/// A run that fails gives no outputs, and leaves its inputs as they were. The next run starts afresh.
pub struct Program {
    plan: Arc<Plan>,
    workspaces: Workspaces,
    memory: Option<Arc<dyn Memory>>,
    steps: Vec<Step>,
    output_spans: Vec<HostOpSpan>,
    /// Those of the mapped constants that runs read in place.
    files: MappedFiles,
    fallback: Option<Box<Fallback>>,
    takes_any_array: bool,
}

/// A program whose runs end when a token fires, from [`Program::until`].
#[derive(Clone, Copy, Debug)]
pub struct Until<'a> {
    program: &'a Program,
    cancel: &'a Cancel,
}

enum Step {
    /// Positions in [`Plan::thunks`].
    Device(Range<usize>),
    Host {
        op: HostOpDesc,
        body: Box<Program>,
    },
}

impl Program {
    /// Verifies a plan, compiles its kernels and host ops, and allocates its arena.
    pub fn load(plan: Plan, device: &dyn Device, host: &dyn Host) -> Result<Program> {
        let _span = tracing::debug_span!("load", device = plan.target.name).entered();
        if !plan.target.is_like(device.target()) {
            let problem = format!("the plan is for another target: {:?}", plan.target);
            return Err(Error::Device { device: device.target().name.clone(), problem });
        }
        plan.verify()?;
        let plan = Arc::new(plan);
        let in_place = plan.constants.iter().filter(|constant| constant.slot.address().is_none());
        Ok(Program {
            files: in_place.filter_map(|constant| constant.tensor.file()).collect(),
            workspaces: Workspaces::new(plan.clone(), device.load(&plan)?, device.memory())?,
            memory: device.memory(),
            steps: steps(&plan.thunks, host)?,
            output_spans: HostOpSpan::covering(&plan.outputs),
            plan,
            fallback: None,
            takes_any_array: false,
        })
    }

    /// What it runs. That changes if it [falls back](Program::with_fallback).
    pub fn plan(&self) -> &Plan {
        &self.current().plan
    }

    /// The counters of its device, which other programs may share. A CPU has none.
    pub fn statistics(&self) -> Option<Statistics> {
        self.memory.as_ref().map(|memory| memory.statistics())
    }

    /// The same ways to run it, each of which ends early if `cancel` fires.
    pub fn until<'a>(&'a self, cancel: &'a Cancel) -> Until<'a> {
        Until { program: self, cancel }
    }

    /// The graph's outputs for these inputs, both in the graph's order.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.until(Cancel::NEVER).run(inputs)
    }

    /// As [`run`](Program::run), but reuses each tensor in `outputs` that has the right type. After
    /// an error, `outputs` is empty.
    pub fn run_into(&self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.until(Cancel::NEVER).run_into(inputs, outputs)
    }

    /// Puts inputs on the device, for runs that are timed or counted without those transfers.
    pub fn resident<'a>(&'a self, inputs: &'a [Tensor]) -> Result<Resident<'a>> {
        self.until(Cancel::NEVER).resident(inputs)
    }

    fn check_inputs<T>(&self, inputs: &[T], ty: fn(&T) -> &TensorType) -> rlx_ir::Result<()> {
        for (position, slot) in self.plan.inputs.iter().enumerate() {
            let found = inputs.get(position).map(ty);
            if found != Some(&slot.ty) {
                let (name, expected) = (slot.name.clone(), slot.ty.clone());
                return Err(rlx_ir::Error::Input {
                    name,
                    position,
                    expected,
                    found: found.cloned(),
                });
            }
        }
        let (expected, found) = (self.plan.inputs.len(), inputs.len());
        if found > expected {
            let problem = format!("the program takes {expected} inputs, found {found}");
            return Err(rlx_ir::Error::Invalid(problem));
        }
        Ok(())
    }

    fn provide_outputs(&self, outputs: &mut Vec<Tensor>) -> Result<()> {
        provide(outputs, self.plan.outputs.iter().map(|slot| &slot.ty))
    }

    /// A workspace for the caller to keep.
    pub(crate) fn workspace(&self) -> Result<Workspace> {
        self.workspaces.take()
    }

    pub(crate) fn memory(&self) -> Option<&Arc<dyn Memory>> {
        self.memory.as_ref()
    }
}

impl<'a> Until<'a> {
    /// See [`Program::run`].
    pub fn run(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::with_capacity(self.program.plan.outputs.len());
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// See [`Program::run_into`].
    pub fn run_into(self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.or_fall_back(|until| until.attempt(inputs, outputs))
    }

    fn attempt(self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        let (program, mut unfinished) = (self.program, std::mem::take(outputs));
        program.check_inputs(inputs, Tensor::ty)?;
        program.provide_outputs(&mut unfinished)?;
        let _turn = program.workspaces.wait_for_turn(self.cancel)?;
        let mut workspace = program.workspaces.take()?;
        workspace.upload_inputs(inputs)?;
        self.execute(&mut workspace, inputs, &mut unfinished)?;
        workspace.fetch_outputs(&program.output_spans, inputs, &mut unfinished)?;
        program.workspaces.keep(workspace);
        *outputs = unfinished;
        Ok(())
    }

    /// See [`Program::resident`].
    pub fn resident(self, inputs: &'a [Tensor]) -> Result<Resident<'a>> {
        self.program.check_inputs(inputs, Tensor::ty)?;
        let mut outputs = Vec::new();
        self.program.provide_outputs(&mut outputs)?;
        let (until, workspace) = self.or_fall_back(|until| Ok((until, until.filled(inputs)?)))?;
        Ok(Resident { until, workspace: Some(workspace), inputs, outputs })
    }

    fn filled(self, inputs: &[Tensor]) -> Result<Workspace> {
        let mut workspace = self.program.workspaces.take()?;
        workspace.upload_inputs(inputs)?;
        workspace.arena.wait()?;
        Ok(workspace)
    }

    pub(crate) fn execute(
        self,
        workspace: &mut Workspace,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
    ) -> Result<Counts> {
        let (Until { program, cancel }, mut counts) = (self, Counts::default());
        for step in &program.steps {
            match step {
                Step::Device(thunks) => {
                    let run = || workspace.arena.run(thunks.clone(), inputs, outputs, cancel);
                    counts.launches += program.files.reading(run)?;
                }
                Step::Host { op, body } => {
                    let run = |operands: &_, results: &mut _| {
                        body.until(cancel).run_into(operands, results)
                    };
                    workspace.run_host_op(op, run, inputs, &mut counts)?;
                }
            }
            // A kernel that has seen the token fire leaves its results unfinished.
            cancel.check()?;
        }
        Ok(counts)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.plan, f)
    }
}

/// A program whose inputs are on the device, from [`Program::resident`].
pub struct Resident<'a> {
    until: Until<'a>,
    /// There is none after a run that has failed.
    workspace: Option<Workspace>,
    inputs: &'a [Tensor],
    outputs: Vec<Tensor>,
}

impl Resident<'_> {
    /// Runs once, until the outputs are complete on the device.
    pub fn run(&mut self) -> Result<Counts> {
        self.until.or_fall_back(|until| {
            if !std::ptr::eq(until.program, self.until.program) {
                (self.until, self.workspace) = (until, None);
            }
            self.attempt()
        })
    }

    fn attempt(&mut self) -> Result<Counts> {
        let mut workspace =
            self.workspace.take().map_or_else(|| self.until.filled(self.inputs), Ok)?;
        let counts = self.until.execute(&mut workspace, self.inputs, &mut self.outputs)?;
        workspace.arena.wait()?;
        self.workspace = Some(workspace);
        Ok(counts)
    }
}

impl Drop for Resident<'_> {
    fn drop(&mut self) {
        if let Some(workspace) = self.workspace.take() {
            self.until.program.workspaces.keep(workspace);
        }
    }
}

fn steps(thunks: &[Thunk], host: &dyn Host) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for (position, thunk) in thunks.iter().enumerate() {
        match (thunk, steps.last_mut()) {
            (Thunk::HostOp(op), _) => {
                let body = Box::new(host.compile_body(op.body())?);
                steps.push(Step::Host { op: op.clone(), body });
            }
            (_, Some(Step::Device(range))) => range.end += 1,
            _ => steps.push(Step::Device(position..position + 1)),
        }
    }
    Ok(steps)
}
