//! Dynamic updates and scatters: a copy of the operand, and then a nest that writes where the data says.
//!
//! When the operand is a carry that nothing reads afterwards, the copy is onto itself and vanishes.
//! So it is in a loop for an operand that another update has just made.

use rlx_ir::{BinaryOp, DType, Node, Op};

use super::Fuser;
use super::formula::Formula;
use crate::memory::Place;
use crate::nest::{Affine, TermKind};

impl Fuser<'_, '_> {
    pub(super) fn update(&mut self, node: &Node) {
        let (x, updates) = (node.operands[0], node.operands[1]);
        // Later entries run earlier, so nothing would see the next update overwrite this result.
        let demand = &mut self.demands[node.results[0].index()];
        if let Some((copy, place)) = demand.updated.take()
            && demand.destinations.is_empty()
            && demand.requests.iter().all(|request| request.entry >= copy)
        {
            demand.destinations.push(place);
        }
        let home = self.result_place(node.results[0]);
        let mut writer = None;
        if self.graph.ty(updates).elements() > 0 {
            writer = Some(self.new_nest(self.graph.shape(updates), false));
        }
        let (entry, point) = self.new_nest(self.graph.shape(x), false);
        let element = self.request(entry, x, point.clone(), 0);
        self.draft_mut(entry).write(&home, &point, element, None);
        self.demands[x.index()].updated = Some((entry, home.clone()));
        if let Some((entry, point)) = writer {
            self.write_updates(node, &home, entry, &point);
        }
    }

    fn write_updates(&mut self, node: &Node, home: &Place, entry: usize, point: &[Affine]) {
        let (graph, x, updates, indices) =
            (self.graph, node.operands[0], node.operands[1], &node.operands[2..]);
        let dtype = graph.ty(x).dtype;
        // What is computed for this nest is stored before the copy, which may overwrite what it reads.
        for &operand in &node.operands[1..] {
            let base = self.view_chain(operand).0;
            if graph.producer(base).is_some_and(|producer| !producer.operands.is_empty()) {
                self.home(base);
                self.demands[base.index()].deadline = self.entries.len();
            }
        }
        let mut formula = Formula { fuser: self, entry, depth: 0 };
        let mut value = formula.element(updates, point.to_vec());
        let (mut guard, mut ordered) = (None, Vec::new());
        let index = if let Op::Scatter { batch, combine } = node.op {
            let (index, picked) = formula.indexed(&node.op, x, batch, indices, point);
            for (term, extent) in picked {
                let valid = formula.term(DType::Bool, TermKind::IsWithin(term, extent));
                let both = |other| TermKind::Apply(Op::Binary(BinaryOp::And), vec![other, valid]);
                guard = Some(guard.map_or(valid, |other| formula.term(DType::Bool, both(other))));
            }
            if let Some(op) = combine {
                let old = formula.term(dtype, TermKind::Read(home.buffer, home.at(&index)));
                value =
                    formula.term(dtype, TermKind::Apply(Op::Binary(op.binary()), vec![old, value]));
            }
            ordered.extend(point[batch..graph.ty(indices[0]).rank()].iter().flat_map(Affine::vars));
            index
        } else {
            let corner = formula.corner(x, graph.shape(updates), indices);
            corner.into_iter().zip(point).map(|(start, i)| start + i.clone()).collect()
        };
        let draft = self.draft_mut(entry);
        draft.write(home, &index, value, guard);
        draft.nest.ordered = ordered;
        draft.nest.ops.push(node.op.name());
    }
}
