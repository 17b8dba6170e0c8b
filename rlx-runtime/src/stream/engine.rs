//! Puts a stream's steps, the reads and writes of its state, and its failures in one order.
//!
//! Only the active kind of step has work on the device. That is settled before anything else touches
//! the state, so nothing sees half a step.

use std::sync::Arc;

use rlx_ir::{Graph, Op, Tensor};

use super::direct::Direct;
use super::ports::Ports;
use super::queued::Queued;
use super::resident::Resident;
use super::{
    Context, Feeds, Patience, Ring, Runner, Settings, Shared, Step, Store, Ticket, Watchdog,
    provide,
};
use crate::{Error, Program, Result, Thunk, lock};

/// The fields are dropped in order, so the device is idle before the state is freed.
pub(super) struct Engine {
    kinds: Vec<Kind>,
    pub store: Store,
    active: Option<usize>,
    ring: Ring,
    sources: Vec<Source>,
    watchdog: Watchdog,
    settings: Settings,
    is_on_gpu: Option<bool>,
    /// Why the state cannot be trusted.
    failure: Option<Arc<Error>>,
}

struct Kind {
    /// It is made again after a failure.
    means: Option<Means>,
    program: Program,
}

enum Means {
    Cpu(Direct),
    Gpu { runner: Box<dyn Runner>, is_resident: bool },
}

/// Another stream, and what is read of it.
struct Source {
    /// Each with its position among the shared inputs.
    states: Vec<(usize, Shared)>,
    /// The version of its state that the active kind holds.
    seen: Option<u64>,
}

impl Engine {
    pub fn new(settings: Settings, shared: Vec<Shared>) -> Engine {
        let mut sources: Vec<Source> = Vec::new();
        for (input, state) in shared.into_iter().enumerate() {
            let is_same =
                |source: &&mut Source| Arc::ptr_eq(&source.states[0].1.engine, &state.engine);
            match sources.iter_mut().find(is_same) {
                Some(source) => source.states.push((input, state)),
                None => sources.push(Source { states: vec![(input, state)], seen: None }),
            }
        }
        Engine {
            kinds: Vec::new(),
            store: Store::default(),
            active: None,
            ring: Ring::new(settings.depth, settings.first_ticket),
            watchdog: Watchdog::default(),
            is_on_gpu: None,
            failure: None,
            sources,
            settings,
        }
    }

    pub fn is_on_gpu(&self) -> Option<bool> {
        self.is_on_gpu
    }

    pub fn is_resident(&self) -> bool {
        let means = self.active.and_then(|active| self.kinds[active].means.as_ref());
        matches!(means, Some(Means::Gpu { is_resident: true, .. }))
    }

    /// `results` become tensors for it to fill, so that even its first step allocates nothing.
    pub fn add(&mut self, step: Step, results: &mut Vec<Tensor>) -> Result<()> {
        let may_be_late = step.may_take(self.settings.deadlines.ticket);
        let program = step.program;
        self.settle()?;
        for source in &self.sources {
            check_device(&program, &lock(&source.states[0].1.engine))?;
        }
        if may_be_late {
            self.watchdog.start(self.settings.deadlines.ticket)?;
        }
        if let (Some(memory), None) = (program.memory(), self.is_on_gpu) {
            self.store.move_to(memory)?;
        }
        self.is_on_gpu = Some(program.memory().is_some());
        let outputs = &program.plan().outputs;
        provide(results, outputs[..outputs.len() - self.store.types.len()].iter().map(|s| &s.ty))?;
        // A trial run has no watchdog, and zeros might upset a user's function.
        let is_function =
            |thunk: &Thunk| matches!(thunk, Thunk::HostOp(op) if has_custom_op(op.body()));
        let is_harmless = !may_be_late && !program.plan().thunks.iter().any(is_function);
        self.kinds.push(Kind { means: Some(self.means(&program, is_harmless)?), program });
        self.make_active(self.kinds.len() - 1);
        Ok(())
    }

    pub fn remove(&mut self, kind: usize) {
        // The stream keeps a failure, for the next call to give.
        _ = self.settle();
        self.active = None;
        self.kinds.swap_remove(kind);
    }

