//! Products and convolutions of 8-bit codes, whose sums are exact 32-bit integers.

use rlx_functions::layout::insert_axis;
use rlx_ir::{BinaryOp, Builder, DType, ReduceOp, Value};

use super::{centred, encode};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::axes::{along, axis_of, check_shape};
use crate::ops::normalization::combine;
use crate::ops::numbers::{Numbers, as_scalar, widen};
use crate::ops::window::convolution::{convolve, with_bias};

/// The most products of two centred codes whose sum f32 holds exactly: `2^24 / 255^2`.
const EXACT_TERMS: usize = 258;

/// Codes, and their zero point in a shape that broadcasts to them.
#[derive(Clone, Copy)]
pub struct Codes {
    pub codes: Value,
    pub zero_point: Option<Value>,
}

/// Where among a node's inputs one operand lies.
#[derive(Clone, Copy)]
pub struct Positions {
    pub codes: usize,
    pub zero_point: usize,
}

/// The two operands of MatMulInteger and ConvInteger.
const INTEGER_OPERANDS: [Positions; 2] =
    [Positions { codes: 0, zero_point: 2 }, Positions { codes: 1, zero_point: 3 }];

/// Those of QLinearMatMul and QLinearConv. Each has its scale between the two.
const LINEAR_OPERANDS: [Positions; 2] =
    [Positions { codes: 0, zero_point: 2 }, Positions { codes: 3, zero_point: 5 }];

impl Codes {
    /// The codes less their zero point, in the fastest type that can sum `terms` products of them.
    fn centred(self, b: &mut Builder, terms: usize) -> Result<Value> {
        self.check(b)?;
        let dtype = if terms <= EXACT_TERMS { DType::F32 } else { DType::I32 };
        centred(b, self.codes, self.zero_point, dtype)
    }

    /// The same numbers as codes of `dtype`, one of the 8-bit types, and their zero point: both as i32.
    fn recoded(self, b: &mut Builder, dtype: DType) -> Result<[Value; 2]> {
        self.check(b)?;
        let zero_point = self.zero_point.unwrap_or_else(|| b.like(self.codes, 0.0));
        let mut recode = |mut x: Value| -> Result<Value> {
            if b.dtype(x) != dtype {
                // Flipping the top bit moves the range of one type onto that of the other.
                let (bits, top) = (b.convert(x, DType::U8)?, b.scalar(DType::U8, 128.0));
                let flipped = combine(b, BinaryOp::Xor, bits, top)?;
                x = b.convert(flipped, dtype)?;
            }
            Ok(b.convert(x, DType::I32)?)
        };
        Ok([recode(self.codes)?, recode(zero_point)?])
    }

    fn check(self, b: &Builder) -> Result<()> {
        for part in [self.codes].into_iter().chain(self.zero_point) {
            let is_byte = matches!(b.dtype(part), DType::I8 | DType::U8);
            let is_alike = b.dtype(part) == b.dtype(self.codes);
            ensure!(is_byte && is_alike, "expected codes of one 8-bit type, found {}", b.ty(part));
        }
        Ok(())
    }
}

pub fn matmul_integer(b: &mut Builder, call: &mut Call) -> Result<Value> {
    matmul_of_inputs(b, call, INTEGER_OPERANDS)
}

pub fn linear_matmul(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let sums = matmul_of_inputs(b, call, LINEAR_OPERANDS)?;
    let (left, right) = (for_rows(b, call.input(1)?)?, call.input(4)?);
    requantize(b, call, sums, [left, right])
}

pub fn conv_integer(b: &mut Builder, call: &mut Call) -> Result<Value> {
    conv_of_inputs(b, call, INTEGER_OPERANDS)
}

pub fn linear_conv(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let sums = conv_of_inputs(b, call, LINEAR_OPERANDS)?;
    let sums = with_bias(b, call, sums, 8)?;
    let input_scale = as_scalar(b, call.input(1)?, "the input's scale")?;
    let filter_scales = for_filters(b, call.input(4)?, sums, 1)?;
    requantize(b, call, sums, [input_scale, filter_scales])
}

/// The product of two of the node's operands.
pub fn matmul_of_inputs(
    b: &mut Builder,
    call: &mut Call,
    [left, right]: [Positions; 2],
) -> Result<Value> {
    let zero_point =
        call.optional_input(left.zero_point).map(|given| for_rows(b, given)).transpose()?;
    let left = Codes { codes: call.input(left.codes)?, zero_point };
    let right = Codes {
        codes: call.input(right.codes)?,
        zero_point: call.optional_input(right.zero_point),
    };
    matmul(b, left, right)
}

