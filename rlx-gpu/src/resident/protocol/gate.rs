//! The resident kernels of one device, and the calls that have to get past them.
//!
//! A driver may wait for the whole device when it allocates, frees, loads, unloads, or first launches
//! something. A busy kernel would hold up such a call until its lease ran out. So the call asks every
//! kernel to leave, keeps them out while it runs, and then launches those that have work.

use std::sync::Arc;

use super::super::platform::{Mutex, lock, try_lock, wait_until};
use super::Tenant;
use crate::{Error, Result, log_failure};

/// What the resident kernels of a device may take together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub kernels: usize,
    pub blocks: usize,
}

/// No kernel is launched but by whoever holds it.
pub(crate) struct Gate(Mutex<Register>);

#[derive(Default)]
struct Register {
    tenants: Vec<Arc<Tenant>>,
    /// The calls under way that found no tenant, and so do not take turns.
    passing: usize,
}

/// One of those.
struct Pass<'a>(&'a Gate);

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).passing -= 1;
    }
}

impl Gate {
    pub fn new() -> Gate {
        Gate(Mutex::new(Register::default()))
    }

    /// The most blocks that one more kernel can have now.
    pub fn free_blocks(&self, room: Room) -> usize {
        lock(&self.0).free_blocks(room)
    }

    /// Takes in a tenant and launches it, if there is room. Its blocks stay its own while it is idle.
    pub fn admit(&self, tenant: &Arc<Tenant>, room: Room) -> Result<bool> {
        let mut register = lock(&self.0);
        if tenant.blocks > register.free_blocks(room) {
            return Ok(false);
        }
        register.tenants.push(tenant.clone());
        drop(register);
        // Otherwise it is launched on demand.
        if wait_until(tenant.patience, || lock(&self.0).passing == 0) {
            self.alone(|| tenant.launch())??;
        }
        Ok(true)
    }

    /// From now on, no other thread touches the tenant.
    pub fn dismiss(&self, tenant: &Tenant) {
        lock(&self.0).tenants.retain(|other| !std::ptr::eq(&**other, tenant));
    }

    /// Makes a call while no resident kernel runs. It is an error, and no call is made, if one of
    /// them does not leave. The call must not come back to the gate.
    pub fn alone<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        let mut register = lock(&self.0);
        if register.tenants.is_empty() {
            register.passing += 1;
            drop(register);
            let _pass = Pass(self);
            return Ok(call());
        }
        let outcome = register.clear().map(|()| call());
        // A stream could not count on finding the gate open between two calls.
        for tenant in register.tenants.iter().filter(|tenant| tenant.has_left_requests_open()) {
            log_failure(register.launch(tenant));
        }
        outcome
    }

    /// It does nothing while a call is under way. The stream asks again when it next looks.
    pub(super) fn launch(&self, tenant: &Tenant) -> Result<()> {
        try_lock(&self.0).map_or(Ok(()), |register| register.launch(tenant))
    }

    pub(super) fn is_shut(&self) -> bool {
        try_lock(&self.0).is_none_or(|register| register.passing > 0)
    }
}

impl Register {
    fn free_blocks(&mut self, room: Room) -> usize {
        self.tenants.retain(|tenant| !tenant.has_moved_out());
        let taken = self.tenants.iter().map(|tenant| tenant.blocks).sum();
        if self.tenants.len() < room.kernels { room.blocks.saturating_sub(taken) } else { 0 }
    }

    fn launch(&self, tenant: &Tenant) -> Result<()> {
        if self.passing == 0 { tenant.launch() } else { Ok(()) }
    }

    /// Has every kernel leave.
    fn clear(&self) -> Result<()> {
        let stuck = self.tenants.iter().find(|tenant| tenant.is_stuck()).or_else(|| {
            self.tenants.iter().for_each(|tenant| tenant.ask_to_leave());
            self.tenants.iter().find(|tenant| !wait_until(tenant.patience, || tenant.is_gone()))
        });
        let Some(stuck) = stuck else { return Ok(()) };
        stuck.give_up();
        Err(Error::Resident(format!(
            "a stream's resident kernel has not left in {:?}, and the driver would wait for it: {}",
            stuck.patience,
            stuck.whereabouts()
        )))
    }
}
