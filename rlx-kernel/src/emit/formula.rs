//! Writes a nest: its formula at one point, inside the loops that its tiling asks for.

use rlx_ir::{BinaryOp, DType, Op};

use super::Emitter;
use super::threads::Seat;
use crate::ir::{Binary, Expr, Scalar, Unary, Val};
use crate::nest::{Affine, Atom, Dependence, Nest, TermId, TermKind, Var, points};
use crate::tiling::{Style, Tiling};

/// The most copies of a formula that cutting its axes at the edges of its `Choose`s may make.
const MAX_VARIANTS: usize = 16;

/// A nest's formula at the current point.
pub(super) struct Formula<'n> {
    pub nest: &'n Nest,
    pub style: Style,
    pub dependences: Vec<Dependence>,
    pub uses: Vec<usize>,
    /// How long after the start of a loop's step each term can be ready, on a rough scale.
    lateness: Vec<usize>,
    pub known: Vec<Option<Val>>,
    /// Only on a GPU.
    pub seat: Seat,
    /// The reads that only some members of a team may make, each with its mask.
    pub masks: Vec<(TermId, Val)>,
}

impl Emitter<'_> {
    pub(super) fn nest(&mut self, nest: &Nest, tiling: &Tiling) {
        let mut lateness: Vec<usize> = Vec::new();
        for term in &nest.terms {
            let is_carried =
                matches!(term.kind, TermKind::Read(buffer, _) if self.written.contains(&buffer));
            let operands = term.kind.operands().into_iter().map(|operand| lateness[operand] + 1);
            lateness
                .push(operands.max().unwrap_or(0) + if is_carried { nest.terms.len() } else { 0 });
        }
        let (dependences, uses) = (nest.dependences(), nest.use_counts());
        let (style, known, seat) = (tiling.style, Vec::new(), Seat::default());
        let mut formula =
            Formula { nest, style, dependences, uses, lateness, known, seat, masks: Vec::new() };
        let mut point = |e: &mut Self, _: &Affine| e.point(&mut formula, None);
        match tiling.style {
            Style::Unrolled => (0..points(&nest.axes)).for_each(|position| {
                self.bind_point(&nest.axes, position);
                point(self, &Affine::default());
            }),
            Style::Loops { .. } | Style::ReducedWords { .. } => {
                self.sweep(&tiling.sweep, &cuts_along(nest), &mut point)
            }
            Style::Words(part) => {
                self.nest_in_words(&mut formula, &tiling.sweep, part, &cuts_along(nest))
            }
            Style::Threads(grid) => self.threads(&mut formula, grid),
            Style::Shared(sharing) => self.shared_nest(&mut formula, sharing),
        }
    }

    /// Fixes some variables at their point with this row-major position.
    pub(super) fn bind_point(&mut self, vars: &[Var], mut position: usize) {
        for &var in vars.iter().rev() {
            self.bindings.insert(var, Affine::constant((position % var.extent) as i64));
            position /= var.extent;
        }
    }

    /// Computes the current point, and stores it unless `mask` is false.
    pub(super) fn point(&mut self, formula: &mut Formula<'_>, mask: Option<Val>) {
        formula.known = vec![None; formula.nest.terms.len()];
        let mut stores = Vec::new();
        for write in &formula.nest.writes {
            let (value, guard) = (
                self.term(formula, write.value),
                write.guard.map(|guard| self.term(formula, guard)),
            );
            let both = |a, b| self.builder.binary(Binary::And, a, b);
            let guard = guard.into_iter().chain(mask).reduce(both);
            stores.push((write.buffer, self.position(formula, &write.index), value, guard));
        }
        stores
            .into_iter()
            .for_each(|(buffer, index, value, guard)| self.write(buffer, &index, value, guard));
    }

    pub(super) fn position(&mut self, formula: &mut Formula<'_>, index: &Affine) -> Affine {
        for atom in index.atoms() {
            if let Atom::Data { term, .. } = atom {
                self.term(formula, *term);
            }
        }
        self.resolve(index, &|term| formula.known[term].expect("it was just computed"))
    }

    pub(super) fn term(&mut self, formula: &mut Formula<'_>, id: TermId) -> Val {
        if let Some(value) = formula.known[id] {
            return value;
        }
        let term = &formula.nest.terms[id];
        let value = match &term.kind {
            TermKind::Read(buffer, index) => {
                let index = self.position(formula, index);
                if term.dtype == self.memory.dtype(*buffer) {
                    let mask = formula.masks.iter().find(|mask| mask.0 == id).map(|mask| mask.1);
                    self.read_where(*buffer, &index, mask)
                } else {
                    let word = self.access(*buffer, &index, None);
                    self.builder.expr(Expr::Load(word), Scalar::I32)
                }
            }
            TermKind::Position(index) => {
                let index = self.position(formula, index);
                let (value, from) = (self.index_value(&index), self.builder.index_type().dtype());
                self.elements().apply(&Op::Convert(term.dtype), from, &[value])
            }
            TermKind::Apply(op, operands) => self.apply(formula, id, op, operands),
            TermKind::DotBytes(_) => unreachable!("its sum computes it"),
            TermKind::Choose { index, bound, below, above } => {
                let index = self.position(formula, index);
                let is_below = self.is_below(&index, *bound);
                match self.builder.as_int(is_below) {
                    Some(known) => self.term(formula, if known != 0 { *below } else { *above }),
                    None => {
                        let (below, above) =
                            (self.term(formula, *below), self.term(formula, *above));
                        self.builder.select(is_below, below, above)
                    }
                }
            }
            TermKind::IsWithin(value, extent) => {
                let value = self.term(formula, *value);
                self.is_within(value, *extent)
            }
            TermKind::Reduce { over, .. } => {
                self.reduce(formula, *over);
                return formula.known[id].expect("a loop computes all its reductions");
            }
        };
        formula.known[id] = Some(value);
        value
    }

    fn apply(
        &mut self,
        formula: &mut Formula<'_>,
        id: TermId,
        op: &Op,
        operands: &[TermId],
    ) -> Val {
        if let Op::Binary(sum @ (BinaryOp::Add | BinaryOp::Sub)) = *op {
            // Of two products, the later one is fused, which shortens a recurrence's critical path.
            let products =
                (0..2).filter_map(|side| Some((side, formula.fusible(operands[side], id)?)));
            if let Some((side, [a, b])) =
                products.max_by_key(|(side, _)| formula.lateness[operands[*side]])
            {
                let mut parts = [a, b, operands[1 - side]].map(|term| self.term(formula, term));
                if sum == BinaryOp::Sub {
                    let negated = if side == 0 {
                        2
                    } else {
                        usize::from(formula.lateness[a] > formula.lateness[b])
                    };
                    parts[negated] = self.builder.unary(Unary::Neg, parts[negated]);
                }
                return self.builder.fma(parts[0], parts[1], parts[2]);
            }
        }
        let values: Vec<Val> =
            operands.iter().map(|&operand| self.term(formula, operand)).collect();
        let dtype = formula.nest.terms[operands[operands.len() - 1]].dtype;
        self.elements().apply(op, dtype, &values)
    }
}

