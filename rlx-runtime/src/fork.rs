//! Tells a process from those that it was forked from, whose threads it does not have.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that stays the same in a process, and is larger in the child of a fork.
#[inline]
pub fn generation() -> usize {
    #[cfg(unix)]
    count_forks();
    FORKS.load(Relaxed)
}

#[cfg(unix)]
#[allow(unsafe_code)]
#[inline]
fn count_forks() {
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only adds to an atomic, which the child of a threaded process may do.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// A value that each process makes for itself.
///
/// The child of a fork neither uses nor drops its parent's, which may hold the locks of threads that
/// are gone.
pub struct PerProcess<T> {
    generation: usize,
    /// There is none only while it is dropped.
    value: Option<T>,
    child: std::sync::OnceLock<Box<PerProcess<T>>>,
}

impl<T> PerProcess<T> {
    /// With the value of this process.
    pub fn new(value: T) -> PerProcess<T> {
        PerProcess { generation: generation(), value: Some(value), child: Default::default() }
    }

    /// The value of this process, if it has one yet.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        let latest = self.latest();
        latest.value.as_ref().filter(|_| latest.generation == generation())
    }

    /// The value of this process, which `make` gives if there is none. Threads may each make one, and
    /// all get the same.
    #[inline]
    pub fn get_or(&self, make: impl FnOnce() -> T) -> &T {
        let mut own = self.latest();
        if own.generation != generation() {
            let made = Box::new(PerProcess::new(make()));
            own = own.child.get_or_init(|| made);
        }
        own.value.as_ref().expect("it is not being dropped")
    }

    #[inline]
    fn latest(&self) -> &PerProcess<T> {
        std::iter::successors(Some(self), |link| link.child.get().map(|child| &**child))
            .last()
            .unwrap_or(self)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.generation != generation() {
            std::mem::forget(self.value.take());
        }
    }
}
