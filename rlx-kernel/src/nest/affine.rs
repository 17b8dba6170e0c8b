//! Symbolic indices: sums of loop variables, whose known ranges simplify quotients and remainders.

use std::ops::{Add, Mul, RangeInclusive, Sub};
use std::rc::Rc;

use super::TermId;

/// A loop variable, which runs from 0 to below `extent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Var {
    id: usize,
    pub extent: usize,
}

/// Makes variables that differ from each other.
#[derive(Clone, Default)]
pub(crate) struct Vars(usize);

impl Vars {
    pub fn fresh(&mut self, extent: usize) -> Var {
        self.0 += 1;
        Var { id: self.0, extent }
    }

    pub fn for_shape(&mut self, shape: &[usize]) -> Vec<Var> {
        shape.iter().map(|&extent| self.fresh(extent)).collect()
    }
}

/// A part of an index that is not a sum. None is ever negative, and nor is a dividend.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    Var(Var),
    /// An integer from the data, clamped to below `extent`.
    Data {
        term: TermId,
        extent: usize,
    },
    Quotient(Rc<Affine>, i64),
    Remainder(Rc<Affine>, i64),
}

impl Atom {
    fn greatest(&self) -> i64 {
        match self {
            Atom::Var(Var { extent, .. }) | Atom::Data { extent, .. } => *extent as i64 - 1,
            Atom::Quotient(dividend, divisor) => dividend.range().end() / divisor,
            Atom::Remainder(_, divisor) => divisor - 1,
        }
    }
}

/// `offset + atom * factor + ...`
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Affine {
    /// The atoms ascend, and no factor is 0.
    parts: Vec<(Atom, i64)>,
    pub offset: i64,
}

impl Affine {
    pub fn constant(offset: i64) -> Affine {
        Affine { parts: Vec::new(), offset }
    }

    pub fn parts(&self) -> &[(Atom, i64)] {
        &self.parts
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.parts.is_empty().then_some(self.offset)
    }

    /// Bounds on the value, which may be loose.
    pub fn range(&self) -> RangeInclusive<i64> {
        let (mut low, mut high) = (self.offset, self.offset);
        for (atom, factor) in &self.parts {
            *(if *factor < 0 { &mut low } else { &mut high }) += atom.greatest() * factor;
        }
        low..=high
    }

    /// Whether the value is always a valid position among `len`.
    pub fn is_within(&self, len: usize) -> bool {
        *self.range().start() >= 0 && *self.range().end() < len as i64
    }

    /// Whether every atom is a plain variable.
    pub fn is_linear(&self) -> bool {
        self.parts.iter().all(|part| matches!(part.0, Atom::Var(_)))
    }

    /// The factor of a variable, not counting its uses inside other atoms.
    pub fn factor(&self, var: Var) -> i64 {
        self.parts.iter().find(|part| part.0 == Atom::Var(var)).map_or(0, |part| part.1)
    }

    /// What is left without the parts that are one of these variables alone.
    pub fn without(&self, vars: &[Var]) -> Affine {
        let stays = |part: &&(Atom, i64)| !matches!(part.0, Atom::Var(var) if vars.contains(&var));
        Affine { parts: self.parts.iter().filter(stays).cloned().collect(), offset: self.offset }
    }

    /// Every atom, nested ones included.
    pub fn atoms(&self) -> Vec<&Atom> {
        let mut atoms: Vec<&Atom> = self.parts.iter().map(|part| &part.0).collect();
        let mut next = 0;
        while let Some(&atom) = atoms.get(next) {
            if let Atom::Quotient(dividend, _) | Atom::Remainder(dividend, _) = atom {
                atoms.extend(dividend.parts.iter().map(|part| &part.0));
            }
            next += 1;
        }
        atoms
    }

    /// Every variable that appears, perhaps more than once.
    pub fn vars(&self) -> impl Iterator<Item = Var> {
        self.atoms()
            .into_iter()
            .filter_map(|atom| if let Atom::Var(v) = atom { Some(*v) } else { None })
    }

