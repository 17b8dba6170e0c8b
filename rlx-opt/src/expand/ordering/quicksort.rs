//! Sorts unsigned numbers: with vectors where the CPU has AVX-512, and on several threads.

use std::sync::{Mutex, PoisonError};

use rlx_ir::custom::Call;

/// The keys in one thread's part: some tens of microseconds of work.
pub const PART_KEYS: usize = 1 << 13;
/// The parts differ in size, so each thread should get several.
const PARTS_PER_THREAD: usize = 8;

pub trait Sortable: Copy + Ord + Send + Sync {
    fn sort(items: &mut [Self]) {
        items.sort_unstable();
    }

    /// Gives a position, and leaves nothing before it that is greater than anything from it on.
    /// There are more than [`PART_KEYS`] items.
    fn split(items: &mut [Self]) -> usize {
        split_in_half(items)
    }
}

fn split_in_half<T: Ord>(items: &mut [T]) -> usize {
    items.select_nth_unstable(items.len() / 2);
    items.len() / 2
}

impl Sortable for u128 {}

#[cfg(not(target_arch = "x86_64"))]
impl Sortable for u32 {}

#[cfg(not(target_arch = "x86_64"))]
impl Sortable for u64 {}

#[cfg(target_arch = "x86_64")]
impl<T: super::avx512::Lane> Sortable for T {
    fn sort(items: &mut [T]) {
        super::avx512::sort(items).unwrap_or_else(|| items.sort_unstable());
    }

    fn split(items: &mut [T]) -> usize {
        super::avx512::split(items).unwrap_or_else(|| split_in_half(items))
    }
}

/// `finish` is given each part of the items once that is in its place.
pub fn sort_in_parallel<T: Sortable>(
    items: &mut [T],
    call: &Call<'_>,
    finish: impl Fn(&mut [T]) + Sync,
) {
    let mut parts = vec![items];
    for _ in 0..(PARTS_PER_THREAD * call.threads()).ilog2() {
        let next = Mutex::new(Vec::new());
        call.in_parallel(parts, |part| {
            let middle = if part.len() > PART_KEYS { T::split(part) } else { 0 };
            let halves = <[_; 2]>::from(part.split_at_mut(middle));
            let halves = halves.into_iter().filter(|half| !half.is_empty());
            next.lock().unwrap_or_else(PoisonError::into_inner).extend(halves);
        });
        parts = next.into_inner().unwrap_or_else(PoisonError::into_inner);
    }
    parts.sort_unstable_by_key(|part| std::cmp::Reverse(part.len()));
    call.in_parallel(parts, |part| {
        T::sort(part);
        finish(part);
    });
}
