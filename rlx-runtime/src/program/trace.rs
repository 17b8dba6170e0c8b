//! A run that waits after each thunk and each transfer, and notes how long it took.

use std::ops::Range;
use std::time::Instant;

use rlx_ir::Tensor;

use super::{Step, Until};
use crate::{ByteSize, Counts, Result, Slot};

/// One stretch of a run's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// What was busy.
    pub track: Track,
    /// What it did, for people.
    pub label: String,
    /// When it began and ended.
    pub time: Range<Instant>,
}

/// What a [`Span`] keeps busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    /// The program's device. A loop of launches is one span.
    Device,
    /// The CPU, in a host op.
    Host,
    /// The way between the two.
    Transfers,
}

struct Recorder<'a> {
    now: &'a dyn Fn() -> Instant,
    last: Instant,
    spans: Vec<Span>,
}

impl Recorder<'_> {
    /// Gives the time since the last span to a new one.
    fn close(&mut self, track: Track, label: String) {
        let start = std::mem::replace(&mut self.last, (self.now)());
        self.spans.push(Span { track, label, time: start..self.last });
    }

    fn transfer(&mut self, what: &str, bytes: usize) {
        match bytes {
            0 => self.last = (self.now)(),
            _ => self.close(Track::Transfers, format!("{what}, {}", ByteSize(bytes))),
        }
    }
}

impl Until<'_> {
    /// The timeline of one run, by the clock `now`: that of [`Device::now`](crate::Device::now).
    ///
    /// The run is slower than others, by one wait for the device after each thunk.
    pub fn trace(self, inputs: &[Tensor], now: &dyn Fn() -> Instant) -> Result<Vec<Span>> {
        self.or_fall_back(|until| until.attempt_trace(inputs, now))
    }

    fn attempt_trace(self, inputs: &[Tensor], now: &dyn Fn() -> Instant) -> Result<Vec<Span>> {
        let Until { program, cancel } = self;
        program.check_inputs(inputs, Tensor::ty)?;
        let (mut outputs, mut counts) = (Vec::new(), Counts::default());
        program.provide_outputs(&mut outputs)?;
        let _turn = program.workspaces.wait_for_turn(cancel)?;
        let mut workspace = program.workspaces.take()?;
        let in_arena = |slots: &[Slot]| {
            slots.iter().filter(|slot| slot.address().is_some()).map(|slot| slot.ty.bytes()).sum()
        };

        let mut recorder = Recorder { now, last: now(), spans: Vec::new() };
        workspace.upload_inputs(inputs)?;
        workspace.arena.wait()?;
        recorder.transfer("inputs to the device", in_arena(&program.plan.inputs));
        for step in &program.steps {
            match step {
                Step::Device(thunks) => {
                    for thunk in thunks.clone() {
                        let arena = &mut workspace.arena;
                        program.files.reading(|| {
                            arena.run(thunk..thunk + 1, inputs, &mut outputs, cancel)
                        })?;
                        arena.wait()?;
                        recorder.close(Track::Device, program.plan.thunks[thunk].label());
                    }
                }
                Step::Host { op, body } => {
                    let run = |operands: &[Tensor], results: &mut Vec<Tensor>| {
                        recorder.transfer("operands to the host", op.bytes_to_host());
                        body.until(cancel).run_into(operands, results)?;
                        recorder.close(Track::Host, op.label().into());
                        Ok(())
                    };
                    workspace.run_host_op(op, run, inputs, &mut counts)?;
                    workspace.arena.wait()?;
                    recorder.transfer("results to the device", op.bytes_to_device());
                }
            }
            cancel.check()?;
        }
        workspace.fetch_outputs(&program.output_spans, inputs, &mut outputs)?;
        recorder.transfer("outputs to the host", in_arena(&program.plan.outputs));
        program.workspaces.keep(workspace);
        Ok(recorder.spans)
    }
}
