//! `rlx check`: one run on the device beside one in the interpreter.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use rlx::{Cancel, Prepared, Verdict};

use crate::arguments::Check;

/// How long work may go on after its deadline: once to twice this. A device winds down within it.
const GRACE: Duration = Duration::from_millis(500);

/// That of a main thread.
const STACK_BYTES: usize = 8 << 20;

pub fn check(arguments: &Check) -> Result<String> {
    let model = arguments.job.open_model()?;
    let inputs = arguments.job.read_inputs(model.file())?;
    let tolerance = arguments.tolerance;
    abandoning_when_late(arguments.timeout.start()?, move |cancel| {
        let mut largest = 0.0f64;
        for Prepared { graph, inputs, .. } in model.prepare_until(&inputs.named(), cancel)? {
            match model.compiler().check_until(&graph, &inputs, tolerance, cancel)? {
                Verdict::Agree { difference } => largest = largest.max(difference),
                finding => bail!("{finding}"),
            }
        }
        Ok(format!("{}\n", Verdict::Agree { difference: largest }))
    })
}

/// The interpreter cannot be stopped within an op, and one large product takes it minutes.
fn abandoning_when_late(
    cancel: Cancel,
    work: impl FnOnce(&Cancel) -> Result<String> + Send + 'static,
) -> Result<String> {
    let ((alive, ended), token) = (mpsc::channel::<()>(), cancel.clone());
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _alive = alive;
        work(&token)
    })?;
    loop {
        let in_time = cancel.check();
        match ended.recv_timeout(GRACE) {
            Err(RecvTimeoutError::Timeout) => in_time?,
            _ => return worker.join().unwrap_or_else(|panic| resume_unwind(panic)),
        }
    }
}
