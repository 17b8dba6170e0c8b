//! Stress tests of the team, with jobs that record any breach of its promises.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Everyone, Job, Team};

/// Its accesses are relaxed, so that any order among them comes from the team.
struct Audit {
    /// For each stage and piece, how often it has run.
    runs: Vec<Vec<AtomicUsize>>,
    is_working: Vec<AtomicBool>,
    breaches: AtomicUsize,
    spins: usize,
}

impl Audit {
    fn new(pieces: impl IntoIterator<Item = usize>, threads: usize, spins: usize) -> Audit {
        let counters = |count| (0..count).map(|_| AtomicUsize::new(0)).collect();
        Audit {
            runs: pieces.into_iter().map(counters).collect(),
            is_working: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            breaches: AtomicUsize::new(0),
            spins,
        }
    }

    fn random(rng: &mut SmallRng, threads: usize) -> Audit {
        let widest = [2, threads, 6 * threads][rng.random_range(0..3)];
        let pieces: Vec<usize> =
            (0..rng.random_range(0..12)).map(|_| rng.random_range(1..=widest)).collect();
        Audit::new(pieces, threads, rng.random_range(0..40))
    }

    fn has_run_once(&self, stage: usize) -> bool {
        self.runs[stage].iter().all(|count| count.load(Relaxed) == 1)
    }

    fn check(&self) {
        assert_eq!(self.breaches.load(Relaxed), 0);
        assert!((0..self.runs.len()).all(|stage| self.has_run_once(stage)));
    }
}

impl Job for Audit {
    fn stages(&self) -> u64 {
        self.runs.len() as u64
    }

    fn pieces(&self, stage: u64) -> usize {
        self.runs[stage as usize].len()
    }

    fn width(&self) -> usize {
        self.runs.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn run(&self, stage: u64, piece: usize, thread: usize) {
        let is_in_order = stage == 0 || self.has_run_once(stage as usize - 1);
        let is_own_seat = !self.is_working[thread].swap(true, Relaxed);
        let is_on_caller = piece > 0 || thread == 0;
        if !(is_in_order && is_own_seat && is_on_caller) {
            self.breaches.fetch_add(1, Relaxed);
        }
        (0..self.spins).for_each(|_| std::hint::spin_loop());
        self.is_working[thread].store(false, Relaxed);
        self.runs[stage as usize][piece].fetch_add(1, Relaxed);
    }
}

fn run_random_jobs(team: &Team, seed: u64, jobs: usize) {
    let mut rng = SmallRng::seed_from_u64(seed);
    for _ in 0..jobs {
        let job = Audit::random(&mut rng, team.threads());
        team.run(&job);
        job.check();
        if rng.random_ratio(1, 100) {
            thread::sleep(Duration::from_micros(rng.random_range(100..500)));
        }
    }
}

#[test]
fn every_piece_runs_once_and_after_the_stage_before() {
    for threads in [1, 2, 3, 9] {
        run_random_jobs(&Team::new(threads), threads as u64, 2000);
    }
}

#[test]
fn a_long_loop_of_tiny_stages_keeps_its_order() {
    let job = Audit::new([2, 1, 2].into_iter().cycle().take(60_000), 2, 10);
    Team::new(2).run(&job);
    job.check();
}

#[test]
fn callers_that_share_a_team_all_finish() {
    let team = &Team::new(3);
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || run_random_jobs(team, seed, 500));
        }
    });
}

#[test]
fn the_caller_finishes_alone_while_the_pool_is_busy() {
    let team = Team::new(2);
    let (release, released) = mpsc::channel::<()>();
    let pool = team.crew().pool.get_or_init(|| super::start_pool(1)).as_ref().unwrap();
    pool.spawn(move || released.recv().unwrap());
    run_random_jobs(&team, 7, 100);
    release.send(()).unwrap();
    run_random_jobs(&team, 8, 100);
}

#[test]
fn helpers_take_part_and_come_back_after_they_have_left() {
    let team = Team::new(3);
    for _ in 0..3 {
        let (arrived, met) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let deadline = Instant::now() + Duration::from_secs(20);
        let meet = || {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 3 && Instant::now() < deadline {
                thread::yield_now();
            }
            met.fetch_add(usize::from(arrived.load(Relaxed) == 3), Relaxed);
        };
        team.run(&Everyone { threads: 3, task: meet });
        assert_eq!(met.load(Relaxed), 3);
        while team.crew().shared.seats.iter().any(|seat| seat.load(Relaxed)) {
            assert!(Instant::now() < deadline, "a helper spins on with no job");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn map_keeps_the_order_of_its_items() {
    let items: Vec<usize> = (0..100).collect();
    let squares: Vec<usize> = items.iter().map(|item| item * item).collect();
    assert_eq!(Team::new(3).map(&items, |item| item * item), squares);
}

#[test]
#[should_panic(expected = "item 5")]
fn a_panic_in_map_reaches_the_caller() {
    Team::new(2).map(&[1, 5, 2], |&item| assert!(item != 5, "item {item}"));
}
