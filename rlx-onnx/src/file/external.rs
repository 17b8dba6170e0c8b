//! Reads the tensors that a model keeps in files beside it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use rlx_ir::TensorType;

use super::proto::StringEntry;
use crate::error::{ensure, invalid};
use crate::{Error, Result};

/// The folder of a model: the only place from which its external data is read.
pub struct Folder {
    /// Where the model was named to be.
    named: PathBuf,
    /// Where it really is, if it is a link. Download caches link a model and its data alike.
    linked: PathBuf,
}

impl Folder {
    /// The folder of the model at this path.
    pub fn of(model: &Path) -> io::Result<Folder> {
        let mut named = std::path::absolute(model)?;
        let mut linked = model.canonicalize()?;
        named.pop();
        linked.pop();
        Ok(Folder { named: named.canonicalize()?, linked })
    }

    /// The bytes of a tensor of type `ty`, at the location and offset that `entries` give.
    pub fn read(&self, entries: &[StringEntry], ty: &TensorType) -> Result<Vec<u8>> {
        let location = entry(entries, "location")
            .ok_or_else(|| invalid!("expected a location for its external data, found none"))?;
        let offset = number(entries, "offset")?.unwrap_or(0);
        let length = ty.bytes() as u64;
        let stated = number(entries, "length")?.unwrap_or(length);
        ensure!(stated == length, "{ty} has {length} bytes, found an external length of {stated}");

        let path = self.resolve(location)?;
        let unreadable = |cause| Error::Read { path: path.clone(), cause };
        let metadata = fs::metadata(&path).map_err(unreadable)?;
        ensure!(metadata.is_file(), "expected external data {location:?} to be a regular file");
        let size = metadata.len();
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= size),
            "expected {length} bytes at offset {offset} of {location:?}, found {size} in all"
        );
        read_range(&path, offset, length).map_err(unreadable)
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let outside =
            || invalid!("expected external data under the model's folder, found {location:?}");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let path = self.named.join(location);
        let real = path.canonicalize().map_err(|cause| Error::Read { path, cause })?;
        let is_inside = real.starts_with(&self.named) || real.starts_with(&self.linked);
        if is_inside { Ok(real) } else { Err(outside()) }
    }
}

fn read_range(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn entry<'a>(entries: &'a [StringEntry], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn number(entries: &[StringEntry], key: &str) -> Result<Option<u64>> {
    let parse = |text: &str| {
        text.parse()
            .map_err(|_| invalid!("expected a number as the external {key}, found {text:?}"))
    };
    entry(entries, key).map(parse).transpose()
}
