//! A simulated GPU with limits, faults and a clock.
//!
//! A [`Simulator`] computes real results in memory of its own, and runs queued work only once it has
//! been flushed. Its [`Profile`] sets its limits and its speed. It is deterministic: the same calls
//! give the same bits, the same [`Snapshot`] and the same virtual time on every machine.

mod clock;
mod engine;
mod fault;
mod gpu;
mod host;
mod kernels;
mod memory;
mod profile;
mod simulator;
mod timing;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fault::{Fault, Injection};
pub use host::SimulatedHost;
pub use profile::{GpuCosts, HostCosts, LinkCosts, Profile};
pub use rlx_runtime::gpu::WhenFull;
pub use simulator::{Simulator, Snapshot};

/// What plans and messages call the device.
const NAME: &str = "sim";

/// After a panic in one thread, others find at worst the memory of a run that has failed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