/// The matrix product, as i32.
pub fn matmul(b: &mut Builder, left: Codes, right: Codes) -> Result<Value> {
    let terms = b.shape(left.codes)[axis_of(b, left.codes, -1)?];
    if terms > EXACT_TERMS && b.ty(left.codes).rank() > 1 && b.ty(right.codes).rank() > 1 {
        return matmul_of_bytes(b, left, right, terms);
    }
    let (left, right) = (left.centred(b, terms)?, right.centred(b, terms)?);
    let sums = b.matmul(left, right)?;
    Ok(b.convert(sums, DType::I32)?)
}

/// Multiplies unsigned codes by signed ones, which some CPUs do four at a time, and allows for the
/// zero points afterwards: `Σ(x - p)(w - q) = Σxw - p Σw - q (Σx - terms p)`.
fn matmul_of_bytes(b: &mut Builder, left: Codes, right: Codes, terms: usize) -> Result<Value> {
    let ([x, p], [w, q]) = (left.recoded(b, DType::U8)?, right.recoded(b, DType::I8)?);
    let mut total_along = |codes: Value, axis: i64| -> Result<Value> {
        let axis = axis_of(b, codes, axis)?;
        let total = b.reduce(ReduceOp::Sum, codes, &[axis])?;
        Ok(insert_axis(b, total, axis)?)
    };
    let (rows, columns) = (total_along(x, -1)?, total_along(w, -2)?);
    let offset = b.with(BinaryOp::Mul, p, terms as f64)?;
    let rows = combine(b, BinaryOp::Sub, rows, offset)?;
    let mut sums = b.matmul(x, w)?;
    for (zero_point, totals) in [(p, columns), (q, rows)] {
        let excess = b.mul(zero_point, totals)?;
        sums = combine(b, BinaryOp::Sub, sums, excess)?;
    }
    Ok(sums)
}

/// As [`matmul_of_inputs`], for a convolution.
fn conv_of_inputs(
    b: &mut Builder,
    call: &mut Call,
    [image, filters]: [Positions; 2],
) -> Result<Value> {
    let (x, weights) = (call.input(image.codes)?, call.input(filters.codes)?);
    let terms = b.shape(weights).iter().skip(1).product();
    let zero_point =
        call.optional_input(image.zero_point).map(|given| as_scalar(b, given, "the zero point"));
    let x = Codes { codes: x, zero_point: zero_point.transpose()? }.centred(b, terms)?;
    let zero_point =
        call.optional_input(filters.zero_point).map(|given| for_filters(b, given, weights, 0));
    let weights =
        Codes { codes: weights, zero_point: zero_point.transpose()? }.centred(b, terms)?;
    let sums = convolve(b, call, x, weights)?;
    Ok(b.convert(sums, DType::I32)?)
}

/// `sums * scales[0] * scales[1]`, as codes of the scale and zero point in inputs 6 and 7.
fn requantize(b: &mut Builder, call: &mut Call, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let (left, right) = (widen(b, scales[0])?, widen(b, scales[1])?);
    let (unit, result_scale) = (b.mul(left, right)?, for_rows(b, call.input(6)?)?);
    let result_scale = widen(b, result_scale)?;
    let (factor, zero_point) = (b.div(unit, result_scale)?, for_rows(b, call.input(7)?)?);
    let sums = b.convert(sums, b.dtype(factor))?;
    let steps = combine(b, BinaryOp::Mul, sums, factor)?;
    let shape = b.shape(steps).to_vec();
    let zero_point = b.broadcast_to(zero_point, &shape)?;
    encode(b, steps, Some(zero_point), b.dtype(zero_point))
}

/// A parameter of a product's left operand, in which a list has a number for each row.
pub fn for_rows(b: &mut Builder, parameter: Value) -> Result<Value> {
    match b.shape(parameter) {
        [1] => Ok(b.reshape(parameter, &[])?),
        [_] => Ok(insert_axis(b, parameter, 1)?),
        _ => Ok(parameter),
    }
}

/// One number, or one for each filter along `axis` of `x`.
fn for_filters(b: &mut Builder, parameter: Value, x: Value, axis: usize) -> Result<Value> {
    let axis = axis_of(b, x, axis as i64)?;
    if b.ty(parameter).elements() != 1 {
        check_shape(b, parameter, &[b.shape(x)[axis]], "the filters' scales and zero points")?;
    }
    along(b, parameter, axis, b.ty(x).rank())
}
