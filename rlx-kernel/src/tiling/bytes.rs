//! Takes a sum of products of bytes four at a time, where a CPU has an instruction for that.
//!
//!     sum(k in 0..384) { i32(x[k]: u8) * i32(w[k]: i8) }
//!         =>   sum(k in 0..96) { dot_bytes(x[4k..4k + 4], words[k]) }
//!
//! The signed bytes are weights, which are gathered into words now.

use rlx_ir::{BinaryOp, DType, Op, ReduceOp};

use crate::lowering::Lowering;
use crate::nest::{Affine, Nest, Term, TermId, TermKind, Var, points};

const WORD_BYTES: usize = 4;

/// The terms of one step of a sum.
struct ByteProduct {
    product: TermId,
    unsigned: TermId,
    signed: TermId,
}

impl Lowering<'_> {
    /// Rewrites each loop that holds nothing but such sums.
    pub(super) fn multiply_bytes_by_fours(&mut self, nest: &mut Nest) {
        for over in 0..nest.loops.len() {
            let Some(&step) = nest.loops[over].last() else { continue };
            let bodies = nest.terms.iter().filter_map(|term| match term.kind {
                TermKind::Reduce { op, over: own, body, .. } if own == over => Some((op, body)),
                _ => None,
            });
            let product =
                |(op, body)| self.byte_product(nest, body, step).filter(|_| op == ReduceOp::Sum);
            let Some(products) = bodies.map(product).collect::<Option<Vec<_>>>() else { continue };
            if !products.is_empty() && step.extent > WORD_BYTES && step.extent % WORD_BYTES == 0 {
                self.take_by_fours(nest, step, &products);
            }
        }
    }

    fn byte_product(&self, nest: &Nest, product: TermId, step: Var) -> Option<ByteProduct> {
        let TermKind::Apply(Op::Binary(BinaryOp::Mul), factors) = &nest.terms[product].kind else {
            return None;
        };
        let own = [nest.axes.clone(), nest.loops.concat()].concat();
        let read_of = |dtype: DType| {
            factors.iter().find_map(|&factor| {
                let TermKind::Apply(Op::Convert(DType::I32), source) = &nest.terms[factor].kind
                else {
                    return None;
                };
                let term = &nest.terms[source[0]];
                let TermKind::Read(buffer, index) = &term.kind else { return None };
                let elements = self.memory.elements(*buffer);
                let moving: Vec<Var> = index.vars().collect();
                let suits = match dtype {
                    DType::U8 => index.factor(step) == 1,
                    _ => {
                        self.memory.literal(*buffer).is_some()
                            && moving.contains(&step)
                            && moving.iter().all(|var| own.contains(var))
                            && points(&moving) <= elements
                    }
                };
                let is_plain = index.is_linear() && index.is_within(elements);
                (term.dtype == dtype && is_plain && suits).then_some(source[0])
            })
        };
        Some(ByteProduct { product, unsigned: read_of(DType::U8)?, signed: read_of(DType::I8)? })
    }

    fn take_by_fours(&mut self, nest: &mut Nest, step: Var, products: &[ByteProduct]) {
        let word = self.vars.fresh(step.extent / WORD_BYTES);
        let mut rewritten = nest.clone();
        for &ByteProduct { product, unsigned, signed } in products {
            let TermKind::Read(buffer, index) = &nest.terms[signed].kind else {
                unreachable!("a factor is a read")
            };
            // With no room for the words, the product stays as it is.
            let Ok((words, position)) = self.gather_words(*buffer, index, step, word) else {
                return;
            };
            let first = rewritten.terms.len();
            let reads = [nest.terms[unsigned].kind.clone(), TermKind::Read(words, position)];
            rewritten.terms.extend(reads.map(|kind| Term { dtype: DType::I32, kind }));
            rewritten.terms[product].kind = TermKind::DotBytes([first, first + 1]);
        }
        rewritten.replace(step, &[word], &(Affine::from(word) * WORD_BYTES as i64));
        let terms = std::mem::take(&mut rewritten.terms);
        rewritten.collect_terms(&|id| &terms[id]);
        *nest = rewritten;
    }
}
