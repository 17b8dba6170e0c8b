//! The memory of one run on the CPU, and the calls of kernels on it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use rlx_ir::Tensor;
use rlx_kernel::{Counter, FunctionCall};
use rlx_runtime::script::Walk;
use rlx_runtime::{Arena, Cancel, Location, Result, Slot};

use super::aligned::AlignedInputs;
use super::failure;
use super::pace::{Pace, SHORT_RUN, SHORT_STEP};
use super::pages::Pages;
use super::script::{Batch, Call, Entry, Script, Work};
use crate::threads::{Job, Team};

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Pointer(*mut u8);

// SAFETY: a pointer is only an address. Each use of one below says why it does not race.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

pub(super) struct CpuArena {
    script: Arc<Script>,
    /// Backs the table's entries for the arena.
    _segments: Vec<Pages>,
    inputs: AlignedInputs,
    /// Backs `Frame::private`. Threads share no page, since prefetchers run on within one.
    _private: Vec<Pages>,
    frame: Frame,
    /// Of whole runs, if threads could share them.
    pace: Option<Pace>,
}

/// What steps run on.
struct Frame {
    team: Arc<Team>,
    /// Entries for inputs and outputs are set at the start of each run, and dangle after it.
    table: Vec<Pointer>,
    counters: Vec<usize>,
    /// For each thread, a kernel's scratch and then its parameters.
    private: Vec<Pointer>,
    scratch_bytes: usize,
    launches: usize,
    pace: Pace,
    /// Set where this run leaves the threads out. It calls them in if the data makes it a long one.
    alone_until: Option<Instant>,
}

impl CpuArena {
    pub fn new(script: Arc<Script>, team: Arc<Team>) -> Result<CpuArena> {
        let plan = &script.plan;
        let mut segments: Vec<Pages> =
            plan.segments.iter().map(|&bytes| Pages::new(bytes)).collect::<Result<_>>()?;
        let bases: Vec<*mut u8> = segments.iter_mut().map(|segment| segment.as_mut_ptr()).collect();
        let pointer = |location: &Location| match *location {
            Location::Arena(at) => Pointer(bases[at.segment.0].wrapping_add(at.offset.0)),
            Location::Constant(position) => read_only(&plan.constants[position].tensor),
            _ => Pointer(ptr::null_mut()),
        };

        let threads = if script.width > 1 { team.threads() } else { 1 };
        let bytes = script.scratch_bytes + (script.params + 1) * size_of::<i64>();
        let mut private: Vec<Pages> =
            (0..threads).map(|_| Pages::new(bytes)).collect::<Result<_>>()?;
        let frame = Frame {
            team,
            table: script.table.iter().map(pointer).collect(),
            counters: vec![0; plan.counters],
            private: private.iter_mut().map(|pages| Pointer(pages.as_mut_ptr())).collect(),
            scratch_bytes: script.scratch_bytes,
            launches: 0,
            pace: Pace::new(script.shared_loops, SHORT_STEP / threads as f64),
            alone_until: None,
        };
        Ok(CpuArena {
            inputs: AlignedInputs::new(plan)?,
            script,
            _segments: segments,
            _private: private,
            pace: (threads > 1).then(|| Pace::new(1, SHORT_RUN / threads as f64)),
            frame,
        })
    }
}

/// The verifier has seen to it that no kernel writes an input or a constant.
fn read_only(tensor: &Tensor) -> Pointer {
    Pointer(tensor.aligned_bytes().as_ptr().cast_mut())
}

impl Arena for CpuArena {
    fn run(
        &mut self,
        thunks: Range<usize>,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
        cancel: &Cancel,
    ) -> Result<usize> {
        let (script, frame) = (&*self.script, &mut self.frame);
        let agree = |tensors: &[Tensor], slots: &[Slot]| {
            tensors.iter().map(Tensor::ty).eq(slots.iter().map(|slot| &slot.ty))
        };
        let is_callable =
            agree(inputs, &script.plan.inputs) && agree(outputs, &script.plan.outputs);
        let Some(steps) = script.steps_for(&thunks).filter(|_| is_callable) else {
            return Err(failure("the thunks or tensors are not those of the plan".into()));
        };
        for (position, (input, entries)) in inputs.iter().zip(&script.input_entries).enumerate() {
            frame.point(entries, Pointer(self.inputs.start(position, input).cast_mut()));
        }
        for (output, entries) in outputs.iter_mut().zip(&script.output_entries) {
            frame.point(entries, Pointer(output.bytes_mut().as_mut_ptr()));
        }
        frame.launches = 0;
        let paced = self.pace.as_mut().map(|pace| (pace.next(0, 1), Instant::now(), pace));
        let alone = paced.as_ref().filter(|(slice, ..)| slice.is_alone);
        frame.alone_until = alone.map(|(_, start, _)| *start + Duration::from_secs_f64(SHORT_RUN));
        frame.walk(&steps, cancel)?;
        if let Some((slice, start, pace)) = paced {
            pace.record(0, slice, start.elapsed().as_secs_f64());
        }
        Ok(frame.launches)
    }
}

impl Frame {
    /// An entry that is right already is left alone, so that it stays in the helpers' caches.
    fn point(&mut self, entries: &[Entry], pointer: Pointer) {
        for entry in entries {
            if self.table[entry.0] != pointer {
                self.table[entry.0] = pointer;
            }
        }
    }

