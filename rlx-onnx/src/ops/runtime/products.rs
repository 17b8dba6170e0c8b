//! Matrix products that are fused with transposes or with quantisation.

use rlx_functions::layout::insert_axis;
use rlx_ir::BinaryOp::Mul;
use rlx_ir::{AxisPair, Builder, DType, Value};

use super::layers::plus_input;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::count;
use crate::ops::axes::{axis_of, check_shape};
use crate::ops::layout::merge_axes;
use crate::ops::normalization::combine;
use crate::ops::numbers::{Numbers, of_floats, widen};
use crate::ops::quantized::packing::Digits;
use crate::ops::quantized::products::{Codes, Positions, for_rows, matmul, matmul_of_inputs};
use crate::ops::quantized::{centred, quantize_by_range};

pub fn fused_matmul(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut operand = |position, swaps_batch, swaps_matrix| -> Result<Value> {
        let mut x = call.input(position)?;
        let rank = b.ty(x).rank();
        if call.flag(swaps_batch, false)? {
            x = b.move_axis(x, 0, axis_of(b, x, -2)?)?;
        }
        if call.flag(swaps_matrix, false)? && rank >= 2 {
            x = b.move_axis(x, rank - 1, rank - 2)?;
        }
        Ok(x)
    };
    let (left, right) =
        (operand(0, "transBatchA", "transA")?, operand(1, "transBatchB", "transB")?);
    let product = b.matmul(left, right)?;
    b.scale(product, call.attribute("alpha", 1.0)?)
}

pub fn matmul_integer_to_float(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let operands = [Positions { codes: 0, zero_point: 4 }, Positions { codes: 1, zero_point: 5 }];
    let (sums, left) = (matmul_of_inputs(b, call, operands)?, for_rows(b, call.input(2)?)?);
    let y = rescaled(b, sums, [left, call.input(3)?])?;
    let y = plus_input(b, call, y, 6)?;
    Ok(b.convert(y, b.dtype(left))?)
}

pub fn dynamic_quantize_matmul(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [codes, scale, zero_point] = quantize_by_range(b, call.input(0)?)?;
    let right = Codes { codes: call.input(1)?, zero_point: call.optional_input(3) };
    let sums = matmul(b, Codes { codes, zero_point: Some(zero_point) }, right)?;
    let y = rescaled(b, sums, [scale, call.input(2)?])?;
    plus_input(b, call, y, 4)
}

fn rescaled(b: &mut Builder, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let (left, right) = (widen(b, scales[0])?, widen(b, scales[1])?);
    let unit = b.mul(left, right)?;
    let sums = b.convert(sums, b.dtype(unit))?;
    combine(b, Mul, sums, unit)
}

/// A product with weights `[column, block, byte]`, which have a scale for each block.
pub fn matmul_n_bits(b: &mut Builder, call: &mut Call) -> Result<Value> {
    // It allows a runtime to lose accuracy, and asks nothing.
    call.irrelevant("accuracy_level");
    ensure!(!call.flag("weight_prepacked", false)?, "expected weights in the portable layout");
    let (depth, columns) = (count(call, "K", None)?, count(call, "N", None)?);
    let (bits, block) = (count(call, "bits", Some(4))?, count(call, "block_size", None)?);
    ensure!(
        matches!(bits, 2 | 4 | 8) && block.is_multiple_of(8),
        "expected codes of 2, 4 or 8 bits in blocks of whole bytes, found {block} of {bits} bits"
    );
    let (blocks, in_byte) = (depth.div_ceil(block), Digits { radix: 1 << bits, count: 8 / bits });
    let unpacked = |b: &mut Builder, bytes: Value| -> Result<Value> {
        ensure!(b.dtype(bytes) == DType::U8, "expected codes in bytes, found {}", b.ty(bytes));
        let words = b.convert(bytes, DType::I32)?;
        in_byte.split(b, words)
    };
    of_floats(b, call.input(0)?, |b, x| {
        let [_, bytes, scales] = call.inputs()?;
        check_shape(b, bytes, &[columns, blocks, block / in_byte.count], "weights")?;
        let zero_points = match call.optional_input(3) {
            None => b.like(x, f64::from(1 << (bits - 1))),
            Some(given) if b.dtype(given).is_float() => b.reshape(given, &[columns, blocks, 1])?,
            Some(packed) => {
                let packed = b.reshape(packed, &[columns, blocks.div_ceil(in_byte.count)])?;
                let padded = unpacked(b, packed)?;
                let zero_points = b.slice_axis(padded, 1, 0..blocks)?;
                insert_axis(b, zero_points, 2)?
            }
        };
        let codes = unpacked(b, bytes)?;
        let (steps, scales) =
            (centred(b, codes, Some(zero_points), b.dtype(x))?, widen(b, scales)?);
        let scales = b.reshape(scales, &[columns, blocks, 1])?;
        let weights = b.mul(steps, scales)?;
        let weights = merge_axes(b, weights, 1)?;
        let weights = b.slice_axis(weights, 1, 0..depth)?;
        let y = b.dot(x, weights, &[], &[AxisPair { left: axis_of(b, x, -1)?, right: 1 }])?;
        plus_input(b, call, y, 5)
    })
}
