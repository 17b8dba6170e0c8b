//! Cases for dot products and convolutions.

use rlx_ir::DType::{self, *};
use rlx_ir::{AxisPair, Direction, Op, Padding, ReduceOp, Result, Tensor, Value};

use super::draft::{Draft, Weights};
use super::reductions::steps;
use super::{Table, numeric};

pub fn add_cases(table: &mut Table) {
    table.add_for_types("products", numeric, each_op);
    table.add("matmuls_of_inputs", |d| awkward_matmuls(d, Weights::Inputs));
    table.add("matmuls_of_constants", |d| awkward_matmuls(d, Weights::Constants));
    table.add("products_over_any_axes", any_axes);
    table.add("products_of_views", products_of_views);
    table.add("products_with_long_sums", long_sums);
    table.add("products_of_empty_tensors", empty_tensors);
    table.add("products_spread_nan", spread_nan);
    table.add("products_of_bytes_with_constant_weights", products_of_bytes);
    table.add("products_with_weights_that_are_computed_once", computed_weights);
    table.add("perceptron", perceptron);
    table.add("attention", attention);
    table.add("attention_with_uneven_bands_of_rows", long_attention);
    table.add("convolutions", convolutions);
    table.add("padded_convolution_with_constant_weights", padded_convolution);
    table.add("residual_block_of_convolutions", residual_block);
    table.add("views_of_convolutions", views_of_convolutions);
}

fn pairs(axes: &[(usize, usize)]) -> Vec<AxisPair> {
    axes.iter().map(|&(left, right)| AxisPair { left, right }).collect()
}

fn each_op(d: &mut Draft, dtype: DType) -> Result<()> {
    let (left, right) = (d.random(dtype, &[5, 19])?, d.random(dtype, &[19, 17])?);
    d.emit(|b| b.matmul(left, right))?;
    let (x, weights) = (d.random(dtype, &[1, 2, 19])?, d.random(dtype, &[3, 2, 3])?);
    d.emit_op(Op::Convolution { groups: 1, steps: steps(&[(1, 1)]) }, &[x, weights])
}

fn awkward_matmuls(d: &mut Draft, kind: Weights) -> Result<()> {
    let sizes =
        [(1, 1, 1), (1, 67, 130), (130, 3, 1), (3, 1, 33), (17, 33, 67), (67, 17, 3), (8, 16, 64)];
    for (rows, inner, columns) in sizes {
        let (x, weights) = (d.floats(&[rows, inner])?, d.weights(kind, &[inner, columns])?);
        d.emit(|b| b.matmul(x, weights))?;
    }
    let (weights, x) = (d.weights(kind, &[33, 17])?, d.floats(&[17, 5])?);
    d.emit(|b| b.matmul(weights, x))
}

fn any_axes(d: &mut Draft) -> Result<()> {
    let mut dot = |left: &[usize], right: &[usize], batch: &[_], contract: &[_]| {
        let operands = [d.floats(left)?, d.floats(right)?];
        d.emit_op(Op::Dot { batch: pairs(batch), contract: pairs(contract) }, &operands)
    };
    dot(&[17, 5], &[17, 33], &[], &[(0, 0)])?;
    dot(&[5, 17], &[33, 17], &[], &[(1, 1)])?;
    dot(&[17, 5], &[33, 17], &[], &[(0, 1)])?;
    dot(&[67], &[67], &[], &[(0, 0)])?;
    dot(&[33], &[33, 17], &[], &[(0, 0)])?;
    dot(&[17, 33], &[33], &[], &[(1, 0)])?;
    dot(&[5], &[17], &[], &[])?;
    dot(&[], &[], &[], &[])?;
    dot(&[17], &[17], &[(0, 0)], &[])?;
    dot(&[3, 5, 7], &[3, 7, 17], &[(0, 0)], &[(2, 1)])?;
    dot(&[33, 2, 2], &[33, 2, 2], &[(0, 0)], &[(2, 1)])?;
    dot(&[5, 3, 7], &[7, 17, 3], &[(1, 2)], &[(2, 0)])?;
    dot(&[2, 3, 4, 5], &[5, 3, 2, 6], &[(1, 1), (0, 2)], &[(3, 0)])?;
    dot(&[3, 4, 5, 2], &[5, 6, 3, 2], &[], &[(2, 0), (0, 2)])
}

