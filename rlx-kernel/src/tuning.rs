//! Overrides of the cost model, so that tests can reach every legal schedule.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Overrides of the scheduler's choices. Every setting gives right results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// The form of each loop for which it is legal.
    pub loop_form: Option<LoopForm>,
    /// Chooses among the legal schedules at random, from this seed.
    pub shuffle: Option<u64>,
    /// The most bytes that a GPU computes for many steps of a loop at once, outside that loop.
    pub batch_bytes: Option<usize>,
}

/// How a loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopForm {
    /// Each vector lane, or each thread of a GPU, runs all the steps of one independent part of the carries.
    Lanes,
    /// Each thread, or each team of a GPU, runs all the steps of some independent rows of the carries.
    Rows,
    /// One thread, or one team of a GPU, runs the whole loop as one kernel.
    Serial,
    /// The threads share the launches of each step.
    Shared,
    /// A GPU runs chunks of the steps of a linear recurrence side by side.
    Chunks,
}

/// The source of a shuffled schedule's choices.
pub(crate) struct Dice(Cell<Option<u64>>);

impl Dice {
    pub fn new(tuning: &Tuning) -> Dice {
        Dice(Cell::new(tuning.shuffle))
    }

    /// The cheapest candidate, and the first of equals.
    pub fn choose<T>(
        &self,
        all: impl IntoIterator<Item = T>,
        cost: impl Fn(&T) -> f64,
    ) -> Option<T> {
        let rank =
            |candidate| (self.roll().map_or_else(|| cost(&candidate), |n| n as f64), candidate);
        all.into_iter().map(rank).min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    fn roll(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        self.0.get()?.hash(&mut hasher);
        self.0.set(Some(hasher.finish()));
        self.0.get()
    }
}
