//! A thread that cancels the main thread's call once that has taken long.
//!
//! It looks at a counter now and then, so a call pays for no clock and no system call.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use rlx::{Cancel, PerProcess};

/// A call is cancelled after one to two of these.
const TICK: Duration = Duration::from_millis(100);

/// The watchdog of each process, unless the system has refused its thread.
static WATCHDOG: LazyLock<PerProcess<OnceLock<Option<Watchdog>>>> =
    LazyLock::new(|| PerProcess::new(OnceLock::new()));

struct Watchdog {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    /// Counts the starts and the ends of calls, so it is odd during one.
    events: AtomicU64,
    is_asleep: AtomicBool,
    /// That of the present call, or else of the next. If it fires late, that call merely restarts.
    cancel: Mutex<Cancel>,
}

/// One call, for as long as this lives.
pub struct Watch {
    pub cancel: Cancel,
    shared: &'static Shared,
}

/// Starts to watch a call of the main thread, unless that is within another.
pub fn watch() -> Option<Watch> {
    let Watchdog { shared, thread } = WATCHDOG.get_or(OnceLock::new).get_or_init(start).as_ref()?;
    if shared.events.load(SeqCst) % 2 == 1 {
        return None;
    }
    let cancel = shared.cancel().clone();
    shared.events.fetch_add(1, SeqCst);
    if shared.is_asleep.load(SeqCst) && shared.is_asleep.swap(false, SeqCst) {
        thread.unpark();
    }
    Some(Watch { cancel, shared })
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.events.fetch_add(1, SeqCst);
    }
}

fn start() -> Option<Watchdog> {
    let shared = Arc::new(Shared::default());
    let watched = shared.clone();
    let handle = thread::Builder::new().name("rlx-watchdog".into()).spawn(move || watched.patrol());
    Some(Watchdog { shared, thread: handle.ok()?.thread().clone() })
}

impl Shared {
    fn patrol(&self) {
        loop {
            let before = self.events.load(SeqCst);
            thread::sleep(TICK);
            match self.events.load(SeqCst) {
                now if now != before => {}
                now if now % 2 == 1 => std::mem::take(&mut *self.cancel()).cancel(),
                now => self.sleep_while_at(now),
            }
        }
    }

    /// So an idle process has no thread that keeps waking.
    fn sleep_while_at(&self, events: u64) {
        self.is_asleep.store(true, SeqCst);
        while self.events.load(SeqCst) == events && self.is_asleep.load(SeqCst) {
            thread::park();
        }
    }

    fn cancel(&self) -> MutexGuard<'_, Cancel> {
        self.cancel.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
