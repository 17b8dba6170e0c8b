//! Memory with a guard after it, so that a kernel which runs past its end faults.

#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;
use rlx_runtime::{ALIGNMENT, Error, Result};

use super::NAME;

/// A whole number of pages on every system.
const GUARD_BYTES: usize = 64 << 10;

/// From this size on it asks for huge pages: that is past what the TLB covers with small ones.
#[cfg(target_os = "linux")]
const HUGE_PAGE_THRESHOLD: usize = 4 << 20;

/// Zeroed bytes, aligned to [`ALIGNMENT`], in pages of their own.
///
/// In a debug build they end at the guard. Otherwise they start at a page, as layouts expect, and a
/// masked access at their end is seldom slowed by reaching into the guard.
pub(super) struct Pages {
    mapping: MmapMut,
    used: Range<usize>,
}

impl Pages {
    pub fn new(bytes: usize) -> Result<Pages> {
        Pages::map(bytes).map_err(|_| Error::OutOfMemory { device: NAME.into(), bytes })
    }

    fn map(bytes: usize) -> io::Result<Pages> {
        let guard = bytes.next_multiple_of(GUARD_BYTES);
        let mut mapping = MmapMut::map_anon(guard + GUARD_BYTES)?;
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE_THRESHOLD
            && let Err(error) = mapping.advise(memmap2::Advice::HugePage)
        {
            tracing::debug!("no huge pages: {error}");
        }
        #[cfg(unix)]
        {
            let start = mapping.as_mut_ptr().wrapping_add(guard).cast();
            // SAFETY: these are the last pages of the mapping, which nothing reads or writes.
            if unsafe { libc::mprotect(start, GUARD_BYTES, libc::PROT_NONE) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        let start =
            if cfg!(debug_assertions) { guard - bytes.next_multiple_of(ALIGNMENT) } else { 0 };
        Ok(Pages { mapping, used: start..start + bytes })
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping[self.used.clone()]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.used.clone()]
    }
}

#[cfg(all(test, target_os = "linux", debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn the_byte_after_the_last_can_be_neither_read_nor_written() {
        let pages = Pages::new(3 * ALIGNMENT).unwrap();
        let end = format!("{:x}-", pages.as_ptr_range().end.addr());
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let guard = maps.lines().find(|line| line.starts_with(&end)).unwrap();
        assert_eq!(guard.split(' ').nth(1), Some("---p"));
    }
}