    pub fn close(&mut self) -> Result<()> {
        let outcome = if self.failure.is_some() { Ok(()) } else { self.settle() };
        (self.active, self.kinds, self.sources) = (None, Vec::new(), Vec::new());
        self.watchdog = Watchdog::default();
        outcome
    }

    pub fn step(&mut self, kind: usize, feeds: Feeds<'_>, results: &mut Vec<Tensor>) -> Result<()> {
        if self.is_on_gpu == Some(true) {
            let ticket = self.submit(&[kind], feeds)?;
            return self.collect(ticket, Patience::Wait, results).map(drop);
        }
        self.check(1)?;
        self.ready(kind)?;
        let (Means::Cpu(direct), mut context) = self.parts(kind) else {
            unreachable!("a stream's kinds of step are on one device")
        };
        direct.step(&mut context, |position| feeds(0, position), results)?;
        self.store.version += 1;
        self.ring.pass();
        Ok(())
    }

    pub fn submit(&mut self, kinds: &[usize], feeds: Feeds<'_>) -> Result<Ticket> {
        self.check(kinds.len())?;
        kinds.first().map_or(Ok(()), |&kind| self.ready(kind))?;
        let (first, mut started) = (self.ring.issue(kinds.len()), 0);
        let outcome = kinds.chunk_by(|kind, next| kind == next).try_for_each(|run| {
            if started > 0 {
                self.ready(run[0])?;
            }
            let before = started;
            started += run.len();
            self.start(run[0], run.len(), &|step, position| feeds(before + step, position))
        });
        // The tickets give the error.
        _ = self.or_fail(outcome);
        Ok(first)
    }

    /// Closes a ticket and gives `true`, unless a poll finds its step running.
    pub fn collect(
        &mut self,
        ticket: Ticket,
        patience: Patience,
        results: &mut Vec<Tensor>,
    ) -> Result<bool> {
        while !self.ring.close(ticket, results)? {
            // The ticket gives the error.
            _ = self.with_runner(|runner, ring| runner.advance(ring, patience));
            if patience == Patience::Poll {
                return self.ring.close(ticket, results);
            }
        }
        Ok(true)
    }

    pub fn tickets(&self) -> Vec<Ticket> {
        self.ring.tickets()
    }

    pub fn read_state(&mut self) -> Result<Vec<Tensor>> {
        self.settle()?;
        self.store.read()
    }

    pub fn write_state(&mut self, state: &[Tensor]) -> Result<()> {
        // A failure of the open steps is for their tickets to give.
        _ = self.settle();
        self.failure = None;
        let outcome = self.store.write(state);
        self.or_fail(outcome)
    }

    fn check(&self, steps: usize) -> Result<()> {
        self.check_failure()?;
        self.ring.check_room(steps)
    }

