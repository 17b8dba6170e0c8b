//! The primitives. Everything else is built from them.

use crate::custom::Custom;
use crate::{DType, If, Scan, ScanBackward, Tensor, TensorType, While};

/// What a node computes. Elementwise operands have equal shapes: the builder adds the broadcasts.
///
/// Only a custom op can fail at run time, so a pass may compute any other that turns out not to be
/// needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// `()`: a literal.
    Constant(Tensor),
    /// `()`: each element is its own index along `axis`, converted from i64.
    Iota { ty: TensorType, axis: usize },
    /// `(x)`
    Unary(UnaryOp),
    /// `(a, b)`, of one type.
    Binary(BinaryOp),
    /// `(a, b)`, of one type, gives bools.
    Compare(CompareOp),
    /// `(condition, if_true, if_false)`
    Select,
    /// `(x)`. To a float it rounds to nearest, ties to even; a 64-bit or 32-bit value goes to f16
    /// or bf16 by way of f32. Float to integer truncates and saturates, and NaN gives 0. Integer to
    /// integer wraps. To bool it is `x != 0`.
    Convert(DType),
    /// `(x)`: the same bits as another type of the same size. Neither type is bool, f16 or bf16.
    Bitcast(DType),

    /// `(x)`: axis `i` of `x` becomes axis `axes[i]` of the result, with the same extent, and the
    /// other axes repeat it. `axes` ascends.
    Broadcast { shape: Vec<usize>, axes: Vec<usize> },
    /// `(x)`: the same elements in the same order.
    Reshape { shape: Vec<usize> },
    /// `(x)`: axis `i` of the result is axis `permutation[i]` of `x`.
    Transpose { permutation: Vec<usize> },
    /// `(x)`: one range for each axis.
    Slice { ranges: Vec<SliceRange> },
    /// `(x)`. `axes` ascends.
    Reverse { axes: Vec<usize> },

    /// `(x, scalar)`: one padding for each axis.
    Pad { padding: Vec<Padding> },
    /// `(x, ...)`
    Concat { axis: usize },
    /// `(x, start, ...)`: one integer scalar for each axis, clamped so that the slice fits.
    DynamicSlice { shape: Vec<usize> },
    /// `(x, update, start, ...)`: `x` with a block replaced. Starts are as for `DynamicSlice`.
    DynamicUpdate,
    /// `(x, index, ...)`: `result[b.., n.., s..] = x[b.., index_1[b.., n..], .., index_k[b.., n..], s..]`,
    /// where `b..` are the first `batch` axes. There is at least one index, all of one shape and of
    /// any integer type. Each is clamped to its axis, which is not empty unless the result is.
    Gather { batch: usize },
    /// `(x, updates, index, ...)`: `x` with `updates` written where `Gather` would read them, in
    /// row-major order. With `combine`, an update is combined with what is there. An update whose
    /// index is out of range is dropped.
    Scatter { batch: usize, combine: Option<ReduceOp> },

    /// `(x)`: removes `axes`, which ascends. Over no elements it gives the op's identity.
    Reduce { op: ReduceOp, axes: Vec<usize> },
    /// `(x)`: the running reduction along `axis`, each element included in its own result.
    Cumulative { op: ReduceOp, axis: usize, direction: Direction },
    /// `(keys, payload, ...)`, of one shape: all of them, in the stable order of the keys along
    /// `axis`. NaN is the greatest key, and the two zeros are equal.
    Sort { axis: usize, descending: bool },
    /// `(a, b)`: sums products over the `contract` axes. The result has the `batch` axes, then the
    /// other axes of `a`, then those of `b`.
    Dot { batch: Vec<AxisPair>, contract: Vec<AxisPair> },
    /// `(x[n, c, spatial..], weights[m, c / groups, window..])` gives `[n, m, spatial..]`: a
    /// cross-correlation with no padding. `steps` has one entry for each spatial axis.
    Convolution { groups: usize, steps: Vec<WindowStep> },
    /// `(x)`: reduces each window that fits, with no padding. Both lists cover every axis.
    WindowReduce { op: ReduceOp, window: Vec<usize>, steps: Vec<WindowStep> },

    /// A loop with a fixed number of steps.
    Scan(Scan),
    /// The gradients of a scan.
    ScanBackward(ScanBackward),
    /// A loop that runs while a condition holds.
    While(While),
    /// One of two branches.
    If(If),

    /// An op that a user has defined.
    Custom(Custom),
}

