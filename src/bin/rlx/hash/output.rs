//! Prints results as they come, and remembers whether anything has failed.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use rlx_ir::wording::printable;

#[derive(Default)]
pub struct Output {
    is_closed: bool,
    has_failed: bool,
}

impl Output {
    pub fn print(&mut self, text: &[u8]) -> Result<()> {
        self.is_closed = self.is_closed || !crate::print(text)?;
        Ok(())
    }

    /// Whether the reader of standard output has gone.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn warn(&self, message: impl Display) {
        // If standard error is closed, the status is all that is left to tell.
        let _ = writeln!(io::stderr(), "rlx: {}", printable(&message.to_string()));
    }

    /// Reports a problem that does not stop the other files.
    pub fn fail(&mut self, path: &Path, problem: impl Display) {
        self.warn(format_args!("{}: {problem}", path.display()));
        self.fail_silently();
    }

    pub fn fail_silently(&mut self) {
        self.has_failed = true;
    }

    pub fn status(&self) -> ExitCode {
        if self.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
