//! Cases for the elementwise ops, on ordinary values and on edge values.

use rlx_ir::DType::{self, *};
use rlx_ir::{BinaryOp, CompareOp, Op, Result, TensorType, UnaryOp, Value};

use super::draft::{Draft, mul_add, scale};
use super::{AWKWARD_SIZES, Table, any_type};
use crate::sample;

const INFINITY: f64 = f64::INFINITY;

const FLOAT_EDGES: [f64; 17] = [
    f64::NAN,
    INFINITY,
    -INFINITY,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    2.0,
    -2.0,
    3.0,
    100.0,
    -100.0,
];

pub fn add_cases(table: &mut Table) {
    table.add_for_types("elementwise", DType::is_float, |d, dtype| {
        let (a, b) = (d.uniform(dtype, &[67], -4.0, 4.0)?, d.uniform(dtype, &[67], -4.0, 4.0)?);
        every_op(d, a, b)
    });
    table.add_for_types("edge_values", any_type, |d, dtype| {
        let edges = edge_values(d, dtype)?;
        every_op_on_every_pair(d, edges)
    });
    table.add_for_types("huge_and_tiny_values", DType::is_float, huge_and_tiny_values);
    table.add_for_types("subnormals", DType::is_float, subnormals);
    table.add_for_types("convert_to_narrow_from", any_type, |d, dtype| convert(d, dtype, false));
    table.add("convert_to_wide", |d| {
        DType::ALL.into_iter().try_for_each(|from| convert(d, from, true))
    });
    table.add("bitcast_narrow", |d| bitcasts(d, &[&[I8, U8], &[I16, U16], &[F32, I32, U32]]));
    table.add("bitcast_wide", |d| bitcasts(d, &[&[F64, I64, U64]]));
    table.add("fused_chains_of_awkward_sizes", fused_chains_of_awkward_sizes);
    table.add("broadcast_operands", broadcast_operands);
    table.add("mixed_widths_in_one_chain", mixed_widths_in_one_chain);
    table.add("narrow_integers_wrap_between_ops", narrow_integers_wrap_between_ops);
    table.add("outputs_that_are_inputs_or_constants", outputs_that_are_inputs_or_constants);
    table.add("identities_that_nan_breaks", identities_that_nan_breaks);
}

/// Every elementwise op that takes the operands' type.
fn every_op(d: &mut Draft, a: Value, b: Value) -> Result<()> {
    let dtype = d.dtype(a);
    for op in UnaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)) {
        d.emit_op(Op::Unary(op), &[a])?;
    }
    for op in BinaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)) {
        d.emit_op(Op::Binary(op), &[a, b])?;
    }
    for op in CompareOp::ALL {
        d.emit_op(Op::Compare(op), &[a, b])?;
    }
    let shape = d.shape(a).to_vec();
    let condition = d.random(Bool, &shape)?;
    d.emit_op(Op::Select, &[condition, a, b])
}

fn every_op_on_every_pair(d: &mut Draft, values: Value) -> Result<()> {
    let square = [d.shape(values)[0]; 2];
    let (rows, columns) =
        (d.broadcast(values, &square, &[0])?, d.broadcast(values, &square, &[1])?);
    every_op(d, rows, columns)
}

fn edge_values(d: &mut Draft, dtype: DType) -> Result<Value> {
    if dtype.is_float() {
        return d.listed(dtype, &[FLOAT_EDGES.len()], &FLOAT_EDGES);
    }
    let width = 8 * dtype.size() as i128;
    let top_bit = 1 << (width - 1);
    let small = [0, 1, -1, 2, -2, 3, -7, 100, width - 1, width, width + 1];
    let large = [top_bit, top_bit - 1, top_bit + 1, top_bit / 3, 256, (1 << 32) + 1];
    let edges = [&small[..], &large].concat();
    d.given(sample::integers(TensorType::new(dtype, [edges.len()]), &edges)?)
}

fn huge_and_tiny_values(d: &mut Draft, dtype: DType) -> Result<()> {
    let huge = match dtype {
        F16 => 1e4,
        F64 => 1e300,
        _ => 1e30,
    };
    let values = [huge, -huge, 1.0 / huge, -1.0 / huge, 3.0, -0.75, 1000.5, 8191.0, -710.0, 88.0];
    let values = d.listed(dtype, &[values.len()], &values)?;
    every_op_on_every_pair(d, values)
}

/// Each output is far from what a subnormal that was flushed to zero would give.
fn subnormals(d: &mut Draft, dtype: DType) -> Result<()> {
    let (tiny, huge) = match dtype {
        F16 => (2e-5, 6e4),
        F64 => (4e-309, 1e308),
        _ => (4e-39, 1e38),
    };
    let x = d.listed(dtype, &[3], &[tiny, tiny / 4.0, -tiny])?;
    let zero = d.scalar(dtype, 0.0);
    d.emit(|b| scale(b, x, huge))?;
    d.emit(|b| b.log(x))?;
    d.emit(|b| b.div(x, x))?;
    d.emit(|b| b.compare(CompareOp::Gt, x, zero))
}

