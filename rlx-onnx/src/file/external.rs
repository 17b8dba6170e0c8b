//! Reads the tensors that a model keeps in files beside it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rlx_ir::{DType, MappedFile, Tensor, TensorType};

use super::proto::StringEntry;
use super::storage::{MAPPED_FILE_BYTES, MAPPED_TENSOR_BYTES};
use crate::error::{ensure, invalid};
use crate::{Error, Result};

/// How many times over a file may be read. Without a bound, a small model could fill the memory
/// with overlapping ranges.
const MAX_READS: u64 = 2;

/// The most files that one model maps. Each stays open, and a process may have as few as 256 open.
const MAX_MAPPED_FILES: usize = 128;

/// The folder of a model: the only place from which its external data is read.
pub struct Folder {
    /// Where the model was named to be. A location is relative to this.
    named: PathBuf,
    /// Where it really is, if it is a link. A Hugging Face cache links a model and its data alike
    /// into one flat folder, so a link may also lead to a file directly in here.
    linked: PathBuf,
    files: RefCell<HashMap<PathBuf, DataFile>>,
    mapped_files: Cell<usize>,
}

/// What has been read from one file.
#[derive(Default)]
struct DataFile {
    /// By offset and type. Tied weights share their memory.
    tensors: HashMap<(u64, TensorType), Tensor>,
    bytes_read: u64,
    mapped: Option<Arc<MappedFile>>,
}

impl Folder {
    /// The folder of the model at this path.
    pub fn of(model: &Path) -> io::Result<Folder> {
        let mut named = std::path::absolute(model)?;
        let mut linked = model.canonicalize()?;
        named.pop();
        linked.pop();
        let (files, mapped_files) = Default::default();
        Ok(Folder { named: named.canonicalize()?, linked, files, mapped_files })
    }

    /// Whether no tensor has been read from it.
    pub fn is_unread(&self) -> bool {
        self.files.borrow().is_empty()
    }

    /// The tensor of type `ty` at the location and offset that `entries` give.
    pub fn read(&self, entries: &[StringEntry], ty: TensorType) -> Result<Tensor> {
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

        let mut files = self.files.borrow_mut();
        let (file, key) = (files.entry(path.clone()).or_default(), (offset, ty.clone()));
        if let Some(tied) = file.tensors.get(&key) {
            return Ok(tied.clone());
        }
        file.bytes_read += length;
        ensure!(
            file.bytes_read / MAX_READS <= size,
            "tensors overlap in {location:?}: they take over {MAX_READS} times its {size} bytes"
        );
        let is_large = ty.bytes() >= MAPPED_TENSOR_BYTES && size >= MAPPED_FILE_BYTES;
        if is_large && file.mapped.is_none() && self.mapped_files.get() < MAX_MAPPED_FILES {
            file.mapped = Some(Arc::new(MappedFile::open(&path).map_err(unreadable)?));
            self.mapped_files.update(|count| count + 1);
        }
        let tensor = match file.mapped.as_ref().filter(|_| is_large) {
            Some(mapped) => Tensor::mapped(ty, mapped, offset as usize)?,
            None => {
                let mut tensor = Tensor::zeros(ty.clone())?;
                read_at(&path, offset, tensor.bytes_mut()).map_err(unreadable)?;
                if ty.dtype == DType::Bool {
                    Tensor::from_bytes(ty, tensor.bytes())?
                } else {
                    tensor
                }
            }
        };
        file.tensors.insert(key, tensor.clone());
        Ok(tensor)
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
        let is_inside = real.starts_with(&self.named) || real.parent() == Some(&self.linked);
        if is_inside { Ok(real) } else { Err(outside()) }
    }
}

fn read_at(path: &Path, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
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
