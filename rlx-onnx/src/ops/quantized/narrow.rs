//! Rounds to the narrow types, in the wider ones that hold them.

use rlx_ir::BinaryOp::{And, Max};
use rlx_ir::{Builder, CompareOp, DType, Op, UnaryOp, Value};

use crate::Result;
use crate::error::invalid;
use crate::file::{Encoding, Narrow, Specials};
use crate::ops::numbers::Numbers;

/// The exponent field of an f32.
const EXPONENT_BITS: u32 = 0x7f80_0000;

/// The nearest number of a narrow type to each of `x`, with ties to even. A number past the range
/// becomes its end, unless the type has NaN and `saturates` is off.
pub fn round_to(b: &mut Builder, x: Value, narrow: Narrow, saturates: bool) -> Result<Value> {
    let (x, (least, most)) = (b.convert(x, DType::F32)?, narrow.range());
    let rounded = match narrow.encoding {
        Encoding::PowerOfTwo => return Err(invalid!("rounding to float8e8m0 is not supported")),
        Encoding::Unsigned | Encoding::Signed => {
            let whole = b.unary(UnaryOp::Round, x)?;
            b.clamp(whole, least, most)?
        }
        Encoding::Float { fraction, bias, specials } => {
            let finite = b.clamp(x, 2.0 * least, 2.0 * most)?;
            let nearest = round_to_digits(b, finite, fraction, 1 - bias)?;
            if saturates || specials == Specials::None {
                b.clamp(nearest, least, most)?
            } else {
                let magnitude = b.unary(UnaryOp::Abs, nearest)?;
                let overflows = b.test(CompareOp::Gt, magnitude, most)?;
                let special =
                    if specials == Specials::Infinities { f64::INFINITY } else { f64::NAN };
                let overflowed = b.scale(nearest, special)?;
                b.select(overflows, overflowed, nearest)?
            }
        }
    };
    Ok(b.convert(rounded, narrow.holder())?)
}

/// Keeps `digits` binary digits after the leading one, and none finer than at the least exponent.
fn round_to_digits(b: &mut Builder, x: Value, digits: u32, least_exponent: i32) -> Result<Value> {
    let bits = b.apply(Op::Bitcast(DType::U32), &[x])?;
    let exponent = b.with(And, bits, EXPONENT_BITS.into())?;
    let leading = b.apply(Op::Bitcast(DType::F32), &[exponent])?;
    let leading = b.with(Max, leading, 2f64.powi(least_exponent))?;
    let spacing = b.scale(leading, 0.5f64.powi(digits as i32))?;
    let steps = b.div(x, spacing)?;
    let steps = b.unary(UnaryOp::Round, steps)?;
    Ok(b.mul(steps, spacing)?)
}
