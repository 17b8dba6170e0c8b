//! Lets a program finish its runs on the CPU once its own device has failed.

use std::sync::OnceLock;

use super::{Program, Until};
use crate::{Error, Result};

type Replace = dyn Fn(&Error) -> Result<Program> + Send + Sync;

pub(super) struct Fallback {
    replace: Box<Replace>,
    replacement: OnceLock<Program>,
}

impl Program {
    /// When [the device fails](Error::is_of_device), `replace` is given the error and makes a program
    /// for the same graph on a CPU. That one takes the failed run again, and every later run.
    pub fn with_fallback(
        self,
        replace: impl Fn(&Error) -> Result<Program> + Send + Sync + 'static,
    ) -> Program {
        let fallback = Fallback { replace: Box::new(replace), replacement: OnceLock::new() };
        Program { fallback: Some(Box::new(fallback)), ..self }
    }

    /// A program on a CPU then downloads a GPU's arrays, which it would otherwise refuse.
    pub fn taking_any_array(self) -> Program {
        Program { takes_any_array: self.memory.is_none(), ..self }
    }

    /// Its replacement, or else itself.
    pub(super) fn current(&self) -> &Program {
        self.fallback.as_ref().and_then(|fallback| fallback.replacement.get()).unwrap_or(self)
    }
}

impl<'a> Until<'a> {
    pub(super) fn or_fall_back<T>(
        self,
        mut attempt: impl FnMut(Until<'a>) -> Result<T>,
    ) -> Result<T> {
        let program = self.program.current();
        match (attempt(program.until(self.cancel)), &program.fallback) {
            (Err(cause), Some(fallback)) if cause.is_of_device() => {
                self.cancel.check()?;
                let replacement = (fallback.replace)(&cause)?.taking_any_array();
                attempt(fallback.replacement.get_or_init(|| replacement).until(self.cancel))
            }
            (outcome, _) => outcome,
        }
    }
}
