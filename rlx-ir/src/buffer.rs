//! The memory behind a tensor: its own, a part of a mapped file, or that of another owner.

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

/// In this range glibc maps new pages for any size above those that have been freed before. So sizes
/// are rounded up by at most an eighth, or outputs that grow from run to run would fault every page.
const REUSED_BYTES: Range<usize> = 128 << 10..32 << 20;

pub(crate) struct Buffer {
    storage: Storage,
    /// Copies of the contents in other arrangements, for as long as something uses them.
    pub rearranged: Mutex<Vec<(Vec<i64>, Weak<Buffer>)>>,
}

enum Storage {
    /// Aligned by hand, because only an allocation of small alignment gets its zero pages lazily.
    Heap {
        padded: Box<[u8]>,
        len: usize,
    },
    Pages(MmapMut),
    Mapped(Mapped),
    /// Only read. Its owner may change it once the tensor has served.
    Borrowed(Box<dyn AsRef<[u8]> + Send + Sync>),
    /// Read and written by this buffer alone.
    Lent(Box<dyn LentMemory>),
}

/// Memory that a tensor may write, from [`Tensor::within`](crate::Tensor::within).
pub trait LentMemory: AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static {}

impl<T: AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static> LentMemory for T {}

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
        // The allocator would map fresh pages too, and small ones.
        if len >= REUSED_BYTES.end {
            return Buffer::lasting(len);
        }
        let room = match REUSED_BYTES.contains(&len) {
            true => len.next_multiple_of(len.next_power_of_two() / 16),
            false => len,
        };
        let padded = bytemuck::try_zeroed_slice_box(room + ALIGNMENT).ok()?;
        Some(Buffer::new(Storage::Heap { padded, len }))
    }

    /// As [`Buffer::zeroed`], for what is not soon made again, such as weights.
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

    pub fn borrowing(memory: impl AsRef<[u8]> + Send + Sync + 'static) -> Buffer {
        Buffer::new(Storage::Borrowed(Box::new(memory)))
    }

    pub fn within(memory: impl LentMemory) -> Buffer {
        Buffer::new(Storage::Lent(Box::new(memory)))
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.storage, Storage::Borrowed(_))
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap { padded, len } => &padded[aligned_range(padded, *len)],
            Storage::Pages(pages) => pages,
            Storage::Mapped(Mapped { file, range, .. }) => &file.bytes()[range.clone()],
            Storage::Borrowed(memory) => (**memory).as_ref(),
            Storage::Lent(memory) => (**memory).as_ref(),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if self.mapped().is_some() || self.is_borrowed() {
            *self = self.clone();
        }
        self.rearranged = Mutex::default();
        match &mut self.storage {
            Storage::Heap { padded, len } => {
                let range = aligned_range(padded, *len);
                &mut padded[range]
            }
            Storage::Pages(pages) => pages,
            Storage::Lent(memory) => (**memory).as_mut(),
            Storage::Mapped(_) | Storage::Borrowed(_) => unreachable!("a clone is owned"),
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
        let len = self.bytes().len();
        let mut copy = Buffer::new(Storage::Heap { padded: vec![0; len + ALIGNMENT].into(), len });
        self.copy_into(copy.bytes_mut());
        copy
    }
}

fn aligned_range(padded: &[u8], len: usize) -> Range<usize> {
    let start = padded.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    start..start + len
}
