//! Dynamic updates and scatters: a copy of the operand, and then a nest that writes where the data says.
//!
//! When the operand is a carry that nothing reads afterwards, the copy is onto itself and vanishes.
//! So it is for an operand that another update has just made. To that end, what is read of the
//! operand for later use is stored before the copy.

use rlx_ir::{BinaryOp, DType, Node, Op, Value};

use super::Fuser;
use super::formula::Formula;
use crate::memory::Place;
use crate::nest::{Affine, TermKind};
use crate::target::Machine;

/// Storing a read of up to one part in so many of a value costs less than a copy of that value.
const SMALL_READ: usize = 4;
/// Bounds the search for a way from an update's operand to what is written into it.
const MAX_SEARCH: usize = 256;

impl Fuser<'_, '_> {
    pub(super) fn update(&mut self, node: &Node) {
        let (x, updates) = (node.operands[0], node.operands[1]);
        let home = self.updated_place(node.results[0]);
        let is_empty = self.graph.ty(updates).elements() == 0;
        let writer = (!is_empty).then(|| self.new_nest(self.graph.shape(updates), false));
        self.copy_for_update(x, &home);
        if let Some((entry, point)) = writer {
            self.write_updates(node, &home, entry, &point);
        }
    }

    /// As [`Fuser::result_place`], but the place of the next update if there is one to share.
    pub(super) fn updated_place(&mut self, value: Value) -> Place {
        // Later entries run earlier, so nothing would see the next update overwrite this result.
        let demand = &mut self.demands[value.index()];
        if let Some((copy, place)) = demand.updated.take()
            && demand.destinations.is_empty()
            && demand.requests.iter().all(|request| request.entry >= copy)
        {
            demand.destinations.push(place);
        }
        self.result_place(value)
    }

    pub(super) fn copy_for_update(&mut self, x: Value, home: &Place) {
        let (entry, point) = self.new_nest(self.graph.shape(x), false);
        let element = self.request(entry, x, point.clone(), 0);
        self.draft_mut(entry).write(home, &point, element, None);
        self.demands[x.index()].updated = Some((entry, home.clone()));
    }

    /// Has a small part of a value read before that value is updated, if it is wanted afterwards.
    pub(super) fn read_before_update(&mut self, node: &Node) {
        let (Op::Slice { .. } | Op::DynamicSlice { .. } | Op::Gather { .. }) = node.op else {
            return;
        };
        let (whole, part) = (node.operands[0], node.results[0]);
        let Some((copy, _)) = self.demands[whole.index()].updated else { return };
        let demand = &self.demands[part.index()];
        let is_late = !demand.destinations.is_empty()
            || demand.requests.iter().any(|request| request.entry < copy);
        if is_late && self.graph.ty(part).elements() <= self.graph.ty(whole).elements() / SMALL_READ
        {
            self.store_before(part, copy);
        }
    }

    fn store_before(&mut self, value: Value, entry: usize) {
        self.home(value);
        let deadline = &mut self.demands[value.index()].deadline;
        *deadline = (*deadline).max(entry + 1);
    }

    /// Whether the formula of `value` may read `x`.
    fn may_read(&self, value: Value, x: Value) -> bool {
        let mut found = vec![value];
        let mut next = 0;
        while let Some(&value) = found.get(next) {
            if value == x || found.len() > MAX_SEARCH {
                return true;
            }
            let is_stored = |op: &Op| {
                matches!(op, Op::DynamicUpdate | Op::Scatter { .. }) || !op.graphs().is_empty()
            };
            let node = self.graph.producer(value).filter(|node| !is_stored(&node.op));
            for &operand in node.iter().flat_map(|node| &node.operands) {
                if operand >= x && !found.contains(&operand) {
                    found.push(operand);
                }
            }
            next += 1;
        }
        false
    }

    fn write_updates(&mut self, node: &Node, home: &Place, entry: usize, point: &[Affine]) {
        let (graph, x, indices) = (self.graph, node.operands[0], &node.operands[2..]);
        let (dtype, is_cpu) = (graph.ty(x).dtype, matches!(self.lowering.machine, Machine::Cpu(_)));
        let (combine, updates) = match node.op {
            Op::Scatter { combine, .. } => (combine.map(|op| op.binary()), node.operands[1]),
            _ if is_cpu && let Some((op, other)) = rlx_opt::combination(graph, &node.operands) => {
                (Some(op), other)
            }
            _ => (None, node.operands[1]),
        };
        // On a GPU, work that is fused here could have few threads.
        let is_fused = is_cpu && !self.may_read(updates, x);
        for &operand in indices.iter().chain((!is_fused).then_some(&updates)) {
            let base = self.view_chain(operand).0;
            if graph.producer(base).is_some_and(|producer| !producer.operands.is_empty()) {
                self.store_before(base, entry + 1);
            }
        }
        let mut formula = Formula { fuser: self, entry, depth: 0 };
        let mut value = formula.element(updates, point.to_vec());
        let (mut guard, mut ordered) = (None, Vec::new());
        let index = if let Op::Scatter { batch, .. } = node.op {
            let (index, picked) = formula.indexed(&node.op, x, batch, indices, point);
            for (term, extent) in picked {
                let valid = formula.term(DType::Bool, TermKind::IsWithin(term, extent));
                let both = |other| TermKind::Apply(Op::Binary(BinaryOp::And), vec![other, valid]);
                guard = Some(guard.map_or(valid, |other| formula.term(DType::Bool, both(other))));
            }
            ordered.extend(point[batch..graph.ty(indices[0]).rank()].iter().flat_map(Affine::vars));
            index
        } else {
            let corner = formula.corner(x, graph.shape(updates), indices);
            corner.into_iter().zip(point).map(|(start, i)| start + i.clone()).collect()
        };
        if let Some(op) = combine {
            let old = formula.term(dtype, TermKind::Read(home.buffer, home.at(&index)));
            value = formula.term(dtype, TermKind::Apply(Op::Binary(op), vec![old, value]));
        }
        let draft = self.draft_mut(entry);
        draft.write(home, &index, value, guard);
        draft.nest.ordered = ordered;
        draft.nest.ops.push(node.op.name());
    }
}
