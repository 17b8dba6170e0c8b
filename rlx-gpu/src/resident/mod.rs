//! Runs a stream's steps in a kernel that stays on the device, and polls a mailbox in host memory.
//!
//! | Module | Its job |
//! |---|---|
//! | `shape` | Whether a step fits, and with how many threads and blocks |
//! | `protocol` | The host's end of the mailbox |
//! | `kernel` | What one kernel owns of the driver |

mod kernel;
mod platform;
mod protocol;
mod shape;
mod step;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kernel::Resources;
use protocol::{Client, Room};
pub(crate) use protocol::{Gate, Message};
use rlx_runtime::gpu::{Mailbox, Progress, ResidentStep};
pub(crate) use shape::Shape;
pub use step::{State, Step};

use crate::link::Link;
use crate::modules::Modules;
use crate::{Device, Error, Result, log_failure, source};

/// How often a stream that is kept waiting asks the driver for faults, which takes microseconds.
const CHECK_INTERVAL: Duration = Duration::from_millis(1);

/// What a device that can run resident kernels says about itself.
#[derive(Clone, Copy, Debug)]
pub struct Residency {
    /// The [urgent streams](crate::Driver::create_urgent_stream) that get a hardware queue each.
    pub kernels: usize,
    /// Its multiprocessors or compute units.
    pub cores: usize,
    /// The rate of the clock that kernels read.
    pub ticks_per_millisecond: u64,
}

impl Residency {
    /// Each block counts as a whole core. Occupancy may allow several, but the blocks of one kernel
    /// can leave no core with room for a larger one of another.
    fn room(self) -> Room {
        Room { kernels: self.kernels, blocks: self.cores * 3 / 4 }
    }
}

/// The gate of a backend's device. It belongs to the loaded driver: however often the device is
/// opened, its kernels compete for the same cores and hold up the same calls.
pub(crate) fn gate(backend: &str, number: usize) -> Arc<Gate> {
    static GATES: Mutex<BTreeMap<(String, usize), Arc<Gate>>> = Mutex::new(BTreeMap::new());
    let mut gates = platform::lock(&GATES);
    gates.entry((backend.to_owned(), number)).or_insert_with(|| Arc::new(Gate::new())).clone()
}

/// The source of the kernel for a step, if that fits one.
pub fn module(step: &Step<'_>) -> Result<Option<source::Module>> {
    Shape::new(step).ok().map(|shape| source::resident(&shape)).transpose()
}

/// Compiles a step's kernel, and launches it, unless the step is better off with a queue.
pub(crate) fn offer(
    driver: &Link,
    modules: &Modules,
    residency: Residency,
    offered: &ResidentStep<'_, Device>,
) -> Result<Option<Resident>> {
    let decline = |reason: &str| {
        tracing::debug!("a stream's step gets no resident kernel: {reason}");
        Ok(None)
    };
    let &ResidentStep { plan, feeds, replies, request_bytes, reply_bytes, slots, .. } = offered;
    let states = offered.states.iter();
    let states =
        states.map(|own| State { input: own.input, output: own.output, bytes: own.home.bytes });
    let step =
        Step { plan, feeds, replies, states: states.collect(), request_bytes, reply_bytes, slots };
    let (gate, room) = (driver.gate(), residency.room());
    let fitted =
        Shape::new(&step).and_then(|shape| Ok((shape.blocks(gate.free_blocks(room))?, shape)));
    let (blocks, shape) = match fitted {
        Ok(fitted) => fitted,
        Err(reason) => return decline(reason),
    };
    let resources = Resources::new(driver, modules, &shape)?;
    if !resources.fits_a_core()? {
        return decline("its block does not fit a core");
    }
    let tenant = Arc::new(resources.tenant(offered, blocks, residency)?);
    let client = Client::new(shape.layout, offered.first_ticket, tenant.clone(), gate.clone());
    let resident = Resident {
        client,
        resources: Some(resources),
        driver: driver.clone(),
        device: plan.target.name.clone(),
        checked: Instant::now(),
        next: offered.first_ticket,
    };
    match gate.admit(&tenant, room)? {
        true => Ok(Some(resident)),
        false => decline("another stream has taken its room"),
    }
}

/// One stream's kernel and mailbox. Dropping it stops the kernel.
pub(crate) struct Resident {
    client: Client,
    /// What the client points into. It is leaked if the kernel is given up on.
    resources: Option<Resources>,
    driver: Link,
    device: String,
    /// When the kernel was last known to be well, and the first ticket that had no reply then.
    checked: Instant,
    next: u32,
}

impl Resident {
    /// Waits for the first launch, at which the kernel checks the header.
    pub fn come_online(&mut self, limit: Duration) -> rlx_runtime::Result<()> {
        let outcome = crate::stream::poll(limit, || Ok(self.advance()?.is_online));
        if outcome.map_err(|error| error.on(&self.device))? {
            return Ok(());
        }
        let (device, expected) = (self.device.clone(), "the resident kernel to come online");
        Err(rlx_runtime::Error::Late { device, expected, limit, progress: self.whereabouts() })
    }

    fn advance(&mut self) -> Result<Progress> {
        let progress = self.client.progress()?;
        if std::mem::replace(&mut self.next, progress.next) == progress.next
            && self.checked.elapsed() > CHECK_INTERVAL
        {
            self.checked = Instant::now();
            self.client.tenant().check()?;
        }
        Ok(progress)
    }
}

impl Mailbox for Resident {
    fn write(&mut self, ticket: u32, offset: usize, bytes: &[u8]) {
        self.client.write(ticket, offset, bytes);
    }

    fn publish(&mut self, end: u32) -> rlx_runtime::Result<()> {
        let outcome = self.client.publish(end);
        self.checked = Instant::now();
        outcome.map_err(|error| error.on(&self.device))
    }

    fn progress(&mut self) -> rlx_runtime::Result<Progress> {
        self.advance().map_err(|error| error.on(&self.device))
    }

    fn read(&self, ticket: u32, offset: usize, into: &mut [u8]) {
        self.client.read(ticket, offset, into);
    }

    fn stop(&mut self) -> rlx_runtime::Result<bool> {
        self.client.stop().map_err(|error| error.on(&self.device))
    }

    fn whereabouts(&self) -> String {
        self.client.whereabouts()
    }

    fn abandon(&mut self) {
        if !matches!(self.client.stop(), Ok(true) | Err(Error::Lost(_))) {
            self.client.tenant().abandon();
            self.driver.abandon();
            std::mem::forget(self.resources.take());
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if self.resources.is_some() {
            let patience = self.client.tenant().patience;
            log_failure(crate::stream::poll(patience, || self.client.stop()).map(drop));
            self.abandon();
        }
        if self.resources.is_some() {
            self.driver.gate().dismiss(self.client.tenant());
        }
    }
}
