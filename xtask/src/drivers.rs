//! Installs what the GPU suites need on a machine with no GPU.
//!
//! The system gets lavapipe, a Vulkan driver that runs on the CPU, and g++ for the stand-in driver.
//! The rest goes to `target/drivers`: NVRTC, hipRTC and HIP's headers in `toolchains`, and
//! loopbench's models in `loopbench`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{output_of, remove_folder, root, run};

/// The names on Debian and Ubuntu.
const SYSTEM_PACKAGES: [&str; 3] = ["g++", "libvulkan1", "mesa-vulkan-drivers"];

/// From conda-forge.
const TOOLCHAINS: [&str; 2] = ["cuda-nvrtc=13.0.88", "hip-runtime-amd=6.3.3"];

/// hip-sys wants the headers, which conda-forge's HIP lacks. The package is only unpacked, so that
/// the system has no HIP of its own.
const HIP_HEADERS: &str = "libamdhip64-dev";

/// What writing loopbench's models takes, of the benchmarks' requirements.
const PYTHON_PACKAGES: [&str; 2] = ["numpy", "onnx"];

/// Installs whatever is not there already.
pub fn install() -> Result<()> {
    let folder = root().join("target/drivers");
    fs::create_dir_all(&folder)?;
    install_system_packages()?;
    install_toolchains(&folder.join("toolchains"))?;
    write_models(&folder)?;
    println!("installed: {}", [&SYSTEM_PACKAGES[..], &TOOLCHAINS].concat().join(", "));
    Ok(())
}

fn install_system_packages() -> Result<()> {
    ensure!(
        output_of("apt-get", &["--version"]).is_some(),
        "this system has no apt-get\n  help: install g++, the Vulkan loader and a Vulkan driver, \
         such as Mesa's lavapipe, with its own package manager"
    );
    let missing: Vec<&str> =
        SYSTEM_PACKAGES.into_iter().filter(|name| !is_installed(name)).collect();
    if !missing.is_empty() {
        update_apt();
        run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing))?;
    }
    Ok(())
}

fn is_installed(package: &str) -> bool {
    let statuses =
        output_of("dpkg-query", &["--show", "--showformat=${db:Status-Status}\n", package]);
    statuses.is_some_and(|statuses| statuses.lines().any(|status| status == "installed"))
}

/// apt-get as root, through sudo for any other user.
fn apt_get() -> Command {
    let is_root = output_of("id", &["-u"]).as_deref() == Some("0");
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command
}

/// One unreachable source fails the update, though it may hold none of the packages.
fn update_apt() {
    if let Err(error) = run(apt_get().arg("update")) {
        eprintln!("warning: {error:#}");
    }
}

fn install_toolchains(prefix: &Path) -> Result<()> {
    // It is written last, so an install that was cut short is made again.
    let (record, contents) = (prefix.join("installed.txt"), TOOLCHAINS.join("\n"));
    if fs::read_to_string(&record).is_ok_and(|recorded| recorded == contents) {
        return Ok(());
    }
    let managers = ["micromamba", "mamba", "conda"];
    let manager = managers.into_iter().find(|name| output_of(name, &["--version"]).is_some());
    let manager = manager.context(
        "NVRTC and hipRTC come from conda-forge\n  help: install micromamba, mamba or conda",
    )?;
    remove_folder(prefix)?;
    let mut create = Command::new(manager);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    run(create.arg("--prefix").arg(prefix).args(TOOLCHAINS))?;
    unpack_hip_headers(prefix)?;
    Ok(fs::write(record, contents)?)
}

fn unpack_hip_headers(prefix: &Path) -> Result<()> {
    let folder = prefix.join("download");
    fs::create_dir_all(&folder)?;
    let download =
        || run(Command::new("apt-get").args(["download", HIP_HEADERS]).current_dir(&folder));
    if download().is_err() {
        update_apt();
        download()?;
    }
    let package = fs::read_dir(&folder)?.next().context("apt-get downloaded nothing")??;
    run(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(&folder))?;
    fs::rename(folder.join("usr/include/hip"), prefix.join("include/hip"))?;
    remove_folder(&folder)
}

/// They are written afresh, since the workloads may have changed.
fn write_models(folder: &Path) -> Result<()> {
    let (environment, models) = (folder.join("python"), folder.join("loopbench"));
    if !environment.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let mut pip = Command::new(environment.join("bin/pip"));
    pip.args(["install", "--quiet", "--disable-pip-version-check", "--no-compile", "--constraint"]);
    run(pip.arg(root().join("benches/requirements.txt")).args(PYTHON_PACKAGES))?;
    remove_folder(&models)?;
    let script = root().join("benches/loopbench/export.py");
    run(Command::new(environment.join("bin/python")).arg(script).arg(models))?;
    Ok(())
}
