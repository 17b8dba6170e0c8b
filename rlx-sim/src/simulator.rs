//! The device that users open, inject faults into and take snapshots of.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use rlx_kernel::Target;
use rlx_runtime::gpu::{GpuDevice, LimitOverrides, Statistics};
use rlx_runtime::{ByteSize, Device, Executable, Memory, Plan, Result};

use crate::clock::Clock;
use crate::gpu::{Gpu, Hardware};
use crate::{Fault, GpuCosts, Injection, Profile, SimulatedHost, lock};

/// An open simulated GPU, with the host that runs its host ops.
pub struct Simulator {
    device: GpuDevice<Gpu>,
    host: SimulatedHost,
}

/// What a simulator has done since it was opened, and what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The virtual time, in nanoseconds.
    pub ticks: u64,
    /// The calls to the device: to compile, allocate, make a queue, queue a command, submit, wait,
    /// and receive a readback.
    pub calls: usize,
    /// The injected faults that have struck.
    pub faults: usize,
    /// The counters of its queues and its memory.
    pub statistics: Statistics,
}

impl Simulator {
    /// Opens one, unless the profile has a figure that no device could have.
    pub fn open(profile: &Profile, overrides: &LimitOverrides) -> Result<Simulator> {
        profile.check()?;
        let clock = Clock::new();
        Ok(Simulator {
            host: SimulatedHost::new(&profile.host, clock.clone()),
            device: GpuDevice::new(Gpu::new(profile, clock), overrides),
        })
    }

    /// What runs its host ops, and charges its clock for them.
    pub fn host(&self) -> &SimulatedHost {
        &self.host
    }

    /// Has a fault strike once, at the `call`-th call from now or at the first after it where it can.
    /// The next call is number 1. This replaces a fault that has not struck.
    pub fn inject(&self, kind: Fault, call: usize) {
        lock(&self.hardware().calls).arm(Some(Injection { kind, call }));
    }

    /// Withdraws a fault that has not struck.
    pub fn withdraw_fault(&self) {
        lock(&self.hardware().calls).arm(None);
    }

    /// Its clock and its counters, as they are now.
    pub fn snapshot(&self) -> Snapshot {
        let (ticks, statistics) = (self.hardware().clock.ticks(), self.device.statistics());
        let calls = lock(&self.hardware().calls);
        Snapshot { ticks, calls: calls.made, faults: calls.faults, statistics }
    }

    fn hardware(&self) -> &Hardware {
        &self.device.backend().hardware
    }
}

impl Device for Simulator {
    fn target(&self) -> &Target {
        self.device.target()
    }

    fn load(&self, plan: &Arc<Plan>) -> Result<Box<dyn Executable>> {
        self.device.load(plan)
    }

    fn memory(&self) -> Option<Arc<dyn Memory>> {
        self.device.memory()
    }

    fn now(&self) -> Instant {
        self.hardware().clock.now()
    }
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { gpu: GpuCosts { cores, .. }, resident_bytes, .. } = self.hardware().profile;
        write!(f, "a simulated GPU for tests, with {cores} cores and {}", ByteSize(resident_bytes))
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulator").field(&self.snapshot()).finish()
    }
}