impl Formula<'_> {
    /// The factors of a product that only the sum `user` reads, and that is not computed less often.
    pub fn fusible(&self, id: TermId, user: TermId) -> Option<[TermId; 2]> {
        let term = &self.nest.terms[id];
        let is_private = self.uses[id] == 1
            && (self.known[id].is_none() || self.dependences[user].inside.is_none());
        match &term.kind {
            TermKind::Apply(Op::Binary(BinaryOp::Mul), factors)
                if is_private && matches!(term.dtype, DType::F32 | DType::F64) =>
            {
                Some([factors[0], factors[1]])
            }
            _ => None,
        }
    }
}

/// The positions along each axis at which a `Choose` changes sides.
fn cuts_along(nest: &Nest) -> impl Fn(Var) -> Vec<usize> {
    let mut cuts = Vec::new();
    for term in &nest.terms {
        if let TermKind::Choose { index, bound, .. } = &term.kind
            && let [(Atom::Var(axis), factor)] = *index.parts()
            && nest.axes.contains(&axis)
        {
            // The first position on the other side from position 0.
            let gap = if factor > 0 { bound - index.offset } else { index.offset - bound + 1 };
            cuts.push((
                axis,
                (gap.max(0) as usize).div_ceil(factor.unsigned_abs() as usize).min(axis.extent),
            ));
        }
    }
    cuts.sort_unstable();
    cuts.dedup();
    let mut variants = 1;
    for &axis in nest.axes.iter().rev() {
        let own = 1 + cuts.iter().filter(|cut| cut.0 == axis).count();
        if variants * own > MAX_VARIANTS {
            cuts.retain(|cut| cut.0 != axis);
        } else {
            variants *= own;
        }
    }
    move |axis| cuts.iter().filter(|cut| cut.0 == axis).map(|cut| cut.1).collect()
}
