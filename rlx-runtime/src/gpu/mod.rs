//! The policies that every GPU shares, over a [`Backend`] that has none.
//!
//! | Module | Policy |
//! |---|---|
//! | `walk` | Loops and branches of launches |
//! | `stream` | Bounded queues, bounded submissions in flight, and waits that end |
//! | `pool`, `constants` | Bounded memory, eviction, and constants that programs share |
//! | `steps`, `mailbox` | What streams need: readbacks that do not wait, and resident kernels |

mod arena;
mod arrays;
mod backend;
mod constants;
mod limits;
mod mailbox;
mod pool;
mod statistics;
mod steps;
mod stream;
mod walk;
mod work;

use std::sync::{Arc, OnceLock};

use rlx_kernel::Target;

use crate::{Device, Error, Executable, Memory, Plan, Result};
use arena::Loaded;
use arrays::Arrays;
pub use backend::{Backend, Binding, Block, Part, Queue, Region, Waited};
use constants::Constants;
pub use limits::{LimitOverrides, Limits, WhenFull};
pub use mailbox::{Carried, Field, Mailbox, Progress, ResidentStep};
pub use pool::Evictable;
use pool::Pool;
pub use statistics::Statistics;
pub use work::{Budget, Work};

/// A backend with the policies on top.
pub struct GpuDevice<B: Backend> {
    gpu: Arc<Gpu<B>>,
    constants: Constants<B>,
    arrays: Arc<Arrays<B>>,
}

/// What all that is made on one open device holds on to.
struct Gpu<B: Backend> {
    backend: B,
    target: Target,
    limits: Limits,
    pool: Pool,
    /// Why the device can no longer be used.
    loss: OnceLock<String>,
}

impl<B: Backend> GpuDevice<B> {
    /// Takes over an open backend.
    pub fn new(backend: B, overrides: &LimitOverrides) -> GpuDevice<B> {
        let gpu = Arc::new(Gpu {
            target: overrides.target(backend.target().clone()),
            limits: overrides.limits(backend.limits()),
            pool: Pool::default(),
            loss: OnceLock::new(),
            backend,
        });
        let arrays = Arc::new(Arrays::new(gpu.clone()));
        GpuDevice { gpu, constants: Constants::default(), arrays }
    }

    /// What it runs on.
    pub fn backend(&self) -> &B {
        &self.gpu.backend
    }

    /// Its counters, as they are now.
    pub fn statistics(&self) -> Statistics {
        *self.gpu.pool.statistics()
    }
}

impl<B: Backend> Device for GpuDevice<B> {
    fn target(&self) -> &Target {
        &self.gpu.target
    }

    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Arc::new(Loaded::new(&self.arrays, &self.constants, plan)?)))
    }

    fn memory(&self) -> Option<Arc<dyn Memory>> {
        Some(self.arrays.clone())
    }
}

impl<B: Backend> Gpu<B> {
    fn name(&self) -> String {
        self.target.name.clone()
    }

    /// Makes a call to the backend, unless the device has been lost, and remembers if that loses it.
    fn checked<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(problem) = self.loss.get() {
            return Err(Error::DeviceLost { device: self.name(), problem: problem.clone() });
        }
        call().inspect_err(|error| match error {
            Error::DeviceLost { problem, .. } => _ = self.loss.set(problem.clone()),
            Error::TimedOut { .. } => _ = self.loss.set("it stopped answering".to_owned()),
            _ => {}
        })
    }
}
