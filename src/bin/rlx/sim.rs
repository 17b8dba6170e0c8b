//! `--sim-profile`: the simulator's profile, by its name or from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlx::Device;
use rlx::sim::Profile;

/// A profile with every field has about a thousand bytes.
const LARGEST_FILE: u64 = 1 << 20;

pub fn profile(given: Option<&Path>, device: Device) -> Result<Profile> {
    let Some(path) = given else { return Ok(Profile::default()) };
    ensure!(device == Device::Sim, "--sim-profile needs --device sim, found {device}");
    if let Some(profile) = path.to_str().and_then(Profile::named) {
        return Ok(profile);
    }
    let names = Profile::NAMES.join(", ");
    let context = || format!("--sim-profile {}: expected {names}, or a JSON file", path.display());
    let text = read(path).with_context(context)?;
    Profile::from_json(&text).with_context(|| path.display().to_string())
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it has more than {LARGEST_FILE} bytes");
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
