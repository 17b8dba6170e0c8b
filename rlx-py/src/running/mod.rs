//! Runs Rust without the GIL, and keeps Python's signals working meanwhile.
//!
//! Python runs a signal's handler only on its main thread, and only between calls. So that thread
//! hands long work to another, and waits. That costs too much for a short call, which it runs itself
//! under a [watchdog]: one that turns out to be long is cancelled, and starts again the slow way.
//! That is done only where nobody could see the first start: see [`Pace::new`].

pub mod callbacks;
pub mod gate;
mod watchdog;

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rayon_core::{Scope, ThreadPool, ThreadPoolBuilder};
use rlx::{Cancel, Device, PerProcess};

use crate::error::{guarded, raise};

/// How often a waiting thread looks for signals.
const POLL: Duration = Duration::from_millis(20);

/// Beside a call this long, handing it over is under 1%.
const SHORT: Duration = Duration::from_millis(20);

/// The most short calls that take the slow way after a restart. They lose about as much as it did.
const MOST_DISTRUST: u32 = 1024;

/// That of a main thread, since the compiler recurses.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` without the GIL. Its errors and panics become exceptions.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> rlx::Result<T> + Send,
) -> PyResult<T> {
    let pass = gate::enter(py);
    py.detach(move || pass.around(|| guarded(|| work().map_err(raise))))
}

/// As [`detached`]. If a signal's handler raises meanwhile, the token fires, and that is the outcome.
/// Only the main thread comes here, and pays for waking another.
fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Cancel) -> rlx::Result<T> + Send,
) -> PyResult<T> {
    if callbacks::is_exiting() {
        return detached(py, || work(Cancel::NEVER));
    }
    let (pass, cancel) = (gate::enter(py), &Cancel::new());
    py.detach(move || {
        with_helper(|helper| {
            let (sender, receiver) = mpsc::channel();
            helper.spawn(move |_| {
                _ = sender.send(pass.around(|| guarded(|| work(cancel).map_err(raise))));
            });
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(outcome) => return outcome,
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.cancel())?;
                    }
                    Err(RecvTimeoutError::Disconnected) => unreachable!("the work is guarded"),
                }
            }
        })
    })
}

/// Lends `work` a thread that is kept from call to call. A signal's handler that calls meanwhile gets
/// another, and so does the child of a fork.
fn with_helper<'s, T>(work: impl FnOnce(&Scope<'s>) -> PyResult<T>) -> PyResult<T> {
    thread_local! {
        static IDLE: Cell<Option<PerProcess<ThreadPool>>> = const { Cell::new(None) };
    }
    let start = || {
        let one = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "rlx".into());
        one.stack_size(STACK_BYTES).build().map(PerProcess::new).map_err(std::io::Error::other)
    };
    let helper = IDLE.take().filter(|idle| idle.get().is_some()).map_or_else(start, Ok)?;
    let outcome = helper.get().expect("it is this process's").in_place_scope(work);
    IDLE.set(Some(helper));
    outcome
}

/// What is known of how long the calls of one model or program take.
pub struct Pace {
    may_restart: bool,
    /// The short calls to come before the main thread runs one itself. The first may compile.
    distrust: AtomicU32,
    /// What the next restart adds to that.
    penalty: AtomicU32,
}

impl Pace {
    /// A call is never started twice if it may call Python, which has effects and cannot be cancelled,
    /// or if it is a request to a worker.
    pub fn new(device: Device, calls_python: bool) -> Pace {
        let may_restart = !calls_python && device != Device::Remote;
        Pace { may_restart, distrust: AtomicU32::new(1), penalty: AtomicU32::new(1) }
    }

    /// As `interruptible`, at almost no cost for short calls. `work` may be started twice.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&Cancel) -> rlx::Result<T> + Sync,
    ) -> PyResult<T> {
        if !is_main_thread(py)? {
            return detached(py, || work(Cancel::NEVER));
        }
        let is_trusted = self.may_restart && self.distrust.load(Relaxed) == 0;
        let watch = is_trusted.then(watchdog::watch).flatten();
        let is_watched = watch.is_some();
        if let Some(watch) = watch {
            let attempt = || match work(&watch.cancel) {
                Err(rlx::Error::Runtime(rlx::runtime::Error::Cancelled)) => Ok(None),
                outcome => outcome.map(Some),
            };
            if let Some(result) = detached(py, attempt)? {
                return Ok(result);
            }
            py.check_signals()?;
        }
        let start = Instant::now();
        let outcome = interruptible(py, &work);
        self.record(start.elapsed() < SHORT, is_watched);
        outcome
    }

    /// Only the main thread comes here.
    fn record(&self, was_short: bool, was_restarted: bool) {
        let (distrust, penalty) = (self.distrust.load(Relaxed), self.penalty.load(Relaxed));
        let distrust = match (was_short, was_restarted) {
            (true, _) => distrust.saturating_sub(1),
            (false, false) => distrust.max(1),
            (false, true) => {
                self.penalty.store((4 * penalty).min(MOST_DISTRUST), Relaxed);
                penalty
            }
        };
        self.distrust.store(distrust, Relaxed);
    }
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    thread_local! {
        /// With its generation, since a thread that forks is the child's main thread.
        static KNOWN: Cell<Option<(usize, bool)>> = const { Cell::new(None) };
    }
    let generation = rlx::generation();
    if let Some((_, is_main)) = KNOWN.get().filter(|known| known.0 == generation) {
        return Ok(is_main);
    }
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    let is_main = main.eq(threading.call_method0("get_ident")?)?;
    KNOWN.set(Some((generation, is_main)));
    Ok(is_main)
}
