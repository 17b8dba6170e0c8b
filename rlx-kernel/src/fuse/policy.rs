//! Decides which values are computed where they are wanted, and which nest stores each of the rest.

use rlx_ir::{BinaryOp, Node, Op, Padding, Value};

use super::Fuser;
use super::draft::{Draft, Request};
use super::views::MAX_VIEWS;
use crate::element;
use crate::nest::{Affine, Atom, Nest, points};
use crate::target::Machine;

/// Bounds the recursion over a formula.
const MAX_DEPTH: usize = 160;
/// Bounds the code of one nest.
const MAX_TERMS: usize = 1500;
/// Views of views can double the size of an index at each level.
const MAX_INDEX_ATOMS: usize = 48;
/// Every request is passed down a whole chain of views, so many of them cut a long one.
const MAX_CHAIN_REQUESTS: usize = 32;
/// More streams than this defeat a prefetcher, and want more pointers than there are registers.
const MAX_WRITES: usize = 12;
/// Each element that a nest wants of a reduction takes a set of accumulators.
const MAX_ACCUMULATORS: usize = 6;
const MAX_LOOPS: usize = 8;
/// Beyond this, choosing among the parts of a concatenation costs more than copying them.
const MAX_PARTS: usize = 4;
/// The edges of a stencil compute a few elements twice.
const ABOUT_ONCE: f64 = 1.1;
/// One instruction, this many times, costs what a store and the loads would.
const MAX_RECOMPUTATION: f64 = 3.0;
/// Choosing a part for each element costs what copying about thirty elements does.
const SELDOM: f64 = 1.0 / 32.0;
/// A scatter of single elements has no vectors. It hides this much arithmetic behind its stores.
const MAX_SCALAR_DEPTH: usize = 2;
/// How many of the latest nests are asked to take a value that none of them reads.
const SIBLING_WINDOW: usize = 6;

impl Fuser<'_, '_> {
    /// Whether to put a node's formula at each of its requests, and never store it.
    pub(super) fn should_inline(&self, node: &Node) -> bool {
        let value = node.results[0];
        let demand = &self.demands[value.index()];
        let requests = &demand.requests;
        let is_small = |request: &Request| {
            request.index.iter().map(|index| index.atoms().len()).sum::<usize>() <= MAX_INDEX_ATOMS
        };
        if !demand.destinations.is_empty() || !requests.iter().all(is_small) {
            return false;
        }
        if node.op.is_view() {
            return requests.len() <= MAX_CHAIN_REQUESTS
                || self.view_chain(value).1.len() < MAX_VIEWS;
        }
        if matches!(node.op, Op::Iota { .. }) {
            return true;
        }
        if !requests.iter().all(|request| has_room(self.draft_of(request), Some(request))) {
            return false;
        }
        if !requests.iter().all(|request| self.suits_order(node, request)) {
            return false;
        }
        if rlx_opt::widens_integers(&node.op, self.graph.ty(node.operands[0]).dtype) {
            return true;
        }
        let elements = self.graph.ty(value).elements() as f64;
        let recomputation =
            requests.iter().map(|r| self.evaluations(value, r)).sum::<f64>() / elements;
        let once = recomputation <= ABOUT_ONCE;
        if self.graph.reduced_extents(node).is_some() {
            let fits = |request: &Request| {
                let draft = self.draft_of(request);
                draft.repeats(request.term) == 1
                    && self.takes_reduction(draft, node, &request.index)
            };
            return once && requests.len() <= MAX_ACCUMULATORS && requests.iter().all(fits);
        }
        match node.op {
            Op::Concat { .. } if node.operands.len() > MAX_PARTS => false,
            // Where the data says which part is read, each lane would choose for itself.
            Op::Concat { .. } | Op::Pad { .. }
                if recomputation > SELDOM && requests.iter().any(|r| chooses_by_data(node, r)) =>
            {
                false
            }
            // A kernel computes one number once, however often its formula names it.
            _ if node.op.is_elementwise() && elements == 1.0 && requests.len() == 1 => true,
            _ => once || (recomputation <= MAX_RECOMPUTATION && self.is_cheap_to_repeat(node)),
        }
    }

    /// The requests of the first nest that reads a value, if it reads all of it just once, and so can
    /// write it too. `node` computes the value, unless it is in memory already.
    pub(super) fn reader_to_join(&self, value: Value, node: Option<&Node>) -> Option<Vec<Request>> {
        let requests = &self.demands[value.index()].requests;
        let first = requests.iter().map(|request| request.entry).max()?;
        let there: Vec<&Request> =
            requests.iter().filter(|request| request.entry == first).collect();
        let indices: Vec<&[Affine]> = there.iter().map(|request| &request.index[..]).collect();
        let suits = |request: &&Request| {
            has_room(self.draft_of(request), Some(request))
                && self.can_write(first, value, node, &request.index)
        };
        let joins = there.len() <= MAX_ACCUMULATORS
            && self.draft_of(there[0]).covers(&indices, self.graph.shape(value));
        (joins && there.iter().all(suits)).then(|| there.into_iter().cloned().collect())
    }

