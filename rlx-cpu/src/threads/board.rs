//! The memory through which threads agree on who runs what, and the one borrowed pointer in it.
//!
//! Piece `p` of each stage belongs to share `p % shares`. A share has two counters, on lines of
//! their own: the next stage in which it has a piece, which everyone watches, and the last stage
//! that was claimed, which normally only its owner touches. The lowest next stage is the frontier.
//! A share that is at the frontier may run, so a stage costs each thread one store that others see.
//!
//! Stages are numbered through all jobs, so a claim that is made late always fails. The board
//! outlives the jobs, and a thread looks at a job only between claiming a share and finishing it,
//! while the job cannot end. So the leader never waits for a thread that holds no work.
//!
//! Share 0 passes through every stage, and only the leader runs it. Between jobs it rests at the
//! first stage of the next, which holds the frontier there while the other shares are being set.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use super::Job;

/// Several shares to a thread let a fast one relieve a slow one in a launch of many pieces.
const SHARES_PER_THREAD: usize = 4;

/// The next stage of a share that has no piece left.
const NEVER: u64 = u64::MAX;

/// The number of a stage among those of all jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stage(u64);

/// Keeps a value apart from others. CPUs fetch cache lines in pairs.
#[repr(align(128))]
struct Padded<T>(T);

struct Share {
    next: Padded<AtomicU64>,
    /// One more than the last stage that was claimed.
    claimed: Padded<AtomicU64>,
}

pub(super) struct Board {
    shares: Box<[Share]>,
    is_led: Padded<AtomicBool>,
    notice: Padded<Notice>,
}

/// Written once for each job.
struct Notice {
    /// The number of shares that the job uses.
    width: AtomicUsize,
    /// A `Posted` on the leader's stack.
    posted: AtomicPtr<()>,
}

#[repr(align(128))]
struct Posted<'a> {
    job: &'a dyn Job,
    first: u64,
    stages: u64,
}

/// The right to run share 0 of the open job.
pub(super) struct Lead<'a> {
    board: &'a Board,
    posted: &'a Posted<'a>,
    next: u64,
}

/// Unwinding past a posted job would leave other threads with a dangling pointer.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl Board {
    pub fn new(threads: usize) -> Board {
        let share = |position| Share {
            next: Padded(AtomicU64::new(if position == 0 { 0 } else { NEVER })),
            claimed: Padded(AtomicU64::new(0)),
        };
        Board {
            shares: (0..threads * SHARES_PER_THREAD).map(share).collect(),
            is_led: Padded(AtomicBool::new(false)),
            notice: Padded(Notice { width: AtomicUsize::new(1), posted: AtomicPtr::default() }),
        }
    }

    pub fn has_job(&self) -> bool {
        self.is_led.0.load(Relaxed)
    }

    /// Posts a job and calls `walk`, which must see it to its end. Gives false if one is open.
    pub fn lead(&self, job: &dyn Job, walk: impl FnOnce(&mut Lead<'_>)) -> bool {
        if self.is_led.0.swap(true, Acquire) {
            return false;
        }
        let guard = AbortOnUnwind;
        let first = self.shares[0].next.0.load(Relaxed);
        let posted = Posted { job, first, stages: job.stages() };
        let width = job.width().clamp(1, self.shares.len());
        self.notice.0.posted.store(ptr::from_ref(&posted).cast_mut().cast(), Relaxed);
        self.notice.0.width.store(width, Release);
        for (position, share) in self.shares[..width].iter().enumerate().skip(1) {
            share.next.0.store(posted.next_stage(position, 0), Release);
        }
        walk(&mut Lead { board: self, posted: &posted, next: 0 });
        assert_eq!(self.frontier(), Stage(first + posted.stages), "the job is unfinished");
        std::mem::forget(guard);
        self.is_led.0.store(false, Release);
        true
    }

    /// The number of shares in use.
    pub fn width(&self) -> usize {
        self.notice.0.width.load(Acquire)
    }

    /// A stage before which everything has finished. Between jobs, the first stage of the next.
    pub fn frontier(&self) -> Stage {
        // Share 0 is read first: if it is past a job's first stage, the whole notice is visible.
        let leader = self.shares[0].next.0.load(Acquire);
        let others = self.shares[1..self.width()].iter().map(|share| share.next.0.load(Acquire));
        Stage(others.fold(leader, u64::min))
    }

    /// Runs a share's pieces of a stage that has been the frontier, if it has any and nobody else
    /// has claimed them.
    pub fn try_run(&self, position: usize, Stage(stage): Stage, thread: usize) -> bool {
        let Share { next, claimed } = &self.shares[position];
        let is_mine = position != 0
            && next.0.load(Acquire) == stage
            && claimed.0.load(Relaxed) <= stage
            && claimed.0.fetch_max(stage + 1, Relaxed) <= stage;
        if is_mine {
            // SAFETY: the share was at this stage and only its one claimant moves it on, so the job
            // that holds the stage is open, and `lead` cannot return before the store below. Reading
            // `next` made that job's notice visible. The reference is not used after the store.
            let posted = unsafe { &*self.notice.0.posted.load(Relaxed).cast::<Posted<'_>>() };
            let stage = stage - posted.first;
            posted.run_share(position, self.shares.len(), stage, thread);
            let following = posted.next_stage(position, stage + 1);
            next.0.store(following, Release);
        }
        is_mine
    }
}

impl Posted<'_> {
    fn run_share(&self, share: usize, shares: usize, stage: u64, thread: usize) {
        let (mut piece, pieces) = (share, self.job.pieces(stage));
        while piece < pieces {
            self.job.run(stage, piece, thread);
            piece += shares;
        }
    }

    /// The first stage, from the job's stage `from` on, in which a share has a piece.
    fn next_stage(&self, share: usize, from: u64) -> u64 {
        let found = (from..self.stages).find(|&stage| self.job.pieces(stage) > share);
        found.map_or(NEVER, |stage| self.first + stage)
    }
}

impl Lead<'_> {
    /// Runs share 0 of the next stage, and gives that stage. The one before it must have finished.
    pub fn run_first_share(&mut self) -> Stage {
        let stage = self.posted.first + self.next;
        self.posted.run_share(0, self.board.shares.len(), self.next, 0);
        self.next += 1;
        self.board.shares[0].next.0.store(stage + 1, Release);
        Stage(stage)
    }
}
