//! A file that tensors read in place, and the check that it has not been rewritten.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use memmap2::Mmap;
use rustc_hash::FxHashSet;

use crate::{Error, Graph, Op, Result, Tensor};

/// The contents of a file, whose pages take memory only once they are read.
///
/// Deleting the file, or renaming another over it, changes nothing here. Writing to it does, so
/// the contents are read within [`MappedFiles::reading`].
#[derive(Debug)]
pub struct MappedFile {
    pages: Mmap,
    file: File,
    path: PathBuf,
    version: Version,
}

#[derive(Debug, PartialEq, Eq)]
struct Version {
    length: u64,
    modified: SystemTime,
}

impl MappedFile {
    /// Maps the whole of a regular file, and keeps it open.
    pub fn open(path: impl Into<PathBuf>) -> io::Result<MappedFile> {
        let path = path.into();
        let file = File::open(&path)?;
        let version = Version::of(&file)?;
        // SAFETY: this holds while no process writes to the file, which none can promise. `check`
        // refuses a read that would follow a write, and the results of one that met a write. What
        // remains is a bus error if the file shrinks during a read, which the manual states.
        let pages = unsafe { Mmap::map(&file)? };
        Ok(MappedFile { pages, file, path, version })
    }

    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        &self.pages
    }

    /// Fails if the file has been written to since it was opened.
    fn check(&self) -> Result<()> {
        match Version::of(&self.file) {
            Ok(version) if version == self.version => Ok(()),
            _ => Err(Error::FileChanged(self.path.clone())),
        }
    }

    /// Takes the pages of a range out of the process's memory. A later read brings them back.
    pub fn release(&self, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.pages.len(), "a range of the file");
        // SAFETY: the range is in the mapping, which is shared and read-only, so its contents stay
        // those of the file. If the advice fails, the pages merely stay where they are.
        #[cfg(unix)]
        let _ = unsafe {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            self.pages.unchecked_advise_range(advice, range.start, range.len())
        };
    }
}

impl Version {
    fn of(file: &File) -> io::Result<Version> {
        let metadata = file.metadata()?;
        Ok(Version { length: metadata.len(), modified: metadata.modified()? })
    }
}

/// The files that some tensors are mapped from, each once.
#[derive(Debug, Default)]
pub struct MappedFiles(Vec<Arc<MappedFile>>);

impl MappedFiles {
    /// The files of a graph's constants, those of its nested graphs included.
    pub fn of_graph(graph: &Graph) -> MappedFiles {
        let (mut pending, mut constants) = (vec![graph], Vec::new());
        while let Some(graph) = pending.pop() {
            for node in graph.nodes() {
                match &node.op {
                    Op::Constant(tensor) => constants.push(tensor),
                    op => pending.extend(op.graphs().into_iter().map(|nested| &**nested)),
                }
            }
        }
        constants.into_iter().filter_map(Tensor::file).collect()
    }

    /// Calls `read`, which reads the files. It fails if one has changed by its start or its end.
    pub fn reading<T, E: From<Error>>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let check = || self.0.iter().try_for_each(|file| file.check());
        check()?;
        let outcome = read();
        check()?;
        outcome
    }
}

impl<'a> FromIterator<&'a Arc<MappedFile>> for MappedFiles {
    fn from_iter<I: IntoIterator<Item = &'a Arc<MappedFile>>>(files: I) -> MappedFiles {
        let mut seen = FxHashSet::default();
        MappedFiles(
            files.into_iter().filter(|file| seen.insert(Arc::as_ptr(file))).cloned().collect(),
        )
    }
}
