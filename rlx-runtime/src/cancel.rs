//! A token that ends a run early: on request, or at a deadline.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const RUNNING: u8 = 0;
const CANCELLED: u8 = 1;
const DEADLINE_PASSED: u8 = 2;

/// Ends the runs that it is given to, with [`Error::Cancelled`] or [`Error::DeadlinePassed`].
///
/// Clones are the same token, and any thread may use one. Once it has fired it stays so.
#[derive(Clone, Debug)]
pub struct Cancel(Option<Arc<State>>);

#[derive(Debug, Default)]
struct State {
    flag: AtomicU8,
    /// Dropping it ends the thread that waits for the deadline.
    _timer: Option<mpsc::Sender<()>>,
}

impl Cancel {
    /// That of a plain run. It cannot be cancelled.
    pub const NEVER: &'static Cancel = &Cancel(None);

    /// A token that fires when it is cancelled.
    pub fn new() -> Cancel {
        Cancel(Some(Arc::default()))
    }

    /// A token that also fires after `timeout`, counted from now. A thread sleeps until then, or
    /// until the last clone is dropped.
    pub fn after(timeout: Duration) -> Result<Cancel> {
        let (timer, dropped) = mpsc::channel();
        let flag = AtomicU8::new(if timeout.is_zero() { DEADLINE_PASSED } else { RUNNING });
        let state = Arc::new(State { flag, _timer: Some(timer) });
        let (watched, start) = (Arc::downgrade(&state), Instant::now());
        let watch = move || {
            // It has timed out, or there is no state left to change.
            _ = dropped.recv_timeout(timeout.saturating_sub(start.elapsed()));
            if let Some(state) = watched.upgrade() {
                state.fire(DEADLINE_PASSED);
            }
        };
        watch_deadline(watch)?;
        Ok(Cancel(Some(state)))
    }

    /// As [`after`](Cancel::after), for a point in time.
    pub fn at(deadline: Instant) -> Result<Cancel> {
        Cancel::after(deadline.saturating_duration_since(Instant::now()))
    }

    /// Fires it. This returns at once, and the runs end at their next check.
    pub fn cancel(&self) {
        if let Some(state) = &self.0 {
            state.fire(CANCELLED);
        }
    }

    /// The error that a run ends with, if it has fired.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.flag().load(Ordering::Relaxed) {
            RUNNING => Ok(()),
            CANCELLED => Err(Error::Cancelled),
            _ => Err(Error::DeadlinePassed),
        }
    }

    /// A byte that is 0 until it fires, for a kernel to poll. Work that has seen it set may stop with
    /// no error of its own, since the executor checks again before it gives any output.
    #[inline]
    pub fn flag(&self) -> &AtomicU8 {
        static UNSET: AtomicU8 = AtomicU8::new(RUNNING);
        self.0.as_ref().map_or(&UNSET, |state| &state.flag)
    }
}

/// Starts a thread that ends by itself.
pub(crate) fn watch_deadline(watch: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("rlx-deadline".to_owned());
    thread.spawn(watch).map(drop).map_err(|cause| Error::Device {
        device: "cpu".to_owned(),
        problem: format!("cannot start the thread that watches a deadline: {cause}"),
    })
}

impl Default for Cancel {
    fn default() -> Cancel {
        Cancel::new()
    }
}

impl State {
    /// The first reason stays.
    fn fire(&self, reason: u8) {
        _ = self.flag.compare_exchange(RUNNING, reason, Ordering::Relaxed, Ordering::Relaxed);
    }
}
