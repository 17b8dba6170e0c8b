//! Ends a step that is still running at its deadline. One thread serves all of a stream's steps.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::cancel::watch_deadline;
use crate::{Cancel, Error, PerProcess, Result, lock};

/// The thread sleeps for at least this long, however short the deadline.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// Until it is started, it lets every step finish.
#[derive(Default)]
pub(super) struct Watchdog(Option<Started>);

struct Started {
    limit: Duration,
    /// The child of a fork starts its own.
    patrol: PerProcess<OnceLock<Patrol>>,
}

struct Patrol {
    watch: Arc<Mutex<Watch>>,
    /// Dropping it ends the thread.
    _alive: mpsc::Sender<()>,
}

#[derive(Default)]
struct Watch {
    /// That of the step that is running.
    start: Option<Instant>,
    cancel: Cancel,
}

impl Started {
    fn patrol(&self) -> Result<&Patrol> {
        let own = self.patrol.get_or(OnceLock::new);
        own.get().map_or_else(|| Patrol::new(self.limit).map(|new| own.get_or_init(|| new)), Ok)
    }
}

impl Patrol {
    fn new(limit: Duration) -> Result<Patrol> {
        let (watch, (alive, dropped)) = (Arc::<Mutex<Watch>>::default(), mpsc::channel());
        let watched = watch.clone();
        // A step that starts during a sleep is due after it, so nothing has to wake the thread.
        let patrol = move || {
            let mut left = limit;
            while dropped.recv_timeout(left.max(SHORTEST_SLEEP)) == Err(RecvTimeoutError::Timeout) {
                let watch = lock(&watched);
                left = watch.start.map_or(limit, |start| limit.saturating_sub(start.elapsed()));
                if left.is_zero() && watch.start.is_some() {
                    watch.cancel.cancel();
                }
            }
        };
        watch_deadline(patrol)?;
        Ok(Patrol { watch, _alive: alive })
    }
}

impl Watchdog {
    pub fn start(&mut self, limit: Duration) -> Result<()> {
        let new = || Started { limit, patrol: PerProcess::new(OnceLock::new()) };
        self.0.get_or_insert_with(new).patrol().map(drop)
    }

    /// Runs a step on this device with a token that fires at its deadline.
    #[inline]
    pub fn guard<T>(&self, device: &str, step: impl FnOnce(&Cancel) -> Result<T>) -> Result<T> {
        let Some(started) = &self.0 else { return step(Cancel::NEVER) };
        let watch = &started.patrol()?.watch;
        let cancel = {
            let mut watch = lock(watch);
            if watch.cancel.check().is_err() {
                watch.cancel = Cancel::new();
            }
            watch.start = Some(Instant::now());
            watch.cancel.clone()
        };
        let outcome = step(&cancel);
        lock(watch).start = None;
        outcome.map_err(|error| match error {
            Error::Cancelled => Error::Late {
                device: device.to_owned(),
                expected: "a step to finish",
                limit: started.limit,
                progress: "it was still running, and has been ended".to_owned(),
            },
            other => other,
        })
    }
}
