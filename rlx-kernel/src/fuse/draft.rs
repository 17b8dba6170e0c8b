//! A nest whose formula still has holes.

use rlx_ir::Value;
use rustc_hash::FxHashMap;

use crate::memory::Place;
use crate::nest::{Affine, Atom, Nest, Term, TermId, Var, Vars, Write, points, row_major};

/// A hole in a nest's formula, for one element of a value.
#[derive(Clone)]
pub(super) struct Request {
    /// The nest's position among the fuser's entries.
    pub entry: usize,
    pub term: TermId,
    pub index: Vec<Affine>,
}

pub(super) struct Draft {
    /// Everything but its terms.
    pub nest: Nest,
    /// Whether other values may be computed and written here.
    pub is_open: bool,
    slots: Vec<Slot>,
    holes: FxHashMap<(Value, Vec<Affine>), TermId>,
    /// The value whose reduction each loop is for, and the variable for each reduced axis.
    reductions: Vec<(Value, Vec<Var>)>,
}

struct Slot {
    content: Content,
    /// The longest chain of terms from a write to here.
    depth: usize,
    /// How often it is computed at each point.
    repeats: usize,
}

enum Content {
    Hole,
    SameAs(TermId),
    Term(Term),
}

impl Draft {
    pub fn new(mut axes: Vec<Var>, is_open: bool) -> Draft {
        axes.retain(|axis| axis.extent > 1);
        let (slots, holes, reductions) = Default::default();
        Draft { nest: Nest { axes, ..Nest::default() }, is_open, slots, holes, reductions }
    }

    /// Whether a shape is the nest's own, apart from axes of one element.
    pub fn has_shape(&self, shape: &[usize]) -> bool {
        shape.iter().filter(|&&extent| extent != 1).eq(self
            .nest
            .axes
            .iter()
            .map(|axis| &axis.extent))
    }

    /// The index of the current point, in such a shape.
    pub fn point(&self, shape: &[usize]) -> Vec<Affine> {
        let mut axes = self.nest.axes.iter();
        let along =
            |&extent: &usize| if extent == 1 { None } else { axes.next().map(|&var| var.into()) };
        shape.iter().map(along).map(Option::unwrap_or_default).collect()
    }

    /// Whether some indices together visit each element of a shape once, as the nest visits its
    /// points: one index in the nest's own order, or several blocks side by side.
    pub fn covers(&self, indices: &[&[Affine]], shape: &[usize]) -> bool {
        let own: Vec<usize> = self.nest.axes.iter().map(|axis| axis.extent).collect();
        let is_valid =
            |index: &&[Affine]| index.iter().zip(shape).all(|(i, &extent)| i.is_within(extent));
        if !indices.iter().all(is_valid)
            || points(&self.nest.axes) * indices.len() != shape.iter().product()
        {
            return false;
        }
        if let [index] = indices {
            return row_major(index, shape) == row_major(&self.point(&own), &own);
        }
        let is_block = |index: &&[Affine]| {
            let parts = index.iter().flat_map(|i| i.parts().iter().cloned());
            index.iter().all(|i| i.parts().len() <= 1)
                && parts.eq(self.nest.axes.iter().map(|&axis| (Atom::Var(axis), 1)))
        };
        let apart = |a: &[Affine], b: &[Affine]| {
            a.iter().zip(b).any(|(a, b)| {
                a.range().end() < b.range().start() || b.range().end() < a.range().start()
            })
        };
        indices.iter().all(is_block)
            && indices.iter().enumerate().all(|(i, a)| indices[..i].iter().all(|b| apart(a, b)))
    }

    pub fn size(&self) -> usize {
        self.slots.len()
    }

    pub fn depth(&self, term: TermId) -> usize {
        self.slots[term].depth
    }

    pub fn repeats(&self, term: TermId) -> usize {
        self.slots[term].repeats
    }

    /// The hole for an element, and whether it is new.
    pub fn pending(&mut self, value: Value, index: &[Affine], depth: usize) -> (TermId, bool) {
        let next = self.slots.len();
        let term = *self.holes.entry((value, index.to_vec())).or_insert(next);
        if term == next {
            let repeats = index.iter().flat_map(Affine::atoms).map(|atom| match atom {
                Atom::Var(var) => {
                    self.nest.loops.iter().find(|l| l.contains(var)).map_or(1, |l| points(l))
                }
                Atom::Data { term, .. } => self.repeats(*term),
                _ => 1,
            });
            self.slots.push(Slot {
                content: Content::Hole,
                depth,
                repeats: repeats.max().unwrap_or(1),
            });
        }
        self.slots[term].depth = self.slots[term].depth.max(depth);
        (term, term == next)
    }

    /// Adds a term that nothing will request.
    pub fn add(&mut self, term: Term) -> TermId {
        self.slots.push(Slot { content: Content::Term(term), depth: 0, repeats: 1 });
        self.slots.len() - 1
    }

    pub fn define(&mut self, hole: TermId, term: Term) {
        self.slots[hole].content = Content::Term(term);
    }

    pub fn define_as(&mut self, hole: TermId, other: TermId) {
        self.slots[hole].content = Content::SameAs(other);
    }

    pub fn write(&mut self, place: &Place, index: &[Affine], value: TermId, guard: Option<TermId>) {
        self.nest.writes.push(Write { buffer: place.buffer, index: place.at(index), value, guard });
    }

    /// The loop that reduces `value`, and its index. All the elements that the nest wants of one
    /// value share a loop, and so whatever they read in common.
    pub fn reduction(
        &mut self,
        value: Value,
        extents: &[usize],
        vars: &mut Vars,
    ) -> (usize, Vec<Affine>) {
        let position =
            self.reductions.iter().position(|known| known.0 == value).unwrap_or_else(|| {
                let all = vars.for_shape(extents);
                self.nest.loops.push(all.iter().copied().filter(|var| var.extent > 1).collect());
                self.reductions.push((value, all));
                self.reductions.len() - 1
            });
        (position, self.reductions[position].1.iter().map(|&var| var.into()).collect())
    }

    pub fn finish(mut self) -> Nest {
        self.nest.collect_terms(&|mut id| loop {
            match &self.slots[id].content {
                Content::SameAs(other) => id = *other,
                Content::Term(term) => return term,
                Content::Hole => unreachable!("every value answers its requests"),
            }
        });
        self.nest.ops.reverse();
        self.nest
    }
}
