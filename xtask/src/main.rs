//! Development tasks, run as `cargo xtask TASK`.

mod bundle;
mod drivers;
mod shell;

use std::process::ExitCode;

const USAGE: &str = "usage: cargo xtask TASK

tasks:
  install-drivers   install what the GPU suites need on a machine with no GPU
  gpu-bundle        build target/gpu-bundle, which tests and times a machine with an NVIDIA GPU";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [task] if task == "install-drivers" => drivers::install(),
        [task] if task == "gpu-bundle" => bundle::build(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
