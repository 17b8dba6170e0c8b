//! Named arrays in a zip archive, as `numpy.savez` and `numpy.savez_compressed` write them.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rlx::{Signature, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{about, npy};

/// From this size on a member gets 64-bit sizes. The 32-bit ones end at twice this.
const LARGE_MEMBER_BYTES: usize = 1 << 31;

/// The most that deflate expands by: two bits can stand for 258 bytes.
const DEFLATE_RATIO: u64 = 1032;

pub fn read(
    path: &Path,
    is_wanted: &dyn Fn(&str) -> bool,
    signature: &Signature,
) -> Result<Vec<(String, Tensor)>> {
    let file = File::open(path)?;
    let file_size = file.metadata()?.len();
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("expected an .npz archive, or a file whose name ends in .safetensors")?;
    ensure!(!archive.has_duplicate_names(), "two arrays in it have the same name");
    ensure!(
        !archive.file_names_raw().any(|name| name.ends_with(b"/data.pkl")),
        "it is a pickle from torch.save, and pickles are never loaded\n  \
         help: use safetensors.torch.save_file or numpy.savez"
    );
    let mut tensors = Vec::new();
    for position in 0..archive.len() {
        let member = archive.by_index(position)?;
        let file_name = String::from_utf8_lossy(member.name_raw());
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name).to_owned();
        if !is_wanted(&name) {
            continue;
        }
        let is_stored = member.compression() == CompressionMethod::Stored;
        let ratio = if is_stored { 1 } else { DEFLATE_RATIO };
        let most = member.compressed_size().min(file_size).saturating_mul(ratio);
        let size = member.size();
        ensure!(size <= most, "{}: it claims {size} bytes, and holds at most {most}", about(&name));
        let tensor = npy::read_input(BufReader::new(member), Some(size), &name, signature)
            .map_err(|error| with_naming_help(error, &name))?;
        tensors.push((name, tensor));
    }
    Ok(tensors)
}

/// NumPy numbers the arrays that it is given without names.
fn with_naming_help(error: anyhow::Error, name: &str) -> anyhow::Error {
    match name.strip_prefix("arr_").is_some_and(|number| number.parse::<usize>().is_ok()) {
        true => anyhow!(
            "{error:#}\n  help: name each array, as in numpy.savez(file, x=x) or numpy.savez(file, **arrays)"
        ),
        false => error,
    }
}

pub fn write(file: &mut File, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut archive = ZipWriter::new(BufWriter::new(file));
    for (name, tensor) in tensors {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() >= LARGE_MEMBER_BYTES);
        archive.start_file(member_name(name)?, options)?;
        npy::write(&mut archive, tensor)?;
    }
    Ok(archive.finish()?.flush()?)
}

/// A member's name is a path to whoever unpacks the archive, and NumPy cuts it short at a NUL.
/// Slashes have to pass: exporters name values like `/encoder/Add_output_0`.
fn member_name(output: &str) -> Result<String> {
    let name = format!("{output}.npy");
    let climbs = name.split(['/', '\\', ':']).any(|part| part == "..");
    ensure!(
        !climbs && !name.contains(char::is_control) && u16::try_from(name.len()).is_ok(),
        "output {output:?}: this is no safe name for a file in an archive\n  \
         help: a .safetensors file can hold it"
    );
    Ok(name)
}
