//! Host ops from end to end: the CPU is the host, and the GPU is the evaluator of kernels.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rlx_cpu::{Cpu, Emitter};
use rlx_ir::DType;
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::gpu::{Backend, Binding, GpuDevice, Limits, Queue, Region, Waited};
use rlx_runtime::{Device, Launch, Options, Plan, Program, Result, Slot, lower};
use rlx_testing::{Case, random_case};

/// Fills new memory, so that a slot that was never written does not pass for zeros.
const GARBAGE: u8 = 0xA5;

struct Evaluator(Target);

type Bytes = Arc<Mutex<Vec<u8>>>;

/// Runs each command at once.
#[derive(Default)]
struct Immediate {
    launches: Vec<Launch>,
    segments: Vec<Bytes>,
    downloaded: Vec<Vec<u8>>,
}

impl Backend for Evaluator {
    type Buffer = Bytes;
    type Kernels = Vec<Launch>;
    type Queue = Immediate;

    fn target(&self) -> &Target {
        &self.0
    }

    fn limits(&self) -> Limits {
        Limits::HARDWARE
    }

    fn compile(&self, plan: &Arc<Plan>) -> Result<Vec<Launch>> {
        Ok(plan.launches().into_iter().cloned().collect())
    }

    fn allocate(&self, bytes: usize) -> Result<Bytes> {
        Ok(Arc::new(Mutex::new(vec![GARBAGE; bytes])))
    }

    fn queue(&self, arena: Option<Binding<'_, Self>>) -> Result<Immediate> {
        Ok(arena.map_or_else(Immediate::default, |arena| Immediate {
            launches: arena.kernels.clone(),
            segments: arena.segments.iter().copied().cloned().collect(),
            downloaded: Vec::new(),
        }))
    }
}

fn get(from: &Region<'_, Bytes>) -> Vec<u8> {
    from.buffer.lock().unwrap()[from.offset..][..from.bytes].to_vec()
}

fn put(to: &Region<'_, Bytes>, bytes: &[u8]) -> Result<()> {
    to.buffer.lock().unwrap()[to.offset..][..to.bytes].copy_from_slice(bytes);
    Ok(())
}

impl Queue<Bytes> for Immediate {
    fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()> {
        let Launch { kernel, slots, params, .. } = &self.launches[call];
        let region = |slot: &Slot| {
            let at = slot.address().expect("a GPU's launches name only the arena");
            Region {
                buffer: &self.segments[at.segment.0],
                offset: at.offset.0,
                bytes: slot.ty.bytes(),
            }
        };
        let params: Vec<i64> = params.iter().map(|counter| counters[counter.0] as i64).collect();
        let mut copies: Vec<Vec<u8>> = slots.iter().map(|slot| get(&region(slot))).collect();
        let mut arguments: Vec<&mut [u8]> = copies.iter_mut().map(Vec::as_mut_slice).collect();
        pieces.for_each(|piece| kernel.evaluate(&mut arguments, &params, piece).unwrap());
        slots.iter().zip(&copies).try_for_each(|(slot, bytes)| put(&region(slot), bytes))
    }

    fn upload(&mut self, to: Region<'_, Bytes>, bytes: &[u8]) -> Result<()> {
        put(&to, bytes)
    }

    fn copy(&mut self, to: Region<'_, Bytes>, from: Region<'_, Bytes>) -> Result<()> {
        put(&to, &get(&from))
    }

    fn download(&mut self, regions: &[Region<'_, Bytes>]) -> Result<()> {
        self.downloaded = regions.iter().map(get).collect();
        Ok(())
    }

    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        self.downloaded.iter().enumerate().for_each(|(position, bytes)| each(position, bytes));
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self, _: Duration) -> Result<Waited> {
        Ok(Waited::Finished)
    }
}

/// Runs random graphs twice each, and compares the counts of a run with those of its plan.
fn check(seeds: Range<u64>, dtypes: &[DType], largest_buffer: usize) {
    let machine = Machine::Gpu(GpuTarget { thread_iterations: 60_000, ..GpuTarget::PORTABLE });
    let gpu =
        Evaluator(Target { name: "gpu".into(), dtypes: dtypes.into(), largest_buffer, machine });
    let gpu = GpuDevice::new(gpu, &Default::default());
    let host = Cpu::new(NonZeroUsize::MIN, Emitter::best()).unwrap();
    for case in seeds.map(random_case) {
        let Case { name, graph, inputs } = &case;
        let options = Options { placement: rlx_runtime::Placement::Host, ..Options::default() };
        let plan = lower(graph, gpu.target(), &options);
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
