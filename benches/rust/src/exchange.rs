//! The folder through which a suite gives inputs, and gets the outputs that it checks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlx::{Tensor, tensor_file};

pub struct Exchange {
    folder: PathBuf,
    inputs: Vec<(String, Tensor)>,
}

impl Exchange {
    pub fn open(folder: &Path) -> Result<Exchange> {
        let bytes = fs::read(folder.join("inputs.safetensors")).context("inputs.safetensors")?;
        let inputs = tensor_file::decode(&bytes, &|_| true)?.map(|(name, it)| Ok((name, it?)));
        Ok(Exchange { folder: folder.into(), inputs: inputs.collect::<Result<_>>()? })
    }

    pub fn inputs(&self) -> Vec<(&str, &Tensor)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
    }

    pub fn input(&self, name: &str) -> Result<&Tensor> {
        let found = self.inputs.iter().find(|(other, _)| other == name);
        Ok(&found.with_context(|| format!("there is no input {name:?}"))?.1)
    }

    pub fn give(&self, outputs: &[(impl AsRef<str>, Tensor)]) -> Result<()> {
        let named = Vec::from_iter(outputs.iter().map(|(name, tensor)| (name.as_ref(), tensor)));
        Ok(fs::write(self.folder.join("outputs.safetensors"), tensor_file::encode(&named, None)?)?)
    }
}
