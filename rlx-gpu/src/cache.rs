//! Keeps compiled modules on disk, one file for each.
//!
//! A file is named by the hash of all that its module depends on, and starts with a checksum of
//! that hash and the module. It appears by a rename, so processes may share the folder with no lock.
//! Its time of modification is that of its last use.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::digest::Output;
use sha2::{Digest, Sha256};

/// The most that a cache keeps. A module takes tens or hundreds of KiB.
pub(crate) const CAPACITY_BYTES: u64 = 256 << 20;

/// Tells entries from whatever else the user keeps in the folder.
const EXTENSION: &str = "rlx-kernels";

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
        self.folder.join(format!("{:x}.{EXTENSION}", self.key))
    }

    fn checksum(&self, image: &[u8]) -> Output<Sha256> {
        Sha256::new().chain_update(self.key).chain_update(image).finalize()
    }

    /// The module, unless it is missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let contents = fs::read(self.path()).ok()?;
        let (checksum, image) = contents.split_at_checked(Sha256::output_size())?;
        if *checksum != self.checksum(image)[..] {
            return None;
        }
        // A cache that is read-only is never trimmed either.
        _ = self.mark_used(SystemTime::now());
        Some(image.to_vec())
    }

    fn mark_used(&self, time: SystemTime) -> io::Result<()> {
        fs::File::options().write(true).open(self.path())?.set_modified(time)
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

/// Removes the entries that were used longest ago, until the rest fit. Other files are left alone.
pub(crate) fn trim(folder: &Path, capacity_bytes: u64) -> io::Result<()> {
    // Another process may remove any entry at any time.
    let describe = |file: fs::DirEntry| {
        let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, metadata.len(), file.path()))
    };
    let entries = fs::read_dir(folder)?.flatten().filter(is_entry).filter_map(describe);
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    let mut total_bytes = 0u64;
    for (_, bytes, path) in entries.into_iter().rev() {
        total_bytes = total_bytes.saturating_add(bytes);
        if total_bytes > capacity_bytes
            && let Err(cause) = fs::remove_file(path)
            && cause.kind() != io::ErrorKind::NotFound
        {
            return Err(cause);
        }
    }
    Ok(())
}

fn is_entry(file: &fs::DirEntry) -> bool {
    Path::new(&file.file_name()).extension().is_some_and(|extension| extension == EXTENSION)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn trimming_keeps_the_entries_that_were_used_last_and_all_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let other = folder.path().join("0".repeat(64));
        fs::write(&other, [0; 1000]).unwrap();
        let entries = ["a", "b", "c", "d"].map(|source| Entry::new(folder.path(), &[source]));
        for (day, entry) in (1..).zip(&entries) {
            entry.write(&[7; 68]).unwrap();
            entry.mark_used(SystemTime::UNIX_EPOCH + Duration::from_hours(24 * day)).unwrap();
        }
        entries[0].read().unwrap();
        let kept_within = |capacity_bytes| {
            trim(folder.path(), capacity_bytes).unwrap();
            entries.each_ref().map(|entry| entry.path().exists())
        };
        assert_eq!(kept_within(400), [true; 4]);
        assert_eq!(kept_within(299), [true, false, false, true]);
        assert_eq!(kept_within(0), [false; 4]);
        assert!(other.exists());
    }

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
