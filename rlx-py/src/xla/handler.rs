//! The function that XLA calls: it compiles a graph for a new executable, and runs it in each run.
//!
//! The graph's text is an attribute of the custom call, and the executable owns the program. So nothing
//! names a program, and an executable from JAX's persistent cache works in any process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pyo3::prelude::*;
use rlx::{Options, Program};

use super::abi::{CallFrame, Status};
use super::frame::{Frame, Outcome};
use super::subnormals::with_subnormals;
use crate::error::guarded;

/// # Safety
///
/// Only XLA calls it, as the handler for instantiation and for execution.
#[allow(unsafe_code)]
pub unsafe extern "C" fn handle(frame: *mut CallFrame) -> Status {
    // SAFETY: the frame is XLA's, and nothing from it outlives this call.
    let frame = unsafe { Frame::new(frame) };
    let report = frame.reporter();
    let outcome = with_subnormals(|| guarded(|| Ok(respond(frame))));
    report(outcome.unwrap_or_else(|panic| Err(panic.into())))
}

fn respond(frame: Frame<'_>) -> Outcome<()> {
    if let Some(answered) = frame.answer_metadata() {
        answered
    } else if frame.is_instantiating() {
        frame.keep(shared_program(&frame.attributes()?)?)
    } else {
        let program = frame.program()?;
        frame.run(program)
    }
}

type Attributes = Vec<(String, String)>;

/// Equal calls, such as the layers of one network, share a program while any of them lives.
static LIVE: Mutex<BTreeMap<Attributes, Weak<Program>>> = Mutex::new(BTreeMap::new());

/// Looks at the programs that some executable holds.
fn with_live<T>(look: impl FnOnce(&mut BTreeMap<Attributes, Weak<Program>>) -> T) -> T {
    let mut live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
    live.retain(|_, program| program.strong_count() > 0);
    look(&mut live)
}

pub fn count_programs() -> usize {
    with_live(|live| live.len())
}

fn shared_program(attributes: &[(&str, &str)]) -> Outcome<Arc<Program>> {
    let key = attributes.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    if let Some(program) = with_live(|live| live.get(&key).and_then(Weak::upgrade)) {
        return Ok(program);
    }
    let program = Arc::new(compile(attributes)?);
    with_live(|live| live.insert(key, Arc::downgrade(&program)));
    Ok(program)
}

fn compile(attributes: &[(&str, &str)]) -> Outcome<Program> {
    let find = |wanted| attributes.iter().find(|(name, _)| *name == wanted).map(|pair| pair.1);
    let graph = find("graph").ok_or("the call has no graph")?.parse()?;
    let options = find("options").map(read_options).transpose()?.unwrap_or_default();
    Ok(rlx::compile(&graph, &options)?)
}

/// The keywords of `rlx.jax.jit`, from JSON. JAX compiles without the GIL, so it can be had.
fn read_options(json: &str) -> PyResult<Options> {
    Python::attach(|py| {
        let keywords = py.import("json")?.call_method1("loads", (json,))?;
        crate::options::parse(py, Some(keywords.cast()?))
    })
}
