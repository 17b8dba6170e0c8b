//! The executor: runs a loaded plan, handing its thunks to the device and its host ops to the host.

mod arrays;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlx_ir::{Tensor, TensorType};
use rlx_kernel::Machine;

use crate::staging::Workspace;
use crate::{
    Counts, Device, Error, Executable, Host, HostOpDesc, HostOpSpan, Memory, Plan, Result, Thunk,
};

/// A compiled graph. Any number of threads may run it at once; on a GPU they take turns.
pub struct Program {
    plan: Arc<Plan>,
    executable: Box<dyn Executable>,
    memory: Option<Arc<dyn Memory>>,
    steps: Vec<Step>,
    output_spans: Vec<HostOpSpan>,
    idle: Mutex<Vec<Workspace>>,
    /// Held during a run on a GPU, where a second arena would repeat the constants.
    turn: Option<Mutex<()>>,
}

enum Step {
    /// Positions in [`Plan::thunks`].
    Device(Range<usize>),
    Host(Box<(HostOpDesc, Program)>),
}

impl Program {
    /// Verifies a plan, compiles its kernels and host ops, and allocates its arena.
    pub fn load(plan: Plan, device: &dyn Device, host: &dyn Host) -> Result<Program> {
        let _span = tracing::debug_span!("load", device = plan.target.name).entered();
        if plan.target != *device.target() {
            let problem = format!("the plan is for another target: {:?}", plan.target);
            return Err(Error::Device { device: device.target().name.clone(), problem });
        }
        plan.verify()?;
        let plan = Arc::new(plan);
        let executable = device.load(&plan)?;
        let workspace = Workspace::new(plan.clone(), executable.allocate()?)?;
        Ok(Program {
            executable,
            memory: device.memory(),
            steps: steps(&plan.thunks, host)?,
            output_spans: HostOpSpan::covering(&plan.outputs),
            idle: Mutex::new(vec![workspace]),
            turn: matches!(plan.target.machine, Machine::Gpu(_)).then(Mutex::default),
            plan,
        })
    }

    /// What it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The graph's outputs for these inputs, both in the graph's order.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::with_capacity(self.plan.outputs.len());
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// As [`run`](Program::run), but reuses each tensor in `outputs` that has the right type.
    pub fn run_into(&self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.check_inputs(inputs, Tensor::ty)?;
        self.provide_outputs(outputs)?;
        let _turn = self.turn.as_ref().map(lock);
        let mut workspace = self.take_workspace()?;
        workspace.upload_inputs(inputs)?;
        self.execute(&mut workspace, inputs, outputs)?;
        workspace.fetch_outputs(&self.output_spans, inputs, outputs)?;
        lock(&self.idle).push(workspace);
        Ok(())
    }

    /// Puts inputs on the device, for runs that are timed or counted without those transfers.
    pub fn resident<'a>(&'a self, inputs: &'a [Tensor]) -> Result<Resident<'a>> {
        self.check_inputs(inputs, Tensor::ty)?;
        let mut outputs = Vec::new();
        self.provide_outputs(&mut outputs)?;
        let mut workspace = self.take_workspace()?;
        workspace.upload_inputs(inputs)?;
        workspace.arena.wait()?;
        Ok(Resident { program: self, workspace, inputs, outputs })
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
        outputs.truncate(self.plan.outputs.len());
        for (position, slot) in self.plan.outputs.iter().enumerate() {
            match outputs.get_mut(position) {
                Some(output) if *output.ty() == slot.ty => {}
                Some(output) => *output = Tensor::zeros(slot.ty.clone())?,
                None => outputs.push(Tensor::zeros(slot.ty.clone())?),
            }
        }
        Ok(())
    }

    fn take_workspace(&self) -> Result<Workspace> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(|| Workspace::new(self.plan.clone(), self.executable.allocate()?), Ok)
    }

    fn execute(
        &self,
        workspace: &mut Workspace,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
    ) -> Result<Counts> {
        let mut counts = Counts::default();
        for step in &self.steps {
            match step {
                Step::Device(thunks) => {
                    counts.launches += workspace.arena.run(thunks.clone(), inputs, outputs)?;
                }
                Step::Host(op) => workspace.run_host_op(&op.0, &op.1, inputs, &mut counts)?,
            }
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
    program: &'a Program,
    workspace: Workspace,
    inputs: &'a [Tensor],
    outputs: Vec<Tensor>,
}

impl Resident<'_> {
    /// Runs once, until the outputs are complete on the device.
    pub fn run(&mut self) -> Result<Counts> {
        let counts = self.program.execute(&mut self.workspace, self.inputs, &mut self.outputs)?;
        self.workspace.arena.wait()?;
        Ok(counts)
    }
}

fn steps(thunks: &[Thunk], host: &dyn Host) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for (position, thunk) in thunks.iter().enumerate() {
        match (thunk, steps.last_mut()) {
            (Thunk::HostOp(op), _) => {
                steps.push(Step::Host(Box::new((op.clone(), host.compile_body(op.body())?))));
            }
            (_, Some(Step::Device(range))) => range.end += 1,
            _ => steps.push(Step::Device(position..position + 1)),
        }
    }
    Ok(steps)
}

/// A panic cannot leave what these locks guard half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
