//! The memory behind a tensor: its own, or a part of a mapped file.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use memmap2::MmapMut;

use crate::MappedFile;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// How much of a file is in memory twice while it is being copied.
const COPIED_BYTES: usize = 4 << 20;

/// From this size on, memory that is to last asks for huge pages, which are quicker to fill and to read.
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(crate) struct Buffer {
    storage: Storage,
    /// Copies of the contents in other arrangements, for as long as something uses them.
    pub rearranged: Mutex<Vec<(Vec<i64>, Weak<Buffer>)>>,
}

enum Storage {
    /// Aligned by hand, because only an allocation of small alignment gets its zero pages lazily.
    Heap(Box<[u8]>),
    Pages(MmapMut),
    Mapped(Mapped),
}

pub(crate) struct Mapped {
    pub file: Arc<MappedFile>,
    pub range: Range<usize>,
    /// The copy that slices of elements borrow, if the range is not aligned.
    pub aligned: OnceLock<Box<Buffer>>,
    /// Kept because reading even a few bytes may bring megabytes of the file into memory.
    pub digest: OnceLock<u64>,
}

impl Buffer {
    fn new(storage: Storage) -> Buffer {
        Buffer { storage, rearranged: Mutex::default() }
    }

    pub fn zeroed(len: usize) -> Option<Buffer> {
        let padded = bytemuck::try_zeroed_slice_box(len + ALIGNMENT).ok()?;
        Some(Buffer::new(Storage::Heap(padded)))
    }

    /// As [`Buffer::zeroed`], for weights.
    pub fn lasting(len: usize) -> Option<Buffer> {
        if len < HUGE_PAGE_BYTES {
            return Buffer::zeroed(len);
        }
        let pages = MmapMut::map_anon(len).ok()?;
        // Without the advice the pages are merely small.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Some(Buffer::new(Storage::Pages(pages)))
    }

    pub fn of_file(mapped: Mapped) -> Buffer {
        Buffer::new(Storage::Mapped(mapped))
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(padded) => &padded[aligned_range(padded)],
            Storage::Pages(pages) => pages,
            Storage::Mapped(Mapped { file, range, .. }) => &file.bytes()[range.clone()],
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if self.mapped().is_some() {
            *self = self.clone();
        }
        self.rearranged = Mutex::default();
        match &mut self.storage {
            Storage::Heap(padded) => {
                let range = aligned_range(padded);
                &mut padded[range]
            }
            Storage::Pages(pages) => pages,
            Storage::Mapped(_) => unreachable!("a clone is owned"),
        }
    }

    pub fn mapped(&self) -> Option<&Mapped> {
        if let Storage::Mapped(mapped) = &self.storage { Some(mapped) } else { None }
    }

    /// Fills `target`, which has the same length.
    pub fn copy_into(&self, target: &mut [u8]) {
        let pieces = self.bytes().chunks(COPIED_BYTES).zip(target.chunks_mut(COPIED_BYTES));
        for (position, (from, to)) in pieces.enumerate() {
            to.copy_from_slice(from);
            if let Some(Mapped { file, range, .. }) = self.mapped() {
                let start = range.start + position * COPIED_BYTES;
                file.release(start..start + from.len());
            }
        }
    }
}

/// The clone is always owned.
impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        let mut copy = Buffer::new(Storage::Heap(vec![0; self.bytes().len() + ALIGNMENT].into()));
        self.copy_into(copy.bytes_mut());
        copy
    }
}

fn aligned_range(padded: &[u8]) -> Range<usize> {
    let start = padded.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    start..start + padded.len() - ALIGNMENT
}
