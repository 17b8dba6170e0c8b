//! Proves bounds on the integers of a user's kernel. Unlike the vectorizer's ranges, these are never
//! estimates: memory is left unguarded on their word.

use rustc_hash::FxHashMap;

use crate::ir::{Binary, Expr, Index, Kernel, Scalar, Val};

/// The least and the greatest value.
pub(super) type Interval = (i128, i128);

#[derive(Default)]
pub(super) struct Bounds(FxHashMap<Val, Interval>);

impl Bounds {
    pub fn of(&self, kernel: &Kernel, value: Val) -> Interval {
        self.0.get(&value).copied().unwrap_or_else(|| whole(kernel.ty(value).scalar))
    }

    pub fn of_index(&self, kernel: &Kernel, index: &Index) -> Interval {
        let offset = i128::from(index.offset);
        index.terms.iter().fold((offset, offset), |sum, &(value, stride)| {
            let term = product(self.of(kernel, value), (stride.into(), stride.into()));
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        })
    }

    /// Does nothing if the value may have wrapped.
    pub fn record(&mut self, kernel: &Kernel, value: Val, (least, greatest): Interval) {
        let whole = whole(kernel.ty(value).scalar);
        if whole.0 <= least && greatest <= whole.1 {
            self.0.insert(value, (least, greatest));
        }
    }

    /// Adds a value that depends on its operands alone.
    pub fn add(&mut self, kernel: &Kernel, value: Val, expr: &Expr) {
        let scalar = kernel.ty(value).scalar;
        let of = |value| self.of(kernel, value);
        let interval = match *expr {
            _ if !scalar.is_integer() => None,
            Expr::Const(bits) => {
                let number: i128 = match scalar {
                    Scalar::I32 => (bits as i32).into(),
                    Scalar::I64 => (bits as i64).into(),
                    _ => bits.into(),
                };
                Some((number, number))
            }
            Expr::Convert(x) if kernel.ty(x).scalar.is_integer() => Some(of(x)),
            Expr::Select(_, a, b) => Some((of(a).0.min(of(b).0), of(a).1.max(of(b).1))),
            Expr::Binary(op, a, b) => combine(op, of(a), of(b), scalar),
            _ => None,
        };
        if let Some(interval) = interval {
            self.record(kernel, value, interval);
        }
    }
}

fn combine(op: Binary, a: Interval, b: Interval, scalar: Scalar) -> Option<Interval> {
    let is_count = b.0 >= 0 && b.1 < 8 * scalar.size() as i128;
    Some(match op {
        Binary::Add => (a.0 + b.0, a.1 + b.1),
        Binary::Sub => (a.0 - b.1, a.1 - b.0),
        Binary::Mul => product(a, b),
        Binary::Max => (a.0.max(b.0), a.1.max(b.1)),
        Binary::Min => (a.0.min(b.0), a.1.min(b.1)),
        Binary::And if b.0 >= 0 => (0, b.1),
        Binary::And if a.0 >= 0 => (0, a.1),
        Binary::Div if a.0 >= 0 && b.0 > 0 => (a.0 / b.1, a.1 / b.0),
        Binary::Rem if a.0 >= 0 && b.0 > 0 => (0, a.1.min(b.1 - 1)),
        Binary::ShiftLeft if is_count => product(a, (1 << b.0, 1 << b.1)),
        Binary::ShiftRight if is_count && a.0 >= 0 => (a.0 >> b.1, a.1 >> b.0),
        _ => return None,
    })
}

fn product(a: Interval, b: Interval) -> Interval {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
    corners.into_iter().fold((i128::MAX, i128::MIN), |all, x| (all.0.min(x), all.1.max(x)))
}

fn whole(scalar: Scalar) -> Interval {
    let values = 1i128 << (8 * scalar.size());
    if scalar.is_signed() { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
}
