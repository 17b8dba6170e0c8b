//! What each op is called in messages and in the text form.

use crate::{BinaryOp, CompareOp, Direction, Op, ReduceOp, UnaryOp};

impl Op {
    /// The name in the text form, such as `add`, `dot` or `scan`.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant(_) => "constant",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Select => "select",
            Op::Convert(_) => "convert",
            Op::Bitcast(_) => "bitcast",
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape { .. } => "reshape",
            Op::Transpose { .. } => "transpose",
            Op::Slice { .. } => "slice",
            Op::Reverse { .. } => "reverse",
            Op::Pad { .. } => "pad",
            Op::Concat { .. } => "concat",
            Op::DynamicSlice { .. } => "dynamic_slice",
            Op::DynamicUpdate => "dynamic_update",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::Cumulative { .. } => "cumulative",
            Op::Sort { .. } => "sort",
            Op::Dot { .. } => "dot",
            Op::Convolution { .. } => "convolution",
            Op::WindowReduce { .. } => "window_reduce",
            Op::Scan(_) => "scan",
            Op::ScanBackward(_) => "scan_backward",
            Op::While(_) => "while",
            Op::If(_) => "if",
            Op::Custom(_) => "custom",
        }
    }
}

impl UnaryOp {
    /// Every function of one element.
    pub const ALL: [UnaryOp; 17] = {
        use UnaryOp::*;
        [
            Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Logistic,
            Sin, Cos, Erf,
        ]
    };

    /// The name in the text form, such as `neg`.
    pub fn name(self) -> &'static str {
        match self {
            UnaryOp::Neg => "neg",
            UnaryOp::Abs => "abs",
            UnaryOp::Sign => "sign",
            UnaryOp::Not => "not",
            UnaryOp::Floor => "floor",
            UnaryOp::Ceil => "ceil",
            UnaryOp::Round => "round",
            UnaryOp::Sqrt => "sqrt",
            UnaryOp::Exp => "exp",
            UnaryOp::Expm1 => "expm1",
            UnaryOp::Log => "log",
            UnaryOp::Log1p => "log1p",
            UnaryOp::Tanh => "tanh",
            UnaryOp::Logistic => "logistic",
            UnaryOp::Sin => "sin",
            UnaryOp::Cos => "cos",
            UnaryOp::Erf => "erf",
        }
    }
}

impl BinaryOp {
    /// Every function of two elements.
    pub const ALL: [BinaryOp; 13] = {
        use BinaryOp::*;
        [Add, Sub, Mul, Div, Rem, Pow, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight]
    };

    /// The name in the text form, such as `add`.
    pub fn name(self) -> &'static str {
        match self {
            BinaryOp::Add => "add",
            BinaryOp::Sub => "sub",
            BinaryOp::Mul => "mul",
            BinaryOp::Div => "div",
            BinaryOp::Rem => "rem",
            BinaryOp::Pow => "pow",
            BinaryOp::Max => "max",
            BinaryOp::Min => "min",
            BinaryOp::And => "and",
            BinaryOp::Or => "or",
            BinaryOp::Xor => "xor",
            BinaryOp::ShiftLeft => "shift_left",
            BinaryOp::ShiftRight => "shift_right",
        }
    }
}

impl CompareOp {
    /// Every comparison.
    pub const ALL: [CompareOp; 6] = {
        use CompareOp::*;
        [Eq, Ne, Lt, Le, Gt, Ge]
    };

    /// The name in the text form, such as `eq`.
    pub fn name(self) -> &'static str {
        match self {
            CompareOp::Eq => "eq",
            CompareOp::Ne => "ne",
            CompareOp::Lt => "lt",
            CompareOp::Le => "le",
            CompareOp::Gt => "gt",
            CompareOp::Ge => "ge",
        }
    }
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: [ReduceOp; 4] = {
        use ReduceOp::*;
        [Sum, Product, Max, Min]
    };

    /// The name in the text form, such as `sum`.
    pub fn name(self) -> &'static str {
        match self {
            ReduceOp::Sum => "sum",
            ReduceOp::Product => "product",
            ReduceOp::Max => "max",
            ReduceOp::Min => "min",
        }
    }
}

impl Direction {
    /// Every direction.
    pub const ALL: [Direction; 2] = {
        use Direction::*;
        [Forward, Reverse]
    };

    /// The name in the text form, such as `forward`.
    pub fn name(self) -> &'static str {
        match self {
            Direction::Forward => "forward",
            Direction::Reverse => "reverse",
        }
    }
}
