//! Writes a GPU's loop so that the inputs of its coming steps load while it computes.
//!
//! ```text
//! next = fetch(0)
//! for each block of steps { now = next; next = fetch(block + 1); the block's steps, from now }
//! ```

use super::Emitter;
use crate::ir::{Binary, Val};
use crate::nest::{Affine, Var};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::tiling::Style;

/// An element of a buffer.
pub(super) type Element = (BufferId, Affine);

impl Emitter<'_> {
    /// Runs `body` for each value of `counter`, in blocks of `ahead` steps. It takes and gives the
    /// elements of the register buffers that it has `changed`.
    pub(super) fn repeat_ahead(
        &mut self,
        (counter, ahead): (Var, usize),
        body: &[Step],
        changed: &[BufferId],
        initial: &[Val],
    ) -> Vec<Val> {
        let (streams, blocks) = (self.streams(counter, body), counter.extent / ahead);
        let elements = |e: &mut Self, step: Affine| -> Vec<Element> {
            e.bindings.insert(counter, step);
            let fixed = &|_| unreachable!("a stream follows no data");
            streams.iter().map(|(buffer, index)| (*buffer, e.resolve(index, fixed))).collect()
        };
        let steps_of =
            |block: Affine| (0..ahead as i64).map(move |n| block.clone() * ahead as i64 + n);
        let fetch = |e: &mut Self, block: Affine| -> Vec<Val> {
            let all: Vec<Element> = steps_of(block).flat_map(|step| elements(e, step)).collect();
            all.iter().map(|(buffer, index)| e.read(*buffer, index)).collect()
        };

        let state = [initial, &fetch(self, Affine::default())].concat();
        let mut state = self.counted(blocks, &state, |e, block, state| {
            let (following, last) =
                (e.index_value(&(block.clone() + 1)), e.number(blocks as i64 - 1));
            let following = e.builder.binary(Binary::Min, following, last);
            let following = e.variable(following, blocks);
            let next = fetch(e, following);
            let mut current = state[..initial.len()].to_vec();
            let mut fetched = state[initial.len()..].iter().copied();
            for step in steps_of(block) {
                let (outer, own) = (e.fetched.clone(), elements(e, step));
                e.fetched.extend(own.into_iter().zip(&mut fetched));
                current = e.run(body, changed, &current);
                e.fetched = outer;
            }
            [current, next].concat()
        });
        state.truncate(initial.len());
        self.counted(counter.extent % ahead, &state, |e, step, current| {
            e.bindings.insert(counter, step + (blocks * ahead) as i64);
            e.run(body, changed, current)
        })
    }

    /// What the nests of a step load in straight-line code, from arguments that the kernel only reads.
    fn streams(&self, counter: Var, body: &[Step]) -> Vec<Element> {
        let mut all = Vec::new();
        for step in body {
            let Step::Nest(nest, tiling) = step else { continue };
            let Style::Shared(sharing) = tiling.style else { continue };
            for (buffer, index) in nest.reads() {
                if !self.written.contains(&buffer) && index.vars().any(|var| var == counter) {
                    let positions = sharing.positions(nest, index).into_iter().flatten();
                    all.extend(positions.map(|position| (buffer, position)));
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        all
    }
}
