//! Reads and writes the files that hold inputs and outputs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlx::{Name, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy;

/// From this size on a member gets 64-bit sizes. The 32-bit ones end at twice this.
const LARGE_MEMBER_BYTES: usize = 1 << 31;

/// The array in an `.npy` file, for the input of this name.
pub fn read_npy(name: &str, path: &Path) -> Result<Tensor> {
    let read = || npy::read(BufReader::new(File::open(path)?));
    read().with_context(|| format!("input {name:?}: {}", path.display()))
}

/// Each array in an `.npz` file, with its name.
pub fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let open = || {
        let file = BufReader::new(File::open(path)?);
        ZipArchive::new(file).context("expected an .npz archive, as numpy.savez writes")
    };
    let mut archive = open().with_context(|| path.display().to_string())?;
    let members = 0..archive.len();
    let read_member = |position| {
        let member = archive.by_index(position).with_context(|| path.display().to_string())?;
        let file_name = String::from_utf8_lossy(member.name_raw());
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name).to_owned();
        let tensor = npy::read(BufReader::new(member))
            .with_context(|| format!("input {name:?}: {}", path.display()))?;
        Ok((name, tensor))
    };
    members.map(read_member).collect()
}

/// Stores each tensor under its name. The file appears whole or not at all.
pub fn write_npz(path: &Path, tensors: &[(Name, Tensor)]) -> Result<()> {
    write_whole(path, |file| write_archive(file, tensors))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn write_archive(file: &mut File, tensors: &[(Name, Tensor)]) -> Result<()> {
    let mut archive = ZipWriter::new(BufWriter::new(file));
    let mut written = HashMap::new();
    for (name, tensor) in tensors {
        if let Some(earlier) = written.insert(name, tensor) {
            ensure!(earlier == tensor, "two different outputs are named {name:?}");
            continue;
        }
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() >= LARGE_MEMBER_BYTES);
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor)?;
    }
    Ok(archive.finish()?.flush()?)
}

/// Fills a temporary file, which then takes the place of `path`.
fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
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
    // Made as any new file is, so that it does not get a temporary file's private permissions.
    let create = |path: &Path| File::create_new(path);
    let mut temporary = tempfile::Builder::new().prefix(".rlx").make_in(folder, create)?;
    fill(temporary.as_file_mut())?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}
