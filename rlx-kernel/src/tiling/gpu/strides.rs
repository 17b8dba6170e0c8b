//! How far apart in memory the accesses of neighbouring points are.

use std::cmp::Reverse;

use crate::nest::{Affine, Atom, Nest, Term, TermId, TermKind, Var};

/// Memory moves in sectors of so many bytes, however few of them are wanted.
pub(crate) const SECTOR_BYTES: usize = 32;

/// What stands for the stride of an index that follows the data.
const SCATTERED: usize = usize::MAX / 16;

/// One access of a nest, as some variable takes a step.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// In elements.
    pub stride: usize,
    /// The bytes of an element.
    pub size: usize,
}

impl Walk {
    /// The bytes that move for each step.
    pub fn traffic(self) -> usize {
        (self.stride * self.size).min(SECTOR_BYTES)
    }
}

/// The reads among the `wanted` terms, in order.
pub(super) fn reads(nest: &Nest, var: Var, wanted: impl Fn(TermId) -> bool) -> Vec<Walk> {
    let moves = moving_terms(nest, var);
    let terms = nest.terms.iter().enumerate().filter(|term| wanted(term.0));
    let walks = terms.filter_map(|(_, term)| match &term.kind {
        TermKind::Read(_, index) => {
            Some(Walk { stride: stride(index, var, &moves), size: term.dtype.size() })
        }
        _ => None,
    });
    walks.collect()
}

/// For each term, the elements that it moves by if it is a read, and otherwise 0.
pub(crate) fn read_strides(nest: &Nest, var: Var) -> Vec<usize> {
    let moves = moving_terms(nest, var);
    let of_term = |term: &Term| match &term.kind {
        TermKind::Read(_, index) => stride(index, var, &moves),
        _ => 0,
    };
    nest.terms.iter().map(of_term).collect()
}

/// The reads within reduction loops, in order.
pub(super) fn reduced_reads(nest: &Nest, var: Var) -> Vec<Walk> {
    let dependences = nest.dependences();
    reads(nest, var, |id| dependences[id].inside.is_some())
}

pub(super) fn stores(nest: &Nest, var: Var) -> Vec<Walk> {
    let moves = moving_terms(nest, var);
    let walks = nest.writes.iter().map(|write| Walk {
        stride: stride(&write.index, var, &moves),
        size: nest.terms[write.value].dtype.size(),
    });
    walks.collect()
}

/// Whether every read that walks in order along a variable starts at a multiple of `unit`.
pub(super) fn starts_at_multiple(nest: &Nest, var: Var, unit: usize) -> bool {
    let mut walking = nest.reads().filter(|read| read.1.factor(var) == 1);
    walking.all(|(_, index)| {
        (index.clone() - Affine::from(var)).remainder(unit as i64) == Affine::default()
    })
}

pub(super) fn traffic(walks: &[Walk]) -> usize {
    walks.iter().map(|walk| walk.traffic()).sum()
}

/// Makes the axis along which stores are closest the last.
pub(super) fn order_axes(nest: &mut Nest) {
    let mut axes = nest.axes.clone();
    axes.sort_by_cached_key(|&axis| Reverse(stores(nest, axis).iter().map(|w| w.stride).min()));
    nest.axes = axes;
}

/// Makes the variable along which reads are closest the innermost of its loop.
pub(super) fn order_loops(nest: &mut Nest) {
    let mut loops = nest.loops.clone();
    for vars in &mut loops {
        vars.sort_by_cached_key(|&var| Reverse(traffic(&reduced_reads(nest, var))));
    }
    nest.loops = loops;
}

fn moving_terms(nest: &Nest, var: Var) -> Vec<bool> {
    let mut moves: Vec<bool> = Vec::new();
    for term in &nest.terms {
        let own = term.kind.index().is_some_and(|index| index.vars().any(|other| other == var));
        moves.push(own || term.kind.operands().into_iter().any(|operand| moves[operand]));
    }
    moves
}

/// The length of the first step, which is typical of the others.
fn stride(index: &Affine, var: Var, moves: &[bool]) -> usize {
    if index.atoms().iter().any(|atom| matches!(atom, Atom::Data { term, .. } if moves[*term])) {
        return SCATTERED;
    }
    let at = |position: i64| {
        let value = |atom: &Atom| if *atom == Atom::Var(var) { position } else { 0 };
        index.substitute(&mut |atom| Some(Affine::constant(value(atom)))).offset
    };
    at(1).abs_diff(at(0)) as usize
}
