//! Writes one reduction loop of a nest, with all the reductions that share it.

use rlx_ir::{DType, ReduceOp};

use super::Emitter;
use super::formula::Formula;
use crate::element::Elements;
use crate::ir::{Binary, Control, Expr, LaneKind, Scalar, Val};
use crate::nest::{Affine, TermId, TermKind, Var, points};
use crate::tiling::Style;

/// An innermost loop of at most so many steps is written out.
const MAX_WRITTEN_OUT: usize = 3;
/// An unrolled reduction starts another running result for every so many elements, up to four.
const UNROLLED_CHAIN: usize = 8;

/// One reduction in the loop.
pub(super) struct Sum {
    id: TermId,
    pub op: ReduceOp,
    dtype: DType,
    pub body: TermId,
}

impl Sum {
    pub fn combiner(&self) -> Binary {
        Elements::combiner(self.op, self.dtype)
    }
}

/// The running result of each reduction, once it has one.
pub(super) type Totals = Vec<Option<Val>>;

/// The positions `first + lane + stride * i` of a loop's innermost variable, for `i` below `steps`.
struct Walk<'a> {
    vars: &'a [Var],
    first: Affine,
    stride: usize,
    steps: usize,
}

impl Emitter<'_> {
    /// Computes the reductions of the loop at position `over`.
    pub(super) fn reduce(&mut self, formula: &mut Formula<'_>, over: usize) {
        let nest = formula.nest;
        let (mut sums, mut totals) = (Vec::new(), Totals::new());
        for (id, term) in nest.terms.iter().enumerate() {
            let mut needed = Vec::new();
            match term.kind {
                TermKind::Reduce { op, over: own, body, initial } if own == over => {
                    sums.push(Sum { id, op, dtype: term.dtype, body });
                    totals.push(initial.map(|initial| self.term(formula, initial)));
                    needed.push(body);
                }
                _ if formula.dependences[id].inside == Some(over) => needed = term.kind.operands(),
                _ => {}
            }
            // What does not change in the loop is computed before it.
            needed.retain(|&operand| formula.dependences[operand].inside.is_none());
            needed.into_iter().for_each(|operand| _ = self.term(formula, operand));
        }

        let vars = &nest.loops[over][..];
        let totals = match formula.style {
            Style::Unrolled => self.reduce_unrolled(formula, vars, &sums, totals),
            Style::Threads(grid) => self.reduce_on_threads(formula, grid, over, &sums, totals),
            Style::Shared(sharing) => {
                self.reduce_shared(formula, sharing, vars.first().copied(), &sums, totals)
            }
            Style::ReducedWords { part, lanes } => {
                let of_words = self.reduce_words(formula, vars[0], &sums, part, lanes);
                self.merge(&sums, totals, of_words)
            }
            Style::Words(_) => unreachable!("a nest of words has no reduction"),
            Style::Loops { kind, partials } => {
                self.reduce_in_parts(formula, vars, &sums, totals, kind, partials)
            }
        };
        sums.iter().zip(totals).for_each(|(sum, total)| formula.known[sum.id] = total);
    }

    fn reduce_unrolled(
        &mut self,
        formula: &mut Formula<'_>,
        vars: &[Var],
        sums: &[Sum],
        initial: Totals,
    ) -> Totals {
        let mut chains = vec![initial];
        chains.resize((points(vars) / UNROLLED_CHAIN).clamp(1, 4), vec![None; sums.len()]);
        for position in 0..points(vars) {
            self.bind_point(vars, position);
            let chain = position % chains.len();
            chains[chain] = self.accumulate(formula, sums, &chains[chain]);
        }
        chains.into_iter().reduce(|a, b| self.merge(sums, a, b)).expect("there is a chain")
    }

    /// Takes the innermost variable `width` positions at a time, and then what is left of it.
    pub(super) fn reduce_in_parts(
        &mut self,
        formula: &mut Formula<'_>,
        vars: &[Var],
        sums: &[Sum],
        mut totals: Totals,
        kind: LaneKind,
        mut width: usize,
    ) -> Totals {
        let extent = vars[vars.len() - 1].extent;
        if kind == LaneKind::Copies && extent < 2 * width {
            width = 1;
        }
        if width == 1 {
            return self.walk(
                formula,
                sums,
                &Walk { vars, first: Affine::default(), stride: 1, steps: extent },
                0,
                totals,
            );
        }
        let rest = extent % width;
        for (first, lanes, steps) in [(0, width, extent / width), (extent - rest, rest, 1)] {
            if lanes * steps > 0 {
                let folded = self.side_by_side(kind, lanes, |e, lane| {
                    let walk = Walk { vars, first: lane + first as i64, stride: width, steps };
                    let partial = e.walk(formula, sums, &walk, 0, vec![None; sums.len()]);
                    sums.iter().map(Sum::combiner).zip(partial.into_iter().flatten()).collect()
                });
                totals = self.merge(sums, totals, folded.into_iter().map(Some).collect());
            }
        }
        totals
    }

    /// Writes the loops over the variables from `level` inward.
    fn walk(
        &mut self,
        formula: &mut Formula<'_>,
        sums: &[Sum],
        walk: &Walk<'_>,
        level: usize,
        totals: Totals,
    ) -> Totals {
        let Some(&var) = walk.vars.get(level) else {
            self.prefetch(formula, walk.vars);
            return self.accumulate(formula, sums, &totals);
        };
        let is_innermost = level + 1 == walk.vars.len();
        let steps = if is_innermost { walk.steps } else { var.extent };
        let mut inner = |e: &mut Self, step: Affine, totals: Totals| {
            e.bindings.insert(
                var,
                if is_innermost { step * walk.stride as i64 + walk.first.clone() } else { step },
            );
            e.walk(formula, sums, walk, level + 1, totals)
        };
        if is_innermost && steps <= MAX_WRITTEN_OUT {
            return (0..steps)
                .fold(totals, |totals, step| inner(self, Affine::constant(step as i64), totals));
        }
        let initial = self.started(sums, totals);
        let (start, end) = (self.number(0), self.number(steps as i64));
        let last = self.for_loop(start, end, &initial, |e, counter, current| {
            let step = e.variable(counter, steps);
            inner(e, step, current.iter().copied().map(Some).collect())
                .into_iter()
                .flatten()
                .collect()
        });
        last.into_iter().map(Some).collect()
    }

    /// Writes the prefetches of the loop over `vars`.
    fn prefetch(&mut self, formula: &mut Formula<'_>, vars: &[Var]) {
        let nest = formula.nest;
        for prefetch in nest.prefetches.iter().filter(|ahead| nest.loops[ahead.over] == vars) {
            let index = self.position(formula, &prefetch.index);
            let access = self.access(prefetch.buffer, &index, None);
            self.builder.prefetch(access.array, access.index);
        }
    }

    /// The totals, with the identity for each that has no value yet.
    pub(super) fn started(&mut self, sums: &[Sum], totals: Totals) -> Vec<Val> {
        let start_of = |(sum, total): (&Sum, Option<Val>)| {
            total.unwrap_or_else(|| self.elements().identity(sum.op, sum.dtype))
        };
        sums.iter().zip(totals).map(start_of).collect()
    }

    /// Adds the element at the current position to each total.
    pub(super) fn accumulate(
        &mut self,
        formula: &mut Formula<'_>,
        sums: &[Sum],
        totals: &Totals,
    ) -> Totals {
        let mut next = Totals::new();
        for (sum, &total) in sums.iter().zip(totals) {
            if let TermKind::DotBytes(words) = formula.nest.terms[sum.body].kind {
                let [a, b] = words.map(|word| self.term(formula, word));
                let total = total.unwrap_or_else(|| self.builder.int(Scalar::I32, 0));
                next.push(Some(self.builder.expr(Expr::DotBytes(a, b, total), Scalar::I32)));
                continue;
            }
            let factors = formula.fusible(sum.body, sum.id).filter(|_| sum.op == ReduceOp::Sum);
            next.push(Some(match (total, factors) {
                (Some(total), Some(factors)) => {
                    let [a, b] = factors.map(|factor| self.term(formula, factor));
                    self.builder.fma(a, b, total)
                }
                (Some(total), None) => {
                    let element = self.term(formula, sum.body);
                    self.builder.binary(sum.combiner(), total, element)
                }
                (None, _) => self.term(formula, sum.body),
            }));
        }
        let inside = formula.dependences.iter().map(|dependence| dependence.inside.is_some());
        formula
            .known
            .iter_mut()
            .zip(inside)
            .filter(|(_, inside)| *inside)
            .for_each(|(known, _)| *known = None);
        next
    }

    pub(super) fn merge(&mut self, sums: &[Sum], a: Totals, b: Totals) -> Totals {
        let both = |((sum, a), b): ((&Sum, Option<Val>), Option<Val>)| match (a, b) {
            (Some(a), Some(b)) => Some(self.builder.binary(sum.combiner(), a, b)),
            _ => a.or(b),
        };
        sums.iter().zip(a).zip(b).map(both).collect()
    }
}
