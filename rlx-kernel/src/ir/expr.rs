//! The expressions of a kernel.

use rlx_ir::{CompareOp, DType};

use super::{Array, Index, Val};

/// What a value is. Unless an entry says otherwise, it works lane by lane on vectors, and its
/// operands have the result's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// These bits, zero-extended, in every lane. A bool is 0 or 1.
    Const(u64),
    /// A scalar of the index type that is fixed for one launch.
    Param(usize),
    /// Which piece of the launch this is, as a scalar of the index type.
    Piece,
    /// Which thread of its team this is, as a scalar of the index type.
    Member,
    /// `(op, value, width)`: combines a scalar over each group of `width` consecutive members, and
    /// gives the total to all of the group. `width` is a power of two from 2 to the team's size, and
    /// the ops are those of `Fold`. The order is fixed for a device. It does not act as a barrier.
    TeamFold(Binary, Val, usize),
    /// A function of one value.
    Unary(Unary, Val),
    /// A function of two values.
    Binary(Binary, Val, Val),
    /// Compares two numbers of one type, and gives a bool.
    Compare(CompareOp, Val, Val),
    /// `(condition, if_true, if_false)`. The condition is a bool with as many lanes as the others.
    Select(Val, Val, Val),
    /// `a * b + c` for floats. A CPU rounds once, and a GPU may round twice.
    Fma(Val, Val, Val),
    /// `x * 2^floor(n)` for floats, rounded once, as `vscalefps`. Only where the target has it.
    Scale(Val, Val),
    /// `(a, b, c)`, all `I32`: `c` plus the products of the four bytes of `a`, unsigned, with those
    /// of `b`, signed. It wraps. Only a CPU has it.
    DotBytes(Val, Val, Val),
    /// `(dtype, op, a, b)`: `op` on each pair of the 8- or 16-bit integers that two `U64` are made of.
    /// It is `Add`, `Sub`, `Max` or `Min`, or `Mul` for 16 bits. Only a CPU has it.
    Packed(DType, Binary, Val, Val),
    /// Between two types of number. Integers wrap, and extend by the operand's signedness. A float
    /// is truncated to an integer, and the domain is the floats for which that fits.
    Convert(Val),
    /// The same bits, as another type of number of the same size.
    Bitcast(Val),
    /// Rounds an `F32` to the nearest f16 or bf16, ties to even, and stays an `F32`.
    Narrow(DType, Val),
    /// Reads an element, and widens it to its register type. Any bool byte is 0 or 1.
    Load(Access),

    /// Vector form: a scalar in every lane.
    Splat(Val),
    /// Vector form: a vector from one scalar for each lane.
    Pack(Vec<Val>),
    /// Vector form: one lane of a vector.
    Extract(Val, usize),
    /// Vector form: for each lane, the one that it takes from two vectors of numbers, laid end to end.
    Shuffle(Val, Val, Vec<u8>),
    /// Vector form: the mask of the lanes whose number is below a scalar of the index type, which
    /// may be negative or past the last lane.
    LanesBelow(Val),
    /// Vector form: combines the lanes of a vector to a scalar, in a fixed order. The op is `Add`,
    /// `Mul`, `Max` or `Min` for numbers, and `And` or `Or` for a mask.
    Fold(Binary, Val),
}

/// Where a load or a store goes. A vector covers consecutive elements, from `index` on.
///
/// A `U64` in an array of u8 is a **word**: it covers eight of them, little-endian, at any alignment.
/// A GPU has that only if its [`access_bytes`](crate::GpuTarget::access_bytes) are as many. A CPU
/// also has it for bools and for all integers of 8 and 16 bits, and there an `I32` covers four u8.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// What it reads or writes.
    pub array: Array,
    /// In range wherever `mask` holds.
    pub index: Index,
    /// A bool with as many lanes as the data. Where it is false, memory is not touched and a load
    /// gives an unspecified value.
    pub mask: Option<Val>,
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// For numbers. Integers wrap.
    Neg,
    /// For floats and signed integers.
    Abs,
    /// For bools and integers.
    Not,
    /// For floats.
    Floor,
    /// For floats.
    Ceil,
    /// For floats: to nearest, ties to even.
    Round,
    /// For floats: toward zero.
    Trunc,
    /// For floats.
    Sqrt,
}