fn convert(d: &mut Draft, from: DType, to_wide: bool) -> Result<()> {
    let mut x = edge_values(d, from)?;
    if from.is_float() {
        let limits = [7, 8, 15, 16, 31, 32, 63, 64].map(|bits| 2_f64.powi(bits));
        let around = limits.map(|limit| [limit, limit - 0.5, limit * 0.99, -limit, -limit - 1.0]);
        let near_limits = d.listed(from, &[around.as_flattened().len()], around.as_flattened())?;
        x = d.concat(&[x, near_limits], 0)?;
    }
    let targets = DType::ALL.into_iter().filter(|&to| to != from && (to.size() == 8) == to_wide);
    targets.into_iter().try_for_each(|to| d.emit_op(Op::Convert(to), &[x]))
}

/// Casts the first type of each group to the others, and back from other bits.
fn bitcasts(d: &mut Draft, groups: &[&[DType]]) -> Result<()> {
    for group in groups {
        let x = d.random(group[0], &[33])?;
        for &other in &group[1..] {
            let cast = d.apply(Op::Bitcast(other), &[x])?;
            let one = d.scalar(other, 1.0);
            let bit = d.binary(BinaryOp::And, cast, one)?;
            let top = d.scalar(other, (8 * other.size() - 1) as f64);
            let sign = d.binary(BinaryOp::ShiftLeft, bit, top)?;
            let flipped = d.binary(BinaryOp::Xor, cast, sign)?;
            d.outputs(&[cast])?;
            d.emit_op(Op::Bitcast(group[0]), &[flipped])?;
        }
    }
    Ok(())
}

fn fused_chains_of_awkward_sizes(d: &mut Draft) -> Result<()> {
    let vectors = AWKWARD_SIZES.map(|size| vec![size]);
    for shape in vectors.into_iter().chain([vec![], vec![0], vec![3, 0, 2], vec![130, 67]]) {
        let (x, y) = (d.floats(&shape)?, d.floats(&shape)?);
        let sum = mul_add(d, x, y, x)?;
        let squashed = d.tanh(sum)?;
        let is_less = d.compare(CompareOp::Lt, x, y)?;
        d.emit(|b| b.select(is_less, squashed, y))?;
        d.outputs(&[sum, is_less])?;
    }
    Ok(())
}

fn broadcast_operands(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[3, 17, 33])?;
    for shape in [&[][..], &[33], &[17, 1], &[3, 1, 1], &[3, 1, 33], &[2, 1, 1, 1]] {
        let other = d.floats(shape)?;
        d.emit(|b| mul_add(b, x, other, other))?;
    }
    Ok(())
}

fn mixed_widths_in_one_chain(d: &mut Draft) -> Result<()> {
    let (bytes, mask) = (d.random(U8, &[130])?, d.random(Bool, &[130])?);
    let (halves, shorts) = (d.random(F16, &[130])?, d.random(I16, &[130])?);
    let (wide_bytes, wide_halves) = (d.convert(bytes, F32)?, d.convert(halves, F32)?);
    let chosen = d.select(mask, wide_bytes, wide_halves)?;
    let is_less = d.compare(CompareOp::Lt, chosen, wide_halves)?;
    let either = d.binary(BinaryOp::Xor, is_less, mask)?;
    let truncated = d.convert(chosen, I16)?;
    d.emit(|b| b.select(either, truncated, shorts))?;
    d.emit(|b| b.convert(chosen, I8))?;
    d.outputs(&[either])
}

/// A kernel that computes in 32 bits must wrap before an op that reads the high bits.
fn narrow_integers_wrap_between_ops(d: &mut Draft) -> Result<()> {
    for dtype in [I8, U8, I16, U16] {
        let (x, y) = (d.random(dtype, &[67])?, d.random(dtype, &[67])?);
        let wrapped = mul_add(d, x, y, x)?;
        d.emit(|b| b.div(wrapped, y))?;
        d.emit(|b| b.compare(CompareOp::Lt, wrapped, x))?;
        d.emit(|b| b.convert(wrapped, F32))?;
    }
    Ok(())
}

fn outputs_that_are_inputs_or_constants(d: &mut Draft) -> Result<()> {
    let (x, _unused) = (d.floats(&[17])?, d.floats(&[3])?);
    let (constant, filled) = (d.scalar(I32, 7.0), d.full(TensorType::new(F32, [3, 5]), 2.5)?);
    let (negated, column) = (d.neg(x)?, d.reshape(x, &[17, 1])?);
    d.outputs(&[x, constant, filled, negated, x, negated, column])
}

fn identities_that_nan_breaks(d: &mut Draft) -> Result<()> {
    let x = edge_values(d, F32)?;
    let (zero, one) = (d.scalar(F32, 0.0), d.scalar(F32, 1.0));
    let (logarithm, from_zero) = (d.log(x)?, d.sub(zero, x)?);
    d.emit(|b| b.mul(x, zero))?;
    d.emit(|b| b.sub(x, x))?;
    d.emit(|b| b.div(x, x))?;
    d.emit(|b| b.max(x, zero))?;
    d.emit(|b| b.exp(logarithm))?;
    d.emit(|b| b.div(one, from_zero))?;
    d.emit(|b| b.compare(CompareOp::Eq, x, x))
}
