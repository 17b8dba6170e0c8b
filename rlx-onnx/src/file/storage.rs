//! Where a model's tensors are read from: large ones stay in their files, and are mapped.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use prost::bytes::Bytes;
use rlx_ir::{MAX_FILE_BYTES, MappedFile, MappedFiles, Tensor, TensorType};

use super::Folder;
use crate::Result;

/// A smaller tensor is copied. It would share most of its pages with its neighbours.
pub const MAPPED_TENSOR_BYTES: usize = 64 << 10;

/// A smaller file is read, so that a small model is not tied to it.
pub const MAPPED_FILE_BYTES: u64 = 4 << 20;

/// The files of one model. The default is that of a model in memory, which has none.
#[derive(Default)]
pub struct Storage {
    /// The model's own file, if it is mapped.
    own: Option<Arc<MappedFile>>,
    pub folder: Option<Folder>,
}

/// The bytes of a model's file. They take memory only if the file was too small to be mapped.
pub struct Source {
    bytes: Bytes,
    mapped: MappedFiles,
}

impl Source {
    pub fn copy(&self) -> Result<Vec<u8>> {
        self.mapped.reading(|| Ok(self.bytes.to_vec()))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({} bytes)", self.bytes.len())
    }
}

struct Contents(Arc<MappedFile>);

impl AsRef<[u8]> for Contents {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Storage {
    /// The storage of the model at this path, and the bytes of its file.
    pub fn open(path: &Path) -> io::Result<(Storage, Bytes)> {
        let is_mapped = (MAPPED_FILE_BYTES..=MAX_FILE_BYTES).contains(&fs::metadata(path)?.len());
        let own = is_mapped.then(|| MappedFile::open(path).map(Arc::new)).transpose()?;
        let bytes = match &own {
            Some(file) => Bytes::from_owner(Contents(file.clone())),
            None => rlx_ir::read_model_file(path)?.into(),
        };
        Ok((Storage { own, folder: Some(Folder::of(path)?) }, bytes))
    }

    /// Calls `read`, which decodes the model's file, and then frees the pages that it touched.
    pub fn reading<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = self.own.iter().collect::<MappedFiles>().reading(read);
        self.own.iter().for_each(|file| file.release(0..file.bytes().len()));
        outcome
    }

    /// The source of a model that has been read from `bytes`, unless it took external data too.
    pub fn source(&self, bytes: Bytes) -> Option<Source> {
        let is_whole = self.folder.as_ref().is_none_or(Folder::is_unread);
        is_whole.then(|| Source { bytes, mapped: self.own.iter().collect() })
    }

    /// The tensor whose elements are `raw`, a field of the model's file.
    pub fn embedded(&self, ty: TensorType, raw: &[u8]) -> Result<Tensor> {
        let is_large = raw.len() >= MAPPED_TENSOR_BYTES && raw.len() == ty.bytes();
        let holds = |file: &&Arc<MappedFile>| file.bytes().as_ptr_range().contains(&raw.as_ptr());
        Ok(match self.own.as_ref().filter(holds).filter(|_| is_large) {
            Some(file) => {
                Tensor::mapped(ty, file, raw.as_ptr().addr() - file.bytes().as_ptr().addr())?
            }
            None => Tensor::from_bytes(ty, raw)?,
        })
    }
}
