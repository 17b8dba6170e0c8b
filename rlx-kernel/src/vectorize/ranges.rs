//! Tells positions, which never come near to wrapping, from integers that are a user's data.

use rustc_hash::FxHashMap;

use crate::ir::{Binary, Expr, Kernel, Scalar, Val};

/// The magnitude that a piece, a parameter or a trip count is taken to have. It is an estimate: a
/// larger one does no harm unless what is computed from it really does come near to wrapping.
const TYPICAL_SIZE: i128 = 1 << 30;

/// The least and the greatest value.
type Range = (i128, i128);

/// The ranges of the values of the index type that are computed without wrapping.
pub struct Ranges<'k> {
    kernel: &'k Kernel,
    known: FxHashMap<Val, Range>,
}

impl<'k> Ranges<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        Ranges { kernel, known: FxHashMap::default() }
    }

    /// A magnitude so small that three such values add up without wrapping.
    pub fn limit(&self) -> i64 {
        1 << (self.kernel.index.size() * 8 - 3)
    }

    pub fn is_within_limit(&self, value: Val) -> bool {
        let (range, limit) = (self.of(value), i128::from(self.limit()));
        -limit < range.0 && range.1 < limit
    }

    pub fn add_lane(&mut self, lane: Val, count: usize) {
        self.record(lane, (0, count as i128 - 1));
    }

    pub fn add_counter(&mut self, counter: Val, start: Val, end: Val) {
        let (start, end) = (self.of(start), self.of(end));
        self.record(counter, (start.0, end.1.min(start.1 + TYPICAL_SIZE).max(start.0)));
    }

    pub fn add_constant(&mut self, value: Val, number: i64) {
        self.record(value, (number.into(), number.into()));
    }

    /// Adds a value of the index type.
    pub fn add(&mut self, value: Val, expr: &Expr) {
        let range = match *expr {
            Expr::Piece => (0, TYPICAL_SIZE),
            Expr::Param(_) => (-TYPICAL_SIZE, TYPICAL_SIZE),
            Expr::Convert(x) if matches!(self.kernel.ty(x).scalar, Scalar::I32 | Scalar::U32) => {
                (i32::MIN.into(), u32::MAX.into())
            }
            Expr::Select(_, a, b) => {
                let (a, b) = (self.of(a), self.of(b));
                (a.0.min(b.0), a.1.max(b.1))
            }
            Expr::Binary(op, a, b) => {
                let (a, b) = (self.of(a), self.of(b));
                let magnitude = |range: Range| range.0.abs().max(range.1.abs());
                let either_sign = |magnitude: i128| (-magnitude, magnitude);
                match op {
                    Binary::Add => (a.0 + b.0, a.1 + b.1),
                    Binary::Sub => (a.0 - b.1, a.1 - b.0),
                    Binary::Mul => either_sign(magnitude(a) * magnitude(b)),
                    Binary::Div | Binary::ShiftRight => either_sign(magnitude(a)),
                    Binary::Rem => either_sign(magnitude(a).min(magnitude(b))),
                    Binary::Max => (a.0.max(b.0), a.1.max(b.1)),
                    Binary::Min => (a.0.min(b.0), a.1.min(b.1)),
                    _ => return,
                }
            }
            _ => return,
        };
        self.record(value, range);
    }

    fn whole(&self) -> Range {
        let half = i128::from(self.limit()) * 4;
        (-half, half - 1)
    }

    fn of(&self, value: Val) -> Range {
        self.known.get(&value).copied().unwrap_or(self.whole())
    }

    fn record(&mut self, value: Val, range: Range) {
        let whole = self.whole();
        if whole.0 <= range.0 && range.1 <= whole.1 {
            self.known.insert(value, range);
        }
    }
}