    fn check_failure(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| Err(failed(&self.ring, cause)))
    }

    /// Makes a kind the active one, with the shared inputs as they are now.
    fn ready(&mut self, kind: usize) -> Result<()> {
        if self.active != Some(kind) {
            self.settle()?;
            if self.kinds[kind].means.is_none() {
                self.kinds[kind].means = Some(self.means(&self.kinds[kind].program, false)?);
            }
            self.make_active(kind);
        }
        (0..self.sources.len()).try_for_each(|source| self.read_source(kind, source))
    }

    fn make_active(&mut self, kind: usize) {
        self.active = Some(kind);
        self.sources.iter_mut().for_each(|source| source.seen = None);
    }

    fn read_source(&mut self, kind: usize, source: usize) -> Result<()> {
        let engine = self.sources[source].states[0].1.engine.clone();
        let mut other = lock(&engine);
        let unreadable = |cause| Error::SharedState(Box::new(cause));
        other.check_failure().map_err(unreadable)?;
        if self.sources[source].seen == Some(other.store.version) {
            return Ok(());
        }
        check_device(&self.kinds[kind].program, &other)?;
        other.settle().map_err(unreadable)?;
        self.settle()?;

        let (states, feeds) = (&self.sources[source].states, self.feeds(&self.kinds[kind].program));
        let outcome = match self.kinds[kind].means.as_mut().expect("the kind is active") {
            Means::Cpu(direct) => {
                for (input, state) in states {
                    let from = other.store.tensors[state.position].bytes();
                    direct.inputs[feeds + input].bytes_mut().copy_from_slice(from);
                }
                Ok(())
            }
            Means::Gpu { runner, .. } => {
                let ports = runner.ports();
                let mut states = states.iter();
                // The copies finish before the other stream may go on.
                states
                    .try_for_each(|(input, state)| {
                        ports.share(*input, &other.store, state.position)
                    })
                    .and_then(|()| ports.workspace.arena.wait())
            }
        };
        self.sources[source].seen = Some(other.store.version);
        self.or_fail(outcome)
    }

    fn start(&mut self, kind: usize, steps: usize, feeds: Feeds<'_>) -> Result<()> {
        self.store.version += 1;
        match self.parts(kind) {
            (Means::Gpu { runner, .. }, context) => runner.submit(context, steps, feeds),
            (Means::Cpu(direct), mut context) => (0..steps).try_for_each(|step| {
                let mut results = context.ring.spare();
                direct.step(&mut context, |position| feeds(step, position), &mut results)?;
                context.ring.finish(results);
                Ok(())
            }),
        }
    }

    fn parts(&mut self, kind: usize) -> (&mut Means, Context<'_>) {
        let Engine { kinds, store, ring, watchdog, .. } = self;
        let Kind { means, program } = &mut kinds[kind];
        (means.as_mut().expect("the kind is active"), Context { program, watchdog, store, ring })
    }

    fn settle(&mut self) -> Result<()> {
        self.check_failure()?;
        self.with_runner(|runner, ring| runner.settle(ring))
    }

    fn with_runner(
        &mut self,
        call: impl FnOnce(&mut dyn Runner, &mut Ring) -> Result<()>,
    ) -> Result<()> {
        let outcome = match self.active.and_then(|active| self.kinds[active].means.as_mut()) {
            Some(Means::Gpu { runner, .. }) => call(runner.as_mut(), &mut self.ring),
            Some(Means::Cpu(_)) | None => Ok(()),
        };
        self.or_fail(outcome)
    }

    /// After an error, gives up the work on the device, and fails the steps that are running.
    fn or_fail(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        let cause = self.failure.get_or_insert_with(|| Arc::new(error)).clone();
        if let Some(active) = self.active.take() {
            self.kinds[active].means = None;
        }
        let steps = self.ring.finished;
        self.ring.fail(|| Error::StreamFailed { steps, cause: cause.clone() });
        Err(failed(&self.ring, &cause))
    }

    fn shared(&self) -> usize {
        self.sources.iter().map(|source| source.states.len()).sum()
    }

    fn feeds(&self, program: &Program) -> usize {
        program.plan().inputs.len() - self.shared() - self.store.types.len()
    }

    fn means(&self, program: &Program, warms_up: bool) -> Result<Means> {
        if program.memory().is_none() {
            return Direct::new(program, self.feeds(program)).map(Means::Cpu);
        }
        let ports = Ports::new(program, self.shared(), self.store.types.len())?;
        let Settings { depth, deadlines, .. } = self.settings;
        Ok(match Resident::new(ports, &self.store, &self.settings)? {
            Ok(resident) => Means::Gpu { runner: Box::new(resident), is_resident: true },
            Err(ports) => {
                let mut runner = Box::new(Queued::new(ports, depth, deadlines.ticket));
                if warms_up {
                    runner.warm_up(program)?;
                }
                Means::Gpu { runner, is_resident: false }
            }
        })
    }
}

fn has_custom_op(graph: &Graph) -> bool {
    graph.contains(|op| matches!(op, Op::Custom(_)))
}

fn failed(ring: &Ring, cause: &Arc<Error>) -> Error {
    Error::StreamFailed { steps: ring.finished, cause: cause.clone() }
}

/// Refuses to read the state of a stream on another device. One that has no step yet is on none.
fn check_device(reader: &Program, source: &Engine) -> Result<()> {
    let is_same = match (reader.memory(), &source.store.memory) {
        (Some(own), Some(other)) => Arc::ptr_eq(own, other),
        (Some(_), None) => source.is_on_gpu.is_none(),
        (None, other) => other.is_none(),
    };
    let problem = "a stream can read the state of another only on the same device";
    if is_same { Ok(()) } else { Err(rlx_ir::Error::Invalid(problem.to_owned()).into()) }
}
