//! A loop nest: one formula, evaluated at every point of some axes, and where its results go.

mod affine;
mod reshape;
mod sums;

pub(crate) use affine::{Affine, Atom, Var, Vars};
use rlx_ir::{DType, Op, ReduceOp};

use crate::ir::Scalar;
use crate::schedule::BufferId;

/// A position in [`Nest::terms`].
pub(crate) type TermId = usize;

/// Fused work. Its points may be visited in any order, apart from the `ordered` axes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nest {
    /// None has an extent below 2.
    pub axes: Vec<Var>,
    /// The axes along which two points may write one element, so that they run in order.
    pub ordered: Vec<Var>,
    /// The variables of each reduction loop. No such loop lies within another.
    pub loops: Vec<Vec<Var>>,
    /// Each comes after those that it reads.
    pub terms: Vec<Term>,
    /// At each point, every value is computed before any is written.
    pub writes: Vec<Write>,
    /// What the reduction loops fetch for later tiles. Only tiling adds these.
    pub prefetches: Vec<Prefetch>,
    /// The names of the fused ops, in order.
    pub ops: Vec<&'static str>,
}

/// One scalar of the formula.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub dtype: DType,
    pub kind: TermKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TermKind {
    /// An element, or the four bytes from it on if an i32 is read from a buffer of u8. The index is
    /// out of range only where the result is never used.
    Read(BufferId, Affine),
    /// The index itself.
    Position(Affine),
    /// An elementwise op.
    Apply(Op, Vec<TermId>),
    /// [`Expr::DotBytes`](crate::ir::Expr::DotBytes) of two words. Only a sum reads it.
    DotBytes([TermId; 2]),
    /// `below` where `index < bound`, and `above` elsewhere.
    Choose { index: Affine, bound: i64, below: TermId, above: TermId },
    /// Whether an integer is a valid position among so many.
    IsWithin(TermId, usize),
    /// Combines `initial` with `body` at each point of the reduction loop at position `over`.
    Reduce { op: ReduceOp, over: usize, body: TermId, initial: Option<TermId> },
}

/// Stores a term, where `guard` holds.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub buffer: BufferId,
    pub index: Affine,
    pub value: TermId,
    pub guard: Option<TermId>,
}

/// An element that each step of the reduction loop at position `over` brings into the cache.
#[derive(Clone, Debug)]
pub(crate) struct Prefetch {
    pub over: usize,
    pub buffer: BufferId,
    /// It may be out of range.
    pub index: Affine,
}

/// Which of a nest's own variables something depends on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dependence {
    /// One bit for each position in [`Nest::axes`].
    pub axes: u64,
    /// The reduction loop that it must be computed in.
    pub inside: Option<usize>,
}

impl Dependence {
    fn union(self, other: Dependence) -> Dependence {
        Dependence { axes: self.axes | other.axes, inside: self.inside.or(other.inside) }
    }
}

impl TermKind {
    pub fn is_reduction(&self) -> bool {
        matches!(self, TermKind::Reduce { .. })
    }

    pub fn index(&self) -> Option<&Affine> {
        match self {
            TermKind::Read(_, index)
            | TermKind::Position(index)
            | TermKind::Choose { index, .. } => Some(index),
            _ => None,
        }
    }

    fn index_mut(&mut self) -> Option<&mut Affine> {
        match self {
            TermKind::Read(_, index)
            | TermKind::Position(index)
            | TermKind::Choose { index, .. } => Some(index),
            _ => None,
        }
    }

    /// The terms that this one reads, those in its index included.
    pub fn operands(&self) -> Vec<TermId> {
        let mut operands = Vec::new();
        self.clone().renumber(&mut |term| {
            operands.push(term);
            term
        });
        operands
    }

    pub fn renumber(&mut self, new: &mut dyn FnMut(TermId) -> TermId) {
        if let Some(index) = self.index_mut() {
            renumber_index(index, new);
        }
        let operands: Vec<&mut TermId> = match self {
            TermKind::Read(..) | TermKind::Position(_) => Vec::new(),
            TermKind::Apply(_, operands) => operands.iter_mut().collect(),
            TermKind::DotBytes(words) => words.iter_mut().collect(),
            TermKind::Choose { below, above, .. } => vec![below, above],
            TermKind::IsWithin(term, _) => vec![term],
            TermKind::Reduce { body, initial, .. } => [body].into_iter().chain(initial).collect(),
        };
        operands.into_iter().for_each(|term| *term = new(*term));
    }
}

impl Write {
    pub fn renumber(&mut self, new: &mut dyn FnMut(TermId) -> TermId) {
        renumber_index(&mut self.index, new);
        self.value = new(self.value);
        self.guard = self.guard.map(new);
    }
}

fn renumber_index(index: &mut Affine, new: &mut dyn FnMut(TermId) -> TermId) {
    if !index.is_linear() {
        *index = index.substitute(&mut |atom| match *atom {
            Atom::Data { term, extent } => Some(Atom::Data { term: new(term), extent }.into()),
            _ => None,
        });
    }
}

