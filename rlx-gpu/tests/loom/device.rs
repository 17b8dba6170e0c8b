//! A model of `mailbox.cu`, with its orderings. Its step adds a request to a sum, and replies with that.
//!
//! It leaves as soon as a poll finds nothing, so that every publication races with its leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::sync::atomic::AtomicUsize;
use loom::sync::{Condvar, Mutex};

use crate::Result;
use crate::platform::{Memory, lock};
use crate::protocol::{Kernel, Layout, Message, Status, header};

/// The size of a request and of a reply.
pub const BYTES: usize = size_of::<u64>();

/// Loom reports a race on these cells of the mailbox's, which nothing else uses: the first is the sum,
/// and a kernel touches the second as it starts and as it leaves.
pub const STATE: usize = 0;
pub const CORES: usize = 16;

pub struct Device {
    memory: Memory,
    layout: Layout,
    /// The size of each batch that the host publishes.
    batch: u32,
    /// The launches that have not started, or nothing once the test is over.
    queued: Mutex<Option<usize>>,
    changed: Condvar,
    unfinished: AtomicUsize,
}

impl Kernel for Arc<Device> {
    fn launch(&self) -> Result<()> {
        self.unfinished.fetch_add(1, Relaxed);
        *lock(&self.queued).as_mut().unwrap() += 1;
        self.changed.notify_one();
        Ok(())
    }

    fn has_ended(&self) -> Result<bool> {
        Ok(self.unfinished.load(Acquire) == 0)
    }
}

impl Device {
    pub fn new(memory: Memory, layout: Layout, batch: u32) -> Device {
        memory.write(STATE, 0, &[0; BYTES]);
        let (queued, unfinished) = (Mutex::new(Some(0)), AtomicUsize::new(0));
        Device { memory, layout, batch, queued, changed: Condvar::new(), unfinished }
    }

    pub fn shut_down(&self) {
        assert_eq!(lock(&self.queued).take(), Some(0), "a launch has come after a stop");
        self.changed.notify_one();
    }

    /// Runs the launches in order.
    pub fn run(&self) {
        let mut served = 0;
        loop {
            let mut queued = lock(&self.queued);
            while *queued == Some(0) {
                queued = self.changed.wait(queued).unwrap();
            }
            let Some(launches) = queued.as_mut() else { return };
            *launches -= 1;
            drop(queued);
            self.serve(&mut served);
            self.unfinished.fetch_sub(1, Release);
        }
    }

    fn serve(&self, served: &mut u32) {
        let word = |position| self.memory.word(position);
        self.memory.write(CORES, 0, &[]);
        let first = word(header::SERVED).load(Acquire) as u32;
        word(header::STATUS).store(Status::Online as u64, Release);
        let mut ticket = first;
        while let Some(request) = self.receive(ticket) {
            if ticket != first && word(header::STOP).load(Acquire) != 0 {
                break;
            }
            if self.batch > 1 && served.is_multiple_of(self.batch) {
                assert!(self.receive(ticket.wrapping_add(1)).is_some(), "half a batch was seen");
            }
            let mut sum = [0; BYTES];
            self.memory.read(STATE, 0, &mut sum);
            let sum = (u64::from_le_bytes(sum) + u64::from_le_bytes(request)).to_le_bytes();
            self.send(ticket, sum);
            (ticket, *served) = (ticket.wrapping_add(1), *served + 1);
            word(header::SERVED).store(ticket.into(), Relaxed);
            self.memory.write(STATE, 0, &sum);
        }
        self.memory.write(CORES, 0, &[]);
        word(header::STATUS).store(Status::Left as u64, Release);
    }

    fn receive(&self, ticket: u32) -> Option<[u8; BYTES]> {
        let (start, form) = (self.layout.request_start(ticket), self.layout.request);
        let mut request = [0; BYTES];
        for (position, bytes) in (start..start + form.words).zip(request.chunks_mut(4)) {
            let word = self.memory.word(position).load(Acquire);
            if (word >> 32) as u32 != ticket {
                return None;
            }
            bytes.copy_from_slice(&word.to_le_bytes()[..4]);
        }
        if form.is_large() {
            self.memory.read(start + Message::PLAIN_START, 0, &mut request);
        }
        Some(request)
    }

    fn send(&self, ticket: u32, reply: [u8; BYTES]) {
        let (start, form) = (self.layout.reply_start(ticket), self.layout.reply);
        if form.is_large() {
            self.memory.write(start + Message::PLAIN_START, 0, &reply);
        }
        let is_ordered = form.is_large() || self.layout.request.is_large();
        for (position, &bytes) in (start..start + form.words).zip(reply.as_chunks().0) {
            let word = u64::from(ticket) << 32 | u64::from(u32::from_le_bytes(bytes));
            let order = if is_ordered && position == start { Release } else { Relaxed };
            self.memory.word(position).store(word, order);
        }
    }
}
