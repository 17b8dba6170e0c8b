//! Development tasks, run as `cargo xtask TASK`.

mod drivers;

use std::process::ExitCode;

const USAGE: &str = "usage: cargo xtask TASK

tasks:
  install-drivers   install the software Vulkan driver that the wgpu tests run on";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments != ["install-drivers"] {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }
    match drivers::install() {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("error: {reason}");
            ExitCode::FAILURE
        }
    }
}
