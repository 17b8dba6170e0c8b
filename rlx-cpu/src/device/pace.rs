//! Decides, by the clock, whether the threads share the short steps of a program's loops. A
//! short program's runs are paced in the same way, as the steps of one more loop.
//!
//! What it costs threads to meet depends on where the system has put them. In a virtual machine that
//! changes from one second to the next, and a loop can go from twice as fast as one thread to half
//! as fast. So now and then the loops run the other way for a moment, and the faster way stays. The
//! pieces are the same either way, and so are the results.

/// All times are in seconds. Threads gain, wherever they are, on a step that takes longer than this
/// between them all. It also bounds the delay that a trial adds to one step.
pub(super) const SHORT_STEP: f64 = 400e-6;
/// The same for a whole run, whose data may move between caches at every launch.
pub(super) const SHORT_RUN: f64 = 6e-3;
/// The time between trials, as a multiple of what the last one took.
const PAUSE: f64 = 40.0;
/// The start of a trial, in which a helper wakes and data moves between caches.
const WARM_UP: f64 = 200e-6;
const MEASURED: f64 = 300e-6;
/// How much faster a trial must be, so that noise does not decide.
const MARGIN: f64 = 0.9;
/// How often the clock is read between trials, and during one.
const SETTLED_SLICE: f64 = 2e-3;
const TRIAL_SLICE: f64 = 100e-6;
/// The steps that a loop is first timed over.
const FIRST_SLICE: usize = 64;
/// The most that one slice can raise an estimate, since a slow one may just have been interrupted.
const MAX_RISE: f64 = 1.25;

pub(super) struct Pace {
    /// A step that takes longer is always shared.
    short: f64,
    is_alone: bool,
    /// The time of one step of each loop, run in the settled way.
    step_times: Vec<Option<f64>>,
    /// The time that short steps have taken since the last trial ended.
    settled: f64,
    /// What that must reach for the next trial to start.
    pause: f64,
    /// The time that this trial has spent warming up.
    warmed: f64,
    /// What the measured steps of this trial took, and would have taken in the settled way.
    taken: f64,
    expected: f64,
}

/// How to run the next steps of a loop.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    /// At least 1.
    pub steps: usize,
    pub is_alone: bool,
}

impl Pace {
    pub fn new(loops: usize, short: f64) -> Pace {
        let step_times = vec![None; loops];
        let pause = PAUSE * (WARM_UP + MEASURED);
        Pace {
            short,
            is_alone: false,
            step_times,
            pause,
            settled: 0.0,
            warmed: 0.0,
            taken: 0.0,
            expected: 0.0,
        }
    }

    /// For the loop with this number, which has `left` steps to go.
    pub fn next(&self, number: usize, left: usize) -> Slice {
        let (steps, is_alone) = match self.step_times[number] {
            None => (FIRST_SLICE, self.is_alone),
            Some(step) if step > self.short => (FIRST_SLICE, false),
            Some(step) if self.settled > self.pause => {
                ((TRIAL_SLICE / step) as usize, !self.is_alone)
            }
            Some(step) => ((SETTLED_SLICE / step) as usize, self.is_alone),
        };
        Slice { steps: steps.clamp(1, left), is_alone }
    }

    pub fn record(&mut self, number: usize, slice: Slice, seconds: f64) {
        let (known, step) = (self.step_times[number], seconds / slice.steps as f64);
        let short = known.filter(|&known| known <= self.short);
        let Some(known) = short.filter(|_| slice.is_alone != self.is_alone) else {
            self.step_times[number] = Some(known.map_or(step, |known| step.min(known * MAX_RISE)));
            self.settled += if short.is_some() { seconds } else { 0.0 };
            return;
        };
        if self.warmed < WARM_UP {
            self.warmed += seconds;
            return;
        }
        self.taken += seconds;
        self.expected += known * slice.steps as f64;
        if self.taken > MEASURED {
            self.conclude();
        }
    }

    fn conclude(&mut self) {
        let ratio = self.taken / self.expected;
        if ratio < MARGIN {
            self.is_alone = !self.is_alone;
            let short = self.step_times.iter_mut().flatten().filter(|step| **step <= self.short);
            short.for_each(|step| *step *= ratio);
        }
        self.pause = PAUSE * (self.warmed + self.taken);
        (self.settled, self.warmed, self.taken, self.expected) = (0.0, 0.0, 0.0, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 100,000 steps that take these times shared and alone. Gives the share that ran alone.
    fn share_alone(pace: &mut Pace, shared: f64, alone: f64) -> f64 {
        let (mut left, mut ran_alone) = (100_000, 0);
        while left > 0 {
            let slice = pace.next(0, left);
            pace.record(0, slice, slice.steps as f64 * if slice.is_alone { alone } else { shared });
            ran_alone += if slice.is_alone { slice.steps } else { 0 };
            left -= slice.steps;
        }
        ran_alone as f64 / 1e5
    }

    #[test]
    fn short_steps_follow_whichever_way_is_faster() {
        let mut pace = Pace::new(1, SHORT_STEP / 2.0);
        assert!(share_alone(&mut pace, 1.2e-6, 2e-6) < 0.03);
        assert!(share_alone(&mut pace, 3.3e-6, 2e-6) > 0.85);
        assert!(share_alone(&mut pace, 1.2e-6, 2e-6) < 0.15);
    }

    #[test]
    fn long_steps_are_always_shared() {
        assert_eq!(share_alone(&mut Pace::new(1, SHORT_STEP / 2.0), 1e-3, 2e-3), 0.0);
    }

    #[test]
    fn trials_take_little_of_the_time_of_many_threads() {
        let (shared, alone) = (1e-4, 32e-4);
        let share = share_alone(&mut Pace::new(1, SHORT_STEP / 2.0), shared, alone);
        assert!(share > 0.0 && share * alone < 0.03 * shared);
    }
}
