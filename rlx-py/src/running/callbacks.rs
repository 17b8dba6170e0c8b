//! Calls Python from within a run, and makes the interpreter's exit wait for that.
//!
//! An interpreter that exits ends any other thread that asks for the GIL, by unwinding its stack. With
//! Rust's frames on that stack, the process aborts.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::wrap_pyfunction;
use rlx::custom::Failure;

use super::gate::wait_until;
use crate::error::carry;

/// Both change only under the GIL.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);
static HAS_EXIT_BEGUN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this is the thread that exits, which keeps the right to run Python.
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

struct Active;

impl Drop for Active {
    fn drop(&mut self) {
        // The child of a fork within a callback starts from 0.
        _ = ACTIVE.fetch_update(SeqCst, SeqCst, |active| active.checked_sub(1));
    }
}

/// Runs `work` with the GIL. Once the exit has begun, other threads get a silent `SystemExit` instead.
pub fn call_back<T>(work: impl FnOnce(Python<'_>) -> Result<T, Failure>) -> Result<T, Failure> {
    Python::attach(|py| {
        if HAS_EXIT_BEGUN.load(SeqCst) && !is_exiting() {
            return Err(carry(PySystemExit::new_err("the interpreter is exiting")));
        }
        ACTIVE.fetch_add(1, SeqCst);
        let _active = Active;
        work(py)
    })
}

pub(super) fn is_exiting() -> bool {
    IS_EXITING.get()
}

/// The child of a fork has none of the other threads.
pub(super) fn forget_others() {
    ACTIVE.store(0, SeqCst);
}

pub fn register(py: Python<'_>) -> PyResult<()> {
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(before_exit, py)?,)).map(drop)
}

#[pyfunction]
fn before_exit(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.set(true);
    HAS_EXIT_BEGUN.store(true, SeqCst);
    wait_until(py, || ACTIVE.load(SeqCst) == 0)
}
