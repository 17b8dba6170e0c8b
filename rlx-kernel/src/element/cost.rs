//! Rough prices of the elementwise ops, for fusion and scheduling.

use rlx_ir::{BinaryOp, DType, Op, UnaryOp};

/// A float division or square root holds its unit for about this many instructions.
const FLOAT_DIVISION: usize = 6;

/// Vector units do not divide integers, so those of 64 bits go lane by lane.
const INTEGER_DIVISION: usize = 64;

/// About how many vector instructions an elementwise op takes on its usual path. `dtype` is the
/// type of its last operand.
pub fn cost(op: &Op, dtype: DType) -> usize {
    let by_width = |single, double| if dtype == DType::F64 { double } else { single };
    match *op {
        Op::Unary(op) => match op {
            UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not => 1,
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => 1,
            UnaryOp::Sign => 4,
            UnaryOp::Sqrt => FLOAT_DIVISION,
            UnaryOp::Exp => by_width(12, 19),
            UnaryOp::Expm1 => by_width(19, 25),
            UnaryOp::Log => by_width(16, 21),
            UnaryOp::Log1p => by_width(20, 25),
            UnaryOp::Tanh => by_width(16, 20),
            UnaryOp::Logistic => by_width(14, 17),
            UnaryOp::Sin => by_width(15, 22),
            UnaryOp::Cos => by_width(17, 24),
            UnaryOp::Erf => by_width(31, 57),
        },
        Op::Binary(op) => match op {
            BinaryOp::Div if dtype.is_float() => FLOAT_DIVISION,
            BinaryOp::Rem if dtype.is_float() => FLOAT_DIVISION + 14,
            BinaryOp::Pow if dtype.is_float() => by_width(114, 127),
            BinaryOp::Div | BinaryOp::Rem if dtype.size() < 8 => dtype.size() * FLOAT_DIVISION,
            BinaryOp::Div | BinaryOp::Rem => INTEGER_DIVISION,
            BinaryOp::Pow => 6 * 8 * dtype.size(),
            BinaryOp::Max | BinaryOp::Min if dtype.is_float() => 3,
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => 3,
            _ => 1,
        },
        Op::Convert(to) if dtype.is_float() && to.is_integer() => 6,
        // A register holds f16 and bf16 as f32 already.
        Op::Convert(DType::F32) if matches!(dtype, DType::F16 | DType::BF16) => 0,
        Op::Bitcast(_) => 0,
        _ => 1,
    }
}
