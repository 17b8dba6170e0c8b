//! Installs the Vulkan loader and Mesa's lavapipe, a Vulkan driver that runs on the CPU.

use std::process::Command;

/// The names on Debian and Ubuntu.
const PACKAGES: [&str; 2] = ["libvulkan1", "mesa-vulkan-drivers"];

/// Installs the packages with apt, unless they are there already.
pub fn install() -> Result<(), String> {
    if output_of("apt-get", &["--version"]).is_none() {
        return Err("this system has no apt-get\n  help: install the Vulkan loader and a Vulkan \
                    driver, such as Mesa's lavapipe, with its own package manager"
            .to_owned());
    }
    let missing: Vec<&str> = PACKAGES.into_iter().filter(|name| !is_installed(name)).collect();
    if !missing.is_empty() {
        // One unreachable source fails the update, though it may hold none of these packages.
        if let Err(reason) = apt_get(&["update"]) {
            eprintln!("warning: {reason}");
        }
        apt_get(&[&["install", "--yes", "--no-install-recommends"], missing.as_slice()].concat())?;
    }
    println!("installed: {}", PACKAGES.join(", "));
    Ok(())
}

fn is_installed(package: &str) -> bool {
    let statuses =
        output_of("dpkg-query", &["--show", "--showformat=${db:Status-Status}\n", package]);
    statuses.is_some_and(|statuses| statuses.lines().any(|status| status == "installed"))
}

/// What a program prints, if it runs and succeeds.
fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Runs apt-get as root, through sudo for any other user.
fn apt_get(arguments: &[&str]) -> Result<(), String> {
    let is_root = output_of("id", &["-u"]).as_deref() == Some("0");
    let sudo: &[&str] = if is_root { &[] } else { &["sudo"] };
    let apt_get = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"];
    let words = [sudo, &apt_get, arguments].concat();
    let line = words.join(" ");
    eprintln!("running: {line}");
    match Command::new(words[0]).args(&words[1..]).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{line}` failed with {status}")),
        Err(cause) => Err(format!("cannot run `{line}`: {cause}")),
    }
}