    /// Replaces variables and data atoms, and simplifies.
    pub fn substitute(&self, replace: &mut dyn FnMut(&Atom) -> Option<Affine>) -> Affine {
        let mut sum = Affine::constant(self.offset);
        for (atom, factor) in &self.parts {
            let value = match atom {
                Atom::Quotient(dividend, divisor) => {
                    dividend.substitute(replace).quotient(*divisor)
                }
                Atom::Remainder(dividend, divisor) => {
                    dividend.substitute(replace).remainder(*divisor)
                }
                leaf => replace(leaf).unwrap_or_else(|| leaf.clone().into()),
            };
            sum = sum + value * *factor;
        }
        sum
    }

    /// The sum of each index times its stride.
    pub fn flatten(indices: &[Affine], strides: impl IntoIterator<Item = i64>) -> Affine {
        let scaled = indices.iter().zip(strides).map(|(index, stride)| index.clone() * stride);
        scaled.fold(Affine::default(), Add::add).recombined()
    }

    /// Rounds down.
    pub fn quotient(&self, divisor: i64) -> Affine {
        let (whole, rest) = self.split(divisor);
        whole
            + match rest.divide_further(divisor) {
                Division::Small => Affine::default(),
                Division::Coarse { high, unit, .. } => high.quotient(divisor / unit),
                Division::Opaque => match rest.as_atom() {
                    Some(Atom::Quotient(inner, first)) => inner.quotient(first * divisor),
                    Some(Atom::Remainder(inner, period)) if period % divisor == 0 => {
                        inner.quotient(divisor).remainder(period / divisor)
                    }
                    _ => Atom::Quotient(Rc::new(rest), divisor).into(),
                },
            }
    }

    /// Never negative.
    pub fn remainder(&self, divisor: i64) -> Affine {
        let (_, rest) = self.split(divisor);
        match rest.divide_further(divisor) {
            Division::Small => rest,
            Division::Coarse { high, unit, low } => high.remainder(divisor / unit) * unit + low,
            Division::Opaque => match rest.as_atom() {
                Some(Atom::Remainder(inner, period)) if period % divisor == 0 => {
                    inner.remainder(divisor)
                }
                _ => Atom::Remainder(Rc::new(rest), divisor).into(),
            },
        }
    }

    fn as_atom(&self) -> Option<&Atom> {
        match &self.parts[..] {
            [(atom, 1)] if self.offset == 0 => Some(atom),
            _ => None,
        }
    }

    /// `self = whole * unit + rest`, where the least value of `rest` is from 0 to below `unit`.
    fn split(&self, unit: i64) -> (Affine, Affine) {
        let (mut whole, rest): (Vec<_>, Vec<_>) =
            self.parts.iter().cloned().partition(|part| part.1 % unit == 0);
        whole.iter_mut().for_each(|part| part.1 /= unit);
        let rest = Affine { parts: rest, offset: self.offset };
        let carried = rest.range().start().div_euclid(unit);
        (Affine { parts: whole, offset: carried }, rest - carried * unit)
    }

    fn divide_further(&self, divisor: i64) -> Division {
        if *self.range().end() < divisor {
            return Division::Small;
        }
        for unit in
            self.parts.iter().map(|part| gcd(part.1.abs(), divisor)).filter(|&unit| unit > 1)
        {
            let (high, low) = self.split(unit);
            if *low.range().end() < unit {
                return Division::Coarse { high, unit, low };
            }
        }
        Division::Opaque
    }

    /// Turns `x / n * n + x % n` back into `x`.
    fn recombined(self) -> Affine {
        for (atom, factor) in &self.parts {
            if let Atom::Remainder(dividend, divisor) = atom {
                let spelt_out = (**dividend).clone() - dividend.quotient(*divisor) * *divisor;
                let other = self.clone() + (spelt_out - Affine::from(atom.clone())) * *factor;
                if other.atoms().len() < self.atoms().len() {
                    return other.recombined();
                }
            }
        }
        self
    }
}

