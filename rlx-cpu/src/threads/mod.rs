//! Shares jobs between a calling thread and a pool of helpers.
//!
//! A job is a sequence of stages, and every thread walks it by itself: nobody hands out work.
//! Threads wait for finished pieces, never for each other, so the caller finishes alone if no helper
//! comes, and a helper that comes late joins at the current stage.

mod board;
#[cfg(test)]
mod tests;
mod walker;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use board::Board;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use rlx_ir::custom::Threads;
pub use rlx_runtime::{PerProcess, generation};
use walker::Walker;

/// How long a helper spins after its last piece once no job is open. Waking it would take about
/// 50 µs, so this lets jobs and runs that follow each other closely pay nothing.
const LINGER: Duration = Duration::from_micros(200);

/// The same while a job is open, after which a wake-up is small beside the stage that kept it idle.
const LINGER_IN_JOB: Duration = Duration::from_millis(2);

/// Helpers also run the compiler, so they get the stack that a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Stages that run in order, each made of pieces that may run all at once. No method may panic.
pub(crate) trait Job: Sync {
    /// The number of stages.
    fn stages(&self) -> u64;

    /// The number of pieces in a stage.
    fn pieces(&self, stage: u64) -> usize;

    /// The most pieces in any stage.
    fn width(&self) -> usize;

    /// Runs one piece. `thread` is 0 for the caller, and pieces that run at once differ in it.
    fn run(&self, stage: u64, piece: usize, thread: usize);

    /// Runs every piece on the calling thread.
    fn run_alone(&self) {
        for stage in 0..self.stages() {
            (0..self.pieces(stage)).for_each(|piece| self.run(stage, piece, 0));
        }
    }
}

/// A number of threads, the caller's included. Helpers are started when a job first needs them.
pub(crate) struct Team {
    threads: usize,
    crew: PerProcess<Crew>,
}

/// The helpers of one process.
struct Crew {
    /// Holds nothing if the system refuses the threads. Callers then work alone.
    pool: OnceLock<Option<ThreadPool>>,
    shared: Arc<Shared>,
}

/// What helpers hold on to, perhaps for longer than the team lives.
struct Shared {
    board: Board,
    /// For each thread number, whether a helper has it or is on its way.
    seats: Box<[AtomicBool]>,
}

impl Threads for Team {
    fn count(&self) -> usize {
        self.threads
    }

    fn share(&self, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        self.map(&Vec::from_iter(0..parts), |&part| work(part));
    }
}

impl Team {
    /// The team of this size that every device in the process shares.
    pub fn of_size(threads: usize) -> Arc<Team> {
        static TEAMS: Mutex<Vec<Weak<Team>>> = Mutex::new(Vec::new());
        let mut teams = TEAMS.lock().unwrap_or_else(PoisonError::into_inner);
        teams.retain(|team| team.strong_count() > 0);
        let known = teams.iter().filter_map(Weak::upgrade).find(|team| team.threads == threads);
        known.unwrap_or_else(|| {
            let team = Arc::new(Team::new(threads));
            teams.push(Arc::downgrade(&team));
            team
        })
    }

    fn new(threads: usize) -> Team {
        Team { threads, crew: PerProcess::new(Crew::new(threads)) }
    }

    fn crew(&self) -> &Crew {
        self.crew.get_or(|| Crew::new(self.threads))
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs a job to its end. While another caller has the helpers, this one works alone.
    pub fn run(&self, job: &impl Job) {
        let is_shared = self.threads > 1
            && job.width() > 1
            && self.crew().shared.board.lead(job, |lead| {
                let crew = self.crew();
                let mut walker = Walker::new(&crew.shared.board, 0, self.threads);
                for stage in 0..job.stages() {
                    let pieces = job.pieces(stage);
                    crew.summon(pieces);
                    let begun = lead.run_first_share();
                    if pieces > 1 {
                        walker.finish(begun);
                    }
                }
            });
        if !is_shared {
            job.run_alone();
        }
    }

    /// `work` of each item, in order. Items are taken one at a time by whichever thread is free.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let drain = || {
            while let position = next.fetch_add(1, Relaxed)
                && let Some(item) = items.get(position)
            {
                let result = catch_unwind(AssertUnwindSafe(|| work(item)));
                results.lock().unwrap_or_else(PoisonError::into_inner).push((position, result));
            }
        };
        self.run(&Everyone { threads: items.len().clamp(1, self.threads), task: drain });
        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_unstable_by_key(|&(position, _)| position);
        let unwound =
            |(_, result): (_, Result<R, _>)| result.unwrap_or_else(|panic| resume_unwind(panic));
        results.into_iter().map(unwound).collect()
    }
}

impl Crew {
    fn new(threads: usize) -> Crew {
        let seats = (0..threads).map(|_| AtomicBool::new(false)).collect();
        let shared = Arc::new(Shared { board: Board::new(threads), seats });
        Crew { pool: OnceLock::new(), shared }
    }

    /// Wakes the helpers that own a piece of a stage, unless they are awake.
    fn summon(&self, pieces: usize) {
        let threads = self.shared.seats.len();
        for thread in 1..pieces.min(threads) {
            let seat = &self.shared.seats[thread];
            if !seat.load(Relaxed)
                && !seat.swap(true, Acquire)
                && let Some(pool) = self.pool.get_or_init(|| start_pool(threads - 1))
            {
                let shared = self.shared.clone();
                pool.spawn(move || shared.help(thread));
            }
        }
    }
}

impl Shared {
    fn help(&self, thread: usize) {
        let has_waited_enough =
            |idle| idle > LINGER && (idle > LINGER_IN_JOB || !self.board.has_job());
        Walker::new(&self.board, thread, self.seats.len()).help_until(has_waited_enough);
        self.seats[thread].store(false, Release);
    }
}

fn start_pool(helpers: usize) -> Option<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(helpers).stack_size(STACK_BYTES);
    let pool = builder.thread_name(|index| format!("rlx-{}", index + 1)).build();
    pool.inspect_err(|error| tracing::warn!("running without helper threads: {error}")).ok()
}

/// One stage, in which each of several threads runs the same task.
struct Everyone<F> {
    threads: usize,
    task: F,
}

impl<F: Fn() + Sync> Job for Everyone<F> {
    fn stages(&self) -> u64 {
        1
    }

    fn pieces(&self, _stage: u64) -> usize {
        self.threads
    }

    fn width(&self) -> usize {
        self.threads
    }

    fn run(&self, _stage: u64, _piece: usize, _thread: usize) {
        (self.task)();
    }
}
