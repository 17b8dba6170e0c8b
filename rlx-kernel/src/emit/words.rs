//! Writes a nest of narrow integers with a word of them in each lane, so that they fill its vectors.
//!
//!     vector(150) i { z[i] = x[i] + y[i] }
//!         =>   vector(18) j { z[8j..8j + 8] = add.u8(x[8j..8j + 8], y[8j..8j + 8]) }
//!              vector(6) i { z[144 + i] = x[144 + i] + y[144 + i] }

use rlx_ir::{BinaryOp, DType, Op};

use super::Emitter;
use super::formula::Formula;
use super::reduce::{Sum, Totals};
use super::sweep::Span;
use crate::element::{WORD_BYTES, Words};
use crate::ir::{Control, Expr, LaneKind, Scalar, Val};
use crate::nest::{Affine, Atom, Nest, TermId, TermKind, Var};
use crate::schedule::BufferId;
use crate::tiling::{Along, Sweep};

/// A formula at the current word.
struct WordFormula<'f, 'n> {
    formula: &'f mut Formula<'n>,
    part: DType,
    along: Along,
    known: Vec<Option<Val>>,
}

impl Emitter<'_> {
    /// `part` is the unsigned type of the same size as the elements.
    pub(super) fn nest_in_words(
        &mut self,
        formula: &mut Formula<'_>,
        sweep: &Sweep,
        part: DType,
        cuts: &dyn Fn(Var) -> Vec<usize>,
    ) {
        let (nest, per_word) = (formula.nest, WORD_BYTES / part.size());
        let axis = sweep.vector().expect("words are lanes of vectors").axis;
        let along =
            Along::Axis(nest.axes.iter().position(|&own| own == axis).expect("it is an axis"));
        self.tiles(sweep, cuts, &mut |e, spans| {
            let vector = spans.iter().position(|span| span.tile.kind == LaneKind::Vector);
            let vector = vector.expect("the sweep has a vector axis");
            let with = |span: Span| [&spans[..vector], &[span], &spans[vector + 1..]].concat();
            for span in spans[vector].split_at(&cuts(axis)) {
                let count =
                    if e.is_plain(nest, &with(span.clone())) { span.len / per_word } else { 0 };
                let rest = span.part(count * per_word..span.len);
                if count > 0 {
                    let words = with(Span { len: count, step: per_word, ..span });
                    e.tile_lanes(&words, &Affine::default(), &mut |e, _| {
                        let known = vec![None; nest.terms.len()];
                        e.word_point(&mut WordFormula { formula, part, along, known });
                    });
                }
                if rest.len > 0 {
                    e.tile_lanes(&with(rest), &Affine::default(), &mut |e, _| {
                        e.point(formula, None)
                    });
                }
            }
        });
    }

    /// Takes a loop `width` words at a time, then the other words, and then the other elements.
    pub(super) fn reduce_words(
        &mut self,
        formula: &mut Formula<'_>,
        var: Var,
        sums: &[Sum],
        part: DType,
        width: usize,
    ) -> Totals {
        let per_word = WORD_BYTES / part.size();
        let (words, nothing) = (var.extent / per_word, vec![None; sums.len()]);
        let folds = |totals: Vec<Val>| sums.iter().map(Sum::combiner).zip(totals).collect();
        let bodies = sums.iter().map(|sum| formula.nest.before_widening(sum.body));
        let narrow: Vec<(&Sum, TermId, DType)> = sums
            .iter()
            .zip(bodies)
            .map(|(sum, body)| (sum, body, formula.nest.terms[body].dtype))
            .collect();
        let mut totals = nothing.clone();
        for (first, lanes, steps) in
            [(0, width, words / width), (words - words % width, words % width, 1)]
        {
            if lanes * steps == 0 {
                continue;
            }
            let folded = self.side_by_side(LaneKind::Vector, lanes, |e, lane| {
                let identities = narrow.iter().map(|&(sum, _, dtype)| {
                    let identity = e.elements().identity(sum.op, dtype);
                    e.words(part).spread(identity)
                });
                let initial: Vec<Val> = identities.collect();
                let (start, end) = (e.number(0), e.number(steps as i64));
                let last = e.for_loop(start, end, &initial, |e, counter, current| {
                    let word = e.variable(counter, steps) * width as i64 + lane + first as i64;
                    e.bindings.insert(var, word * per_word as i64);
                    let known = vec![None; formula.nest.terms.len()];
                    let at = &mut WordFormula { formula, part, along: Along::Reductions, known };
                    let next = narrow.iter().zip(current).map(|(&(sum, body, dtype), &total)| {
                        let word = e.word(at, body);
                        e.words(part).combine(sum.combiner(), dtype, total, word)
                    });
                    next.collect()
                });
                let parts = narrow.iter().zip(last);
                folds(
                    parts
                        .map(|(&(sum, _, dtype), word)| {
                            e.words(part).fold(sum.combiner(), dtype, word)
                        })
                        .collect(),
                )
            });
            totals = self.merge(sums, totals, folded.into_iter().map(Some).collect());
        }
        if var.extent > words * per_word {
            let folded = self.side_by_side(LaneKind::Vector, var.extent % per_word, |e, lane| {
                e.bindings.insert(var, lane + (words * per_word) as i64);
                folds(e.accumulate(formula, sums, &nothing).into_iter().flatten().collect())
            });
            totals = self.merge(sums, totals, folded.into_iter().map(Some).collect());
        }
        totals
    }

    /// Whether all these points take the same side of each `Choose`, and need no mask on any access.
    fn is_plain(&mut self, nest: &Nest, spans: &[Span]) -> bool {
        for span in spans {
            let any = span.first.clone() + Affine::from(self.vars.fresh(span.len));
            self.bindings.insert(span.tile.axis, any);
        }
        let mut needed = vec![false; nest.terms.len()];
        nest.writes.iter().for_each(|write| needed[write.value] = true);
        for (id, term) in nest.terms.iter().enumerate().rev() {
            let operands = match &term.kind {
                _ if !needed[id] => continue,
                TermKind::Read(buffer, index) if self.is_inside(*buffer, index) => continue,
                TermKind::Read(..) => return false,
                &TermKind::Choose { ref index, bound, below, above } => {
                    match self.at_any_data(index).range().into_inner() {
                        (_, greatest) if greatest < bound => vec![below],
                        (least, _) if least >= bound => vec![above],
                        _ => return false,
                    }
                }
                other => other.operands(),
            };
            operands.into_iter().for_each(|operand| needed[operand] = true);
        }
        nest.written().all(|(buffer, _)| self.is_contiguous(buffer))
    }

    fn is_inside(&mut self, buffer: BufferId, index: &Affine) -> bool {
        self.at_any_data(index).is_within(self.memory.elements(buffer))
            && self.is_contiguous(buffer)
    }

    fn at_any_data(&mut self, index: &Affine) -> Affine {
        index.substitute(&mut |atom| match *atom {
            Atom::Var(var) => self.bindings.get(&var).cloned(),
            Atom::Data { extent, .. } => Some(self.vars.fresh(extent).into()),
            _ => None,
        })
    }

    fn word_point(&mut self, at: &mut WordFormula<'_, '_>) {
        let nest = at.formula.nest;
        at.formula.known = vec![None; nest.terms.len()];
        let mut stores = Vec::new();
        for write in &nest.writes {
            let word = self.word(at, write.value);
            stores.push((write.buffer, self.position(at.formula, &write.index), word));
        }
        for (buffer, index, word) in stores {
            self.write(buffer, &index, word, None);
        }
    }

    fn word(&mut self, at: &mut WordFormula<'_, '_>, id: TermId) -> Val {
        if let Some(word) = at.known[id] {
            return word;
        }
        let terms = &at.formula.nest.terms;
        let word = match &terms[id].kind {
            _ if !at.along.varies(at.formula.dependences[id]) => {
                let element = self.term(at.formula, id);
                self.words(at.part).spread(element)
            }
            TermKind::Read(buffer, index) => {
                let index = self.position(at.formula, index);
                assert!(
                    self.is_contiguous(*buffer),
                    "only a loop's lanes interleave their buffers"
                );
                let access = self.access(*buffer, &index, None);
                self.builder.expr(Expr::Load(access), Scalar::U64)
            }
            &TermKind::Choose { ref index, bound, below, above } => {
                let is_below = *self.position(at.formula, index).range().end() < bound;
                self.word(at, if is_below { below } else { above })
            }
            &TermKind::Apply(
                Op::Binary(op @ (BinaryOp::ShiftLeft | BinaryOp::ShiftRight)),
                ref operands,
            ) => {
                let (x, count) = (self.word(at, operands[0]), self.term(at.formula, operands[1]));
                self.words(at.part).shift(op, terms[id].dtype, x, count)
            }
            TermKind::Apply(op, operands) => {
                let words: Vec<Val> =
                    operands.iter().map(|&operand| self.word(at, operand)).collect();
                self.words(at.part).apply(op, terms[operands[operands.len() - 1]].dtype, &words)
            }
            other => unreachable!("{other:?} has no form for words"),
        };
        at.known[id] = Some(word);
        word
    }

    fn words(&mut self, part: DType) -> Words<'_> {
        Words { elements: self.elements(), part }
    }
}
