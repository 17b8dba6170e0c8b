//! Decides which of a kernel's own buffers live in registers, and where a team meets over the rest.
//!
//! A buffer lives in registers if each member only ever reads elements that it computed itself: every
//! access is at one function of the member, plus a constant. The members of a group all compute their
//! point, so that takes in values that many of them need, such as a loop's scalars.

use std::collections::{BTreeMap, BTreeSet};

use crate::lowering::Lowering;
use crate::nest::{Affine, Nest};
use crate::schedule::BufferId;
use crate::step::{Step, Teams};
use crate::tiling::{Sharing, Style};

/// More elements of one buffer than this, in one thread, would crowd out the rest.
const MOST_OWNED: usize = 64;

/// The accesses to a buffer so far, as `start + offset`.
struct Owned {
    start: Affine,
    offsets: BTreeSet<i64>,
}

impl Owned {
    /// Whether no two offsets can name one element.
    fn is_sound(&self) -> bool {
        let (range, offsets) = (self.start.range(), Vec::from_iter(&self.offsets));
        let spread = range.end() - range.start();
        offsets.len() <= MOST_OWNED && offsets.windows(2).all(|pair| pair[1] - pair[0] > spread)
    }
}

impl Lowering<'_> {
    pub(super) fn choose_homes(&self, teams: &mut Teams) {
        let nests: Vec<(&Nest, Sharing)> = teams.body.iter().flat_map(shared_nests).collect();
        let mut owned: BTreeMap<BufferId, Owned> = BTreeMap::new();
        let mut in_memory = BTreeSet::new();
        for &(nest, sharing) in &nests {
            let is_straight = sharing.is_written_out && nest.ordered.is_empty();
            let unfit = nest.writes.iter().filter(|write| !is_straight || write.guard.is_some());
            in_memory.extend(unfit.map(|write| write.buffer));
            for (buffer, index) in nest.reads().chain(nest.written()) {
                if self.is_private(buffer) && !in_memory.contains(&buffer) {
                    let mut add = |position: Affine| {
                        let start = position.clone() - position.offset;
                        let is_own = start.vars().all(|var| var == sharing.member);
                        let first = || Owned { start: start.clone(), offsets: BTreeSet::new() };
                        let so_far = owned.entry(buffer).or_insert_with(first);
                        so_far.offsets.insert(position.offset);
                        is_own && so_far.start == start
                    };
                    let positions = sharing.positions(nest, index);
                    if !positions.is_some_and(|all| all.into_iter().all(&mut add)) {
                        in_memory.insert(buffer);
                    }
                }
            }
        }
        in_memory.extend(owned.iter().filter(|own| !own.1.is_sound()).map(|own| *own.0));
        in_memory.retain(|&buffer| self.is_private(buffer));
        // Only the member that stores a point may read what it overwrites, so only it has the results.
        let mut known = 0;
        while teams.member.extent > 1 && std::mem::replace(&mut known, in_memory.len()) < known {
            for (nest, _) in &nests {
                if nest.reads_in_place().any(|read| in_memory.contains(&read.1)) {
                    let written = nest.written().map(|write| write.0);
                    in_memory.extend(written.filter(|&buffer| self.is_private(buffer)));
                }
            }
        }
        owned.retain(|buffer, _| !in_memory.contains(buffer));
        teams.owned =
            owned.into_iter().map(|(id, own)| (id, Vec::from_iter(own.offsets))).collect();
        if teams.member.extent > 1 {
            Touched::default().through(&mut teams.body, &in_memory);
        }
        teams.in_memory = in_memory;
    }
}

fn shared_nests(step: &Step) -> Vec<(&Nest, Sharing)> {
    match step {
        Step::Nest(nest, tiling) => match tiling.style {
            Style::Shared(sharing) => vec![(nest, sharing)],
            _ => unreachable!("a team shares each of its nests"),
        },
        _ => step.children().flat_map(shared_nests).collect(),
    }
}

/// The shared buffers that may have been used since the last barrier.
#[derive(Clone, Default)]
struct Touched {
    read: BTreeSet<BufferId>,
    written: BTreeSet<BufferId>,
}

impl Touched {
    /// Has each nest wait that could otherwise race with an earlier one.
    fn through(&mut self, steps: &mut [Step], shared: &BTreeSet<BufferId>) {
        for step in steps {
            let among =
                |all: Vec<BufferId>| all.into_iter().filter(|id| shared.contains(id)).collect();
            let own = Touched { read: among(step.reads()), written: among(step.written()) };
            match step {
                Step::Nest(_, tiling) => {
                    let Style::Shared(sharing) = &mut tiling.style else { continue };
                    sharing.waits |= !own.read.is_disjoint(&self.written)
                        || !own.written.is_disjoint(&self.written)
                        || !own.written.is_disjoint(&self.read);
                    if sharing.waits {
                        *self = Touched::default();
                    }
                    self.add(own);
                }
                // The second pass starts from what any step can leave to the next.
                Step::Repeat { body, .. } => (0..2).for_each(|_| self.maybe(body, shared)),
                Step::While { test, body, .. } => {
                    for _ in 0..2 {
                        self.through(test, shared);
                        self.maybe(body, shared);
                    }
                    self.through(test, shared);
                }
                _ => {
                    let before = self.clone();
                    for side in step.lists_mut() {
                        let mut after = before.clone();
                        after.through(side, shared);
                        self.add(after);
                    }
                }
            }
        }
    }

    /// As [`through`](Self::through), for steps that may or may not have run.
    fn maybe(&mut self, steps: &mut [Step], shared: &BTreeSet<BufferId>) {
        let mut after = self.clone();
        after.through(steps, shared);
        self.add(after);
    }

    fn add(&mut self, other: Touched) {
        self.read.extend(other.read);
        self.written.extend(other.written);
    }
}
