//! Writes the items of a user's kernel: a tile of them at a time, or one for each thread of a GPU.

use super::Emitter;
use crate::custom::{Binding, CustomStep};
use crate::ir::Access;
use crate::nest::Affine;

impl Emitter<'_> {
    pub(super) fn custom(&mut self, step: &CustomStep) {
        let Some(tiles) = step.sweep.tiles.first() else {
            let item = self.piece(step.items);
            return self.items(step, &item, 1);
        };
        let whole_tiles = step.items / step.lanes;
        self.sweep(&step.sweep, &|_| vec![whole_tiles], &mut |e, _| {
            let first = e.bindings[&tiles.axis].clone() * step.lanes as i64;
            let left = step.items - *first.range().start() as usize;
            e.items(step, &first, step.lanes.min(left));
        });
    }

    fn items(&mut self, step: &CustomStep, first: &Affine, count: usize) {
        let mut bindings = Vec::new();
        for (position, (buffer, start)) in step.operands.iter().chain(&step.results).enumerate() {
            bindings.push(step.template.uses(position).then(|| {
                let start = self.resolve(start, &|_| unreachable!("a place depends on no data"));
                let Access { array, index, .. } = self.access(*buffer, &start, None);
                Binding { array, start: index }
            }));
        }
        let first = self.index(first);
        step.template.write(&mut self.builder, &bindings, &first, count);
    }
}
