//! What a client knows of its workers, and whom it asks next. There is no I/O and no clock here.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use crate::Standing;

/// How long an answer is believed.
const FRESH: Duration = Duration::from_secs(5);
/// How long a probe may take.
pub(super) const PROBE: Duration = Duration::from_secs(2);
/// How often a worker is asked for a sign of life during a call. It has a probe's time to give one.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// How long a worker that has failed is left alone.
const REST: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    pub state: State,
    pub is_being_probed: bool,
    /// The calls that this client has open there.
    pub calls: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) enum State {
    #[default]
    Unknown,
    Up {
        heard: Instant,
        standing: Standing,
    },
    Down {
        since: Instant,
        problem: String,
    },
}

impl Health {
    /// Its standing, if that is recent.
    pub fn standing(&self, now: Instant) -> Option<&Standing> {
        match &self.state {
            State::Up { heard, standing } if now.duration_since(*heard) < FRESH => Some(standing),
            _ => None,
        }
    }

    pub fn is_resting(&self, now: Instant) -> bool {
        matches!(self.state, State::Down { since, .. } if now.duration_since(since) < REST)
    }
}

/// The candidates to probe: those of whom nothing recent is known, or all if all are resting.
pub(super) fn due(workers: &[Health], candidates: &[usize], now: Instant) -> Vec<usize> {
    let are_all_down = candidates.iter().all(|&at| workers[at].is_resting(now));
    let is_due = |health: &Health| {
        !health.is_being_probed
            && health.standing(now).is_none()
            && (are_all_down || !health.is_resting(now))
    };
    candidates.iter().copied().filter(|&at| is_due(&workers[at])).collect()
}

/// The healthy candidate with the most free memory for each call, this one included. A tie goes to
/// the one with fewer calls, and then to the first.
pub(super) fn best(workers: &[Health], candidates: &[usize], now: Instant) -> Option<usize> {
    let ranks = candidates.iter().filter_map(|&at| {
        let (free, calls) = (workers[at].standing(now)?.free_memory, workers[at].calls);
        Some((Reverse(free / (calls + 1)), calls, at))
    });
    ranks.min().map(|(.., at)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [usize; 3] = [0, 1, 2];

    fn up(heard: Instant, free_memory: usize, calls: usize) -> Health {
        let standing = Standing { free_memory, ..Standing::default() };
        Health { state: State::Up { heard, standing }, calls, ..Health::default() }
    }

    fn down(since: Instant) -> Health {
        Health { state: State::Down { since, problem: String::new() }, ..Health::default() }
    }

    #[test]
    fn the_most_free_memory_wins_allowing_for_open_calls() {
        let now = Instant::now();
        let best_of = |workers: [(usize, usize); 3]| {
            best(&workers.map(|(free, calls)| up(now, free, calls)), &ALL, now)
        };
        assert_eq!(best_of([(10, 0), (80, 0), (30, 0)]), Some(1));
        assert_eq!(best_of([(10, 0), (80, 1), (30, 0)]), Some(1));
        assert_eq!(best_of([(10, 0), (80, 2), (30, 0)]), Some(2));
        assert_eq!(best_of([(0, 1), (0, 0), (0, 2)]), Some(1));
    }

    #[test]
    fn no_free_memory_is_still_healthy() {
        let now = Instant::now();
        assert_eq!(best(&[down(now), up(now, 0, 9), Health::default()], &ALL, now), Some(1));
    }

    #[test]
    fn health_lasts_five_seconds_and_a_failure_thirty() {
        let start = Instant::now();
        let workers = [up(start, 1, 0), down(start), Health::default()];
        let after = |millis| {
            let now = start + Duration::from_millis(millis);
            (best(&workers, &ALL, now), due(&workers, &ALL, now))
        };
        assert_eq!(after(4_999), (Some(0), vec![2]));
        assert_eq!(after(5_000), (None, vec![0, 2]));
        assert_eq!(after(29_999), (None, vec![0, 2]));
        assert_eq!(after(30_000), (None, vec![0, 1, 2]));
    }

    #[test]
    fn when_all_are_down_all_are_tried_again_but_none_twice_at_once() {
        let now = Instant::now();
        let workers = [down(now), Health { is_being_probed: true, ..down(now) }, down(now)];
        assert_eq!(due(&workers, &ALL, now), [0, 2]);
    }
}
