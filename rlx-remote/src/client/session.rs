//! Drives a pool's connections for callers that block.
//!
//! A caller does the I/O of a call on its own thread, since handing it to another and back
//! doubles the time of a small one. Otherwise a keeper drives, so that probes finish and pings are answered.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Thread};
use std::time::Duration;

use rlx_runtime::{Cancel, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use super::failure;
use super::pool::Pool;

/// How often a caller looks at its token, and the keeper at whether callers have left.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Session {
    keeper: Thread,
    driver: Arc<Driver>,
    pub pool: Arc<Pool>,
}

#[derive(Default)]
struct Driver {
    /// Any thread that blocks on it may drive it. There is none only while it is dropped.
    runtime: Option<Runtime>,
    /// The callers that are blocking on it.
    callers: AtomicUsize,
    /// The callers that are waiting for the keeper.
    guests: AtomicUsize,
    /// Whether a caller has come since the keeper last looked.
    was_called: AtomicBool,
    /// Asks the keeper to step aside.
    wanted: Notify,
    is_over: AtomicBool,
}

/// Counts one for as long as it lives.
struct Present<'a>(&'a AtomicUsize);

impl Session {
    pub fn start(pool: Pool) -> Result<Session> {
        let failed = |cause| failure(format!("cannot start the client: {cause}"));
        let mut driver = Driver::default();
        driver.runtime = Some(Builder::new_current_thread().enable_all().build().map_err(failed)?);
        let (driver, builder) =
            (Arc::new(driver), thread::Builder::new().name("rlx-remote".into()));
        let kept = driver.clone();
        let keeper = builder.spawn(move || kept.keep()).map_err(failed)?.thread().clone();
        Ok(Session { keeper, driver, pool: Arc::new(pool) })
    }

    /// Waits for `work`, which is dropped if `cancel` fires.
    pub fn wait_for<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        cancel: &Cancel,
    ) -> Result<T> {
        cancel.check()?;
        // A thread of another runtime must not block on this one.
        if Handle::try_current().is_ok() {
            return self.hand_over(work, cancel);
        }
        let _present = Present::among(&self.driver.callers);
        self.driver.was_called.store(true, SeqCst);
        self.driver.wanted.notify_one();
        self.driver.runtime().block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                match tokio::time::timeout(TICK, &mut work).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(_) => cancel.check()?,
                }
            }
        })
    }

    fn hand_over<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        cancel: &Cancel,
    ) -> Result<T> {
        let _present = Present::among(&self.driver.guests);
        self.keeper.unpark();
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = self.driver.runtime().spawn(async move { _ = sender.send(work.await) });
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) => cancel.check().inspect_err(|_| task.abort())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(failure("internal error: the call has panicked".into()));
                }
            }
        }
    }
}

impl Driver {
    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is not being dropped")
    }

    fn keep(&self) {
        while !self.is_over.load(SeqCst) {
            let has_callers = self.was_called.swap(false, SeqCst) || self.callers.load(SeqCst) > 0;
            if has_callers && self.guests.load(SeqCst) == 0 {
                thread::park_timeout(TICK);
            } else {
                self.runtime().block_on(self.wanted.notified());
            }
        }
    }
}

impl Present<'_> {
    fn among(count: &AtomicUsize) -> Present<'_> {
        count.fetch_add(1, SeqCst);
        Present(count)
    }
}

impl Drop for Present<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.driver.is_over.store(true, SeqCst);
        self.driver.wanted.notify_one();
    }
}

/// Waiting for a name to resolve would be slow, and a panic within another runtime.
impl Drop for Driver {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
