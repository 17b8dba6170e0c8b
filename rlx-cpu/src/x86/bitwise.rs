//! Finds the groups of bitwise ops on integer vectors that one instruction can do.
//!
//! ```text
//! x << 3 | x >> 61   =>   vprolq          a ^ (!b & c)   =>   vpternlogq          !a & b   =>   vandnpd
//! ```

use rlx_kernel::ir::{Binary, Expr, Type, Unary, Val};

use super::Isa;

/// The truth tables of the first, second and third input of `vpternlogd`.
const INPUT_TABLES: [u8; 3] = [0xF0, 0xCC, 0xAA];

/// What a bitwise expression computes, with the operands that were merged into it.
#[derive(Clone, Copy)]
pub enum Bitwise {
    RotateLeft(Val, u32),
    /// `!first & second`
    AndNot(Val, Val),
    Table(Table),
}

/// Any function of the bits of up to three values.
#[derive(Clone, Copy)]
pub struct Table {
    /// Where there are fewer than three, the last is repeated, and the repeats have no effect.
    pub inputs: [Val; 3],
    bits: u8,
}

/// What the search needs to know about the operands of an expression.
pub trait Operands<'k> {
    /// The definition of a value, if it could as well be evaluated by its reader.
    fn movable(&self, value: Val) -> Option<&'k Expr>;
    /// The bits of a constant.
    fn constant(&self, value: Val) -> Option<u64>;
    /// What was found for an earlier value.
    fn bitwise(&self, value: Val) -> Option<Bitwise>;
}

impl Bitwise {
    /// The one instruction for an expression and some of its operands, and those operands.
    pub fn find<'k>(
        expr: &Expr,
        ty: Type,
        isa: Isa,
        operands: &impl Operands<'k>,
    ) -> Option<(Bitwise, Vec<Val>)> {
        if !ty.is_vector() || !ty.scalar.is_integer() {
            return None;
        }
        match isa {
            Isa::Avx512 => rotation(expr, ty, operands).or_else(|| merged_table(expr, operands)),
            Isa::Avx2 => and_not(expr, operands),
        }
    }

    /// The values that the instruction reads.
    pub fn inputs(self) -> Vec<Val> {
        match self {
            Bitwise::RotateLeft(value, _) => vec![value],
            Bitwise::AndNot(first, second) => vec![first, second],
            Bitwise::Table(table) => table.inputs.to_vec(),
        }
    }
}

impl Table {
    fn of_value(value: Val) -> Table {
        Table { inputs: [value; 3], bits: INPUT_TABLES[0] }
    }

    /// A logic op on the tables of its operands, unless they have over three inputs between them.
    fn of_expr(expr: &Expr, table_of: impl Fn(Val) -> Table) -> Option<Table> {
        let (a, b, combine): (Table, Table, fn(u8, u8) -> u8) = match *expr {
            Expr::Unary(Unary::Not, a) => (table_of(a), table_of(a), |a, _| !a),
            Expr::Binary(Binary::And, a, b) => (table_of(a), table_of(b), |a, b| a & b),
            Expr::Binary(Binary::Or, a, b) => (table_of(a), table_of(b), |a, b| a | b),
            Expr::Binary(Binary::Xor, a, b) => (table_of(a), table_of(b), |a, b| a ^ b),
            _ => return None,
        };
        let mut distinct = [a.inputs, b.inputs].concat();
        distinct.sort_unstable();
        distinct.dedup();
        let last = distinct.len() - 1;
        let inputs = (last < 3).then(|| [0, 1, 2].map(|position| distinct[position.min(last)]))?;
        Some(Table { inputs, bits: combine(a.bits_for(inputs), b.bits_for(inputs)) })
    }

    /// The control byte for an instruction that takes the inputs in this order.
    pub fn bits_for(self, order: [Val; 3]) -> u8 {
        let [a, b, c] = self.inputs.map(|input| {
            let position = order.iter().position(|&value| value == input);
            INPUT_TABLES[position.expect("the order has every input")]
        });
        let row = |bit: u8| (a >> bit & 1) << 2 | (b >> bit & 1) << 1 | c >> bit & 1;
        (0..8).map(|bit| (self.bits >> row(bit) & 1) << bit).sum()
    }
}

fn rotation<'k>(
    expr: &Expr,
    ty: Type,
    operands: &impl Operands<'k>,
) -> Option<(Bitwise, Vec<Val>)> {
    let &Expr::Binary(Binary::Or, a, b) = expr else { return None };
    let shift = |value, wanted| match *operands.movable(value)? {
        Expr::Binary(op, x, count) if op == wanted => Some((x, operands.constant(count)?)),
        _ => None,
    };
    let shifts = |a, b| shift(a, Binary::ShiftLeft).zip(shift(b, Binary::ShiftRight));
    let ((x, left), (other, right)) = shifts(a, b).or_else(|| shifts(b, a))?;
    let width = 8 * ty.scalar.size() as u64;
    let is_rotation = x == other && !ty.scalar.is_signed() && left < width && right == width - left;
    is_rotation.then(|| (Bitwise::RotateLeft(x, left as u32), vec![a, b]))
}

fn and_not<'k>(expr: &Expr, operands: &impl Operands<'k>) -> Option<(Bitwise, Vec<Val>)> {
    let &Expr::Binary(Binary::And, a, b) = expr else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(inverse, other)| match *operands.movable(inverse)? {
        Expr::Unary(Unary::Not, x) => Some((Bitwise::AndNot(x, other), vec![inverse])),
        _ => None,
    })
}

/// Merges both operands if their inputs fit, and otherwise either.
fn merged_table<'k>(expr: &Expr, operands: &impl Operands<'k>) -> Option<(Bitwise, Vec<Val>)> {
    let inner = |value| match (operands.movable(value)?, operands.bitwise(value)) {
        (_, Some(Bitwise::Table(table))) => Some(table),
        (_, Some(_)) => None,
        (definition, None) => Table::of_expr(definition, Table::of_value),
    };
    let mut candidates = expr.operands();
    candidates.retain(|&operand| inner(operand).is_some());
    let choices = [&candidates[..]].into_iter().chain(candidates.chunks(1));
    choices.filter(|merged| !merged.is_empty()).find_map(|merged| {
        let table = Table::of_expr(expr, |operand| {
            inner(operand).filter(|_| merged.contains(&operand)).unwrap_or(Table::of_value(operand))
        })?;
        Some((Bitwise::Table(table), merged.to_vec()))
    })
}
