//! Keeps compiled modules on disk, one file for each.
//!
//! A file is named by the hash of all that its module depends on, and starts with a checksum of
//! that hash and the module. It appears by a rename, so processes may share the folder with no lock.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::digest::Output;
use sha2::{Digest, Sha256};

/// The place of one module in a cache.
pub(crate) struct Entry<'a> {
    folder: &'a Path,
    key: Output<Sha256>,
}

impl<'a> Entry<'a> {
    pub fn new(folder: &'a Path, dependencies: &[&str]) -> Entry<'a> {
        let hash = |hasher: Sha256, text: &&str| {
            hasher.chain_update((text.len() as u64).to_le_bytes()).chain_update(text)
        };
        Entry { folder, key: dependencies.iter().fold(Sha256::new(), hash).finalize() }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{:x}", self.key))
    }

    fn checksum(&self, image: &[u8]) -> Output<Sha256> {
        Sha256::new().chain_update(self.key).chain_update(image).finalize()
    }

    /// The module, unless it is missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let contents = fs::read(self.path()).ok()?;
        let (checksum, image) = contents.split_at_checked(Sha256::output_size())?;
        (*checksum == self.checksum(image)[..]).then(|| image.to_vec())
    }

    pub fn write(&self, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(self.folder)?;
        file.write_all(&self.checksum(image))?;
        file.write_all(image)?;
        file.persist(self.path())?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_only_by_the_same_dependencies() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |dependencies: &[&str]| Entry::new(folder.path(), dependencies);
        entry(&["ab", "c"]).write(b"image").unwrap();
        assert_eq!(entry(&["ab", "c"]).read().unwrap(), b"image");
        assert_eq!(entry(&["a", "bc"]).read(), None);
        fs::copy(entry(&["ab", "c"]).path(), entry(&["other"]).path()).unwrap();
        assert_eq!(entry(&["other"]).read(), None);
    }

    #[test]
    fn any_cut_or_changed_byte_makes_an_entry_missing() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry::new(folder.path(), &["source"]);
        entry.write(b"image").unwrap();
        let whole = fs::read(entry.path()).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for damaged in [&changed, &whole[..position]] {
                fs::write(entry.path(), damaged).unwrap();
                assert_eq!(entry.read(), None);
            }
        }
    }

    #[test]
    fn a_reader_never_sees_a_write_in_progress() {
        let folder = tempfile::tempdir().unwrap();
        let (entry, image) = (Entry::new(folder.path(), &["source"]), vec![7; 10_000]);
        entry.write(&image).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..100).for_each(|_| entry.write(&image).unwrap()));
            (0..100).for_each(|_| assert_eq!(entry.read().as_ref(), Some(&image)));
        });
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