/// A function of two values of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// For numbers.
    Add,
    /// For numbers.
    Sub,
    /// For numbers.
    Mul,
    /// For numbers. Integers truncate. As the one exception to "nothing traps", an integer divisor
    /// must not be 0, nor -1 if signed, in any lane.
    Div,
    /// For integers, with the rule of `Div`.
    Rem,
    /// For numbers: NaN if either operand is. Of two zeros it may give either.
    Max,
    /// As `Max`.
    Min,
    /// For floats: `if a > b { a } else { b }`, so `b` if either is NaN. Cheaper than `Max`.
    PickGreater,
    /// For floats: `if a < b { a } else { b }`.
    PickLess,
    /// For bools and integers.
    And,
    /// For bools and integers.
    Or,
    /// For bools and integers.
    Xor,
    /// For integers. The domain is the counts below the width.
    ShiftLeft,
    /// As `ShiftLeft`. Signed types shift their sign in.
    ShiftRight,
}

impl Access {
    /// An access with no mask.
    pub fn new(array: Array, index: Index) -> Access {
        Access { array, index, mask: None }
    }

    /// The values that the access reads.
    pub fn operands(&self) -> impl Iterator<Item = Val> {
        self.index.terms.iter().map(|term| term.0).chain(self.mask)
    }

    /// The same access with each value replaced.
    #[must_use]
    pub fn map(&self, mut f: impl FnMut(Val) -> Val) -> Access {
        let start = Index::constant(self.index.offset);
        let terms = self.index.terms.iter();
        let index = terms.fold(start, |sum, &(value, stride)| sum.plus(&f(value).into(), stride));
        Access { array: self.array, index, mask: self.mask.map(f) }
    }
}

impl Expr {
    /// The values that the expression reads.
    pub fn operands(&self) -> Vec<Val> {
        use Expr::*;
        match *self {
            Const(_) | Param(_) | Piece | Member => Vec::new(),
            Unary(_, a) | Convert(a) | Bitcast(a) | Narrow(_, a) => vec![a],
            Splat(a) | Extract(a, _) | LanesBelow(a) | Fold(_, a) => vec![a],
            TeamFold(_, a, _) => vec![a],
            Binary(_, a, b) | Compare(_, a, b) | Scale(a, b) => vec![a, b],
            Packed(_, _, a, b) | Shuffle(a, b, _) => vec![a, b],
            Select(a, b, c) | Fma(a, b, c) | DotBytes(a, b, c) => vec![a, b, c],
            Load(ref access) => access.operands().collect(),
            Pack(ref lanes) => lanes.clone(),
        }
    }

    /// The same expression with each operand replaced.
    #[must_use]
    pub fn map(&self, mut f: impl FnMut(Val) -> Val) -> Expr {
        use Expr::*;
        match *self {
            Const(_) | Param(_) | Piece | Member => self.clone(),
            Unary(op, a) => Unary(op, f(a)),
            Binary(op, a, b) => Binary(op, f(a), f(b)),
            Compare(op, a, b) => Compare(op, f(a), f(b)),
            Select(a, b, c) => Select(f(a), f(b), f(c)),
            Fma(a, b, c) => Fma(f(a), f(b), f(c)),
            DotBytes(a, b, c) => DotBytes(f(a), f(b), f(c)),
            Scale(a, b) => Scale(f(a), f(b)),
            Packed(dtype, op, a, b) => Packed(dtype, op, f(a), f(b)),
            Shuffle(a, b, ref lanes) => Shuffle(f(a), f(b), lanes.clone()),
            Convert(a) => Convert(f(a)),
            Bitcast(a) => Bitcast(f(a)),
            Narrow(dtype, a) => Narrow(dtype, f(a)),
            Load(ref access) => Load(access.map(f)),
            Splat(a) => Splat(f(a)),
            Pack(ref lanes) => Pack(lanes.iter().copied().map(f).collect()),
            Extract(a, lane) => Extract(f(a), lane),
            LanesBelow(a) => LanesBelow(f(a)),
            Fold(op, a) => Fold(op, f(a)),
            TeamFold(op, a, width) => TeamFold(op, f(a), width),
        }
    }
}
