//! Keeps what was measured on a device on disk: its calibration, and the times of its trials.
//!
//! A file has a line of figures, and a line with the hash of those and of all that they depend on.
//! It appears by a rename, so processes may share the folder with no lock.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlx_kernel::{Costs, CpuTarget};

use super::figures::{self, nanoseconds};

/// The figures are in units of the scheduler's estimates, which change from release to release.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A measurement on a machine that was busy does not mislead for ever.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// No file of figures is as long as this.
const LONGEST_FILE: u64 = 1024;
/// The files that hold a device's trials. Each trial has its place in one, and replaces what was there.
const TRIAL_FILES: u64 = 1024;

/// The place of one device's measurements in a folder.
pub(super) struct Saved<'a> {
    folder: &'a Path,
    cpu: CpuTarget,
    key: u64,
}

impl<'a> Saved<'a> {
    pub fn new(folder: &'a Path, description: &str, cpu: CpuTarget) -> Saved<'a> {
        Saved { folder, cpu, key: hash((description, cpu.threads, cpu.vector_bytes)) }
    }

    pub fn costs(&self) -> Option<Costs> {
        figures::costs(&self.of_costs().read()?, self.cpu)
    }

    pub fn keep_costs(&self, costs: &Costs) {
        self.of_costs().keep(figures::of(costs));
    }

    /// The times of the trial with this key.
    pub fn trial(&self, key: u64) -> Option<Vec<Duration>> {
        Some(self.of_trial(key).read()?.into_iter().map(Duration::from_nanos).collect())
    }

    pub fn keep_trial(&self, key: u64, times: &[Duration]) {
        self.of_trial(key).keep(times.iter().map(nanoseconds));
    }

    fn of_costs(&self) -> Entry<'_> {
        Entry { folder: self.folder, name: format!("{:016x}.rlx-costs", self.key), key: self.key }
    }

    fn of_trial(&self, key: u64) -> Entry<'_> {
        let name = format!("{:016x}-{}.rlx-trial", self.key, key % TRIAL_FILES);
        Entry { folder: self.folder, name, key: hash((self.key, key)) }
    }
}

/// One file.
struct Entry<'a> {
    folder: &'a Path,
    name: String,
    /// Stands for all that its figures depend on.
    key: u64,
}

impl Entry<'_> {
    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    /// The figures, unless they are missing, damaged or stale.
    fn read(&self) -> Option<Vec<u64>> {
        let metadata = fs::metadata(self.path()).ok().filter(fs::Metadata::is_file)?;
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > LIFETIME) {
            return None;
        }
        let mut text = String::new();
        File::open(self.path()).ok()?.take(LONGEST_FILE).read_to_string(&mut text).ok()?;
        let figures = text.lines().next()?.split(' ').map(|figure| figure.parse().ok());
        let figures: Vec<u64> = figures.collect::<Option<_>>()?;
        (self.contents(figures.iter().copied()) == text).then_some(figures)
    }

    /// Figures that cannot be saved are measured again.
    fn keep(&self, figures: impl Iterator<Item = u64>) {
        if let Err(cause) = self.write(&self.contents(figures)) {
            tracing::debug!("{} was not saved: {cause}", self.name);
        }
    }

    fn write(&self, contents: &str) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(self.folder)?;
        file.write_all(contents.as_bytes())?;
        file.persist(self.path())?;
        Ok(())
    }

    fn contents(&self, figures: impl Iterator<Item = u64>) -> String {
        let figures = Vec::from_iter(figures.map(|figure| figure.to_string())).join(" ");
        format!("{figures}\n{:016x}\n", hash((VERSION, self.key, &figures)))
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use rlx_kernel::Rate;

    use super::*;

    const COSTS: Costs = Costs { download: Rate::giga(11), ..Costs::DATA_CENTRE };

    fn written(folder: &Path) -> Saved<'_> {
        let saved = Saved::new(folder, "a GPU, driver 1", COSTS.host.cpu);
        saved.keep_costs(&COSTS);
        saved
    }

    #[test]
    fn figures_are_found_only_for_the_same_device_and_host() {
        let folder = tempfile::tempdir().unwrap();
        let (saved, cpu) = (written(folder.path()), COSTS.host.cpu);
        assert_eq!(saved.costs(), Some(COSTS));
        let other_driver = Saved::new(folder.path(), "a GPU, driver 2", cpu);
        let other_host =
            Saved::new(folder.path(), "a GPU, driver 1", CpuTarget { threads: 1, ..cpu });
        for other in [other_driver, other_host] {
            fs::copy(saved.of_costs().path(), other.of_costs().path()).unwrap();
            assert_eq!(other.costs(), None);
        }
    }

    #[test]
    fn any_cut_or_changed_byte_makes_them_missing() {
        let folder = tempfile::tempdir().unwrap();
        let saved = written(folder.path());
        let whole = fs::read(saved.of_costs().path()).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for damaged in [&changed, &whole[..position]] {
                fs::write(saved.of_costs().path(), damaged).unwrap();
                assert_eq!(saved.costs(), None);
            }
        }
    }

    #[test]
    fn a_trial_replaces_the_one_that_shares_its_file_and_is_not_taken_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let (saved, times) = (written(folder.path()), [3, 5].map(Duration::from_micros));
        saved.keep_trial(7, &times);
        assert_eq!((saved.trial(7), saved.trial(7 + TRIAL_FILES)), (Some(times.into()), None));
        saved.keep_trial(7 + TRIAL_FILES, &times);
        assert_eq!((saved.trial(7), fs::read_dir(folder.path()).unwrap().count()), (None, 2));
    }

    #[test]
    fn old_figures_are_missing() {
        let folder = tempfile::tempdir().unwrap();
        let saved = written(folder.path());
        let file = File::options().write(true).open(saved.of_costs().path()).unwrap();
        file.set_modified(SystemTime::now() - 2 * LIFETIME).unwrap();
        assert_eq!(saved.costs(), None);
    }
}