    /// A nest of a value's shape, at `first_entry` or beyond, that can write it, and the index there.
    pub(super) fn sibling_to_join(
        &self,
        value: Value,
        node: Option<&Node>,
        first_entry: usize,
    ) -> Option<(usize, Vec<Affine>)> {
        // A reduction wants a tiling of its own, which work that shares nothing with it would spoil.
        if node.is_some_and(|node| self.graph.reduced_extents(node).is_some()) {
            return None;
        }
        let shape = self.graph.shape(value);
        (first_entry..self.entries.len()).rev().take(SIBLING_WINDOW).find_map(|entry| {
            let index =
                self.draft(entry).filter(|d| d.has_shape(shape) && has_room(d, None))?.point(shape);
            self.can_write(entry, value, node, &index).then_some((entry, index))
        })
    }

    fn can_write(&self, entry: usize, value: Value, node: Option<&Node>, index: &[Affine]) -> bool {
        let is_plain = |node: &Node| self.graph.reduced_extents(node).is_none();
        self.draft(entry).is_some_and(|draft| {
            entry >= self.demands[value.index()].deadline
                && draft.is_open
                && draft.nest.writes.len() < MAX_WRITES
                && node
                    .is_none_or(|node| is_plain(node) || self.takes_reduction(draft, node, index))
        })
    }

    /// Whether a node is as quick in the nest of a request, which may take its points in order.
    fn suits_order(&self, node: &Node, request: &Request) -> bool {
        let draft = self.draft_of(request);
        let Nest { axes, ordered, .. } = &draft.nest;
        let is_cheap = || match &node.op {
            op if op.is_elementwise() => self.is_one_instruction(node),
            op => matches!(op, Op::Gather { .. }),
        };
        ordered.is_empty()
            || (self.graph.reduced_extents(node).is_none()
                && (ordered.len() < axes.len()
                    || (draft.depth(request.term) < MAX_SCALAR_DEPTH && is_cheap())))
    }

    fn is_one_instruction(&self, node: &Node) -> bool {
        element::cost(&node.op, self.graph.ty(node.operands[0]).dtype) <= 2
    }

    /// How many elements a request computes, leaving out those that a `Choose` discards.
    fn evaluations(&self, value: Value, request: &Request) -> f64 {
        let draft = self.draft_of(request);
        let share = |(index, &extent): (&Affine, &usize)| {
            let (low, high) = index.range().into_inner();
            (high.min(extent as i64 - 1) - low.max(0) + 1).max(1) as f64 / (high - low + 1) as f64
        };
        let kept: f64 = request.index.iter().zip(self.graph.shape(value)).map(share).product();
        points(&draft.nest.axes) as f64 * draft.repeats(request.term) as f64 * kept
    }

    fn takes_reduction(&self, draft: &Draft, node: &Node, index: &[Affine]) -> bool {
        let shape = self.graph.shape(node.results[0]);
        let is_plain =
            index.iter().zip(shape).all(|(i, &extent)| i.is_linear() && i.is_within(extent));
        let within_budget = match self.lowering.machine {
            Machine::Cpu(_) => true,
            Machine::Gpu(gpu) => {
                let own = self.graph.reduced_terms(node);
                own + draft.nest.loops.iter().map(|vars| points(vars)).sum::<usize>()
                    <= gpu.reduction_budget()
            }
        };
        is_plain && within_budget && draft.nest.loops.len() < MAX_LOOPS
    }

    /// Whether a node is one instruction on values that will be in memory anyway.
    ///
    /// A product never is: one copy might be fused into an addition and another rounded, and then
    /// `x * s - max(x * s)` would not be 0 at the maximum.
    fn is_cheap_to_repeat(&self, node: &Node) -> bool {
        let in_memory = |&operand: &Value| {
            let base = self.view_chain(operand).0;
            let is_given =
                self.graph.producer(base).is_none_or(|n| matches!(n.op, Op::Constant(_)));
            is_given || self.graph.ty(base).elements() < self.graph.ty(operand).elements()
        };
        let is_cheap = match &node.op {
            Op::Concat { .. } => true,
            Op::Binary(BinaryOp::Mul) => false,
            op => op.is_elementwise() && self.is_one_instruction(node),
        };
        is_cheap && node.operands.iter().all(in_memory)
    }
}

/// Whether the data has a say in which part of a concatenation, or of a padded value, is read.
fn chooses_by_data(node: &Node, request: &Request) -> bool {
    let has_parts = |axis: usize| match &node.op {
        Op::Pad { padding } => padding[axis] != Padding::default(),
        op => *op == Op::Concat { axis },
    };
    let along = request.index.iter().enumerate().filter(|(axis, _)| has_parts(*axis));
    along.flat_map(|(_, index)| index.atoms()).any(|atom| matches!(atom, Atom::Data { .. }))
}

fn has_room(draft: &Draft, request: Option<&Request>) -> bool {
    draft.size() < MAX_TERMS && request.is_none_or(|request| draft.depth(request.term) < MAX_DEPTH)
}
