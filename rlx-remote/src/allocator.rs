//! Has glibc keep the memory of one message for the next.
//!
//! It gives free memory back to the system once that is twice the largest mapped block that has been
//! freed, as mallopt(3) describes. A call frees several buffers of its message's size together, so each
//! call would fault them all in again, which doubles its time.

use std::hint::black_box;

/// glibc learns nothing from a block of over 32 MiB.
const LARGEST_BLOCK: usize = 31 << 20;

/// The copies of a message that are alive at once: its frames, its whole, and the tensors at its ends.
const COPIES: usize = 4;

/// Frees a block that outweighs the buffers of a message of this size. It touches no page.
pub(crate) fn expect_messages_of(bytes: usize) {
    drop(black_box(Vec::<u8>::with_capacity(bytes.saturating_mul(COPIES).min(LARGEST_BLOCK))));
}
