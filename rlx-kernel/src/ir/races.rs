//! Finds the accesses of a team to its shared scratch that lack a barrier between them.

use rustc_hash::FxHashMap;

use super::{Array, Fault};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Touch {
    Read,
    Write,
}

/// What has happened to each element since the last barrier.
#[derive(Default)]
pub(super) struct Races(FxHashMap<(Array, usize), History>);

struct History {
    first: usize,
    /// Any other member that has touched it.
    other: Option<usize>,
    is_written: bool,
}

impl Races {
    pub fn barrier(&mut self) {
        self.0.clear();
    }

    pub fn note(
        &mut self,
        array: Array,
        position: usize,
        member: usize,
        touch: Touch,
    ) -> Result<(), Fault> {
        let fresh = History { first: member, other: None, is_written: false };
        let history = self.0.entry((array, position)).or_insert(fresh);
        history.other = history.other.or(Some(member).filter(|_| member != history.first));
        history.is_written |= touch == Touch::Write;
        match history.other.filter(|_| history.is_written) {
            Some(second) => Err(Fault::Race { array, position, first: history.first, second }),
            None => Ok(()),
        }
    }
}