fn products_of_views(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[17, 33])?;
    let turned = d.transpose(x, &[1, 0])?;
    d.emit(|b| b.matmul(x, turned))?;
    let (block, backwards) = (d.slice_axis(x, 1, 3..20)?, d.reverse(x, &[0, 1])?);
    d.emit(|b| b.matmul(block, backwards))?;
    let (left, right) = (d.floats(&[2, 1, 3, 5])?, d.floats(&[3, 5, 17])?);
    let batched = d.matmul(left, right)?;
    d.emit(|b| b.transpose(batched, &[3, 1, 0, 2]))?;
    d.emit(|b| b.matmul(batched, x))
}

fn long_sums(d: &mut Draft) -> Result<()> {
    for dtype in [F32, F16] {
        let (left, right) =
            (d.uniform(dtype, &[2, 4099], 0.0, 1.0)?, d.uniform(dtype, &[4099, 3], 0.0, 1.0)?);
        d.emit(|b| b.matmul(left, right))?;
    }
    Ok(())
}

fn empty_tensors(d: &mut Draft) -> Result<()> {
    for (rows, inner, columns) in [(3, 0, 5), (0, 3, 5), (3, 5, 0)] {
        let (left, right) = (d.floats(&[rows, inner])?, d.floats(&[inner, columns])?);
        d.emit(|b| b.matmul(left, right))?;
    }
    for (channels, width) in [(0, 5), (2, 2)] {
        let operands = [d.floats(&[1, channels, width])?, d.floats(&[2, channels, 3])?];
        d.emit_op(Op::Convolution { groups: 1, steps: steps(&[(1, 1)]) }, &operands)?;
    }
    Ok(())
}

/// A NaN or an infinity reaches its own row or column, even through a zero, and no other.
fn spread_nan(d: &mut Draft) -> Result<()> {
    let (mut left, mut right) = ([[1.0; 3]; 5], [[0.5; 17]; 3]);
    (left[1][2], left[3][0], left[4][1]) = (f64::NAN, f64::INFINITY, 0.0);
    (right[0][4], right[1][16]) = (0.0, f64::NEG_INFINITY);
    let left = d.listed(F32, &[5, 3], left.as_flattened())?;
    let right = d.listed(F32, &[3, 17], right.as_flattened())?;
    d.emit(|b| b.matmul(left, right))
}

fn products_of_bytes(d: &mut Draft) -> Result<()> {
    for (rows, inner, columns) in [(7, 64, 67), (1, 260, 17), (3, 66, 65)] {
        let x = d.random(U8, &[rows, inner])?;
        let codes: Vec<i8> = (0..inner * columns).map(|n| (n * n / 3) as i8).collect();
        let weights = d.constant(Tensor::new([inner, columns], &codes)?);
        let (x, weights) = (d.convert(x, I32)?, d.convert(weights, I32)?);
        d.emit(|b| b.matmul(x, weights))?;
    }
    Ok(())
}

/// Too many for the interpreter to fold.
fn computed_weights(d: &mut Draft) -> Result<()> {
    let (x, halves) = (d.floats(&[2, 130])?, d.weights(Weights::Constants, &[130, 131])?);
    let negated = d.neg(halves)?;
    let weights = d.concat(&[negated, halves], 1)?;
    d.emit(|b| b.matmul(x, weights))?;
    d.outputs(&[negated])
}

fn perceptron(d: &mut Draft) -> Result<()> {
    let (mut x, zero) = (d.floats(&[19, 17])?, d.scalar(F32, 0.0));
    for (inner, width) in [(17, 67), (67, 33), (33, 3)] {
        let weights = d.weights(Weights::Constants, &[inner, width])?;
        let bias = d.weights(Weights::Constants, &[width])?;
        let product = d.matmul(x, weights)?;
        let biased = d.add(product, bias)?;
        x = d.max(biased, zero)?;
    }
    d.outputs(&[x])
}

fn attention(d: &mut Draft) -> Result<()> {
    let shape = [3, 17, 8];
    let (queries, keys, values) = (d.floats(&shape)?, d.floats(&shape)?, d.floats(&shape)?);
    let keys = d.transpose(keys, &[0, 2, 1])?;
    let scores = d.matmul(queries, keys)?;
    let weights = d.softmax(scores, 2)?;
    d.emit(|b| b.matmul(weights, values))
}

/// Its scores are too many for a CPU to keep them all, and one layer's result is read twice.
fn long_attention(d: &mut Draft) -> Result<()> {
    let (queries, keys) = (d.floats(&[2, 67, 2])?, d.floats(&[2, 2, 131])?);
    let scores = d.matmul(queries, keys)?;
    let rows = d.reshape(scores, &[134, 131])?;
    let weights = d.softmax(rows, 1)?;
    let weights = d.reshape(weights, &[2, 67, 131])?;
    let values = d.transpose(keys, &[0, 2, 1])?;
    let mixed = d.matmul(weights, values)?;
    d.emit(|b| b.softmax(mixed, 2))?;
    d.emit(|b| b.softmax(mixed, 1))
}

