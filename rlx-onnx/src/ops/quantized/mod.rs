//! Linear quantisation: a real number is `(code - zero point) * scale`.

pub mod blocks;
pub mod narrow;
pub mod packing;
pub mod products;

use rlx_functions::layout::insert_axis;
use rlx_ir::BinaryOp::{Div, Max, Min, Sub};
use rlx_ir::{Builder, CompareOp, DType, ReduceOp, UnaryOp, Value};

use super::attributes::{float_type, optional_count};
use super::axes::{along, axis_of, check_shape, with_extent};
use super::layout::merge_axes;
use super::normalization::combine;
use super::numbers::{Numbers, check_float, widen};
use crate::Result;
use crate::error::ensure;
use crate::file::Narrow;
use crate::import::{Call, Item};

pub fn quantize_linear(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let (x, scale) = (call.input(0)?, call.held_input(1)?);
    let natural = if b.dtype(scale).is_float() { b.dtype(scale) } else { DType::F64 };
    let precision = float_type(call, "precision", natural)?;
    let scale = spread(b, call, scale, x)?;
    let (dividend, divisor) = (b.convert(x, precision)?, b.convert(scale, precision)?);
    let steps = b.div(dividend, divisor)?;

    let (zero_point, saturates) = (zero_point(b, call, x)?, call.flag("saturate", true)?);
    let stated = call.attribute("output_dtype", 0i64)?;
    let narrow = match call.item(2) {
        Ok(Item::Narrow(_, narrow)) if stated == 0 => Some(narrow),
        _ => Narrow::of(stated),
    };
    let dtype = match narrow {
        Some(narrow) => narrow.holder(),
        None if stated == 0 => zero_point.map_or(DType::U8, |zero_point| b.dtype(zero_point)),
        None => call.dtype("output_dtype", None)?,
    };
    let Some(narrow) = narrow else {
        ensure!(dtype.is_integer(), "expected integers as the codes, found {dtype}");
        return Ok(vec![Item::Tensor(encode(b, steps, zero_point, dtype)?)]);
    };
    let codes = match dtype.is_integer() {
        true => encode(b, steps, zero_point, dtype)?,
        false => shifted(b, steps, zero_point)?,
    };
    Ok(vec![Item::Narrow(narrow::round_to(b, codes, narrow, saturates)?, narrow)])
}

pub fn dequantize_linear(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, scale) = (call.held_input(0)?, call.held_input(1)?);
    let dtype = float_type(call, "output_dtype", b.dtype(scale))?;
    let zero_point = zero_point(b, call, x)?;
    let steps = centred(b, x, zero_point, dtype.accumulator())?;
    let scale = spread(b, call, scale, x)?;
    let scale = b.convert(scale, b.dtype(steps))?;
    let y = b.mul(steps, scale)?;
    Ok(b.convert(y, dtype)?)
}

pub fn dynamic_quantize_linear(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    Ok(quantize_by_range(b, call.input(0)?)?.into())
}

/// The u8 codes of `x`, their scale and their zero point, which span its range and 0.
pub fn quantize_by_range(b: &mut Builder, x: Value) -> Result<[Value; 3]> {
    check_float(b, x)?;
    let axes: Vec<usize> = (0..b.ty(x).rank()).collect();
    let (least, most) = (b.reduce(ReduceOp::Min, x, &axes)?, b.reduce(ReduceOp::Max, x, &axes)?);
    let (least, most) = (b.with(Min, least, 0.0)?, b.with(Max, most, 0.0)?);
    let range = b.sub(most, least)?;
    let (step, one) = (b.with(Div, range, u8::MAX.into())?, b.like(x, 1.0));
    let is_flat = b.test(CompareOp::Eq, range, 0.0)?;
    let scale = b.select(is_flat, one, step)?;
    let depth = b.neg(least)?;
    let steps_to_zero = b.div(depth, scale)?;
    let zero_point = encode(b, steps_to_zero, None, DType::U8)?;
    let steps = b.div(x, scale)?;
    Ok([encode(b, steps, Some(zero_point), DType::U8)?, scale, zero_point])
}

/// `round(steps) + zero_point`, held to the range of an integer type.
fn encode(b: &mut Builder, steps: Value, zero_point: Option<Value>, dtype: DType) -> Result<Value> {
    let steps = widen(b, steps)?;
    let whole = b.unary(UnaryOp::Round, steps)?;
    let codes = shifted(b, whole, zero_point)?;
    Ok(b.convert(codes, dtype)?)
}

/// `steps + zero_point`, in the working type of the steps.
fn shifted(b: &mut Builder, steps: Value, zero_point: Option<Value>) -> Result<Value> {
    let Some(zero_point) = zero_point else { return Ok(steps) };
    let steps = widen(b, steps)?;
    let zero_point = b.convert(zero_point, b.dtype(steps))?;
    Ok(b.add(steps, zero_point)?)
}

/// The third input, if it is there, in a shape that broadcasts to `x`.
fn zero_point(b: &mut Builder, call: &mut Call, x: Value) -> Result<Option<Value>> {
    let given = call.has_input(2).then(|| call.held_input(2)).transpose()?;
    given.map(|given| spread(b, call, given, x)).transpose()
}

/// `codes - zero_point`, computed in `dtype`. The zero point broadcasts to the codes.
pub fn centred(
    b: &mut Builder,
    codes: Value,
    zero_point: Option<Value>,
    dtype: DType,
) -> Result<Value> {
    let codes = b.convert(codes, dtype)?;
    let Some(zero_point) = zero_point else { return Ok(codes) };
    let zero_point = b.convert(zero_point, dtype)?;
    combine(b, Sub, codes, zero_point)
}

/// A parameter for all of `x`, for each index of an axis, or for each block along an axis, in a
/// shape that broadcasts to `x`.
fn spread(b: &mut Builder, call: &mut Call, parameter: Value, x: Value) -> Result<Value> {
    let (named, block) = (call.attribute("axis", 1)?, optional_count(call, "block_size")?);
    if b.ty(parameter).elements() == 1 {
        return Ok(b.reshape(parameter, &[])?);
    }
    let (axis, shape) = (axis_of(b, x, named)?, b.shape(x).to_vec());
    let Some(block) = block else {
        check_shape(b, parameter, &[shape[axis]], "scales and zero points")?;
        return along(b, parameter, axis, shape.len());
    };
    let blocks = with_extent(&shape, axis, shape[axis].div_ceil(block));
    check_shape(b, parameter, &blocks, "scales and zero points")?;
    let single = insert_axis(b, parameter, axis + 1)?;
    let repeated = with_extent(b.shape(single), axis + 1, block.min(shape[axis]));
    let repeated = b.broadcast_to(single, &repeated)?;
    let merged = merge_axes(b, repeated, axis)?;
    Ok(b.slice_axis(merged, axis, 0..shape[axis])?)
}
