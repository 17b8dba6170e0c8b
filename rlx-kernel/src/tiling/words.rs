//! Finds the nests whose elements are all so narrow that a lane can take a word of them.

use rlx_ir::{BinaryOp, DType, Op, ReduceOp};

use super::profile::Along;
use super::{Stride, stride};
use crate::element::has_word_form;
use crate::memory::Memory;
use crate::nest::{Affine, Dependence, Nest, Term, TermId, TermKind, Var};

/// On a shorter axis, what is left after the last word costs what the words save.
const FEWEST_ELEMENTS: usize = 32;

/// `U8` or `U16`, if all that varies along a vector has that size, or is a bool that stays in
/// registers, and is read and written in order.
pub(super) fn word_part(
    nest: &Nest,
    dependences: &[Dependence],
    along: Along,
    memory: &Memory,
) -> Option<DType> {
    let reductions = nest.terms.iter().filter_map(|term| match term.kind {
        TermKind::Reduce { op, over, body, .. } => Some((op, over, nest.before_widening(body))),
        _ => None,
    });
    let first = reductions.clone().next().map(|(.., body)| body);
    let size = nest.terms[first.unwrap_or(nest.writes.first()?.value)].dtype.size();
    let test = Test { size, varies: &|id| along.varies(dependences[id]) };
    let mut varying = (0..nest.terms.len()).filter(|&id| (test.varies)(id));
    let suits = match along {
        Along::Nothing => false,
        Along::Axis(bit) => {
            let (axis, mut writes) = (nest.axes[bit], nest.writes.iter());
            first.is_none()
                && varying.all(|id| test.has_form(&nest.terms[id], axis))
                && writes.all(|write| {
                    write.guard.is_none()
                        && test.is_in_order(nest.terms[write.value].dtype, &write.index, axis)
                })
        }
        Along::Reductions => {
            // A sum is wider than its terms.
            let has_form = |(op, over, body): (ReduceOp, usize, TermId)| {
                matches!(op, ReduceOp::Max | ReduceOp::Min)
                    && nest.loops[over].len() == 1
                    && test.is_narrow(nest.terms[body].dtype)
            };
            // Nothing cuts a loop at the edges of a `Choose`, or masks a read that strays. Only a
            // reduction can do without the widening of its operand.
            let is_plain = |term: &Term| match &term.kind {
                TermKind::Read(buffer, index) => index.is_within(memory.elements(*buffer)),
                TermKind::Apply(_, operands) => {
                    operands.iter().all(|&x| nest.before_widening(x) == x)
                }
                _ => false,
            };
            reductions.clone().all(has_form)
                && varying.map(|id| nest.before_widening(id)).all(|id| {
                    let (term, over) = (&nest.terms[id], dependences[id].inside);
                    is_plain(term)
                        && over.is_some_and(|over| test.has_form(term, nest.loops[over][0]))
                })
        }
    };
    (size <= 2 && suits).then_some(if size == 1 { DType::U8 } else { DType::U16 })
}

struct Test<'a> {
    /// That of each part of a word.
    size: usize,
    varies: &'a dyn Fn(TermId) -> bool,
}

impl Test<'_> {
    fn is_narrow(&self, dtype: DType) -> bool {
        !dtype.is_float() && dtype.size() == self.size
    }

    fn is_in_order(&self, dtype: DType, index: &Affine, var: Var) -> bool {
        self.is_narrow(dtype)
            && var.extent >= FEWEST_ELEMENTS
            && stride(index, var, self.varies) == Stride::Unit
    }

    fn has_form(&self, term: &Term, var: Var) -> bool {
        let has_form = match &term.kind {
            TermKind::Read(_, index) => self.is_in_order(term.dtype, index, var),
            TermKind::Choose { index, .. } => index.is_linear(),
            TermKind::Apply(Op::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight), operands) => {
                !(self.varies)(operands[1])
            }
            TermKind::Apply(op, _) => has_word_form(op),
            _ => false,
        };
        has_form && (self.is_narrow(term.dtype) || term.dtype == DType::Bool)
    }
}
