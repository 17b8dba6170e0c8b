//! Makes a fork wait until no other thread is within RLX, so that the child inherits no held lock.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::wrap_pyfunction;

const NAP: Duration = Duration::from_micros(200);

/// Both grow only under the GIL.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is within a call, as a custom op is. It then waits for nobody.
    static IS_WITHIN: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread is forking, and so may be running another library's hook.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

/// The right to make one call.
pub struct Pass(());

pub fn enter(py: Python<'_>) -> Pass {
    while FORKS.load(SeqCst) > 0 && !IS_WITHIN.get() && !IS_FORKING.get() {
        py.detach(|| std::thread::sleep(NAP));
    }
    CALLS.fetch_add(1, SeqCst);
    Pass(())
}

/// Keeps a fork away from `work`, which holds the GIL but may be the first to fill a `PyOnceLock`.
/// Filling one lets go of the GIL, and a child that was forked just then would wait for it for ever.
pub fn hold<T>(py: Python<'_>, work: impl FnOnce() -> T) -> T {
    enter(py).around(work)
}

impl Pass {
    /// Makes the call, on any thread.
    pub fn around<T>(self, call: impl FnOnce() -> T) -> T {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                IS_WITHIN.set(self.0);
            }
        }
        let _restore = Restore(IS_WITHIN.replace(true));
        call()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        // The child of a fork within a call starts from 0.
        _ = CALLS.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
    }
}

pub fn register(py: Python<'_>) -> PyResult<()> {
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = [
        ("before", wrap_pyfunction!(before_fork, py)?),
        ("after_in_parent", wrap_pyfunction!(in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(in_child, py)?),
    ];
    register.call((), Some(&hooks.into_py_dict(py)?)).map(drop)
}

#[pyfunction]
fn before_fork(py: Python<'_>) -> PyResult<()> {
    FORKS.fetch_add(1, SeqCst);
    IS_FORKING.set(true);
    wait_until(py, || CALLS.load(SeqCst) == 0 || IS_WITHIN.get())
}

/// Lets other threads and signals' handlers run meanwhile.
pub(super) fn wait_until(py: Python<'_>, is_done: impl Fn() -> bool) -> PyResult<()> {
    while !is_done() {
        py.detach(|| std::thread::sleep(NAP));
        py.check_signals()?;
    }
    Ok(())
}

#[pyfunction]
fn in_parent() {
    if IS_FORKING.replace(false) {
        FORKS.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
fn in_child() {
    IS_FORKING.set(false);
    FORKS.store(0, SeqCst);
    CALLS.store(0, SeqCst);
    super::callbacks::forget_others();
}