/// The position of an element among all those of its shape.
pub(crate) fn row_major(index: &[Affine], shape: &[usize]) -> Affine {
    Affine::flatten(index, rlx_ir::row_major_strides(shape).into_iter().map(|stride| stride as i64))
}

/// The number of points that some variables span. Those of several loops can be more than a word
/// counts, and then it is the most that one does.
pub(crate) fn points(vars: &[Var]) -> usize {
    vars.iter().fold(1, |count, var| count.saturating_mul(var.extent))
}

impl Nest {
    /// Every element that is read.
    pub fn reads(&self) -> impl Iterator<Item = (BufferId, &Affine)> {
        self.terms.iter().filter_map(|term| match &term.kind {
            TermKind::Read(buffer, index) => Some((*buffer, index)),
            _ => None,
        })
    }

    /// Every element that is written.
    pub fn written(&self) -> impl Iterator<Item = (BufferId, &Affine)> {
        self.writes.iter().map(|write| (write.buffer, &write.index))
    }

    /// Every element that is read or written, to be redirected.
    pub fn accesses_mut(&mut self) -> impl Iterator<Item = (&mut BufferId, &mut Affine)> {
        let reads = self.terms.iter_mut().filter_map(|term| match &mut term.kind {
            TermKind::Read(buffer, index) => Some((buffer, index)),
            _ => None,
        });
        reads.chain(self.writes.iter_mut().map(|write| (&mut write.buffer, &mut write.index)))
    }

    /// Every index, whatever it is for.
    pub fn indices(&self) -> impl Iterator<Item = &Affine> {
        let of_terms = self.terms.iter().filter_map(|term| term.kind.index());
        of_terms.chain(self.writes.iter().map(|write| &write.index))
    }

    /// What each term depends on.
    pub fn dependences(&self) -> Vec<Dependence> {
        let mut all: Vec<Dependence> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let of_vars =
                term.kind.index().into_iter().flat_map(Affine::vars).map(|var| Dependence {
                    axes: self.axes.iter().position(|&axis| axis == var).map_or(0, |bit| 1 << bit),
                    inside: self.loops.iter().position(|vars| vars.contains(&var)),
                });
            let of_operands = term.kind.operands().into_iter().map(|operand| all[operand]);
            let mut own = of_vars.chain(of_operands).fold(Dependence::default(), Dependence::union);
            if matches!(term.kind, TermKind::Reduce { .. }) {
                own.inside = None;
            }
            all.push(own);
        }
        all
    }

    /// For each term, whether it is this one or is needed to compute it.
    pub fn needed_for(&self, term: TermId) -> Vec<bool> {
        let mut needed = vec![false; self.terms.len()];
        needed[term] = true;
        for id in (0..=term).rev() {
            if needed[id] {
                self.terms[id].kind.operands().into_iter().for_each(|other| needed[other] = true);
            }
        }
        needed
    }

    /// What a term was before it was widened to the type of its register, as a reduction's body is.
    pub fn before_widening(&self, id: TermId) -> TermId {
        match &self.terms[id].kind {
            TermKind::Apply(Op::Convert(to), x)
                if Scalar::holding(self.terms[x[0]].dtype).dtype() == *to =>
            {
                x[0]
            }
            _ => id,
        }
    }

    /// How many terms and writes read each term.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.terms.len()];
        let written = self.writes.iter().map(|write| write.value);
        let read = self.terms.iter().flat_map(|term| term.kind.operands());
        read.chain(written).for_each(|term| counts[term] += 1);
        counts
    }

    /// Removes each write of an element that was read from the same place.
    pub fn drop_copies_onto_themselves(&mut self) {
        self.writes.retain(|write| match &self.terms[write.value].kind {
            TermKind::Read(buffer, index) => (*buffer, index) != (write.buffer, &write.index),
            _ => true,
        });
    }

    /// Keeps the terms that the writes need, each once, in an order in which they can be computed.
    ///
    /// `lookup` gives the term that a number stands for. Fusion bounds the depth of the recursion.
    pub fn collect_terms<'t>(&mut self, lookup: &dyn Fn(TermId) -> &'t Term) {
        struct Collector<'a, 't> {
            lookup: &'a dyn Fn(TermId) -> &'t Term,
            visited: rustc_hash::FxHashMap<TermId, TermId>,
            known: rustc_hash::FxHashMap<Term, TermId>,
            terms: Vec<Term>,
        }
        impl Collector<'_, '_> {
            fn visit(&mut self, old: TermId) -> TermId {
                if let Some(&new) = self.visited.get(&old) {
                    return new;
                }
                let mut term = (self.lookup)(old).clone();
                term.kind.renumber(&mut |operand| self.visit(operand));
                let new = *self.known.entry(term).or_insert_with_key(|term| {
                    self.terms.push(term.clone());
                    self.terms.len() - 1
                });
                self.visited.insert(old, new);
                new
            }
        }
        let (visited, known, terms) = Default::default();
        let mut collector = Collector { lookup, visited, known, terms };
        self.writes.iter_mut().for_each(|write| write.renumber(&mut |term| collector.visit(term)));
        self.terms = collector.terms;
    }
}
