//! Turns Rust's errors and panics into Python's exceptions.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use pyo3::import_exception;
use pyo3::prelude::*;
use rlx::custom::Failure;

import_exception!(rlx.errors, ModelError);
import_exception!(rlx.errors, InputError);
import_exception!(rlx.errors, DeviceError);
import_exception!(rlx.errors, OutOfMemoryError);
import_exception!(rlx.errors, RingFullError);
import_exception!(rlx.errors, InternalError);
import_exception!(rlx.errors, FallbackWarning);

/// Where the latest panic was. A helper thread hands on only its message.
static PANIC_SITE: Mutex<String> = Mutex::new(String::new());

static LOSSES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// What a user's function last raised on this thread, and the text that stands for it.
    static RAISED: Cell<Option<(String, PyErr)>> = const { Cell::new(None) };
}

/// The exception for an error of any of RLX's crates. It needs no GIL.
pub fn raise(error: impl Into<rlx::Error>) -> PyErr {
    use rlx::runtime::Error as Runtime;
    use rlx::{Error, ir, onnx};

    let error = error.into();
    let message = error.to_string();
    if let Some((_, exception)) = RAISED.take().filter(|(text, _)| message.contains(text)) {
        return exception;
    }
    match error {
        Error::Input { .. }
        | Error::Graph(ir::Error::Input { .. })
        | Error::Onnx(onnx::Error::Input { .. }) => InputError::new_err(message),
        Error::Budget { .. }
        | Error::Graph(ir::Error::OutOfMemory(_))
        | Error::Runtime(Runtime::OutOfMemory { .. }) => OutOfMemoryError::new_err(message),
        Error::Onnx(onnx::Error::Read { cause, .. }) => {
            std::io::Error::new(cause.kind(), message).into()
        }
        Error::Runtime(Runtime::InvalidPlan(_)) => InternalError::new_err(message),
        Error::Runtime(Runtime::RingFull { .. }) => RingFullError::new_err(message),
        Error::Runtime(error) if may_tell_of_loss(&error) => {
            LOSSES.fetch_add(1, Ordering::Relaxed);
            DeviceError::new_err(message)
        }
        Error::Runtime(_) | Error::UnknownDevice(_) | Error::NotBuilt(_) => {
            DeviceError::new_err(message)
        }
        _ => ModelError::new_err(message),
    }
}

fn may_tell_of_loss(error: &rlx::runtime::Error) -> bool {
    use rlx::runtime::Error::{DeviceLost, Late, SharedState, StreamFailed, TimedOut};
    match error {
        DeviceLost { .. } | TimedOut { .. } => true,
        // A resident kernel that is late may have been given up on.
        Late { device, .. } => device != "cpu",
        StreamFailed { cause, .. } => may_tell_of_loss(cause),
        SharedState(cause) => may_tell_of_loss(cause),
        _ => false,
    }
}

/// How many exceptions have told of a lost device.
pub fn losses() -> usize {
    LOSSES.load(Ordering::Relaxed)
}

/// Carries an exception through the compiler, whose errors are text. [`raise`] gives it back.
pub fn carry(exception: PyErr) -> Failure {
    let text = exception.to_string();
    RAISED.set(Some((text.clone(), exception)));
    text.into()
}

/// Runs `work`, and makes an `InternalError` of any panic. It needs no GIL.
pub fn guarded<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let site = PANIC_SITE.lock().unwrap_or_else(PoisonError::into_inner);
        Err(InternalError::new_err(format!("internal error at {site}: {text}")))
    })
}

/// Keeps panics off standard error, since each becomes an exception, unless a backtrace is wanted.
/// The hook is this library's own: other extensions have their own copies of Rust's runtime.
pub fn quieten_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let site = panic.location().map(ToString::to_string).unwrap_or_default();
        *PANIC_SITE.lock().unwrap_or_else(PoisonError::into_inner) = site;
        if std::env::var_os("RUST_BACKTRACE").is_some() {
            print(panic);
        }
    }));
}
