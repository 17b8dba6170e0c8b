//! What the elementwise ops do to one element.
//!
//! An integer result is right in its low 64 bits, and wraps to its type when it is stored.

use crate::number::Number::{self, Float, Integer};
use crate::{BinaryOp, CompareOp, DType, UnaryOp};

pub fn unary(op: UnaryOp, dtype: DType, x: Number) -> Number {
    match (op, x) {
        (UnaryOp::Not, Integer(x)) if dtype == DType::Bool => Integer(1 - x),
        (UnaryOp::Not, Integer(x)) => Integer(!x),
        (UnaryOp::Neg, Integer(x)) => Integer(-x),
        (UnaryOp::Abs, Integer(x)) => Integer(x.abs()),
        (UnaryOp::Sign, Integer(x)) => Integer(x.signum()),
        _ => Float(float_unary(op, x.to_f64())),
    }
}

fn float_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Tanh => libm::tanh(x),
        // `exp(-x)` overflows while the result is still above zero.
        UnaryOp::Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Not => unreachable!("inference refuses `not` of floats"),
    }
}

pub fn binary(op: BinaryOp, a: Number, b: Number) -> Number {
    match (a, b) {
        (Integer(a), Integer(b)) => Integer(integer_binary(op, a, b)),
        _ => Float(float_binary(op, a.to_f64(), b.to_f64())),
    }
}

fn integer_binary(op: BinaryOp, a: i128, b: i128) -> i128 {
    // Read as unsigned, a negative count is past the width of its type.
    let shift = || if (0..64).contains(&b) { b } else { 64 };
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Pow => integer_power(a, b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << shift(),
        BinaryOp::ShiftRight => a >> shift(),
    }
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut power, mut square, mut bits) = (1_i128, base, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        bits >>= 1;
    }
    power
}

fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    use BinaryOp::*;
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => libm::fmod(a, b),
        Pow => libm::pow(a, b),
        Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
        Max => a.max(b),
        Min => a.min(b),
        And | Or | Xor | ShiftLeft | ShiftRight => {
            unreachable!("inference refuses bit ops on floats")
        }
    }
}

pub fn compare(op: CompareOp, a: Number, b: Number) -> Number {
    let holds = match op {
        CompareOp::Eq => a == b,
        CompareOp::Ne => a != b,
        CompareOp::Lt => a < b,
        CompareOp::Le => a <= b,
        CompareOp::Gt => a > b,
        CompareOp::Ge => a >= b,
    };
    Integer(holds.into())
}