fn convolutions(d: &mut Draft) -> Result<()> {
    let mut convolve = |x: &[usize], weights: &[usize], groups, movement: &[_]| {
        let operands = [d.floats(x)?, d.floats(weights)?];
        d.emit_op(Op::Convolution { groups, steps: steps(movement) }, &operands)
    };
    convolve(&[2, 3, 67], &[5, 3, 4], 1, &[(1, 1)])?;
    convolve(&[1, 1, 130], &[17, 1, 32], 1, &[(16, 1)])?;
    convolve(&[2, 3, 9, 17], &[4, 3, 3, 2], 1, &[(2, 1), (1, 3)])?;
    convolve(&[1, 4, 7, 7], &[6, 2, 3, 3], 2, &[(1, 1), (2, 1)])?;
    convolve(&[2, 5, 6, 19], &[5, 1, 3, 3], 5, &[(1, 1), (1, 1)])?;
    convolve(&[1, 17, 3, 3], &[33, 17, 1, 1], 1, &[(1, 1), (1, 1)])?;
    convolve(&[1, 2, 4, 5, 6], &[3, 2, 2, 3, 2], 1, &[(1, 2), (2, 1), (1, 1)])?;
    convolve(&[3, 4], &[6, 2], 2, &[])
}

fn padded_convolution(d: &mut Draft) -> Result<()> {
    let (x, zero) = (d.floats(&[2, 3, 8, 17])?, d.scalar(F32, 0.0));
    let weights = d.weights(Weights::Constants, &[5, 3, 3, 3])?;
    let bias = d.weights(Weights::Constants, &[5, 1, 1])?;
    let (none, one) = (Padding::default(), Padding { before: 1, after: 1, between: 0 });
    let padded = d.pad(x, zero, &[none, none, one, one])?;
    let features =
        d.apply(Op::Convolution { groups: 1, steps: steps(&[(1, 1); 2]) }, &[padded, weights])?;
    let biased = d.add(features, bias)?;
    d.emit(|b| b.max(biased, zero))
}

/// A convolution over a border of one element, and its rectifier.
fn layer(d: &mut Draft, x: Value, weights: &[usize], groups: usize) -> Result<Value> {
    let (weights, zero) = (d.weights(Weights::Constants, weights)?, d.scalar(F32, 0.0));
    let (none, one) = (Padding::default(), Padding { before: 1, after: 1, between: 0 });
    let padded = d.pad(x, zero, &[none, none, one, one])?;
    let op = Op::Convolution { groups, steps: steps(&[(1, 1); 2]) };
    let features = d.apply(op, &[padded, weights])?;
    d.max(features, zero)
}

/// Wide and large enough for a CPU to store channels side by side, and to pad in place.
fn residual_block(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[1, 2, 15, 17])?;
    let stem = layer(d, x, &[17, 2, 3, 3], 1)?;
    let depthwise = layer(d, stem, &[17, 1, 3, 3], 17)?;
    let sum = d.add(stem, depthwise)?;
    let (none, after) = (Padding::default(), Padding { before: 0, after: 2, between: 0 });
    let lowest = d.scalar(F32, f64::NEG_INFINITY);
    let padded = d.pad(sum, lowest, &[none, none, after, after])?;
    let (window, steps) = (vec![1, 1, 3, 3], steps(&[(1, 1), (1, 1), (2, 1), (2, 1)]));
    d.emit_op(Op::WindowReduce { op: ReduceOp::Max, window, steps }, &[padded])?;
    d.outputs(&[depthwise])
}

fn views_of_convolutions(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[2, 2, 3, 5])?;
    let (first, second) = (layer(d, x, &[16, 2, 3, 3], 1)?, layer(d, x, &[32, 1, 3, 3], 2)?);
    let joined = d.concat(&[first, second], 1)?;
    let groups = d.reshape(joined, &[2, 4, 180])?;
    d.emit(|b| b.softmax(groups, 2))?;
    let pixels = d.reshape(joined, &[2, 48, 15])?;
    let tokens = d.transpose(pixels, &[0, 2, 1])?;
    d.emit(|b| b.softmax(tokens, 2))?;
    d.emit(|b| b.matmul(pixels, tokens))?;
    d.emit_op(
        Op::Cumulative { op: ReduceOp::Sum, axis: 1, direction: Direction::Forward },
        &[first],
    )
}
