//! A driver, the way past its device's resident kernels, and whether that has stopped answering.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::resident::Gate;
use crate::{Driver, Result, log_failure};

#[derive(Clone)]
pub(crate) struct Link {
    driver: Arc<dyn Driver>,
    gate: Arc<Gate>,
    is_hung: Arc<AtomicBool>,
}

impl Link {
    pub fn new(driver: Arc<dyn Driver>, gate: Arc<Gate>) -> Link {
        Link { driver, gate, is_hung: Arc::default() }
    }

    pub fn bare(&self) -> Arc<dyn Driver> {
        self.driver.clone()
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    /// Makes calls that may wait for the whole device. See [`Gate::alone`].
    pub fn alone<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.gate.alone(calls)?
    }

    /// Gives up on work that has not finished. From now on nothing is released, since that work may
    /// still use it, and since drivers wait for the device before they release anything.
    pub fn abandon(&self) {
        if !self.is_hung.swap(true, Ordering::Relaxed) {
            std::mem::forget(self.driver.clone());
        }
    }

    pub fn is_hung(&self) -> bool {
        self.is_hung.load(Ordering::Relaxed)
    }

    pub fn release(&self, release: impl FnOnce() -> Result<()>) {
        self.release_at_once(|| self.alone(release));
    }

    /// For what a driver releases without a wait.
    pub fn release_at_once(&self, release: impl FnOnce() -> Result<()>) {
        if !self.is_hung() {
            log_failure(release());
        }
    }
}

impl Deref for Link {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.driver
    }
}
