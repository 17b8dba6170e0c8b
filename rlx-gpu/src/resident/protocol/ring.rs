//! Publishes requests, and finds their replies.
//!
//! Every word with a ticket is rewritten on every lap, so an old one never passes for a new one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::super::platform::Memory;
use super::layout::{Layout, Message, header, marked, ticket_of};

pub(super) struct Ring {
    memory: Memory,
    layout: Layout,
    /// For each slot, the contents of its request's words until they are published.
    drafts: Vec<[u8; 4]>,
    published: u32,
    /// The first ticket whose reply is not known to be whole, and how many of its words have come.
    next: u32,
    arrived: usize,
}

impl Ring {
    pub fn new(memory: Memory, layout: Layout, first_ticket: u32) -> Ring {
        let drafts = vec![[0; 4]; layout.slots * layout.request.words];
        Ring { memory, layout, drafts, published: first_ticket, next: first_ticket, arrived: 0 }
    }

    pub fn write(&mut self, ticket: u32, offset: usize, bytes: &[u8]) {
        let Layout { request, .. } = self.layout;
        if request.is_large() {
            let start = self.layout.request_start(ticket) + Message::PLAIN_START;
            return self.memory.write(start, offset, bytes);
        }
        let draft = &mut self.drafts[self.layout.slot(ticket) * request.words..][..request.words];
        draft.as_flattened_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// The first goes last, so a kernel that finds it finds the whole batch.
    pub fn publish(&mut self, end: u32) {
        let words = self.layout.request.words;
        for later in (0..end.wrapping_sub(self.published)).rev() {
            let ticket = self.published.wrapping_add(later);
            let draft = &self.drafts[self.layout.slot(ticket) * words..][..words];
            for (word, &contents) in (self.layout.request_start(ticket)..).zip(draft) {
                self.memory.store(word, marked(ticket, u32::from_le_bytes(contents)), Release);
            }
        }
        self.published = end;
        self.memory.store(header::PUBLISHED, end.into(), Release);
    }

    /// The first ticket whose reply is not whole.
    pub fn advance(&mut self) -> u32 {
        while self.next != self.published {
            let word = self.memory.load(self.layout.reply_start(self.next) + self.arrived, Acquire);
            if ticket_of(word) != self.next {
                break;
            }
            self.arrived += 1;
            if self.arrived == self.layout.reply.words {
                (self.next, self.arrived) = (self.next.wrapping_add(1), 0);
            }
        }
        self.next
    }

    /// `offset` is a multiple of 4.
    pub fn read(&self, ticket: u32, offset: usize, into: &mut [u8]) {
        let start = self.layout.reply_start(ticket);
        if self.layout.reply.is_large() {
            return self.memory.read(start + Message::PLAIN_START, offset, into);
        }
        for (word, bytes) in (start + offset / 4..).zip(into.chunks_mut(4)) {
            bytes.copy_from_slice(&self.memory.load(word, Relaxed).to_le_bytes()[..bytes.len()]);
        }
    }
}
