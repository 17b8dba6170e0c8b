//! Where each word of a mailbox is. A word has 8 bytes, and is only ever accessed atomically.
//!
//! ```text
//! header | request 0, reply 0 | request 1, reply 1 | ...
//!
//! a small message   [ticket, 4 bytes] [ticket, 4 bytes] ...
//! a large one       [ticket] | plain bytes
//! ```
//!
//! A small message needs no doorbell: the load that finds its ticket brings its contents too.

use std::sync::atomic::Ordering::Relaxed;

use super::super::platform::Memory;
use super::Status;

/// The words of `Header` in `mailbox.cu`. Those that one side polls have a line to themselves.
pub(crate) mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    /// A [`Status`](super::Status). The host writes it only while no kernel runs.
    pub const STATUS: usize = 2;
    /// That of a kernel which has refused the mailbox.
    pub const KERNEL_VERSION: usize = 3;
    /// Not 0 once the kernel is to leave.
    pub const STOP: usize = 16;
    /// The first ticket that the host has not published.
    pub const PUBLISHED: usize = 32;
    /// The first whose step has not begun.
    pub const TAKEN: usize = 48;
    /// The first that has no reply, where the next launch starts.
    pub const SERVED: usize = 49;
    /// For each block, whether it has started.
    pub const HAS_STARTED: usize = 64;
    pub const MOST_BLOCKS: usize = 64;
    pub const WORDS: usize = HAS_STARTED + MOST_BLOCKS;
}

pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"RLX_MBOX");
/// It changes with the header or the form of a message, here and in `mailbox.cu`.
pub(super) const ABI_VERSION: u64 = 1;

/// The longest cache line of either side.
const LINE_WORDS: usize = 16;

/// The form of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// Those that carry a ticket: at least 1.
    pub words: usize,
    /// Not 0 if it is large.
    pub plain_bytes: usize,
}

impl Message {
    /// The word at which plain bytes start.
    pub const PLAIN_START: usize = LINE_WORDS;

    /// It is small if that takes at most so many words.
    pub fn new(bytes: usize, most_words: usize) -> Message {
        match bytes.div_ceil(4).max(1) {
            words if words <= most_words => Message { words, plain_bytes: 0 },
            _ => Message { words: 1, plain_bytes: bytes },
        }
    }

    pub fn is_large(self) -> bool {
        self.plain_bytes > 0
    }

    /// The words from its start to that of the next.
    pub fn span(self) -> usize {
        self.words.next_multiple_of(LINE_WORDS)
            + self.plain_bytes.div_ceil(8).next_multiple_of(LINE_WORDS)
    }
}

/// The form of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub request: Message,
    pub reply: Message,
    /// A power of two, so that a ticket's slot is in step with it when it wraps.
    pub slots: usize,
}

impl Layout {
    pub fn slot_words(self) -> usize {
        self.request.span() + self.reply.span()
    }

    /// The size of the whole mailbox.
    pub fn words(self) -> usize {
        self.slots.saturating_mul(self.slot_words()).saturating_add(header::WORDS)
    }

    pub fn slot(self, ticket: u32) -> usize {
        ticket as usize & (self.slots - 1)
    }

    pub fn request_start(self, ticket: u32) -> usize {
        header::WORDS + self.slot(ticket) * self.slot_words()
    }

    pub fn reply_start(self, ticket: u32) -> usize {
        self.request_start(ticket) + self.request.span()
    }

    /// Fills new memory, as if a kernel had served a whole lap before the first ticket, and left.
    pub fn prepare(self, memory: &Memory, first_ticket: u32) {
        memory.store(header::MAGIC, MAGIC, Relaxed);
        memory.store(header::VERSION, ABI_VERSION, Relaxed);
        memory.store(header::STATUS, Status::Left as u64, Relaxed);
        for counter in [header::PUBLISHED, header::TAKEN, header::SERVED] {
            memory.store(counter, first_ticket.into(), Relaxed);
        }
        for ticket in (1..=self.slots).map(|back| first_ticket.wrapping_sub(back as u32)) {
            let request = (self.request_start(ticket)..).take(self.request.words);
            for word in request.chain((self.reply_start(ticket)..).take(self.reply.words)) {
                memory.store(word, marked(ticket, 0), Relaxed);
            }
        }
    }
}

pub(super) fn marked(ticket: u32, contents: u32) -> u64 {
    u64::from(ticket) << 32 | u64::from(contents)
}

pub(super) fn ticket_of(word: u64) -> u32 {
    (word >> 32) as u32
}
