//! The memory, locks and waits that the protocol runs on.
#![allow(unsafe_code)]

pub(super) use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use crate::Handle;

/// A view of host memory that a device reads and writes meanwhile.
#[derive(Clone)]
pub(crate) struct Memory {
    start: Handle,
    words: usize,
}

impl Memory {
    /// # Safety
    ///
    /// So many aligned words lie there for as long as any copy of the view is used. Its users keep to
    /// the protocol, by which plain bytes belong to one side at a time, and are never words too.
    pub(super) unsafe fn new(start: Handle, words: usize) -> Memory {
        Memory { start, words }
    }

    pub(super) fn load(&self, word: usize, order: Ordering) -> u64 {
        // SAFETY: it is in range, and both sides access it only atomically.
        unsafe { AtomicU64::from_ptr(self.at(word, 0, 8).cast()) }.load(order)
    }

    pub(super) fn store(&self, word: usize, value: u64, order: Ordering) {
        // SAFETY: as for a load.
        unsafe { AtomicU64::from_ptr(self.at(word, 0, 8).cast()) }.store(value, order);
    }

    /// Writes plain bytes, at an offset from a word.
    pub(super) fn write(&self, word: usize, offset: usize, bytes: &[u8]) {
        let to = self.at(word, offset, bytes.len());
        // SAFETY: they are in range, and the host's until they are published.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub(super) fn read(&self, word: usize, offset: usize, into: &mut [u8]) {
        let from = self.at(word, offset, into.len());
        // SAFETY: they are in range, and the host's since their ticket was acquired.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    }

    fn at(&self, word: usize, offset: usize, bytes: usize) -> *mut u8 {
        let room = self.words.checked_sub(word).and_then(|words| (words * 8).checked_sub(offset));
        assert!(room.is_some_and(|room| bytes <= room), "the layout covers every message");
        self.start.as_ptr::<u8>().wrapping_add(word * 8 + offset)
    }
}

/// A panic cannot leave what the protocol's locks guard half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Whether it came to hold in time.
pub(super) fn wait_until(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    crate::stream::poll(limit, || Ok(holds())) == Ok(true)
}
