//! What one thread does at each stage: its own shares, a short wait, then those that nobody took.

use std::hint::spin_loop;
use std::thread::yield_now;
use std::time::{Duration, Instant};

use super::board::{Board, Stage};

/// The polls before a thread looks at the claims of others: 2 to 5 µs. Looking sooner would take
/// those cache lines from owners that are merely a little slower.
const POLLS_BEFORE_STEALING: u32 = 128;

/// The polls, about 20 to 40 µs, after which a thread lets the system run others between polls.
const POLLS_BEFORE_YIELDING: u32 = 1024;

pub(super) struct Walker<'a> {
    board: &'a Board,
    /// This thread owns every share whose position leaves this remainder.
    thread: usize,
    threads: usize,
    /// Whether an owner was missing at the last stage. If so it is not waited for again.
    has_stolen: bool,
}

impl<'a> Walker<'a> {
    pub fn new(board: &'a Board, thread: usize, threads: usize) -> Walker<'a> {
        Walker { board, thread, threads, has_stolen: false }
    }

    /// For the leader, which has run share 0: returns when the whole stage has finished.
    pub fn finish(&mut self, stage: Stage) {
        self.run_own_shares(stage);
        if self.has_stolen {
            self.steal(stage);
        }
        let mut polls = 0;
        while self.board.frontier() <= stage {
            self.pause(stage, &mut polls);
        }
    }

    /// For a helper: follows the frontier from job to job, until it has had no work for long enough.
    pub fn help_until(&mut self, has_waited_enough: impl Fn(Duration) -> bool) {
        let (mut stage, mut polls, mut idle_polls) = (Stage::default(), 0, 0_u32);
        let mut idle_since = None;
        loop {
            let frontier = self.board.frontier();
            if frontier != stage {
                (stage, polls) = (frontier, 0);
            }
            if self.run_own_shares(stage) {
                if self.has_stolen {
                    self.steal(stage);
                }
                (polls, idle_polls, idle_since) = (0, 0, None);
                continue;
            }
            self.pause(stage, &mut polls);
            idle_polls = idle_polls.saturating_add(1);
            if idle_polls > POLLS_BEFORE_YIELDING
                && has_waited_enough(idle_since.get_or_insert_with(Instant::now).elapsed())
            {
                return;
            }
        }
    }

    fn run_own_shares(&self, stage: Stage) -> bool {
        let (mut share, width, mut has_run) = (self.thread, self.board.width(), false);
        while share < width {
            has_run |= self.board.try_run(share, stage, self.thread);
            share += self.threads;
        }
        has_run
    }

    /// Last share first, since owners begin with their first.
    fn steal(&mut self, stage: Stage) {
        self.has_stolen = false;
        for share in (1..self.board.width()).rev() {
            self.has_stolen |= self.board.try_run(share, stage, self.thread);
        }
    }

    fn pause(&mut self, stage: Stage, polls: &mut u32) {
        *polls = polls.saturating_add(1);
        match *polls {
            POLLS_BEFORE_STEALING => self.steal(stage),
            POLLS_BEFORE_YIELDING.. => yield_now(),
            _ => spin_loop(),
        }
    }
}
