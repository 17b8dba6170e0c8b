//! Keeps a GPU's kernel from reading back what it has stored for its caller.
//!
//! A barrier orders only a team's scratch memory. So an output is computed into a buffer of the
//! kernel's own, and to its place as well. If nothing reads that buffer, it is dropped later.

use rlx_ir::Op;

use super::Fuser;

impl Fuser<'_, '_> {
    pub(super) fn keep_exports_private(&mut self) {
        if self.lowering.first_private.is_none() {
            return;
        }
        let graph = self.graph;
        let mut uses = vec![0; graph.value_count()];
        let operands = graph.nodes().iter().flat_map(|node| node.operands.iter().copied());
        operands.chain(graph.output_values()).for_each(|value| uses[value.index()] += 1);
        for value in graph.output_values() {
            // A nested loop or branch sees to its own results, which may be large.
            let (base, views) = self.view_chain(value);
            let chain = views.iter().map(|view| view.results[0]).chain([base]);
            let is_passed_on = chain.into_iter().all(|link| uses[link.index()] == 1)
                && graph
                    .producer(base)
                    .is_some_and(|node| matches!(node.op, Op::Scan(_) | Op::While(_) | Op::If(_)));
            let destinations = &mut self.demands[value.index()].destinations;
            if !is_passed_on
                && destinations.first().is_some_and(|first| !self.lowering.is_private(first.buffer))
            {
                destinations.insert(0, self.lowering.memory.temporary(graph.ty(value)));
            }
        }
    }
}
