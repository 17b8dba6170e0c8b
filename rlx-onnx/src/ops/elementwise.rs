//! The elementwise ops that are not one primitive, activations apart.

use rlx_ir::BinaryOp::{self, Add, Max, Min, Xor};
use rlx_ir::CompareOp::{Eq, Lt, Ne};
use rlx_ir::UnaryOp::Abs;
use rlx_ir::{Builder, DType, Op, TensorType, Value};

use super::numbers::{Numbers, as_scalar, check_float};
use super::quantized::narrow::round_to;
use crate::Result;
use crate::file::{Encoding, Narrow};
use crate::import::{Call, Item};

pub fn cast(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let narrow = Narrow::of(call.required("to")?);
    if let Some(narrow @ Narrow { encoding: Encoding::Float { .. }, .. }) = narrow {
        call.irrelevant("round_mode");
        let rounded = round_to(b, call.held_input(0)?, narrow, call.flag("saturate", true)?)?;
        return Ok(vec![Item::Narrow(rounded, narrow)]);
    }
    let dtype = call.dtype("to", None)?;
    Ok(vec![Item::Tensor(convert(b, call, dtype)?)])
}

pub fn cast_like(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let dtype = b.dtype(call.input(1)?);
    convert(b, call, dtype)
}

fn convert(b: &mut Builder, call: &mut Call, dtype: DType) -> Result<Value> {
    // Both apply to 8-bit floats alone.
    call.irrelevant("saturate");
    call.irrelevant("round_mode");
    Ok(b.convert(call.held_input(0)?, dtype)?)
}

pub fn bit_cast(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, dtype) = (call.input(0)?, call.dtype("to", None)?);
    if b.dtype(x) == dtype || b.dtype(x) == DType::Bool && dtype.size() == 1 {
        return Ok(b.convert(x, dtype)?);
    }
    Ok(b.apply(Op::Bitcast(dtype), &[x])?)
}

pub fn bit_shift(b: &mut Builder, call: &mut Call) -> Result<Value> {
    call.required::<&str>("direction")?;
    let directions = [("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)];
    Ok(b.binary(call.choice("direction", &directions)?, call.input(0)?, call.input(1)?)?)
}

pub fn select(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [condition, if_true, if_false] = call.inputs()?;
    Ok(b.select(condition, if_true, if_false)?)
}

pub fn clip(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut x = call.input(0)?;
    for (position, name, op) in [(1, "min", Max), (2, "max", Min)] {
        let bound = match call.optional_input(position) {
            Some(bound) => Some(as_scalar(b, bound, name)?),
            None => call.optional(name)?.map(|bound| b.like(x, bound)),
        };
        let Some(bound) = bound else { continue };
        // As in PyTorch, a bound that is computed shares a tie. It may also be NaN.
        let known = call.importer.known.constant(b, bound)?;
        let is_number = known.is_some_and(|known| !known.to_f64()[0].is_nan());
        x = if is_number { b.bounded(op, x, bound)? } else { b.binary(op, x, bound)? };
    }
    Ok(x)
}

/// Sum, Max and Min, of any number of inputs.
pub fn variadic(b: &mut Builder, call: &mut Call, op: BinaryOp) -> Result<Value> {
    let first = call.input(0)?;
    Ok(call.inputs_from(1)?.into_iter().try_fold(first, |all, next| b.binary(op, all, next))?)
}

pub fn mean(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let sum = variadic(b, call, Add)?;
    b.with(BinaryOp::Div, sum, call.node.inputs.len() as f64)
}

pub fn modulo(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [dividend, divisor] = call.inputs()?;
    let remainder = b.binary(BinaryOp::Rem, dividend, divisor)?;
    let dtype = b.dtype(remainder);
    if call.flag("fmod", false)? || !(dtype.is_signed() || dtype.is_float()) {
        return Ok(remainder);
    }
    // The result takes the sign of the divisor, even where it is a float zero.
    let negative_divisor = b.test(Lt, divisor, 0.0)?;
    let negative_remainder = b.test(Lt, remainder, 0.0)?;
    let signs_differ = b.binary(Xor, negative_divisor, negative_remainder)?;
    let shifted = b.add(remainder, divisor)?;
    let floored = b.select(signs_differ, shifted, remainder)?;
    // This keeps the remainder's slope, which a constant zero would lose.
    let sign = sign_where(b, negative_divisor, remainder)?;
    let turned = b.mul(remainder, sign)?;
    let zero = b.unary(Abs, turned)?;
    let signed_zero = b.mul(zero, sign)?;
    let divides = b.test(Eq, remainder, 0.0)?;
    Ok(b.select(divides, signed_zero, floored)?)
}

pub fn pow(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [base, exponent] = call.inputs()?;
    let dtype = b.dtype(base);
    let common = match (dtype, b.dtype(exponent)) {
        (left, right) if left == right => left,
        (left, right) if !left.is_float() && !right.is_float() => DType::I64,
        (left, right) if !left.is_float() || left == DType::F64 || right == DType::F64 => {
            DType::F64
        }
        _ => DType::F32,
    };
    let (base, exponent) = (b.convert(base, common)?, b.convert(exponent, common)?);
    let power = b.binary(BinaryOp::Pow, base, exponent)?;
    Ok(b.convert(power, dtype)?)
}

pub fn reciprocal(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let one = b.like(x, 1.0);
    Ok(b.div(one, x)?)
}

pub fn is_nan(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    Ok(b.compare(Ne, x, x)?)
}

pub fn is_inf(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    check_float(b, x)?;
    match (call.flag("detect_negative", true)?, call.flag("detect_positive", true)?) {
        (true, true) => {
            let magnitude = b.unary(Abs, x)?;
            b.test(Eq, magnitude, f64::INFINITY)
        }
        (true, false) => b.test(Eq, x, f64::NEG_INFINITY),
        (false, true) => b.test(Eq, x, f64::INFINITY),
        (false, false) => Ok(b.full(TensorType::new(DType::Bool, b.shape(x)), 0.0)?),
    }
}

/// -1 where `is_negative` and 1 elsewhere, with the element type of `like`.
fn sign_where(b: &mut Builder, is_negative: Value, like: Value) -> Result<Value> {
    let (minus_one, one) = (b.like(like, -1.0), b.like(like, 1.0));
    Ok(b.select(is_negative, minus_one, one)?)
}
