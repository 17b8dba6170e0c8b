//! Machine code in executable memory, and the call into it.

#![allow(unsafe_code)]

use std::io;

use memmap2::{Mmap, MmapMut};

#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(*const *mut u8, *const i64, usize, *mut u8);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(*const *mut u8, *const i64, usize, *mut u8);

/// A kernel that is ready to run, on any number of threads at once. Dropping it frees its code.
#[derive(Debug)]
pub struct Compiled {
    code: Mmap,
    scratch_bytes: usize,
}

impl Compiled {
    /// Copies what an emitter gave to pages of its own, which are never writable again.
    pub(crate) fn new(code: &[u8], scratch_bytes: usize) -> io::Result<Compiled> {
        let mut pages = MmapMut::map_anon(code.len())?;
        pages.copy_from_slice(code);
        let code = pages.make_exec()?;
        let range = code.as_ptr_range();
        // SAFETY: the range is that of a live mapping.
        if !unsafe { clear_cache::clear_cache(range.start, range.end) } {
            return Err(io::Error::other("the instruction cache cannot be flushed"));
        }
        Ok(Compiled { code, scratch_bytes })
    }

    /// The size of the scratch that each call needs: a multiple of 64.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Runs one piece.
    ///
    /// # Safety
    ///
    /// - `arguments` holds a pointer for each of the kernel's arguments, and `params` a value for
    ///   each of its parameters. If the kernel polls, the address of the byte that cancels it follows.
    /// - Every access that the kernel makes for this piece is within its array, and every integer
    ///   divisor is one that the kernel IR allows.
    /// - The buffers are aligned to their elements and do not overlap.
    /// - During the call only generated code touches an element that this piece writes, or writes
    ///   one that it loads. Such a race is between machine instructions, which no compiler assumes
    ///   away. It is harmless if all stores to the element have equal bits, or the load is discarded.
    /// - `scratch` is aligned to 64 bytes, has [`scratch_bytes`](Self::scratch_bytes) of them, and
    ///   is used by nothing else during the call.
    pub unsafe fn call(
        &self,
        arguments: *const *mut u8,
        params: *const i64,
        piece: usize,
        scratch: *mut u8,
    ) {
        // SAFETY: every emitter puts a function of this type at the start of its code.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.code.as_ptr()) };
        // SAFETY: the code was compiled for this CPU, and the caller vouches for the memory.
        unsafe { entry(arguments, params, piece, scratch) }
    }
}
