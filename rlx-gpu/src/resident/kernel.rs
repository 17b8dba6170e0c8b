//! What one resident kernel owns of the driver, and its launch.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use rlx_runtime::gpu::ResidentStep;

use super::platform::Memory;
use super::protocol::{Kernel, Layout, Tenant};
use super::{Residency, Shape};
use crate::link::Link;
use crate::memory::{DeviceMemory, PinnedMemory};
use crate::modules::{Loaded, Modules};
use crate::stream::Stream;
use crate::{Device, DevicePointer, Driver, Grid, Handle, Result, source};

/// Even a busy kernel leaves after this long, or after its idle time if that is longer. That bounds
/// the wait of another library which needs the whole device, and is far below a display's watchdog.
const LEASE: Duration = Duration::from_millis(250);

/// The size of `Meeting` in `mailbox.cu`.
const MEETING_BYTES: usize = 8;

/// It is dropped only when its kernel has ended, and its tenant is no longer used.
pub(super) struct Resources {
    stream: Stream,
    mailbox: PinnedMemory,
    /// The mailbox, as the device sees it.
    mapped: DevicePointer,
    meeting: DeviceMemory,
    _module: Loaded,
    function: Handle,
    /// That of one block.
    grid: Grid,
    layout: Layout,
    driver: Link,
}

impl Resources {
    pub fn new(driver: &Link, modules: &Modules, shape: &Shape<'_>) -> Result<Resources> {
        let (threads_per_block, shared_bytes) = (shape.threads as u32, shape.shared_bytes() as u32);
        let (module, function) = modules.load_own(source::resident(shape)?, shared_bytes)?;
        let bytes = shape.layout.words().saturating_mul(size_of::<u64>());
        let (mailbox, mapped) = PinnedMemory::mapped(driver, bytes)?;
        Ok(Resources {
            meeting: DeviceMemory::new(driver, MEETING_BYTES)?,
            stream: Stream::urgent(driver)?,
            mailbox,
            mapped,
            _module: module,
            function,
            grid: Grid { blocks: 1, threads_per_block, shared_bytes },
            layout: shape.layout,
            driver: driver.clone(),
        })
    }

    pub fn fits_a_core(&self) -> Result<bool> {
        // SAFETY: the function's module is loaded.
        unsafe { self.driver.blocks_per_core(self.function, self.grid) }.map(|blocks| blocks > 0)
    }

    /// A tenant that has not been launched, with an empty mailbox.
    pub fn tenant(
        &self,
        step: &ResidentStep<'_, Device>,
        blocks: usize,
        residency: Residency,
    ) -> Result<Tenant> {
        // Short enough that the kernel can add it to its clock.
        let ticks = |time: Duration| {
            let ticks = time.as_micros() * u128::from(residency.ticks_per_millisecond) / 1000;
            ticks.min(1 << 60) as u64
        };
        let (meeting, times) = (self.meeting.at(0, 0)?, [step.idle, step.idle.max(LEASE)]);
        let mut parameters = vec![self.mapped.0, meeting.0, blocks as u64, step.slots as u64];
        parameters.extend(times.map(ticks));
        let segments = step.arena.segments.iter().map(|segment| segment.at(0, 0));
        let homes =
            step.states.iter().map(|own| own.home.buffer.at(own.home.offset, own.home.bytes));
        for pointer in segments.chain(homes) {
            parameters.push(pointer?.0);
        }
        // SAFETY: the mailbox has that size, and outlives every use of the tenant.
        let memory = unsafe { Memory::new(self.mailbox.start, self.layout.words()) };
        self.layout.prepare(&memory, step.first_ticket);
        if blocks > 1 {
            // SAFETY: the word lives until the stream has been seen to be idle.
            unsafe { self.driver.set_word(self.stream.handle, meeting, 0) }?;
        }
        let kernel = Launch {
            driver: self.driver.bare(),
            stream: self.stream.handle,
            function: self.function,
            grid: Grid { blocks: blocks as u32, ..self.grid },
            parameters,
        };
        Ok(Tenant::new(memory, blocks, step.stop, Box::new(kernel)))
    }
}

/// It owns nothing that needs the gate, so it may be dropped by whoever holds that.
struct Launch {
    driver: Arc<dyn Driver>,
    stream: Handle,
    function: Handle,
    grid: Grid,
    parameters: Vec<u64>,
}

impl Kernel for Launch {
    fn launch(&self) -> Result<()> {
        // SAFETY: the resources and the step's buffers outlive the kernel, or are never released.
        unsafe { self.driver.launch(self.stream, self.function, self.grid, &self.parameters) }
    }

    fn has_ended(&self) -> Result<bool> {
        // SAFETY: as above.
        unsafe { self.driver.is_idle(self.stream) }
    }
}
