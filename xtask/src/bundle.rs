//! Builds a folder that tests and times a machine which has an NVIDIA GPU, but no Rust or network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{remove_folder, root, run};

/// It has to be easy to carry to a machine that is on loan.
const LARGEST_BYTES: u64 = 48 << 20;

/// The targets of the `rlx` package that it holds: the command, and the tests of every device.
const PROGRAMS: [&str; 2] = ["rlx", "backends"];

/// Workers are left out: the machine has no network, and they would not fit.
const FEATURES: &str = "cli,cuda,onnx,rocm,sim,wgpu";

pub fn build() -> Result<()> {
    let bundle = root().join("target/gpu-bundle");
    let programs = compile()?;
    remove_folder(&bundle)?;
    fs::create_dir_all(bundle.join("loopbench"))?;

    let mut bytes = 0;
    for (name, program) in PROGRAMS.into_iter().zip(programs) {
        let stripped = bundle.join(name);
        run(Command::new("strip").arg("-o").arg(&stripped).arg(program))?;
        bytes += fs::metadata(stripped)?.len();
    }
    bytes += fs::copy(root().join("xtask/check_gpu.py"), bundle.join("check_gpu.py"))?;
    bytes += fs::copy(root().join("benches/harness.py"), bundle.join("harness.py"))?;
    bytes += copy_scripts(&root().join("benches/loopbench"), &bundle.join("loopbench"))?;
    ensure!(
        bytes < LARGEST_BYTES,
        "the bundle has {bytes} bytes, and the limit is {LARGEST_BYTES}"
    );
    println!("{}: {:.1} MiB", bundle.display(), bytes as f64 / f64::from(1 << 20));
    println!("copy it to the machine, and run check_gpu.py there");
    Ok(())
}

/// The file of each of the programs.
fn compile() -> Result<Vec<PathBuf>> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--locked", "--release", "--message-format=json-render-diagnostics"]);
    cargo.args(["--no-default-features", "--features", FEATURES]);
    let messages =
        run(cargo.args(["--bin", PROGRAMS[0], "--test", PROGRAMS[1]]).current_dir(root()))?;
    let messages = messages.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let file_of = |name: &str| {
        let mut built = messages.iter().filter(|message| message["target"]["name"] == name);
        let file = built.find_map(|message| message["executable"].as_str());
        file.map(PathBuf::from).with_context(|| format!("cargo built no program named {name}"))
    };
    PROGRAMS.into_iter().map(file_of).collect()
}

/// Gives the number of bytes that were copied.
fn copy_scripts(from: &Path, to: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "py") {
            bytes += fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(bytes)
}
