//! A device's memory as one bounded pool, which makes room by evicting what can be rebuilt.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::{Backend, Gpu, Region, Statistics};
use crate::{Error, Result, lock};

/// The owner of device memory that it can give up while it is idle, and rebuild later.
pub trait Evictable: Send + Sync {
    /// When that which it would give up was last used, by [`Memory::tick`](crate::Memory::tick).
    fn last_used(&self) -> Option<u64>;

    /// Gives it up, unless it has come into use meanwhile. Says whether it did.
    fn evict(&self) -> bool;
}

#[derive(Default)]
pub(super) struct Pool {
    statistics: Mutex<Statistics>,
    owners: Mutex<Vec<Weak<dyn Evictable>>>,
    clock: AtomicU64,
}

impl Pool {
    pub fn statistics(&self) -> MutexGuard<'_, Statistics> {
        lock(&self.statistics)
    }

    pub fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed)
    }

    pub fn watch(&self, owner: Weak<dyn Evictable>) {
        let mut owners = lock(&self.owners);
        // Sweeping only when the list is about to grow keeps the cost constant for each entry.
        if owners.len() == owners.capacity() {
            owners.retain(|owner| owner.strong_count() > 0);
        }
        owners.push(owner);
    }

    /// Tries again after each eviction, for as long as memory is what `attempt` lacks.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(Error::OutOfMemory { .. }) if self.evict_oldest() => {}
                outcome => return outcome,
            }
        }
    }

    /// Whether there was anything to evict. No lock is held while memory is freed.
    fn evict_oldest(&self) -> bool {
        let owners: Vec<_> = lock(&self.owners).iter().filter_map(Weak::upgrade).collect();
        let idle = owners.iter().filter_map(|owner| Some((owner.last_used()?, owner)));
        let Some((_, oldest)) = idle.min_by_key(|&(tick, _)| tick) else { return false };
        let evicted = usize::from(oldest.evict());
        self.statistics().evictions += evicted;
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Segment,
    Array,
}

/// A buffer, and its part of the pool.
pub(super) struct Allocation<B: Backend> {
    pub buffer: B::Buffer,
    reservation: Reservation<B>,
    purpose: Purpose,
}

struct Reservation<B: Backend> {
    gpu: Arc<Gpu<B>>,
    bytes: usize,
}

impl<B: Backend> Gpu<B> {
    /// Refuses a size that no eviction could make room for.
    pub(super) fn check_fits(&self, bytes: usize) -> Result<()> {
        match bytes <= self.limits.resident_bytes {
            true => Ok(()),
            false => Err(Error::OutOfMemory { device: self.name(), bytes }),
        }
    }
}

impl<B: Backend> Allocation<B> {
    pub fn new(gpu: &Arc<Gpu<B>>, bytes: usize, purpose: Purpose) -> Result<Allocation<B>> {
        gpu.check_fits(bytes)?;
        let attempt = || Ok((Reservation::new(gpu, bytes)?, gpu.backend.allocate(bytes)?));
        let (reservation, buffer) = gpu.pool.with_room(|| gpu.checked(attempt))?;
        let mut statistics = gpu.pool.statistics();
        statistics.allocations += 1;
        statistics.live_allocations += 1;
        statistics.segments += usize::from(purpose == Purpose::Segment);
        statistics.peak_resident_bytes =
            statistics.peak_resident_bytes.max(statistics.resident_bytes);
        Ok(Allocation { buffer, reservation, purpose })
    }

    pub fn region(&self, offset: usize, bytes: usize) -> Region<'_, B::Buffer> {
        Region { buffer: &self.buffer, offset, bytes }
    }

    pub fn whole(&self) -> Region<'_, B::Buffer> {
        self.region(0, self.reservation.bytes)
    }
}

impl<B: Backend> Drop for Allocation<B> {
    fn drop(&mut self) {
        let mut statistics = self.reservation.gpu.pool.statistics();
        statistics.live_allocations -= 1;
        statistics.segments -= usize::from(self.purpose == Purpose::Segment);
    }
}

impl<B: Backend> Reservation<B> {
    fn new(gpu: &Arc<Gpu<B>>, bytes: usize) -> Result<Reservation<B>> {
        let mut statistics = gpu.pool.statistics();
        if bytes > gpu.limits.resident_bytes - statistics.resident_bytes {
            return Err(Error::OutOfMemory { device: gpu.name(), bytes });
        }
        statistics.resident_bytes += bytes;
        Ok(Reservation { gpu: gpu.clone(), bytes })
    }
}

impl<B: Backend> Drop for Reservation<B> {
    fn drop(&mut self) {
        self.gpu.pool.statistics().resident_bytes -= self.bytes;
    }
}
