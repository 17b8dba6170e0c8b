//! The `rlx` command. Status 0 is success, 1 is a refusal or a failure, and 2 is wrong usage.

mod arguments;
mod arrays;
mod bench;
mod check;
mod decisions;
mod devices;
mod draft;
mod drawing;
mod explain;
mod hash;
mod run;
#[cfg(feature = "remote")]
mod serve;
#[cfg(feature = "sim")]
mod sim;
mod summary;
mod timeline;
mod warnings;
mod workers;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use arguments::Command;
use clap::Parser;
use rlx_ir::wording::printable;

fn main() -> ExitCode {
    match execute(Command::parse()) {
        Ok(status) => status,
        Err(error) => {
            // Paths, and what libraries quote from files, may hold anything.
            let lines: Vec<String> = format!("{error:#}").split('\n').map(printable).collect();
            // If standard error is closed too, the status is all that is left to tell.
            let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<ExitCode> {
    // A worker has a whole log.
    if !matches!(command, Command::Serve(_)) {
        warnings::print_on_standard_error();
    }
    let report = match command {
        Command::Run(arguments) => run::run(&arguments)?,
        Command::Bench(arguments) => bench::bench(&arguments)?,
        Command::Explain(arguments) => explain::explain(&arguments)?,
        Command::Check(arguments) => check::check(&arguments)?,
        Command::Devices(arguments) => devices::devices(&arguments)?,
        Command::Hash(arguments) => return hash::hash(&arguments),
        #[cfg(feature = "remote")]
        Command::Serve(arguments) => serve::serve(&arguments).map(|()| String::new())?,
        #[cfg(not(feature = "remote"))]
        Command::Serve(_) => Err(rlx::Error::NotBuilt("remote".into()))?,
    };
    print(report.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Gives whether there is still a reader. One that has gone, as `head` does, has all that it wanted.
fn print(text: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write to standard output"),
    }
}
