//! The primitives. Everything else is built from them.

use crate::custom::Custom;
use crate::{DType, If, Scan, ScanBackward, Tensor, TensorType, While};

/// What a node computes. Elementwise operands have equal shapes: the builder adds the broadcasts.
///
/// Only a custom op can fail at run time, so a pass may compute any other that turns out not to be
/// needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `()`: a literal.
    Constant(Tensor),
    /// `()`: each element is its own index along `axis`, converted from i64.
    Iota {
        /// The result's type.
        ty: TensorType,
        /// The axis that is counted.
        axis: usize,
    },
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

    /// `(x)`: repeats `x` along new axes. Its own keep their extents.
    Broadcast {
        /// The result's shape.
        shape: Vec<usize>,
        /// The result's axis for each of `x`, ascending.
        axes: Vec<usize>,
    },
    /// `(x)`: the same elements in the same order.
    Reshape {
        /// The result's shape.
        shape: Vec<usize>,
    },
    /// `(x)`: the axes in another order.
    Transpose {
        /// The axis of `x` for each of the result.
        permutation: Vec<usize>,
    },
    /// `(x)`: evenly spaced indices of each axis.
    Slice {
        /// One for each axis.
        ranges: Vec<SliceRange>,
    },
    /// `(x)`: some axes back to front.
    Reverse {
        /// Those axes, ascending.
        axes: Vec<usize>,
    },

    /// `(x, scalar)`: `x` amid copies of the scalar.
    Pad {
        /// One for each axis.
        padding: Vec<Padding>,
    },
    /// `(x, ...)`: the operands end to end.
    Concat {
        /// The one axis in which their extents may differ.
        axis: usize,
    },
    /// `(x, start, ...)`: one integer scalar for each axis, clamped so that the slice fits.
    DynamicSlice {
        /// The result's shape.
        shape: Vec<usize>,
    },
    /// `(x, update, start, ...)`: `x` with a block replaced. Starts are as for `DynamicSlice`.
    DynamicUpdate,
    /// `(x, index, ...)`: `result[b.., n.., s..] = x[b.., index_1[b.., n..], .., index_k[b.., n..], s..]`,
    /// where `b..` are the first `batch` axes. There is at least one index, all of one shape and of
    /// any integer type. Each is clamped to its axis, which is not empty unless the result is.
    Gather {
        /// How many leading axes `x` and the indices share.
        batch: usize,
    },
    /// `(x, updates, index, ...)`: `x` with `updates` written where `Gather` would read them, in
    /// row-major order. An update whose index is out of range is dropped.
    Scatter {
        /// As for `Gather`.
        batch: usize,
        /// How an update joins what is there. With none, it replaces that.
        combine: Option<ReduceOp>,
    },

    /// `(x)`: combines the elements along some axes. Over no elements it gives the op's identity.
    Reduce {
        /// How elements combine.
        op: ReduceOp,
        /// Those axes, ascending. The result lacks them.
        axes: Vec<usize>,
    },
    /// `(x)`: the running reduction along `axis`, each element included in its own result.
    Cumulative {
        /// How elements combine.
        op: ReduceOp,
        /// The axis that it runs along.
        axis: usize,
        /// The end that it starts from.
        direction: Direction,
    },
    /// `(keys, payload, ...)`, of one shape: all of them, in the stable order of the keys along
    /// `axis`. NaN is the greatest key, and the two zeros are equal.
    Sort {
        /// Each line along this axis is sorted by itself.
        axis: usize,
        /// Whether the greatest key comes first.
        descending: bool,
    },
    /// `(a, b)`: sums products over the `contract` axes. The result has the `batch` axes, then the
    /// other axes of `a`, then those of `b`.
    Dot {
        /// The axes that both operands share with the result.
        batch: Vec<AxisPair>,
        /// The axes that are summed over.
        contract: Vec<AxisPair>,
    },
    /// `(x[n, c, spatial..], weights[m, c / groups, window..])` gives `[n, m, spatial..]`: a
    /// cross-correlation with no padding.
    Convolution {
        /// Each group of filters sees its own share of the channels.
        groups: usize,
        /// One for each spatial axis.
        steps: Vec<WindowStep>,
    },
    /// `(x)`: reduces each window that fits, with no padding.
    WindowReduce {
        /// How elements combine.
        op: ReduceOp,
        /// The taps along each axis.
        window: Vec<usize>,
        /// One for each axis.
        steps: Vec<WindowStep>,
    },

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
pub enum UnaryOp {
    /// `-x`
    Neg,
    /// The magnitude. The least signed integer gives itself.
    Abs,
    /// -1, 0 or 1. A float zero or NaN gives itself.
    Sign,
    /// Logical for bool, bitwise for integers.
    Not,
    /// Rounds down to an integer.
    Floor,
    /// Rounds up to an integer.
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    /// The square root.
    Sqrt,
    /// `e` to the power `x`.
    Exp,
    /// `exp(x) - 1`, accurate near 0.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`, accurate near 0.
    Log1p,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + exp(-x))`
    Logistic,
    /// The sine of radians.
    Sin,
    /// The cosine of radians.
    Cos,
    /// The error function.
    Erf,
}

/// A function of two elements. Integers wrap. Bool has only `Max`, `Min`, `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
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
    /// Logical for bool, bitwise for integers.
    And,
    /// As `And`.
    Or,
    /// As `And`.
    Xor,
    /// The count is read as unsigned, and one past the width shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`. Signed types shift their sign in.
    ShiftRight,
}

/// A comparison. With a NaN only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CompareOp {
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// `a > b`
    Gt,
    /// `a >= b`
    Ge,
}

impl CompareOp {
    /// The comparison that gives the same answer with its operands swapped.
    pub fn mirrored(self) -> CompareOp {
        match self {
            CompareOp::Eq | CompareOp::Ne => self,
            CompareOp::Lt => CompareOp::Gt,
            CompareOp::Le => CompareOp::Ge,
            CompareOp::Gt => CompareOp::Lt,
            CompareOp::Ge => CompareOp::Le,
        }
    }
}

/// How many elements become one. For bool, `Max` is "any" and `Min` is "all".
///
/// Sums and products may be taken in any order, and f16 and bf16 ones accumulate in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// By [`BinaryOp::Add`].
    Sum,
    /// By [`BinaryOp::Mul`].
    Product,
    /// By [`BinaryOp::Max`].
    Max,
    /// By [`BinaryOp::Min`].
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

/// Evenly spaced indices of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceRange {
    /// The first.
    pub start: usize,
    /// How many there are.
    pub len: usize,
    /// The distance between neighbours, at least 1.
    pub step: usize,
}

impl From<std::ops::Range<usize>> for SliceRange {
    fn from(range: std::ops::Range<usize>) -> Self {
        SliceRange { start: range.start, len: range.len(), step: 1 }
    }
}

/// How many elements are added along an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// Before the first element.
    pub before: usize,
    /// After the last.
    pub after: usize,
    /// Between each two.
    pub between: usize,
}

/// Two axes of one extent that go together in a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisPair {
    /// That of the first operand.
    pub left: usize,
    /// That of the second.
    pub right: usize,
}

/// How a window moves along an axis: result `i`, tap `k` reads `i * stride + k * dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowStep {
    /// The distance between windows, at least 1.
    pub stride: usize,
    /// The distance between taps, at least 1.
    pub dilation: usize,
}
