//! Named arrays in the safetensors format.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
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
    tensor_file::decode(&fs::read(path)?, is_wanted)?.map(read_input).collect()
}

pub fn write(file: &mut File, tensors: &[(&str, &Tensor)]) -> Result<()> {
    Ok(file.write_all(&tensor_file::encode(tensors, None)?)?)
}
