//! Measures a device's figures, by timing small programs on its own clock.
//!
//! Each program spends its time on one thing. Its time, less that of a program which does nothing,
//! is divided by what the estimate says that it asks for.

use std::time::Duration;

use rlx_ir::Graph;
use rlx_kernel::{Costs, Effort, HostCosts, LoopForm, Machine, Rate, Tuning};

use super::timing::{LONG, Timing, inputs_of};
use super::{cpu_cycles, duration};
use crate::{Device, Host, Options, Placement, Program, Result, Thunk, lower};

/// A timing that is not long must stand out from the jitter by this factor, or its program grows.
const CLEAR: u32 = 16;
/// By how much a program grows, and at most how often.
const GROWTH: usize = 8;
const MOST_GROWTHS: u32 = 3;
/// The launches, and the transfers, that are timed together.
const REPEATS: usize = 16;
/// The threads that keep one core of a GPU busy.
const THREADS_PER_CORE: usize = 512;
/// The elements of a stream, which is too long for most caches.
const STREAM: usize = 1 << 20;
/// No stream grows beyond this, since each run of one also moves it to and from the host.
const LONGEST_STREAM: usize = 1 << 23;

/// The figures of an open GPU and its host. A CPU has none.
pub fn calibrate(device: &dyn Device, host: &dyn Host) -> Result<Option<Costs>> {
    let _span = tracing::debug_span!("calibrate", device = device.target().name).entered();
    let Machine::Gpu(gpu) = device.target().machine else { return Ok(None) };
    let bench = Bench { device, host };
    let idle = bench.passage(&bench.load(&negations(1, 1), None)?)?;
    let several = bench.load(&negations(REPEATS, 1), None)?;
    let busy = bench.passage(&several)?;
    let launch = each_further(busy.run, idle.run, several.plan().counts().launches);
    let copy = each_further(busy.upload, idle.upload, REPEATS);
    let wait = idle.run.least.saturating_sub(launch);

    let repeated = bench.load(&recurrence(1, 2 * REPEATS), Some(LoopForm::Shared))?;
    let launches = repeated.plan().counts().launches;
    let repeated_launch = each_further(bench.run(&repeated)?, idle.run, launches);
    let host_op = bench.load_as(&recurrence(1, 2), Placement::Host, None)?;
    let readback = bench.run(&host_op)?.least.saturating_sub(wait + copy);

    let longest = LONGEST_STREAM.min(device.target().largest_buffer / size_of::<f32>());
    let elements = |scale: usize| (scale * STREAM).min(longest);
    let (stream, streaming) =
        bench.grow(idle.run, |scale| bench.load(&negations(1, elements(scale)), None))?;
    let moved = bench.passage(&stream)?;
    let bytes = stream.plan().inputs[0].ty.bytes() as f64;

    let in_lanes = |lanes, steps| bench.load(&recurrence(lanes, steps), Some(LoopForm::Lanes));
    let (lone, waiting) = bench.grow(idle.run, |scale| in_lanes(1, 256 * scale))?;
    let cycles = rate(total(&lone.plan().thunks, |effort| effort.latency), waiting);
    let (fed, feeding) =
        bench.grow(idle.run, |scale| bench.load(&filter(256 * scale), Some(LoopForm::Lanes)))?;
    let computing = duration(cycles.seconds(total(&fed.plan().thunks, |effort| effort.latency)));
    let stalls = total(&fed.plan().thunks, |effort| effort.stalls);
    let lanes = gpu.cores * THREADS_PER_CORE;
    let (full, issuing) = bench.grow(idle.run, |scale| in_lanes(lanes, 8 * scale))?;
    Ok(Some(Costs {
        launch,
        repeated_launch,
        wait,
        readback,
        copy,
        upload: rate(bytes, moved.upload.beyond(idle.upload)),
        download: rate(bytes, moved.download().saturating_sub(idle.download())),
        memory: rate(2.0 * bytes, streaming),
        cycles,
        stalls: rate(stalls, feeding.saturating_sub(computing)),
        instructions: rate(total(&full.plan().thunks, |effort| effort.instructions), issuing),
        host: bench.host_costs()?,
    }))
}

struct Bench<'a> {
    device: &'a dyn Device,
    host: &'a dyn Host,
}

/// The times of a program's inputs on their way in, of its run, and of those with the way out.
struct Passage {
    upload: Timing,
    run: Timing,
    whole: Timing,
}

impl Passage {
    /// Plus some waits, which are the same for every program.
    fn download(&self) -> Duration {
        (self.whole.least + LONG).saturating_sub(self.upload.least + self.run.least)
    }
}

