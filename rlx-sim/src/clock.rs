//! The virtual time, which only simulated work advances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Clones tell the same time.
#[derive(Clone)]
pub(crate) struct Clock {
    /// What tick 0 is called. No difference of two times depends on it.
    origin: Instant,
    ticks: Arc<AtomicU64>,
}

impl Clock {
    pub fn new() -> Clock {
        Clock { origin: Instant::now(), ticks: Arc::default() }
    }

    pub fn ticks(&self) -> u64 {
        self.ticks.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Instant {
        self.origin + Duration::from_nanos(self.ticks())
    }

    pub fn advance(&self, ticks: u64) {
        self.ticks.update(Ordering::Relaxed, Ordering::Relaxed, |now| now.saturating_add(ticks));
    }
}
