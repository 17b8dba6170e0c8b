//! The `rlx` command. Status 0 is success, 1 is a refusal or a failure, and 2 is wrong usage.

mod arguments;
mod bench;
mod devices;
mod environment;
mod explain;
mod files;
mod npy;
mod run;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use arguments::Command;
use clap::Parser;
use rlx_ir::wording::printable;

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Explain(arguments) => explain::explain(&arguments),
        Command::Devices(arguments) => Ok(devices::devices(&arguments)),
    };
    match report.and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Paths, and what libraries quote from files, may hold anything.
            let lines: Vec<String> = format!("{error:#}").split('\n').map(printable).collect();
            // If standard error is closed too, the status is all that is left to tell.
            let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

/// A reader that has gone, as `head` does, has all that it wanted.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
