//! A plan in the form that the CPU runs: launches grouped into jobs, over one table of pointers.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::vec;

use rlx_kernel::{Counter, FunctionCall};
use rlx_runtime::script::{self, Translate};
use rlx_runtime::{Location, Plan, Slot, Thunk};

use crate::Compiled;

pub(super) struct Script {
    pub plan: Arc<Plan>,
    steps: Vec<Step>,
    /// What each entry of the table points to.
    pub table: Vec<Location>,
    /// The entries that point to each input.
    pub input_entries: Vec<Vec<Entry>>,
    /// The entries that point to each output.
    pub output_entries: Vec<Vec<Entry>>,
    /// The most scratch that any kernel needs.
    pub scratch_bytes: usize,
    /// The most parameters that any kernel has.
    pub params: usize,
    /// The number of batches that are loops which threads can share.
    pub shared_loops: usize,
    /// The most pieces that any launch has.
    pub width: usize,
}

/// A position in the table of pointers.
#[derive(Clone, Copy)]
pub(super) struct Entry(pub usize);

pub(super) type Step = script::Step<Work, Entry>;

#[derive(Clone)]
pub(super) enum Work {
    Batch(Batch),
    /// Its operands and then its results are neighbours in the table, from `arguments` on.
    Function {
        call: Box<FunctionCall<Slot>>,
        arguments: Entry,
    },
}

/// Launches that follow each other, perhaps as the whole body of a loop. It runs as one job.
#[derive(Clone)]
pub(super) struct Batch {
    pub calls: Vec<Call>,
    /// The loop's counter, if there is a loop.
    pub counter: Option<Counter>,
    pub steps: usize,
    /// Its number among the loops that threads can share, if it is one.
    pub shared_loop: Option<usize>,
    /// The most pieces that any call has.
    pub width: usize,
}

#[derive(Clone)]
pub(super) struct Call {
    pub code: Arc<Compiled>,
    /// The first of its arguments, which are neighbours in the table.
    pub arguments: Entry,
    pub params: Vec<Counter>,
    pub pieces: usize,
}

impl Script {
    /// `code` has an item for each of [`Plan::launches`].
    pub fn new(plan: Arc<Plan>, code: Vec<Arc<Compiled>>) -> Script {
        let launches = plan.launches();
        let mut script = Script {
            steps: Vec::new(),
            table: Vec::new(),
            input_entries: vec![Vec::new(); plan.inputs.len()],
            output_entries: vec![Vec::new(); plan.outputs.len()],
            scratch_bytes: code.iter().map(|code| code.scratch_bytes()).max().unwrap_or(0),
            params: launches.iter().map(|launch| launch.params.len()).max().unwrap_or(0),
            width: launches.iter().map(|launch| launch.pieces).max().unwrap_or(0),
            shared_loops: 0,
            plan: plan.clone(),
        };
        script.steps =
            Writer { script: &mut script, code: code.into_iter() }.translate(&plan.thunks);
        script
    }

    /// The steps for all the plan's thunks, or for one of them.
    pub fn steps_for(&self, thunks: &Range<usize>) -> Option<Cow<'_, [Step]>> {
        if *thunks == (0..self.plan.thunks.len()) {
            return Some(Cow::Borrowed(&self.steps));
        }
        let mut skipped = (thunks.len() == 1).then_some(thunks.start)?;
        for step in &self.steps {
            match step {
                Step::Work(Work::Batch(batch)) if batch.counter.is_none() => {
                    match batch.calls.get(skipped) {
                        Some(call) => {
                            let mut single = Vec::new();
                            append_call(&mut single, call.clone());
                            return Some(Cow::Owned(single));
                        }
                        None => skipped -= batch.calls.len(),
                    }
                }
                _ if skipped == 0 => return Some(Cow::Borrowed(std::slice::from_ref(step))),
                _ => skipped -= 1,
            }
        }
        None
    }

    /// Gives the first of the new entries.
    fn entries<'a>(&mut self, slots: impl IntoIterator<Item = &'a Slot>) -> Entry {
        let first = Entry(self.table.len());
        for slot in slots {
            self.entry(slot);
        }
        first
    }

    fn entry(&mut self, slot: &Slot) -> Entry {
        let entry = Entry(self.table.len());
        self.table.push(slot.location);
        match slot.location {
            Location::Input(position) => self.input_entries[position].push(entry),
            Location::Output(position) => self.output_entries[position].push(entry),
            _ => {}
        }
        entry
    }
}

struct Writer<'a> {
    script: &'a mut Script,
    code: vec::IntoIter<Arc<Compiled>>,
}

impl Translate<'_, Work, Entry> for Writer<'_> {
    fn work(&mut self, thunk: &Thunk, before: &mut Vec<Step>) {
        match thunk {
            Thunk::Launch(launch) => {
                let code = self.code.next().expect("each launch has its code");
                let (arguments, params) =
                    (self.script.entries(&launch.slots), launch.params.clone());
                append_call(before, Call { code, arguments, params, pieces: launch.pieces });
            }
            Thunk::Function(call) => {
                let arguments = self.script.entries(call.operands.iter().chain(&call.results));
                before.push(Step::Work(Work::Function { call: call.clone(), arguments }));
            }
            _ => unreachable!("a verified plan for a CPU has no library and no host op"),
        }
    }

    fn condition(&mut self, slot: &Slot) -> Entry {
        self.script.entry(slot)
    }

    /// A loop over nothing but launches is one batch, so that threads stay in it from step to step.
    fn at_once(&mut self, counter: Counter, steps: usize, body: &[Step]) -> Option<Work> {
        let [Step::Work(Work::Batch(batch @ Batch { counter: None, .. }))] = body else {
            return None;
        };
        let shared_loop = (batch.width > 1).then_some(self.script.shared_loops);
        self.script.shared_loops += usize::from(shared_loop.is_some());
        Some(Work::Batch(Batch { counter: Some(counter), steps, shared_loop, ..batch.clone() }))
    }
}

fn append_call(steps: &mut Vec<Step>, call: Call) {
    let width = call.pieces;
    match steps.last_mut() {
        Some(Step::Work(Work::Batch(batch))) if batch.counter.is_none() => {
            batch.width = batch.width.max(width);
            batch.calls.push(call);
        }
        _ => steps.push(Step::Work(Work::Batch(Batch {
            calls: vec![call],
            counter: None,
            steps: 1,
            shared_loop: None,
            width,
        }))),
    }
}
