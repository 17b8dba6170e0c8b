//! Times calls.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Milliseconds, by what took them.
pub type Times = BTreeMap<&'static str, f64>;

/// A name, and what is timed under it.
pub type Contender<'a> = (&'static str, &'a mut dyn FnMut() -> Result<()>);

/// The contenders take turns, so that a change in the machine's speed hits all alike.
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(40);

/// Quicker calls are timed in batches of this length, since reading the clock takes some 25 ns.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(5);

#[derive(Clone, Copy)]
pub struct Clock {
    pub effort: f64,
}

impl Clock {
    /// The median call of each contender. Every turn begins with an untimed one.
    pub fn medians(self, contenders: &mut [Contender<'_>]) -> Result<Times> {
        let mut samples = vec![Vec::new(); contenders.len()];
        for _ in 0..ROUNDS {
            for ((_, call), samples) in contenders.iter_mut().zip(&mut samples) {
                call()?;
                let (turn, mut batch) = (Instant::now(), 1);
                while samples.is_empty() || turn.elapsed() < TURN.mul_f64(self.effort) {
                    let ms = milliseconds_of(|| (0..batch).try_for_each(|_| call()))?;
                    match ms < 1e3 * SHORTEST_SAMPLE.as_secs_f64() {
                        true => batch *= 2,
                        false => samples.push(ms / f64::from(batch)),
                    }
                }
            }
        }
        let named = contenders.iter().zip(&mut samples);
        Ok(named.map(|((name, _), samples)| (*name, quantile(samples, 0.5))).collect())
    }
}

pub fn milliseconds_of(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}

/// NaN if there are no samples.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_unstable_by(f64::total_cmp);
    samples.get((samples.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}
