//! What the protocol runs on, over loom's atomics and locks.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
pub use loom::sync::{Mutex, MutexGuard};

/// A mistake that is made on purpose in the host's code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mutation {
    /// Its stores to the ring do not release.
    RelaxedStores,
    /// Its loads from the ring do not acquire.
    RelaxedLoads,
    /// It does not wait for a kernel to leave.
    Impatience,
}

thread_local! {
    /// Loom runs all the threads of a model on the one that checks it.
    pub static MUTATION: Cell<Option<Mutation>> = const { Cell::new(None) };
}

#[derive(Clone)]
pub struct Memory(Arc<Contents>);

struct Contents {
    words: Vec<AtomicU64>,
    /// By the word at which they start. Loom sees each access through the cell of that word's line.
    plain: std::sync::Mutex<HashMap<usize, Vec<u8>>>,
    cells: Vec<UnsafeCell<()>>,
}

// SAFETY: the cells hold nothing, and finding races on them is their purpose.
#[allow(unsafe_code)]
unsafe impl Sync for Contents {}

impl Memory {
    pub fn new(words: usize) -> Memory {
        Memory(Arc::new(Contents {
            words: (0..words).map(|_| AtomicU64::new(u64::MAX)).collect(),
            plain: std::sync::Mutex::default(),
            cells: (0..words / 16).map(|_| UnsafeCell::new(())).collect(),
        }))
    }

    /// For the device, whose accesses are never mutated.
    pub fn word(&self, word: usize) -> &AtomicU64 {
        &self.0.words[word]
    }

    pub fn load(&self, word: usize, order: Ordering) -> u64 {
        self.word(word).load(weakened(word, order, Mutation::RelaxedLoads))
    }

    pub fn store(&self, word: usize, value: u64, order: Ordering) {
        self.word(word).store(value, weakened(word, order, Mutation::RelaxedStores));
    }

    pub fn write(&self, word: usize, offset: usize, bytes: &[u8]) {
        self.0.cells[word / 16].with_mut(|_| ());
        let mut plain = self.0.plain.lock().unwrap();
        plain.entry(word).or_default().splice(offset.., bytes.iter().copied());
    }

    pub fn read(&self, word: usize, offset: usize, into: &mut [u8]) {
        self.0.cells[word / 16].with(|_| ());
        into.copy_from_slice(&self.0.plain.lock().unwrap()[&word][offset..][..into.len()]);
    }
}

fn weakened(word: usize, order: Ordering, by: Mutation) -> Ordering {
    let is_of_ring = word >= crate::protocol::header::WORDS;
    if is_of_ring && MUTATION.get() == Some(by) { Relaxed } else { order }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    mutex.try_lock().ok()
}

/// It has no deadline: loom reports a wait that never ends.
pub fn wait_until(_: Duration, mut holds: impl FnMut() -> bool) -> bool {
    while MUTATION.get() != Some(Mutation::Impatience) && !holds() {
        loom::thread::yield_now();
    }
    true
}