impl Op {
    /// Whether the op only rearranges its one operand's elements, so that it never needs a copy.
    pub fn is_view(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Broadcast { .. } | Reshape { .. } | Transpose { .. } | Slice { .. } | Reverse { .. }
        )
    }

    /// Whether each element of the result depends on the operands at the same index alone.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Select | Convert(_) | Bitcast(_))
    }

    /// As [`Graph::reduced_extents`](crate::Graph::reduced_extents), from each operand's shape.
    pub(crate) fn reduced_extents<'a>(
        &self,
        shape: impl Fn(usize) -> &'a [usize],
    ) -> Option<Vec<usize>> {
        Some(match self {
            Op::Reduce { axes, .. } => axes.iter().map(|&axis| shape(0)[axis]).collect(),
            Op::Dot { contract, .. } => contract.iter().map(|pair| shape(0)[pair.left]).collect(),
            Op::Convolution { .. } => shape(1)[1..].to_vec(),
            Op::WindowReduce { window, .. } => window.clone(),
            _ => return None,
        })
    }
}

/// A function of one element. From `Floor` on they take floats alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    Abs,
    /// -1, 0 or 1. A float zero or NaN gives itself.
    Sign,
    /// Logical for bool, bitwise for integers.
    Not,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    /// `1 / (1 + exp(-x))`
    Logistic,
    Sin,
    Cos,
    Erf,
}

/// A function of two elements. Integers wrap. Bool has only `Max`, `Min`, `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and `x / 0` is 0.
    Div,
    /// Has the sign of the dividend. For integers `x % 0` is `x`.
    Rem,
    /// As C's `pow`. For integers, a negative exponent gives 0 unless the base is 1 or -1.
    Pow,
    /// NaN if either operand is. Of two zeros it may give either.
    Max,
    /// As `Max`.
    Min,
    And,
    Or,
    Xor,
    /// The count is read as unsigned, and one past the width shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`. Signed types shift their sign in.
    ShiftRight,
}

/// A comparison. With a NaN only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// How many elements become one. For bool, `Max` is "any" and `Min` is "all".
///
/// Sums and products may be taken in any order, and f16 and bf16 ones accumulate in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Product,
    Max,
    Min,
}

impl ReduceOp {
    /// The function that combines two elements.
    pub fn binary(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Product => BinaryOp::Mul,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Min => BinaryOp::Min,
        }
    }

    /// The result over no elements, which converts to the identity of any type: infinities saturate.
    pub fn identity(self, dtype: DType) -> f64 {
        match self {
            ReduceOp::Sum => 0.0,
            ReduceOp::Product => 1.0,
            ReduceOp::Max if dtype == DType::Bool => 0.0,
            ReduceOp::Max => f64::NEG_INFINITY,
            ReduceOp::Min => f64::INFINITY,
        }
    }
}

/// The order in which an axis is visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From index 0 up.
    Forward,
    /// From the last index down.
    Reverse,
}

/// The indices `start`, `start + step`, and so on: `len` of them. `step` is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SliceRange {
    pub start: usize,
    pub len: usize,
    pub step: usize,
}

impl From<std::ops::Range<usize>> for SliceRange {
    fn from(range: std::ops::Range<usize>) -> Self {
        SliceRange { start: range.start, len: range.len(), step: 1 }
    }
}

/// How many elements go before an axis, after it, and between each two of its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Padding {
    pub before: usize,
    pub after: usize,
    pub between: usize,
}

/// An axis of a product's left operand, and the axis of its right operand that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct AxisPair {
    pub left: usize,
    pub right: usize,
}

/// How a window moves along an axis: result `i`, tap `k` reads `i * stride + k * dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct WindowStep {
    pub stride: usize,
    pub dilation: usize,
}
