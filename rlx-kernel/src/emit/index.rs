//! Turns symbolic indices into the kernel's values.

use rlx_ir::CompareOp;

use super::Emitter;
use crate::ir::{Binary, Index, Scalar, Val};
use crate::nest::{Affine, Atom};

impl Emitter<'_> {
    /// A new variable of the kernel's own, whose value is known to be below `extent`.
    pub(super) fn variable(&mut self, value: Val, extent: usize) -> Affine {
        let var = self.vars.fresh(extent);
        self.values.insert(var, value);
        var.into()
    }

    /// An index in terms of the kernel's own variables, given the value of each data atom.
    pub(super) fn resolve(&mut self, index: &Affine, data: &dyn Fn(usize) -> Val) -> Affine {
        index.substitute(&mut |atom| match *atom {
            Atom::Var(var) => self.bindings.get(&var).cloned(),
            Atom::Data { term, extent } => {
                let clamped = self.clamp(data(term), extent);
                Some(match self.builder.as_int(clamped) {
                    Some(known) => Affine::constant(known),
                    None => self.variable(clamped, extent),
                })
            }
            _ => None,
        })
    }

    /// Any integer, as an index below `extent`.
    fn clamp(&mut self, mut value: Val, extent: usize) -> Val {
        let scalar = self.builder.ty(value).scalar;
        if scalar.is_signed() {
            let zero = self.builder.int(scalar, 0);
            value = self.builder.binary(Binary::Max, value, zero);
        }
        if let Some(last) = self.last_position(scalar, extent) {
            value = self.builder.binary(Binary::Min, value, last);
        }
        self.builder.convert(value, self.builder.index_type())
    }

    /// Whether any integer is a position among `extent`.
    pub(super) fn is_within(&mut self, value: Val, extent: usize) -> Val {
        let scalar = self.builder.ty(value).scalar;
        let Some(last) = self.last_position(scalar, extent) else {
            let zero = self.builder.int(scalar, 0);
            return self.builder.compare(CompareOp::Ge, value, zero);
        };
        if extent == 0 {
            return self.builder.int(Scalar::Bool, 0);
        }
        // As an unsigned number, a negative one is past the end.
        let unsigned = if scalar.size() == 8 { Scalar::U64 } else { Scalar::U32 };
        let [value, last] = [value, last].map(|x| self.builder.bitcast(x, unsigned));
        self.builder.compare(CompareOp::Le, value, last)
    }

    /// `extent - 1`, unless the type cannot exceed that.
    fn last_position(&mut self, scalar: Scalar, extent: usize) -> Option<Val> {
        let value_bits = 8 * scalar.size() as u32 - u32::from(scalar.is_signed());
        (extent.checked_shr(value_bits).unwrap_or(0) == 0)
            .then(|| self.builder.int(scalar, extent as i64 - 1))
    }

    /// A resolved index as a sum of values.
    pub(super) fn index(&mut self, resolved: &Affine) -> Index {
        let start = Index::constant(resolved.offset);
        resolved
            .parts()
            .iter()
            .fold(start, |sum, (atom, factor)| sum.plus(&self.atom(atom).into(), *factor))
    }

    /// The value of a resolved index.
    pub(super) fn index_value(&mut self, resolved: &Affine) -> Val {
        let index = self.index(resolved);
        self.builder.index_value(&index)
    }

    /// Whether a resolved index is below a bound.
    pub(super) fn is_below(&mut self, resolved: &Affine, bound: i64) -> Val {
        if *resolved.range().end() < bound || *resolved.range().start() >= bound {
            return self.builder.int(Scalar::Bool, (*resolved.range().end() < bound).into());
        }
        let (value, bound) = (self.index_value(resolved), self.number(bound));
        self.builder.compare(CompareOp::Lt, value, bound)
    }

    fn atom(&mut self, atom: &Atom) -> Val {
        match atom {
            // A variable that no loop of this kernel binds counts a loop around its launch.
            Atom::Var(var) => *self.values.entry(*var).or_insert_with(|| {
                self.counters.push(*var);
                self.builder.param()
            }),
            Atom::Quotient(dividend, divisor) => {
                let value = self.index_value(dividend);
                self.divide(value, *dividend.range().end(), *divisor)
            }
            Atom::Remainder(dividend, divisor) if divisor.count_ones() == 1 => {
                let (value, mask) = (self.index_value(dividend), self.number(divisor - 1));
                self.builder.binary(Binary::And, value, mask)
            }
            Atom::Remainder(dividend, divisor) => {
                let value = self.index_value(dividend);
                let (quotient, divisor) =
                    (self.divide(value, *dividend.range().end(), *divisor), self.number(*divisor));
                let whole = self.builder.binary(Binary::Mul, quotient, divisor);
                self.builder.binary(Binary::Sub, value, whole)
            }
            Atom::Data { .. } => unreachable!("a resolved index has no data atoms"),
        }
    }

    /// Divides a value that is from 0 to `most`.
    fn divide(&mut self, value: Val, most: i64, divisor: i64) -> Val {
        // With 2^shift above most * divisor, the error of the rounded-up reciprocal stays below one
        // part in `divisor`, so it never reaches the next integer.
        let shift = match divisor.count_ones() {
            1 => divisor.ilog2(),
            _ => (most as u128 * divisor as u128).max(1).ilog2() + 1,
        };
        let reciprocal = (1u128 << shift).div_ceil(divisor as u128);
        let value_bits = 8 * self.builder.index_type().size() - 1;
        if reciprocal.saturating_mul(most as u128) >> value_bits != 0 {
            let divisor = self.number(divisor);
            return self.builder.binary(Binary::Div, value, divisor);
        }
        let (reciprocal, shift) = (self.number(reciprocal as i64), self.number(shift.into()));
        let scaled = self.builder.binary(Binary::Mul, value, reciprocal);
        self.builder.binary(Binary::ShiftRight, scaled, shift)
    }
}
