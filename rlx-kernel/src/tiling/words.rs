//! Finds the nests whose elements are all so narrow that a lane can take a word of them.

use rlx_ir::{BinaryOp, DType, Op};

use super::{Stride, stride};
use crate::element::has_word_form;
use crate::nest::{Affine, Dependence, Nest, Term, TermKind};

/// On a shorter axis, what is left after the last word costs what the words save.
const FEWEST_ELEMENTS: usize = 32;

/// `U8` or `U16`, if all that varies along the axis at this position has that size, or is a bool
/// that stays in registers, and is read and written in order.
pub(super) fn word_part(nest: &Nest, dependences: &[Dependence], bit: usize) -> Option<DType> {
    let (axis, size) = (nest.axes[bit], nest.terms[nest.writes.first()?.value].dtype.size());
    let varies = |id: usize| dependences[id].axes & (1 << bit) != 0;
    let is_in_order = |index: &Affine| stride(index, axis, varies) == Stride::Unit;
    let is_stored = |dtype: DType| !dtype.is_float() && dtype.size() == size;
    let suits = |term: &Term| {
        let has_form = match &term.kind {
            TermKind::Read(_, index) => is_stored(term.dtype) && is_in_order(index),
            TermKind::Choose { index, .. } => index.is_linear(),
            TermKind::Apply(Op::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight), operands) => {
                !varies(operands[1])
            }
            TermKind::Apply(op, _) => has_word_form(op),
            _ => false,
        };
        has_form && (is_stored(term.dtype) || term.dtype == DType::Bool)
    };
    let is_narrow = size <= 2
        && axis.extent >= FEWEST_ELEMENTS
        && !nest.terms.iter().any(|term| term.kind.is_reduction())
        && nest.writes.iter().all(|write| {
            write.guard.is_none()
                && is_stored(nest.terms[write.value].dtype)
                && is_in_order(&write.index)
        })
        && nest.terms.iter().enumerate().all(|(id, term)| !varies(id) || suits(term));
    is_narrow.then_some(if size == 1 { DType::U8 } else { DType::U16 })
}
