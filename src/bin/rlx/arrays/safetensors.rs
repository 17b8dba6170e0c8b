//! Named arrays in the safetensors format.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rlx::ir::{MappedFile, MappedFiles};
use rlx::{Signature, Tensor, tensor_file};

use super::about;

pub fn read(
    path: &Path,
    is_wanted: &dyn Fn(&str) -> bool,
    signature: &Signature,
) -> Result<Vec<(String, Tensor)>> {
    let read_input = |(name, stored): (String, rlx::Result<Tensor>)| {
        let tensor = signature.convert(&name, &stored.with_context(|| about(&name))?)?;
        Ok((name, tensor))
    };
    let file = Arc::new(MappedFile::open(path)?);
    MappedFiles::from_iter([&file])
        .reading(|| tensor_file::decode(file.bytes(), is_wanted)?.map(read_input).collect())
}

pub fn write(file: &mut File, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let ((header, contents), mut writer) =
        (tensor_file::parts(tensors, None)?, BufWriter::new(file));
    writer.write_all(&header)?;
    contents.into_iter().try_for_each(|bytes| writer.write_all(bytes))?;
    Ok(writer.flush()?)
}
