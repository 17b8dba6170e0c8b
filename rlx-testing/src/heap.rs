//! Counts what a test takes from the heap.
//!
//! The test's program makes [`Counting`] its `#[global_allocator]`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

static BYTES: AtomicIsize = AtomicIsize::new(0);

/// The system's allocator, with counts.
#[derive(Debug)]
pub struct Counting;

// SAFETY: every call is passed on to the system's allocator. The trait's other methods go through these.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many times `work` allocates on this thread.
pub fn allocations(work: impl FnOnce()) -> usize {
    assert_counting();
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// The bytes that all threads have allocated and not freed.
pub fn bytes_in_use() -> isize {
    assert_counting();
    BYTES.load(Ordering::Relaxed)
}

/// Under another allocator the counts would stay 0, and no test of them could fail.
fn assert_counting() {
    let before = ALLOCATIONS.get();
    drop(std::hint::black_box(Box::new(0u8)));
    assert_eq!(ALLOCATIONS.get(), before + 1, "`Counting` is not the global allocator");
}
