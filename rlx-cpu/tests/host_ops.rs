//! Host ops from end to end: the CPU is the host, and the GPU is the evaluator of kernels.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use rlx_cpu::{Cpu, Emitter};
use rlx_ir::{DType, Tensor};
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::{
    Address, Arena, Device, Executable, HostOpSpan, Launch, Options, Plan, Program, Result, Slot,
    Thunk, lower,
};
use rlx_testing::{Case, random_case};

/// Fills new memory, so that a slot that was never written does not pass for zeros.
const GARBAGE: u8 = 0xA5;

struct Evaluator(Target);

#[derive(Clone)]
struct Memory {
    plan: Arc<Plan>,
    segments: Vec<Vec<u8>>,
}

impl Device for Evaluator {
    fn target(&self) -> &Target {
        &self.0
    }

    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        let segments = plan.segments.iter().map(|&bytes| vec![GARBAGE; bytes]).collect();
        Ok(Box::new(Memory { plan: plan.clone(), segments }))
    }
}

impl Executable for Memory {
    fn allocate(&self) -> Result<Box<dyn Arena>> {
        Ok(Box::new(self.clone()))
    }
}

impl Memory {
    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let copy = |slot: &Slot| {
            let at = slot.address().expect("a GPU's launches name only the arena");
            self.segments[at.segment.0][at.offset.0..][..slot.ty.bytes()].to_vec()
        };
        let mut copies: Vec<Vec<u8>> = launch.slots.iter().map(copy).collect();
        let mut arguments: Vec<&mut [u8]> = copies.iter_mut().map(Vec::as_mut_slice).collect();
        for piece in 0..launch.pieces {
            launch.kernel.evaluate(&mut arguments, &[], piece).unwrap();
        }
        let mut pairs = launch.slots.iter().zip(&copies);
        pairs.try_for_each(|(slot, bytes)| self.write(slot.address().unwrap(), bytes))
    }
}

impl Arena for Memory {
    fn run(&mut self, thunks: Range<usize>, _: &[Tensor], _: &mut [Tensor]) -> Result<usize> {
        for thunk in &self.plan.clone().thunks[thunks.clone()] {
            let Thunk::Launch(launch) = thunk else { panic!("a GPU is given {thunk}") };
            self.launch(launch)?;
        }
        Ok(thunks.len())
    }

    fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.segments[to.segment.0][to.offset.0..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read(
        &mut self,
        spans: &[HostOpSpan],
        receive: &mut dyn FnMut(&HostOpSpan, &[u8]),
    ) -> Result<()> {
        spans.iter().for_each(|span| receive(span, &self.segments[span.segment.0][span.lo.0..]));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Runs random graphs twice each, and compares the counts of a run with those of its plan.
fn check(seeds: Range<u64>, dtypes: &[DType], largest_buffer: usize) {
    let machine = Machine::Gpu(GpuTarget { thread_iterations: 60_000, ..GpuTarget::PORTABLE });
    let gpu =
        Evaluator(Target { name: "gpu".into(), dtypes: dtypes.into(), largest_buffer, machine });
    let host = Cpu::new(NonZeroUsize::MIN, Emitter::best()).unwrap();
    for case in seeds.map(random_case) {
        let Case { name, graph, inputs } = &case;
        let plan = lower(graph, gpu.target(), &Options::default());
        let program = plan.and_then(|plan| Program::load(plan, &gpu, &host));
        let program = program.unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut outputs = Vec::new();
        for _ in 0..2 {
            program.run_into(inputs, &mut outputs).unwrap();
            case.check(&outputs).unwrap();
        }
        let counts = program.resident(inputs).unwrap().run().unwrap();
        assert_eq!(counts, program.plan().counts(), "{name}");
    }
}

#[test]
fn loops_and_branches_run_on_the_host() {
    check(0..12, &DType::ALL, 1 << 20);
}

#[test]
fn types_that_the_device_lacks_run_on_the_host() {
    check(12..24, &[DType::Bool, DType::I32, DType::U32, DType::F32], 1 << 20);
}

#[test]
fn tensors_that_are_too_large_for_the_device_stay_on_the_host() {
    check(24..36, &DType::ALL, 200);
}
