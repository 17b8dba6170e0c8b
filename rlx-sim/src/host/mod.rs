//! The simulated CPU that runs host ops. It shares the GPU's clock.
//!
//! Its plans and kernels are those of a real CPU with the profile's threads and vectors. They are
//! interpreted, so their work is counted, and results and times are the same on every machine.

mod walk;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rlx_ir::{DType, Graph, MAX_TENSOR_BYTES, Tensor};
use rlx_kernel::{CpuTarget, Machine, Target};
use rlx_runtime::script::{Translate, Walk};
use rlx_runtime::{Arena, Cancel, Device, Executable, Host, Options, Plan, Program, Result};

use crate::HostCosts;
use crate::clock::Clock;
use crate::engine::Engine;
use crate::kernels::Kernels;
use crate::memory::{Region, poisoned};
use crate::timing::Processor;
use walk::{Run, Unchanged};

/// What plans and messages call it.
const NAME: &str = "sim-host";

/// The CPU of a [`Simulator`](crate::Simulator).
pub struct SimulatedHost {
    target: Target,
    processor: Processor,
    launch_ticks: u64,
    clock: Clock,
}

impl SimulatedHost {
    pub(crate) fn new(costs: &HostCosts, clock: Clock) -> SimulatedHost {
        let HostCosts { threads, vector_bytes, launch_ticks, .. } = *costs;
        let vector_registers = if vector_bytes == 32 { 16 } else { 32 };
        let cpu = CpuTarget {
            threads,
            vector_bytes,
            vector_registers,
            has_scale: false,
            has_byte_products: false,
        };
        let target = Target {
            name: NAME.into(),
            dtypes: DType::ALL.into(),
            largest_buffer: MAX_TENSOR_BYTES,
            machine: Machine::Cpu(cpu),
        };
        SimulatedHost { target, processor: Processor::host(costs), launch_ticks, clock }
    }
}

impl Device for SimulatedHost {
    fn target(&self) -> &Target {
        &self.target
    }

    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        let kernels = Arc::new(Kernels::new(plan, &self.processor));
        Ok(Box::new(Loaded { kernels, launch_ticks: self.launch_ticks, clock: self.clock.clone() }))
    }

    fn now(&self) -> Instant {
        self.clock.now()
    }
}

impl Host for SimulatedHost {
    fn compile_body(&self, body: &Graph) -> Result<Program> {
        Program::load(rlx_runtime::lower(body, &self.target, &Options::default())?, self, self)
    }
}

#[derive(Clone)]
struct Loaded {
    kernels: Arc<Kernels>,
    launch_ticks: u64,
    clock: Clock,
}

impl Executable for Loaded {
    fn allocate(&self) -> Result<Box<dyn Arena>> {
        let plan = &self.kernels.plan;
        let segment = |&bytes: &usize| poisoned(NAME, bytes);
        Ok(Box::new(HostArena {
            loaded: self.clone(),
            segments: plan.segments.iter().map(segment).collect::<Result<_>>()?,
            counters: vec![0; plan.counters],
            engine: Engine::default(),
        }))
    }
}

struct HostArena {
    loaded: Loaded,
    segments: Vec<Vec<u8>>,
    counters: Vec<usize>,
    engine: Engine,
}

impl Arena for HostArena {
    fn run(
        &mut self,
        thunks: Range<usize>,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
        cancel: &Cancel,
    ) -> Result<usize> {
        let Loaded { ref kernels, launch_ticks, ref clock } = self.loaded;
        let segments = self.segments.iter_mut().map(|segment| Region::Written(segment));
        let inputs = inputs.iter().map(|input| Region::Read(input.bytes()));
        let outputs = outputs.iter_mut().map(|output| Region::Written(output.bytes_mut()));
        let constants =
            kernels.plan.constants.iter().map(|known| Region::Read(known.tensor.bytes()));
        let mut run = Run {
            kernels,
            engine: &mut self.engine,
            clock,
            launch_ticks,
            regions: segments.chain(inputs).chain(outputs).chain(constants).collect(),
            counters: &mut self.counters,
            launches: 0,
        };
        run.walk(&Unchanged.translate(&kernels.plan.thunks[thunks]), cancel)?;
        Ok(run.launches)
    }
}
