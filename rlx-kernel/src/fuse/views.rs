//! Views: how each reads its operand, and how they fold into places so that they copy nothing.

use rlx_ir::{Graph, Node, Op, Value, row_major_strides};

use super::Fuser;
use crate::memory::Place;
use crate::nest::{Affine, row_major};

/// A longer chain is cut, and its inner part stored.
pub(super) const MAX_VIEWS: usize = 8;

/// The index of the operand's element that a view has at `index`.
pub(super) fn operand_index(graph: &Graph, view: &Node, index: &[Affine]) -> Vec<Affine> {
    let from = graph.shape(view.operands[0]);
    let mut mapped = index.to_vec();
    match &view.op {
        Op::Broadcast { axes, .. } => {
            mapped = axes.iter().map(|&axis| index[axis].clone()).collect()
        }
        Op::Reshape { shape } => mapped = reshape(index, shape, from),
        Op::Transpose { permutation } => {
            permutation.iter().zip(index).for_each(|(&axis, index)| mapped[axis] = index.clone());
        }
        Op::Slice { ranges } => {
            for (index, range) in mapped.iter_mut().zip(ranges) {
                *index = index.clone() * range.step.min(from.iter().product()) as i64
                    + range.start as i64;
            }
        }
        Op::Reverse { axes } => {
            axes.iter().for_each(|&axis| {
                mapped[axis] = index[axis].clone() * -1 + (from[axis] as i64 - 1)
            });
        }
        other => unreachable!("{} is not a view", other.name()),
    }
    mapped
}

/// The index in shape `to` of the element that is at `index` in shape `from`.
fn reshape(index: &[Affine], from: &[usize], to: &[usize]) -> Vec<Affine> {
    // Runs of axes with equal products map on their own, which keeps an index that strays out of
    // range, under a `Choose`, from spoiling its neighbours.
    let mut mapped = Vec::new();
    let (mut first, mut last) = (0, 0);
    while mapped.len() < to.len() {
        let (start, mut end) = (mapped.len(), mapped.len() + 1);
        loop {
            let product = |extents: &[usize]| extents.iter().product::<usize>();
            match product(&from[first..last]).cmp(&product(&to[start..end])) {
                std::cmp::Ordering::Less => last += 1,
                std::cmp::Ordering::Greater => end += 1,
                std::cmp::Ordering::Equal => break,
            }
        }
        let flat = row_major(&index[first..last], &from[first..last]);
        for (axis, stride) in row_major_strides(&to[start..end]).into_iter().enumerate() {
            let whole = flat.quotient(stride as i64);
            mapped.push(if axis == 0 { whole } else { whole.remainder(to[start + axis] as i64) });
        }
        first = last;
    }
    mapped
}

impl<'a> Fuser<'a, '_> {
    /// What a value is a view of, and the views on the way there.
    pub(super) fn view_chain(&self, mut value: Value) -> (Value, Vec<&'a Node>) {
        let mut views = Vec::new();
        while let Some(node) = self.graph.producer(value).filter(|node| node.op.is_view())
            && views.len() < MAX_VIEWS
        {
            views.push(node);
            value = node.operands[0];
        }
        (value, views)
    }

    /// Where the entry that is added next can read the whole of a value.
    pub(super) fn operand_place(&mut self, value: Value) -> Place {
        let ty = self.graph.ty(value);
        if ty.elements() == 0 {
            return self.lowering.memory.temporary(ty);
        }
        let (base, views) = self.view_chain(value);
        let vars = self.lowering.vars.for_shape(&ty.shape);
        let start: Vec<Affine> = vars.iter().map(|&var| var.into()).collect();
        let index = views.iter().fold(start, |index, view| operand_index(self.graph, view, &index));
        if row_major(&index, self.graph.shape(base)).is_linear()
            && let Some(place) = self.stored(base).view(&vars, &index)
        {
            return place;
        }
        self.stored(value)
    }

    fn stored(&mut self, value: Value) -> Place {
        match self.graph.producer(value).map(|node| &node.op) {
            None => self.inputs[value.index()].clone(),
            Some(Op::Constant(tensor)) => self.lowering.memory.constant(tensor),
            Some(_) => {
                self.demands[value.index()].deadline = self.entries.len() + 1;
                self.home(value)
            }
        }
    }

    /// Where a view only rearranges, has its operand written in its place.
    pub(super) fn pass_destinations_through(&mut self, view: &Node) {
        let (graph, value) = (self.graph, view.results[0]);
        let Some(&operand) = view.operands.first() else { return };
        if self.demands[value.index()].destinations.is_empty() {
            return;
        }
        let vars = self.lowering.vars.for_shape(graph.shape(operand));
        let index: Vec<Affine> = vars.iter().map(|&var| var.into()).collect();
        let is_stored = |node: &Node| !node.op.graphs().is_empty();
        let index = match &view.op {
            Op::Reshape { shape } => reshape(&index, graph.shape(operand), shape),
            Op::Reverse { .. } => operand_index(graph, view, &index),
            // Fused work does better to read across than to write across.
            Op::Transpose { permutation }
                if graph.producer(self.view_chain(operand).0).is_some_and(is_stored) =>
            {
                permutation.iter().map(|&axis| index[axis].clone()).collect()
            }
            _ => return,
        };
        let demand = &self.demands[value.index()];
        let places = demand.destinations.iter().map(|place| place.view(&vars, &index));
        if let Some(places) = places.collect::<Option<Vec<Place>>>() {
            let deadline = demand.deadline;
            self.demands[value.index()].destinations.clear();
            let inner = &mut self.demands[operand.index()];
            inner.destinations.extend(places);
            inner.deadline = inner.deadline.max(deadline);
        }
    }
}