impl Bench<'_> {
    fn load(&self, graph: &Graph, form: Option<LoopForm>) -> Result<Program> {
        self.load_as(graph, Placement::Device, form)
    }

    fn load_as(
        &self,
        graph: &Graph,
        placement: Placement,
        form: Option<LoopForm>,
    ) -> Result<Program> {
        let options =
            Options { placement, tuning: Tuning { loop_form: form, ..Tuning::default() } };
        Program::load(lower(graph, self.device.target(), &options)?, self.device, self.host)
    }

    fn run(&self, program: &Program) -> Result<Timing> {
        Timing::of_run(self.device, program)
    }

    fn passage(&self, program: &Program) -> Result<Passage> {
        let (inputs, mut outputs) = (inputs_of(program)?, Vec::new());
        Ok(Passage {
            whole: Timing::of(self.device, || program.run_into(&inputs, &mut outputs))?,
            upload: Timing::of(self.device, || program.resident(&inputs).map(drop))?,
            run: self.run(program)?,
        })
    }

    /// The first of ever larger programs that takes clearly longer than `idle`, and by how much.
    fn grow(
        &self,
        idle: Timing,
        load: impl Fn(usize) -> Result<Program>,
    ) -> Result<(Program, Duration)> {
        let mut scale = 1;
        loop {
            let program = load(scale)?;
            let timing = self.run(&program)?;
            let enough = (timing.jitter.max(idle.jitter) * CLEAR).min(LONG);
            if timing.beyond(idle) > enough || scale == GROWTH.pow(MOST_GROWTHS) {
                return Ok((program, timing.beyond(idle)));
            }
            scale *= GROWTH;
        }
    }

    fn host_costs(&self) -> Result<HostCosts> {
        let empty = self.host.compile_body(&negations(1, 1))?;
        let Machine::Cpu(cpu) = empty.plan().target.machine else {
            unreachable!("a host is a CPU")
        };
        let idle = self.run(&empty)?;
        let (computing, time) =
            self.grow(idle, |scale| self.host.compile_body(&network(16 * scale)))?;
        let cycles = rate(cpu_cycles(&computing.plan().thunks)?, time);
        let stream = self.host.compile_body(&negations(1, STREAM))?;
        let bytes = 2.0 * stream.plan().inputs[0].ty.bytes() as f64;
        Ok(HostCosts { cpu, cycles, memory: rate(bytes, self.run(&stream)?.beyond(idle)) })
    }
}

/// What each but the first of `count` things adds.
fn each_further(all: Timing, first: Timing, count: usize) -> Duration {
    all.beyond(first) / (count.max(2) - 1) as u32
}

fn rate(amount: f64, time: Duration) -> Rate {
    Rate((amount / time.max(Duration::from_nanos(1)).as_secs_f64()).max(1.0) as u64)
}

fn total(thunks: &[Thunk], part: fn(Effort) -> f64) -> f64 {
    let of_thunk = |thunk: &Thunk| match thunk {
        Thunk::Launch(launch) => part(launch.effort),
        Thunk::Repeat { steps, body, .. } => *steps as f64 * total(body, part),
        _ => 0.0,
    };
    thunks.iter().map(of_thunk).sum()
}

fn parsed(text: &str) -> Graph {
    format!("rlx 1\n{text}").parse().expect("the programs of the calibration are valid")
}

/// So many launches, each over so many elements.
fn negations(count: usize, elements: usize) -> Graph {
    let inputs = (0..count).map(|n| format!("input x{n}: f32[{elements}]\n"));
    let nodes = (0..count).map(|n| format!("y{n} = neg(x{n})\n"));
    let outputs = (0..count).map(|n| format!("output y{n}\n"));
    parsed(&inputs.chain(nodes).chain(outputs).collect::<String>())
}

/// A chain of dependent steps in each lane, which moves next to nothing.
fn recurrence(lanes: usize, steps: usize) -> Graph {
    parsed(&format!(
        "input start: f32[{lanes}]
         last = scan(; start;) length={steps} {{
           input h: f32[{lanes}]
           square = mul(h, h)
           sum = add(square, h)
           next = tanh(sum)
           yield next
         }}
         output last"
    ))
}

/// A short chain of steps in a few lanes, each of which waits for an input.
fn filter(steps: usize) -> Graph {
    parsed(&format!(
        "input start: f32[32]
         input xs: f32[{steps},32]
         last = scan(; start; xs) length={steps} {{
           input h: f32[32]
           input x: f32[32]
           kept = mul(h, x)
           next = sub(x, kept)
           yield next
         }}
         output last"
    ))
}

/// A small recurrent network, which has products and a math function.
fn network(steps: usize) -> Graph {
    parsed(&format!(
        "input w: f32[32,32]
         input start: f32[8,32]
         last = scan(w; start;) length={steps} {{
           input w: f32[32,32]
           input h: f32[8,32]
           mixed = dot(h, w) contract=[1:0]
           next = tanh(mixed)
           yield next
         }}
         output last"
    ))
}
