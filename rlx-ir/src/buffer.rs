//! The memory behind a tensor: its own, or a part of a mapped file.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::MappedFile;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// How much of a file is in memory twice while it is being copied.
const COPIED_BYTES: usize = 4 << 20;

pub(crate) enum Buffer {
    /// Aligned by hand, because only an allocation of small alignment gets its zero pages lazily.
    Owned(Box<[u8]>),
    Mapped(Mapped),
}

pub(crate) struct Mapped {
    pub file: Arc<MappedFile>,
    pub range: Range<usize>,
    /// The one copy that all who need the contents apart from the file share.
    pub copy: OnceLock<Arc<Buffer>>,
    /// Kept because reading even a few bytes may bring megabytes of the file into memory.
    pub digest: OnceLock<u64>,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Option<Buffer> {
        bytemuck::try_zeroed_slice_box(len + ALIGNMENT).ok().map(Buffer::Owned)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Buffer::Owned(padded) => &padded[aligned_range(padded)],
            Buffer::Mapped(Mapped { file, range, .. }) => &file.bytes()[range.clone()],
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if self.mapped().is_some() {
            *self = self.clone();
        }
        let Buffer::Owned(padded) = self else { unreachable!("a clone is owned") };
        let range = aligned_range(padded);
        &mut padded[range]
    }

    pub fn mapped(&self) -> Option<&Mapped> {
        match self {
            Buffer::Owned(_) => None,
            Buffer::Mapped(mapped) => Some(mapped),
        }
    }

    /// Fills `target`, which has the same length.
    pub fn copy_into(&self, mut target: Buffer) -> Buffer {
        let pieces = self.bytes().chunks(COPIED_BYTES);
        for (position, (from, to)) in
            pieces.zip(target.bytes_mut().chunks_mut(COPIED_BYTES)).enumerate()
        {
            to.copy_from_slice(from);
            if let Some(Mapped { file, range, .. }) = self.mapped() {
                let start = range.start + position * COPIED_BYTES;
                file.release(start..start + from.len());
            }
        }
        target
    }
}

/// The clone is always owned.
impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        self.copy_into(Buffer::Owned(vec![0; self.bytes().len() + ALIGNMENT].into()))
    }
}

fn aligned_range(padded: &[u8]) -> Range<usize> {
    let start = padded.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    start..start + padded.len() - ALIGNMENT
}
