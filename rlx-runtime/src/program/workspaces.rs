//! Hands a program's workspaces to its runs, and keeps them in between for as long as there is room.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::gpu::Evictable;
use crate::staging::Workspace;
use crate::{Cancel, Executable, Memory, Plan, Result, lock};

/// How often a run that waits for its turn looks at its token.
const PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct Workspaces {
    plan: Arc<Plan>,
    idle: Arc<Idle>,
    executable: Box<dyn Executable>,
    memory: Option<Arc<dyn Memory>>,
    is_taken: Mutex<bool>,
    given_up: Condvar,
}

/// Each with the time when it was last used, the oldest first.
#[derive(Default)]
struct Idle(Mutex<Vec<(u64, Workspace)>>);

/// The right to run on a GPU, where a second arena would only take up room.
pub(super) struct Turn<'a>(&'a Workspaces);

impl Workspaces {
    /// Makes the first one.
    pub fn new(
        plan: Arc<Plan>,
        executable: Box<dyn Executable>,
        memory: Option<Arc<dyn Memory>>,
    ) -> Result<Workspaces> {
        let idle = Arc::new(Idle::default());
        if let Some(memory) = &memory {
            memory.watch(Arc::<Idle>::downgrade(&idle));
        }
        let (is_taken, given_up) = Default::default();
        let workspaces = Workspaces { plan, idle, executable, memory, is_taken, given_up };
        workspaces.keep(workspaces.take()?);
        Ok(workspaces)
    }

    pub fn wait_for_turn(&self, cancel: &Cancel) -> Result<Option<Turn<'_>>> {
        cancel.check()?;
        if self.memory.is_none() {
            return Ok(None);
        }
        let mut is_taken = lock(&self.is_taken);
        while *is_taken {
            cancel.check()?;
            let woken = self.given_up.wait_timeout(is_taken, PATIENCE);
            is_taken = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        *is_taken = true;
        Ok(Some(Turn(self)))
    }

    /// An idle one, or else a new one. After an error the caller drops it.
    pub fn take(&self) -> Result<Workspace> {
        let idle = lock(&self.idle.0).pop();
        match idle {
            Some((_, workspace)) => Ok(workspace),
            None => Ok(Workspace::new(self.plan.clone(), self.executable.allocate()?)),
        }
    }

    /// Takes back one whose work has finished.
    pub fn keep(&self, workspace: Workspace) {
        let now = self.memory.as_ref().map_or(0, |memory| memory.tick());
        lock(&self.idle.0).push((now, workspace));
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.is_taken) = false;
        self.0.given_up.notify_one();
    }
}

impl Evictable for Idle {
    fn last_used(&self) -> Option<u64> {
        lock(&self.0).first().map(|&(tick, _)| tick)
    }

    fn evict(&self) -> bool {
        // It is freed under the lock, so that a run which finds none also finds the room.
        let mut idle = lock(&self.0);
        (!idle.is_empty()).then(|| drop(idle.remove(0))).is_some()
    }
}
