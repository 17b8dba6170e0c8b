//! A driver, and whether its device has stopped answering.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Driver, Result, log_failure};

#[derive(Clone)]
pub(crate) struct Link {
    driver: Arc<dyn Driver>,
    is_hung: Arc<AtomicBool>,
}

impl Link {
    pub fn new(driver: Arc<dyn Driver>) -> Link {
        Link { driver, is_hung: Arc::default() }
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
