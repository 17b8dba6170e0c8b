//! Reads and writes the files that hold inputs and outputs.
//!
//! An array's header is checked against the model and against the file's size before any memory is
//! set aside for its elements.

mod npy;
mod npz;
mod safetensors;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlx::{Name, Signature, Tensor};

use crate::draft::Draft;

/// The array in an `.npy` file, as the type of the input of this name.
pub fn read_one(path: &Path, name: &str, signature: &Signature) -> Result<Tensor> {
    let read = || {
        let file = File::open(path).with_context(|| about(name))?;
        let size = Some(file.metadata()?).filter(fs::Metadata::is_file).map(|file| file.len());
        npy::read_input(BufReader::new(file), size, name, signature)
    };
    read().with_context(|| path.display().to_string())
}

/// The wanted arrays of an `.npz` or `.safetensors` file, each as the type of its input.
pub fn read_all(
    path: &Path,
    is_wanted: &dyn Fn(&str) -> bool,
    signature: &Signature,
) -> Result<Vec<(String, Tensor)>> {
    let read = if has_extension(path, "safetensors") { safetensors::read } else { npz::read };
    read(path, is_wanted, signature).with_context(|| path.display().to_string())
}

/// Stores each tensor under its name. The file appears whole or not at all.
pub fn write_all(path: &Path, tensors: &[(Name, Tensor)]) -> Result<()> {
    let write = if has_extension(path, "safetensors") { safetensors::write } else { npz::write };
    write_whole(path, |file| write(file, &distinct(tensors)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn has_extension(path: &Path, expected: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(expected))
}

/// What a message about an input starts with.
fn about(name: &str) -> String {
    format!("input {name:?}")
}

/// Each name once. A model may list one output twice.
fn distinct(tensors: &[(Name, Tensor)]) -> Result<Vec<(&str, &Tensor)>> {
    let (mut seen, mut distinct) = (HashMap::new(), Vec::new());
    for (name, tensor) in tensors {
        match seen.insert(name, tensor) {
            Some(earlier) => ensure!(earlier == tensor, "two different outputs are named {name:?}"),
            None => distinct.push((&**name, tensor)),
        }
    }
    Ok(distinct)
}

/// Fills a temporary file, which then takes the place of `path`.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // A pipe or a device must be written to, not replaced.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        let (mut destination, mut temporary) = (File::create(path)?, tempfile::tempfile()?);
        fill(&mut temporary)?;
        temporary.rewind()?;
        io::copy(&mut temporary, &mut destination)?;
        return Ok(());
    }
    // Through a link it is the link's target that is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().context("expected the name of a file")?;
    let mut draft = Draft::new(folder)?;
    if let Ok(old) = fs::metadata(&path) {
        draft.file.set_permissions(old.permissions())?;
    }
    fill(&mut draft.file)?;
    draft.persist(&path)
}
