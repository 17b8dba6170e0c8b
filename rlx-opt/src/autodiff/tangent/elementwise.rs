//! The tangents of functions of one or two elements. `y` is the function's own result.

use std::f64::consts::FRAC_2_SQRT_PI;

use rlx_ir::{BinaryOp, Builder, CompareOp, Result, UnaryOp, Value};

use super::{Primal, numbers, sum_of_terms};

pub fn unary(op: UnaryOp, x: Value, y: Value, tangent: Value, out: &mut Builder) -> Result<Value> {
    let [zero, half, one, minus_one] = numbers(x, [0.0, 0.5, 1.0, -1.0], out);
    let slope = match op {
        UnaryOp::Abs => {
            let rises = out.compare(CompareOp::Ge, x, zero)?;
            out.select(rises, one, minus_one)?
        }
        UnaryOp::Sqrt => out.div(half, y)?,
        UnaryOp::Exp => y,
        UnaryOp::Expm1 => out.add(y, one)?,
        UnaryOp::Log => return out.div(tangent, x),
        UnaryOp::Log1p => {
            let argument = out.add(x, one)?;
            return out.div(tangent, argument);
        }
        UnaryOp::Tanh => {
            let square = out.mul(y, y)?;
            out.sub(one, square)?
        }
        UnaryOp::Logistic => {
            let rest = out.sub(one, y)?;
            out.mul(y, rest)?
        }
        UnaryOp::Sin => out.cos(x)?,
        UnaryOp::Cos => {
            let (sine, opposite) = (out.sin(x)?, out.neg(tangent)?);
            return out.mul(opposite, sine);
        }
        UnaryOp::Erf => {
            let (opposite, [height]) = (out.neg(x)?, numbers(x, [FRAC_2_SQRT_PI], out));
            let exponent = out.mul(opposite, x)?;
            let bell = out.exp(exponent)?;
            out.mul(bell, height)?
        }
        _ => unreachable!("{op:?} is linear, or passes no derivative"),
    };
    out.mul(tangent, slope)
}

/// The doubling comes last, so that reverse mode does it first, often to a scalar.
pub fn square(x: Value, tangent: Value, out: &mut Builder) -> Result<Value> {
    let (product, [two]) = (out.mul(tangent, x)?, numbers(x, [2.0], out));
    out.mul(product, two)
}

pub fn binary(
    op: BinaryOp,
    primal: Primal<'_>,
    tangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Value> {
    let (a, b, y) = (primal.operands[0], primal.operands[1], primal.results[0]);
    let sum = sum_of_terms(tangents, out, |position, tangent, out| match (op, position) {
        (BinaryOp::Add, _) | (BinaryOp::Sub | BinaryOp::Div | BinaryOp::Rem, 0) => Ok(tangent),
        (BinaryOp::Sub, _) => out.neg(tangent),
        (BinaryOp::Div, _) => negated_product(tangent, y, out),
        (BinaryOp::Rem, _) => {
            // `a / b` itself may round up to the next integer.
            let multiple = out.sub(a, y)?;
            let quotient = out.div(multiple, b)?;
            negated_product(tangent, out.unary(UnaryOp::Round, quotient)?, out)
        }
        (BinaryOp::Pow, 0) => power_of_base(a, b, tangent, out),
        (BinaryOp::Pow, _) => power_of_exponent(a, y, tangent, out),
        (BinaryOp::Max, 0) | (BinaryOp::Min, 1) => where_at_least(a, b, tangent, out),
        (BinaryOp::Max | BinaryOp::Min, _) => where_at_least(b, a, tangent, out),
        _ => unreachable!("{op:?} is a product, or takes no floats"),
    })?;
    // One division serves both terms.
    if op == BinaryOp::Div { out.div(sum, b) } else { Ok(sum) }
}

fn negated_product(tangent: Value, factor: Value, out: &mut Builder) -> Result<Value> {
    let opposite = out.neg(tangent)?;
    out.mul(opposite, factor)
}

/// `x^0` is constant, even at 0.
fn power_of_base(base: Value, exponent: Value, tangent: Value, out: &mut Builder) -> Result<Value> {
    let [zero, one] = numbers(base, [0.0, 1.0], out);
    let (is_flat, lowered) = (out.compare(CompareOp::Eq, exponent, zero)?, out.sub(exponent, one)?);
    // Only a zero base is changed, so that elsewhere the slope still varies with the exponent.
    let is_origin = out.compare(CompareOp::Eq, base, zero)?;
    let safe_base = out.select(is_origin, one, base)?;
    let base = out.select(is_flat, safe_base, base)?;
    let power = out.binary(BinaryOp::Pow, base, lowered)?;
    let slope = out.mul(exponent, power)?;
    out.mul(tangent, slope)
}

/// `0^x` is constant for a positive `x`.
fn power_of_exponent(base: Value, y: Value, tangent: Value, out: &mut Builder) -> Result<Value> {
    let [zero, one] = numbers(base, [0.0, 1.0], out);
    let is_origin = out.compare(CompareOp::Eq, base, zero)?;
    let base = out.select(is_origin, one, base)?;
    let logarithm = out.log(base)?;
    let slope = out.mul(logarithm, y)?;
    out.mul(tangent, slope)
}

/// All of the tangent where `a > b`, and half of it in a tie.
fn where_at_least(a: Value, b: Value, tangent: Value, out: &mut Builder) -> Result<Value> {
    let [zero, half, one] = numbers(a, [0.0, 0.5, 1.0], out);
    let (ties, counts) = (out.compare(CompareOp::Eq, a, b)?, out.compare(CompareOp::Ge, a, b)?);
    let share = out.select(ties, half, one)?;
    let shared = out.mul(tangent, share)?;
    out.select(counts, shared, zero)
}