/// What is known of a dividend that has no multiples of the divisor left in it.
enum Division {
    /// It is below the divisor.
    Small,
    /// It is `high * unit + low`, where `unit` divides the divisor and `low` is below `unit`.
    Coarse {
        high: Affine,
        unit: i64,
        low: Affine,
    },
    Opaque,
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<Atom> for Affine {
    fn from(atom: Atom) -> Affine {
        Affine { parts: if atom.greatest() > 0 { vec![(atom, 1)] } else { Vec::new() }, offset: 0 }
    }
}

impl From<Var> for Affine {
    fn from(var: Var) -> Affine {
        Atom::Var(var).into()
    }
}

impl Add for Affine {
    type Output = Affine;

    fn add(mut self, other: Affine) -> Affine {
        self.offset += other.offset;
        for (atom, factor) in other.parts {
            match self.parts.binary_search_by(|part| part.0.cmp(&atom)) {
                Ok(position) => self.parts[position].1 += factor,
                Err(position) => self.parts.insert(position, (atom, factor)),
            }
        }
        self.parts.retain(|part| part.1 != 0);
        self
    }
}

impl Sub for Affine {
    type Output = Affine;

    fn sub(self, other: Affine) -> Affine {
        self + other * -1
    }
}

impl Add<i64> for Affine {
    type Output = Affine;

    fn add(self, number: i64) -> Affine {
        Affine { offset: self.offset + number, ..self }
    }
}

impl Sub<i64> for Affine {
    type Output = Affine;

    fn sub(self, number: i64) -> Affine {
        Affine { offset: self.offset - number, ..self }
    }
}

impl Mul<i64> for Affine {
    type Output = Affine;

    fn mul(mut self, factor: i64) -> Affine {
        self.offset *= factor;
        self.parts.iter_mut().for_each(|part| part.1 *= factor);
        self.parts.retain(|part| part.1 != 0);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(index: &Affine, vars: [Var; 2], point: [i64; 2]) -> i64 {
        let value = |atom: &Atom| vars.iter().position(|&var| *atom == Atom::Var(var));
        let fixed = index.substitute(&mut |atom| value(atom).map(|i| Affine::constant(point[i])));
        fixed.as_constant().unwrap()
    }

    #[test]
    fn quotients_and_remainders_keep_their_values_and_ranges() {
        let mut fresh = Vars::default();
        let vars = [fresh.fresh(7), fresh.fresh(4)];
        for (a, b, c) in [(4, 1, 0), (8, 1, 3), (-4, 1, 5), (6, -3, -7), (1, 12, 0), (5, 2, -1)] {
            let index = Affine::from(vars[0]) * a + Affine::from(vars[1]) * b + c;
            for (first, second) in [(2, 3), (4, 2), (12, 4), (16, 5), (24, 6)] {
                let cases: [(Affine, &dyn Fn(i64) -> i64); 4] = [
                    (index.quotient(first).quotient(second), &|x| x.div_euclid(first * second)),
                    (index.quotient(first).remainder(second), &|x| {
                        x.div_euclid(first).rem_euclid(second)
                    }),
                    (index.remainder(first).quotient(second), &|x| x.rem_euclid(first) / second),
                    (index.remainder(first).remainder(second), &|x| x.rem_euclid(first) % second),
                ];
                for (simplified, expected) in cases {
                    for point in (0..28).map(|n| [n / 4, n % 4]) {
                        let value = at(&simplified, vars, point);
                        assert_eq!(value, expected(a * point[0] + b * point[1] + c));
                        assert!(simplified.range().contains(&value));
                    }
                }
            }
        }
    }

    #[test]
    fn splitting_an_index_and_flattening_it_gives_it_back() {
        let flat = Affine::from(Vars::default().fresh(60));
        let split = [flat.quotient(20), flat.quotient(5).remainder(4), flat.remainder(5)];
        assert_eq!(Affine::flatten(&split, [20, 5, 1]), flat);
    }
}