    fn run_batch(&mut self, batch: &Batch, cancel: &Cancel) -> Result<()> {
        let is_alone = batch.width > 1 && self.alone_until.is_some_and(|end| Instant::now() < end);
        let Some(number) = batch.shared_loop.filter(|_| !is_alone) else {
            return self.run_steps(batch, 0..batch.steps, is_alone, cancel);
        };
        let mut done = 0;
        while done < batch.steps {
            let (slice, start) = (self.pace.next(number, batch.steps - done), Instant::now());
            self.run_steps(batch, done..done + slice.steps, slice.is_alone, cancel)?;
            self.pace.record(number, slice, start.elapsed().as_secs_f64());
            done += slice.steps;
        }
        Ok(())
    }

    fn run_steps(
        &self,
        batch: &Batch,
        steps: Range<usize>,
        is_alone: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        let job = BatchJob { batch, frame: self, steps, cancel };
        if is_alone {
            job.run_alone();
        } else {
            self.team.run(&job);
        }
        cancel.check()
    }

    fn call_function(&self, call: &FunctionCall<Slot>, arguments: Entry) -> Result<()> {
        let (read, written) = self.table[arguments.0..].split_at(call.operands.len());
        let operand = |(at, slot): (&Pointer, &Slot)| match slot.ty.bytes() {
            0 => &[][..],
            // SAFETY: the entry points to the whole of its slot, as for a kernel. No job is running
            // on this frame, and the plan's verifier has seen that no result overlaps the slot.
            len => unsafe { slice::from_raw_parts(at.0, len) },
        };
        let result = |(at, slot): (&Pointer, &Slot)| match slot.ty.bytes() {
            0 => &mut [][..],
            // SAFETY: as above. The slot is writable, and overlaps no other of this call.
            len => unsafe { slice::from_raw_parts_mut(at.0, len) },
        };
        let operands = read.iter().zip(&call.operands).map(operand).collect();
        let results = written.iter().zip(&call.results).map(result).collect();
        Ok(call.op.call(&call.signature, operands, results, &*self.team)?)
    }
}

impl Walk<Work, Entry> for Frame {
    fn work(&mut self, work: &Work, cancel: &Cancel) -> Result<()> {
        let batch = match work {
            Work::Batch(batch) => batch,
            Work::Function { call, arguments } => return self.call_function(call, *arguments),
        };
        self.run_batch(batch, cancel)?;
        self.launches += batch.steps * batch.calls.len();
        if let Some(counter) = batch.counter {
            self.counters[counter.0] = batch.steps;
        }
        Ok(())
    }

    fn holds(&mut self, condition: &Entry) -> Result<bool> {
        // SAFETY: the entry points to a slot of one bool, and no job is running on this frame.
        Ok(unsafe { self.table[condition.0].0.read() != 0 })
    }

    fn counter(&mut self, counter: Counter) -> &mut usize {
        &mut self.counters[counter.0]
    }
}

/// Aligned so that helpers, which read it at every stage, share no line with the caller's stack.
#[repr(align(128))]
struct BatchJob<'a> {
    batch: &'a Batch,
    frame: &'a Frame,
    steps: Range<usize>,
    cancel: &'a Cancel,
}

impl BatchJob<'_> {
    /// Once this holds, the rest of the job is skipped.
    fn is_cancelled(&self) -> bool {
        self.cancel.flag().load(Ordering::Relaxed) != 0
    }

    /// The step of the loop, and the call within it.
    fn locate(&self, stage: u64) -> (usize, &Call) {
        let calls = self.batch.calls.len() as u64;
        (self.steps.start + (stage / calls) as usize, &self.batch.calls[(stage % calls) as usize])
    }

    fn call(&self, call: &Call, step: usize, piece: usize, thread: usize) {
        let Frame { table, counters, private, scratch_bytes, .. } = self.frame;
        let scratch = private[thread].0;
        let params = scratch.wrapping_add(*scratch_bytes).cast::<i64>();
        for (position, &counter) in call.params.iter().enumerate() {
            let is_stepping = Some(counter) == self.batch.counter;
            let value = if is_stepping { step } else { counters[counter.0] };
            // SAFETY: this thread's own memory has room for every kernel's parameters after the
            // scratch, whose size is a multiple of 64.
            unsafe { params.add(position).write(value as i64) };
        }
        // SAFETY: as above, with room for one more. The flag outlives this job.
        unsafe { params.add(call.params.len()).cast::<&AtomicU8>().write(self.cancel.flag()) };
        let arguments = table[call.arguments.0..].as_ptr().cast::<*mut u8>();
        // SAFETY: the plan is verified, so the table has an aligned buffer of its own for each
        // argument, and those of the caller's tensors were checked and set for this run. Lowering
        // keeps a piece within its buffers, and pieces meet in an element only in the two ways that
        // `Launch::pieces` lists. The team orders the stages, no Rust code touches the buffers
        // during one, and no other piece that is running has this `thread`.
        unsafe { call.code.call(arguments, params, piece, scratch) }
    }
}

impl Job for BatchJob<'_> {
    fn stages(&self) -> u64 {
        (self.steps.len() as u64).saturating_mul(self.batch.calls.len() as u64)
    }

    fn pieces(&self, stage: u64) -> usize {
        self.locate(stage).1.pieces
    }

    fn width(&self) -> usize {
        self.batch.width
    }

    fn run(&self, stage: u64, piece: usize, thread: usize) {
        let (step, call) = self.locate(stage);
        if !self.is_cancelled() {
            self.call(call, step, piece, thread);
        }
    }

    fn run_alone(&self) {
        for step in self.steps.clone() {
            for call in &self.batch.calls {
                if self.is_cancelled() {
                    return;
                }
                (0..call.pieces).for_each(|piece| self.call(call, step, piece, 0));
            }
        }
    }
}
