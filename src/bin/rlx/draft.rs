//! A temporary file that takes the place of an output when it is whole, and that Ctrl-C removes.
//!
//! Until there is one, Ctrl-C ends the process as it does any other.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tempfile::TempPath;

/// What shells report for a process that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

pub struct Draft {
    pub file: File,
    /// Dropping what it holds removes the file.
    path: Arc<Mutex<Option<TempPath>>>,
}

impl Draft {
    /// A process makes at most one.
    pub fn new(folder: &Path) -> Result<Draft> {
        let path = Arc::new(Mutex::new(None));
        let watched = path.clone();
        ctrlc::set_handler(move || {
            // The lock is held to the end, so that no file appears after this.
            let mut path = lock(&watched);
            *path = None;
            std::process::exit(INTERRUPTED);
        })?;
        let mut held = lock(&path);
        // Made as any new file is, so that it does not get a temporary file's private permissions.
        let create = |path: &Path| File::create_new(path);
        let (file, temporary) =
            tempfile::Builder::new().prefix(".rlx").make_in(folder, create)?.into_parts();
        *held = Some(temporary);
        drop(held);
        Ok(Draft { file, path })
    }

    pub fn persist(self, destination: &Path) -> Result<()> {
        let mut path = lock(&self.path);
        let temporary = path.take().expect("only an interrupt takes it, which ends the process");
        Ok(temporary.persist(destination).map_err(|failure| failure.error)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        *lock(&self.path) = None;
    }
}

fn lock(path: &Mutex<Option<TempPath>>) -> MutexGuard<'_, Option<TempPath>> {
    path.lock().unwrap_or_else(PoisonError::into_inner)
}
