//! The kernels of one plan, made ready for one of the simulated processors.

use std::sync::Arc;

use rlx_kernel::ir::Kernel;
use rlx_runtime::{Error, Launch, Plan, Result};
use rustc_hash::FxHashMap;

use crate::engine::{Call, Code, Engine, Poll, Stop};
use crate::timing::Processor;

pub(crate) struct Kernels {
    pub plan: Arc<Plan>,
    pub processor: Processor,
    /// [`Plan::launches`], which are all of its calls, since no simulated processor has a library.
    pub launches: Vec<Launch>,
    /// By the address of each of the plan's kernels.
    code: FxHashMap<usize, Arc<Code>>,
}

impl Kernels {
    pub fn new(plan: &Arc<Plan>, processor: &Processor) -> Kernels {
        let launches: Vec<Launch> = plan.launches().into_iter().cloned().collect();
        let mut distinct: FxHashMap<&Kernel, Arc<Code>> = FxHashMap::default();
        let mut code = FxHashMap::default();
        for Launch { kernel, .. } in &launches {
            let ready =
                distinct.entry(kernel).or_insert_with(|| Code::new(kernel, processor).into());
            code.insert(Arc::as_ptr(kernel).addr(), ready.clone());
        }
        Kernels { plan: plan.clone(), processor: processor.clone(), launches, code }
    }

    /// That of one of the plan's launches.
    pub fn code(&self, launch: &Launch) -> &Code {
        &self.code[&Arc::as_ptr(&launch.kernel).addr()]
    }

    /// Runs one of the plan's launches, and gives the ticks of its work, without its latency.
    pub fn launch(
        &self,
        engine: &mut Engine,
        launch: &Launch,
        call: Call<'_, '_>,
        poll: Poll<'_>,
    ) -> Result<u64> {
        match engine.launch(&self.processor, self.code(launch), call, poll) {
            Ok(work) => Ok(self.processor.ticks(&work)),
            Err(Stop::Polled(error)) => Err(error),
            Err(Stop::Fault(fault)) => Err(Error::Device {
                device: self.plan.target.name.clone(),
                problem: format!("internal error: in the kernel {}, {fault}", launch.label),
            }),
        }
    }
}
