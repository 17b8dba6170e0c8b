//! Keeps the figures of a calibration on disk, one file for each device and host.
//!
//! A file has a line of figures, and a line with the hash of those and of all that they depend on.
//! It appears by a rename, so processes may share the folder with no lock.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlx_kernel::{Costs, CpuTarget, HostCosts, Rate};

/// The figures are in units of the scheduler's estimates, which change from release to release.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A calibration on a machine that was busy does not mislead for ever.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// No file of figures is as long as this.
const LONGEST_FILE: u64 = 1024;

/// The place of one device's figures in a folder.
pub(crate) struct SavedCosts<'a> {
    folder: &'a Path,
    cpu: CpuTarget,
    key: u64,
}

impl<'a> SavedCosts<'a> {
    pub fn new(folder: &'a Path, description: &str, cpu: CpuTarget) -> SavedCosts<'a> {
        SavedCosts { folder, cpu, key: hash((description, cpu.threads, cpu.vector_bytes)) }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{:016x}.rlx-costs", self.key))
    }

    /// The figures, unless they are missing, damaged or stale.
    pub fn read(&self) -> Option<Costs> {
        let metadata = fs::metadata(self.path()).ok().filter(fs::Metadata::is_file)?;
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > LIFETIME) {
            return None;
        }
        let mut text = String::new();
        File::open(self.path()).ok()?.take(LONGEST_FILE).read_to_string(&mut text).ok()?;
        let mut figures = text.split_whitespace().map(|figure| figure.parse().ok());
        let mut next = || figures.next().flatten();
        let costs = Costs {
            launch: Duration::from_nanos(next()?),
            repeated_launch: Duration::from_nanos(next()?),
            wait: Duration::from_nanos(next()?),
            readback: Duration::from_nanos(next()?),
            copy: Duration::from_nanos(next()?),
            upload: Rate(next()?),
            download: Rate(next()?),
            memory: Rate(next()?),
            cycles: Rate(next()?),
            stalls: Rate(next()?),
            instructions: Rate(next()?),
            host: HostCosts { cpu: self.cpu, cycles: Rate(next()?), memory: Rate(next()?) },
        };
        (self.contents(&costs) == text).then_some(costs)
    }

    pub fn write(&self, costs: &Costs) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(self.folder)?;
        file.write_all(self.contents(costs).as_bytes())?;
        file.persist(self.path())?;
        Ok(())
    }

    fn contents(&self, costs: &Costs) -> String {
        let times = [costs.launch, costs.repeated_launch, costs.wait, costs.readback, costs.copy];
        let of_device = [
            costs.upload,
            costs.download,
            costs.memory,
            costs.cycles,
            costs.stalls,
            costs.instructions,
        ];
        let rates = of_device.into_iter().chain([costs.host.cycles, costs.host.memory]);
        let times = times.iter().map(|time| time.as_nanos().to_string());
        let figures = Vec::from_iter(times.chain(rates.map(|rate| rate.0.to_string()))).join(" ");
        format!("{figures}\n{:016x}\n", hash((VERSION, self.key, &figures)))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    const COSTS: Costs = Costs { download: Rate::giga(11), ..Costs::DATA_CENTRE };

    fn written(folder: &Path) -> SavedCosts<'_> {
        let saved = SavedCosts::new(folder, "a GPU, driver 1", COSTS.host.cpu);
        saved.write(&COSTS).unwrap();
        saved
    }

    #[test]
    fn figures_are_found_only_for_the_same_device_and_host() {
        let folder = tempfile::tempdir().unwrap();
        let (saved, cpu) = (written(folder.path()), COSTS.host.cpu);
        assert_eq!(saved.read(), Some(COSTS));
        let other_driver = SavedCosts::new(folder.path(), "a GPU, driver 2", cpu);
        let other_host =
            SavedCosts::new(folder.path(), "a GPU, driver 1", CpuTarget { threads: 1, ..cpu });
        for other in [other_driver, other_host] {
            fs::copy(saved.path(), other.path()).unwrap();
            assert_eq!(other.read(), None);
        }
    }

    #[test]
    fn any_cut_or_changed_byte_makes_them_missing() {
        let folder = tempfile::tempdir().unwrap();
        let saved = written(folder.path());
        let whole = fs::read(saved.path()).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for damaged in [&changed, &whole[..position]] {
                fs::write(saved.path(), damaged).unwrap();
                assert_eq!(saved.read(), None);
            }
        }
    }

    #[test]
    fn old_figures_are_missing() {
        let folder = tempfile::tempdir().unwrap();
        let saved = written(folder.path());
        let file = File::options().write(true).open(saved.path()).unwrap();
        file.set_modified(SystemTime::now() - 2 * LIFETIME).unwrap();
        assert_eq!(saved.read(), None);
    }
}
