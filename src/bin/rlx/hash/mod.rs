//! `rlx hash`: digests of files or of their lines, checks of such digests, and a sweep over sizes.

mod arguments;
mod check;
mod input;
mod lines;
mod listing;
mod output;
mod sweep;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
pub use arguments::Arguments;
use lines::LineHasher;
use output::Output;
use rlx_hash::Function;

pub fn hash(arguments: &Arguments) -> Result<ExitCode> {
    let function = arguments.function();
    let mut output = Output::default();
    if arguments.sweep {
        sweep::sweep(arguments, function, &mut output)?;
        return Ok(output.status());
    }
    let mut lines = match arguments.lines {
        true => Some(LineHasher::new(function, &arguments.options()?)?),
        false => None,
    };
    for path in &arguments.files {
        match &mut lines {
            _ if arguments.check => check::check(path, function, &arguments.checks, &mut output)?,
            _ if output.is_closed() => break,
            Some(lines) => lines.hash_file(path, &mut output)?,
            None => hash_file(path, function, arguments.binary, &mut output)?,
        }
    }
    Ok(output.status())
}

fn hash_file(path: &Path, function: Function, binary: bool, output: &mut Output) -> Result<()> {
    match input::digest(path, function) {
        Ok(digest) => output.print(&listing::entry(&digest, path, binary))?,
        Err(error) => output.fail(path, error),
    }
    Ok(())
}
