//! The host's end of a mailbox. `source/mailbox.cu` is the device's.
//!
//! | Module | Its job |
//! |---|---|
//! | `layout` | Where each word is |
//! | `ring` | Requests and replies |
//! | `tenant` | The life of one kernel |
//! | `gate` | The kernels of one device, and the calls that wait for all of them |
//!
//! Its memory, locks and waits come from `super::platform`. `tests/loom` compiles these same files
//! over loom's.

mod gate;
mod layout;
mod ring;
mod tenant;

use std::sync::Arc;

pub(crate) use gate::{Gate, Room};
pub(crate) use layout::{Layout, Message, header};
use ring::Ring;
use rlx_runtime::gpu::Progress;
pub(crate) use tenant::{Kernel, Status, Tenant};

use crate::{Error, Result};

/// What the thread that feeds a stream holds.
pub(crate) struct Client {
    ring: Ring,
    tenant: Arc<Tenant>,
    gate: Arc<Gate>,
    /// Whether the last that it asked of the kernel was to stop.
    has_stopped: bool,
}

impl Client {
    /// The tenant's memory has been [prepared](Layout::prepare), and the gate has admitted it.
    pub fn new(layout: Layout, first_ticket: u32, tenant: Arc<Tenant>, gate: Arc<Gate>) -> Client {
        let ring = Ring::new(tenant.memory.clone(), layout, first_ticket);
        Client { ring, tenant, gate, has_stopped: false }
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    pub fn write(&mut self, ticket: u32, offset: usize, bytes: &[u8]) {
        self.ring.write(ticket, offset, bytes);
    }

    pub fn read(&self, ticket: u32, offset: usize, into: &mut [u8]) {
        self.ring.read(ticket, offset, into);
    }

    pub fn publish(&mut self, end: u32) -> Result<()> {
        self.ring.publish(end);
        if std::mem::take(&mut self.has_stopped) {
            self.tenant.allow();
        }
        match self.tenant.status() {
            Status::Left => self.gate.launch(&self.tenant),
            _ => Ok(()),
        }
    }

    /// A kernel may leave just as a request is published. It then says which ticket it has not served,
    /// and the next launch starts there, so none is lost and none is run twice.
    pub fn progress(&mut self) -> Result<Progress> {
        let next = self.ring.advance();
        let status = self.tenant.status();
        match status {
            Status::Left if self.tenant.has_left_requests_open() => {
                self.gate.launch(&self.tenant)?
            }
            Status::Refused => return Err(Error::Resident(self.tenant.refusal())),
            _ => {}
        }
        Ok(Progress { is_online: status != Status::Launched, next })
    }

    pub fn stop(&mut self) -> Result<bool> {
        self.has_stopped = true;
        self.tenant.stop()
    }

    pub fn whereabouts(&self) -> String {
        match self.tenant.status() {
            Status::Left if self.gate.is_shut() => {
                "the kernel has left for a call of another thread's, which waits for the whole device"
                    .to_owned()
            }
            _ => self.tenant.whereabouts(),
        }
    }
}
