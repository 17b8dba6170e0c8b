//! Gives a nest the axes that suit its indices, whatever shape its result had.
//!
//!     for i in 0..1000, j in 0..3 { y[3i + j] = x[3i + j] }   =>   for n in 0..3000 { y[n] = x[n] }
//!     for n in 0..60 { y[n] = x[n % 5] }                      =>   for i in 0..12, j in 0..5 { y[5i + j] = x[j] }

use std::cmp::Reverse;

use super::{Affine, Atom, Nest, Var, Vars};
use crate::schedule::BufferId;

impl Nest {
    /// Splits axes to be rid of quotients and remainders, then merges those that move together.
    pub fn choose_axes(&mut self, vars: &mut Vars) {
        self.split_axes(vars);
        self.merge_axes(vars);
    }

    pub fn split_axes(&mut self, vars: &mut Vars) {
        while let Some((var, inner)) = self.find_split() {
            let parts = [vars.fresh(var.extent / inner), vars.fresh(inner)];
            let whole = Affine::from(parts[0]) * inner as i64 + Affine::from(parts[1]);
            self.replace(var, &parts, &whole);
        }
    }

    /// Orders the axes as the first write lies in memory, and each loop as its first read of all
    /// its variables does. A buffer that `is_packable` can follow any order.
    pub fn order_by_stride(&mut self, is_packable: impl Fn(BufferId) -> bool) {
        let follow = |vars: &mut Vec<Var>, index: &Affine| {
            let is_complete = vars.iter().all(|&var| index.factor(var) != 0);
            if is_complete {
                vars.sort_by_key(|&var| Reverse(index.factor(var).abs()));
            }
            is_complete
        };
        if let Some(write) = self.writes.first().filter(|_| self.ordered.is_empty()) {
            follow(&mut self.axes, &write.index);
        }
        let mut loops = std::mem::take(&mut self.loops);
        for vars in &mut loops {
            self.reads().any(|(buffer, index)| !is_packable(buffer) && follow(vars, index));
        }
        self.loops = loops;
    }

    fn merge_axes(&mut self, vars: &mut Vars) {
        while let Some((outer, inner)) = self.find_merge() {
            let merged = vars.fresh(outer.extent * inner.extent);
            self.replace(outer, &[], &Affine::default());
            self.replace(inner, &[merged], &merged.into());
        }
    }

    /// Makes one variable of some axes, or of some of one loop's, whatever that does to the indices.
    /// It takes the place of the last.
    pub fn flatten(&mut self, parts: &[Var], vars: &mut Vars) -> Option<Var> {
        let [outer @ .., last] = parts else { return None };
        let whole = vars.fresh(super::points(parts));
        self.replace(*last, &[whole], &Affine::from(whole).remainder(last.extent as i64));
        for (position, &part) in outer.iter().enumerate() {
            let number = Affine::from(whole).quotient(super::points(&parts[position + 1..]) as i64);
            self.replace(part, &[], &number.remainder(part.extent as i64));
        }
        Some(whole)
    }

    fn var_lists(&self) -> impl Iterator<Item = &Vec<Var>> {
        [&self.axes].into_iter().chain(&self.loops)
    }

    fn find_split(&self) -> Option<(Var, usize)> {
        self.indices().filter(|index| !index.is_linear()).flat_map(Affine::atoms).find_map(|atom| {
            let (Atom::Quotient(dividend, divisor) | Atom::Remainder(dividend, divisor)) = atom
            else {
                return None;
            };
            self.var_lists().flatten().find_map(|&var| {
                let factor = dividend.factor(var).abs();
                let inner =
                    (factor != 0 && divisor % factor == 0).then(|| (divisor / factor) as usize)?;
                (inner > 1 && inner < var.extent && var.extent.is_multiple_of(inner))
                    .then_some((var, inner))
            })
        })
    }

    fn find_merge(&self) -> Option<(Var, Var)> {
        let pairs =
            self.var_lists().flat_map(|list| list.windows(2).map(|pair| (pair[0], pair[1])));
        let mut free =
            pairs.filter(|(a, b)| !self.ordered.contains(a) && !self.ordered.contains(b));
        free.find(|&(outer, inner)| {
            self.indices().all(|index| {
                let uses = index.vars().filter(|&var| var == outer || var == inner).count();
                let together = index.factor(outer) == index.factor(inner) * inner.extent as i64;
                together && uses == if index.factor(inner) == 0 { 0 } else { 2 }
            })
        })
    }

    /// Puts `successors` in the place of a variable, whose value becomes `value`.
    pub fn replace(&mut self, var: Var, successors: &[Var], value: &Affine) {
        for list in [&mut self.axes, &mut self.ordered].into_iter().chain(&mut self.loops) {
            if let Some(position) = list.iter().position(|&other| other == var) {
                list.splice(position..=position, successors.iter().copied());
            }
        }
        let of_terms = self.terms.iter_mut().filter_map(|term| term.kind.index_mut());
        for index in of_terms.chain(self.writes.iter_mut().map(|write| &mut write.index)) {
            *index = index.substitute(&mut |atom| (*atom == Atom::Var(var)).then(|| value.clone()));
        }
    }
}
