//! The CPU as a device, and as the host of other devices.

mod aligned;
mod arena;
mod kernels;
mod pace;
mod pages;
mod script;

use std::num::NonZeroUsize;
use std::sync::Arc;

use rlx_ir::custom::Threads;
use rlx_ir::{DType, Graph, MAX_TENSOR_BYTES};
use rlx_kernel::{Machine, Target};
use rlx_runtime::{Arena, Device, Error, Executable, Host, Options, Plan, Program, Result};

use crate::Emitter;
use crate::threads::Team;
use arena::CpuArena;
use kernels::KernelCache;
use script::Script;

/// What plans and messages call this device.
const NAME: &str = "cpu";

/// The most threads that a device takes. More can only be a mistake.
const MAX_THREADS: usize = 1024;

/// This machine's CPU, with one emitter and a number of threads.
///
/// It keeps the kernels that it has compiled lately, so plans that have some in common compile
/// those once. It runs a plan's kernels unchecked, and trusts them to be those that lowering made.
pub struct Cpu {
    target: Target,
    team: Arc<Team>,
    kernels: KernelCache,
}

impl Cpu {
    /// `threads` includes the caller's. None is started until a program needs it.
    pub fn new(threads: NonZeroUsize, emitter: Emitter) -> Result<Cpu> {
        let threads = threads.get();
        if threads > MAX_THREADS {
            return Err(failure(format!(
                "expected at most {MAX_THREADS} threads, found {threads}"
            )));
        }
        let target = Target {
            name: NAME.into(),
            dtypes: DType::ALL.into(),
            largest_buffer: MAX_TENSOR_BYTES,
            machine: Machine::Cpu(emitter.target(threads)),
        };
        Ok(Cpu { target, team: Team::of_size(threads), kernels: KernelCache::new(emitter) })
    }

    /// Its threads, for other work than kernels.
    pub fn threads(&self) -> &dyn Threads {
        &*self.team
    }
}

impl Device for Cpu {
    fn target(&self) -> &Target {
        &self.target
    }

    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        let code = self.kernels.compile(&plan.launches(), &self.team)?;
        let script = Arc::new(Script::new(plan.clone(), code));
        Ok(Box::new(Loaded { script, team: self.team.clone() }))
    }
}

impl Host for Cpu {
    fn compile_body(&self, body: &Graph) -> Result<Program> {
        Program::load(rlx_runtime::lower(body, &self.target, &Options::default())?, self, self)
    }
}

struct Loaded {
    script: Arc<Script>,
    team: Arc<Team>,
}

impl Executable for Loaded {
    fn allocate(&self) -> Result<Box<dyn Arena>> {
        Ok(Box::new(CpuArena::new(self.script.clone(), self.team.clone())?))
    }
}

fn failure(problem: String) -> Error {
    Error::Device { device: NAME.into(), problem }
}
