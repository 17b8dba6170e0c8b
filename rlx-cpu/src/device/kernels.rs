//! Compiles the kernels of a plan in parallel, each only once, and remembers the latest.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use rlx_kernel::ir::Kernel;
use rlx_runtime::{Launch, Result};
use rustc_hash::FxHashMap;

use super::failure;
use crate::threads::Team;
use crate::{Compiled, Emitter};

/// Several large models' worth. Each kernel holds a mapping, of which Linux allows 65,530.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

type Recent = LruCache<Arc<Kernel>, Arc<Compiled>>;

pub(super) struct KernelCache {
    emitter: Emitter,
    recent: Mutex<Recent>,
}

impl KernelCache {
    pub fn new(emitter: Emitter) -> KernelCache {
        KernelCache { emitter, recent: Mutex::new(LruCache::new(CAPACITY)) }
    }

    /// The code for each launch.
    pub fn compile(&self, launches: &[&Launch], team: &Team) -> Result<Vec<Arc<Compiled>>> {
        let mut code: FxHashMap<&Kernel, Option<Arc<Compiled>>> = FxHashMap::default();
        let mut missing = Vec::new();
        for &launch in launches {
            code.entry(&launch.kernel).or_insert_with(|| {
                let cached = self.recent().get(&launch.kernel).cloned();
                missing.extend(cached.is_none().then_some(launch));
                cached
            });
        }
        tracing::debug!(distinct = code.len(), missing = missing.len(), "compiling kernels");

        // The largest go first, so that none of them is left for one thread at the end.
        missing.sort_by_key(|launch| std::cmp::Reverse(launch.kernel.types.len()));
        let results = team.map(&missing, |launch| self.emitter.compile(&launch.kernel));
        for (launch, result) in missing.into_iter().zip(results) {
            let compiled = result.map_err(|error| failure(format!("{}: {error}", launch.label)))?;
            let compiled = Arc::new(compiled);
            self.recent().put(launch.kernel.clone(), compiled.clone());
            code.insert(&launch.kernel, Some(compiled));
        }
        let code_of = |launch: &&Launch| code[&*launch.kernel].clone().expect("it is compiled");
        Ok(launches.iter().map(code_of).collect())
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
