//! The life of one stream's kernel.
//!
//! ```text
//! Left --the host--> Launched --the kernel--> Online --the kernel--> Left
//!                        `------the kernel--> Refused
//! ```

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::super::platform::{Memory, Mutex, lock};
use super::layout::header;
use crate::Result;

/// A kernel with all its parameters, on a stream of its own.
pub(crate) trait Kernel: Send + Sync {
    fn launch(&self) -> Result<()>;

    /// Whether every launch has ended. It reports a fault in one, and never waits.
    fn has_ended(&self) -> Result<bool>;
}

/// As in `mailbox.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Launched = 1,
    Online,
    /// It has written its last word to the mailbox.
    Left,
    /// The header is not of its version.
    Refused,
}

/// What a stream shares with the other threads that use its device.
pub(crate) struct Tenant {
    pub memory: Memory,
    pub blocks: usize,
    /// How long it may take to leave.
    pub patience: Duration,
    kernel: Box<dyn Kernel>,
    /// Held for the whole of a launch, so that none comes after a stop.
    orders: Mutex<Orders>,
}

#[derive(Default)]
struct Orders {
    is_stopped: bool,
    /// It has failed to leave in time, so nobody waits for it again.
    is_overdue: bool,
    /// Its stream has let go of it.
    is_abandoned: bool,
}

impl Tenant {
    pub fn new(memory: Memory, blocks: usize, patience: Duration, kernel: Box<dyn Kernel>) -> Self {
        Tenant { memory, blocks, patience, kernel, orders: Mutex::new(Orders::default()) }
    }

    pub fn status(&self) -> Status {
        match self.memory.load(header::STATUS, Acquire) {
            1 => Status::Launched,
            2 => Status::Online,
            3 => Status::Left,
            _ => Status::Refused,
        }
    }

    pub(super) fn has_left_requests_open(&self) -> bool {
        let counter = |position| self.memory.load(position, Relaxed);
        self.status() == Status::Left && counter(header::SERVED) != counter(header::PUBLISHED)
    }

    /// Launches a kernel that has left, unless it was stopped. The caller holds the gate.
    pub(super) fn launch(&self) -> Result<()> {
        let mut orders = lock(&self.orders);
        if orders.is_stopped || self.status() != Status::Left {
            return Ok(());
        }
        orders.is_overdue = false;
        for word in (header::HAS_STARTED..).take(self.blocks).chain([header::STOP]) {
            self.memory.store(word, 0, Relaxed);
        }
        self.memory.store(header::STATUS, Status::Launched as u64, Release);
        let undo = |_: &_| self.memory.store(header::STATUS, Status::Left as u64, Release);
        self.kernel.launch().inspect_err(undo)
    }

    pub(super) fn ask_to_leave(&self) {
        self.memory.store(header::STOP, 1, Release);
    }

    /// Keeps it from being launched, and gives whether all its work is done and visible.
    pub(super) fn stop(&self) -> Result<bool> {
        lock(&self.orders).is_stopped = true;
        self.ask_to_leave();
        self.kernel.has_ended()
    }

    pub(super) fn allow(&self) {
        lock(&self.orders).is_stopped = false;
    }

    /// Whether a wait for the device would not have to wait for it. One that faults writes no status.
    pub(super) fn is_gone(&self) -> bool {
        matches!(self.status(), Status::Left | Status::Refused)
            || self.kernel.has_ended() != Ok(false)
    }

    /// Reports a fault in it.
    pub fn check(&self) -> Result<()> {
        self.kernel.has_ended().map(drop)
    }

    pub(super) fn give_up(&self) {
        lock(&self.orders).is_overdue = true;
    }

    /// It keeps its place at the gate until it is gone.
    pub fn abandon(&self) {
        *lock(&self.orders) = Orders { is_stopped: true, is_overdue: true, is_abandoned: true };
    }

    pub(super) fn has_moved_out(&self) -> bool {
        let is_abandoned = lock(&self.orders).is_abandoned;
        is_abandoned && self.is_gone()
    }

    pub(super) fn is_stuck(&self) -> bool {
        let is_overdue = lock(&self.orders).is_overdue;
        is_overdue && !self.is_gone()
    }

    pub(super) fn refusal(&self) -> String {
        let word = |position| self.memory.load(position, Relaxed);
        format!(
            "the resident kernel has refused its mailbox: it has ABI version {}, and the mailbox \
             has version {} and the magic number {:#x}",
            word(header::KERNEL_VERSION),
            word(header::VERSION),
            word(header::MAGIC)
        )
    }

    pub(super) fn whereabouts(&self) -> String {
        let (status, word) = (self.status(), |position| self.memory.load(position, Acquire));
        let started = (header::HAS_STARTED..).take(self.blocks).filter(|&at| word(at) != 0);
        match (status, word(header::SERVED)) {
            (Status::Launched, _) => {
                format!("{} of the kernel's {} blocks have started", started.count(), self.blocks)
            }
            (Status::Online, served) if word(header::TAKEN) != served => {
                format!("the kernel is in the step of ticket {served}")
            }
            (Status::Online, served) => format!("the kernel is waiting for ticket {served}"),
            (Status::Left, served) => format!("the kernel has left before ticket {served}"),
            (Status::Refused, _) => self.refusal(),
        }
    }
}
