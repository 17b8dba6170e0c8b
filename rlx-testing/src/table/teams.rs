//! Cases that are large enough for a GPU to share them among a team, in sizes that leave a tail.

use rlx_ir::DType::{self, *};
use rlx_ir::{AxisPair, BinaryOp, Op, Padding, ReduceOp, Result};

use super::Table;
use super::draft::{Draft, Weights, scale};
use super::reductions::steps;

pub fn add_cases(table: &mut Table) {
    table.add("large_elementwise_and_transposes", elementwise);
    table.add("large_reductions_of_rows_and_columns", rows_and_columns);
    table.add_for_types("large_reductions", |d| matches!(d, Bool | U8 | F16 | I64 | F64), each_op);
    table.add("large_products_with_conversions_and_an_epilogue", fused_product);
    table.add("large_products_that_share_a_sum", two_products);
    table.add("large_batched_product_with_a_long_sum", long_product);
    table.add("large_convolution", convolution);
    table.add("long_window_and_long_filter", long_window);
    table.add("long_sum_of_remainders", remainders);
    table.add("formula_with_many_operands", many_operands);
}

fn elementwise(d: &mut Draft) -> Result<()> {
    for (dtype, shape) in [(F32, [132, 260]), (F32, [131, 257]), (F16, [67, 520])] {
        let (x, row) = (d.random(dtype, &shape)?, d.random(dtype, &shape[1..])?);
        d.emit(|b| b.add(x, row))?;
        d.emit(|b| b.transpose(x, &[1, 0]))?;
    }
    Ok(())
}

fn rows_and_columns(d: &mut Draft) -> Result<()> {
    for shape in [[7, 2052], [67, 515], [1031, 36]] {
        let x = d.uniform(F32, &shape, 0.0, 1.0)?;
        for axes in [&[0][..], &[1], &[0, 1]] {
            d.emit(|b| b.reduce(ReduceOp::Sum, x, axes))?;
        }
    }
    let x = d.uniform(F32, &[19, 5, 49], -3.0, -1.0)?;
    d.emit(|b| b.reduce(ReduceOp::Max, x, &[0, 2]))
}

fn each_op(d: &mut Draft, dtype: DType) -> Result<()> {
    let x = d.uniform(dtype, &[3, 1100], 0.0, 2.0)?;
    for op in [ReduceOp::Sum, ReduceOp::Min].into_iter().filter(|op| op.binary().accepts(dtype)) {
        d.emit(|b| b.reduce(op, x, &[1]))?;
    }
    Ok(())
}

fn fused_product(d: &mut Draft) -> Result<()> {
    let (x, weights) = (d.floats(&[131, 67])?, d.weights(Weights::Inputs, &[67, 132])?);
    let (bias, product) = (d.floats(&[132])?, d.matmul(x, weights)?);
    let biased = d.add(product, bias)?;
    d.emit(|b| b.tanh(biased))?;
    let (left, right) = (d.random(F16, &[72, 129])?, d.random(F16, &[130, 72])?);
    let contract = vec![AxisPair { left: 0, right: 1 }];
    d.emit_op(Op::Dot { batch: Vec::new(), contract }, &[left, right])
}

fn two_products(d: &mut Draft) -> Result<()> {
    let mut product = |inner: usize| {
        let (x, weights) = (d.floats(&[100, inner])?, d.weights(Weights::Inputs, &[inner, 130])?);
        d.matmul(x, weights)
    };
    let (first, second) = (product(96)?, product(5)?);
    d.emit(|b| b.add(first, second))
}

fn long_product(d: &mut Draft) -> Result<()> {
    let left = d.floats(&[2, 17, 1701])?;
    let right = d.uniform(F32, &[2, 1701, 19], -0.02, 0.02)?;
    d.emit(|b| b.matmul(left, right))
}

fn convolution(d: &mut Draft) -> Result<()> {
    let (x, zero) = (d.floats(&[3, 14, 15, 17])?, d.scalar(F32, 0.0));
    let weights = d.weights(Weights::Inputs, &[22, 7, 3, 3])?;
    let (none, one) = (Padding::default(), Padding { before: 1, after: 1, between: 0 });
    let padded = d.pad(x, zero, &[none, none, one, one])?;
    d.emit_op(Op::Convolution { groups: 2, steps: steps(&[(1, 1); 2]) }, &[padded, weights])
}

fn long_window(d: &mut Draft) -> Result<()> {
    let (x, filter) =
        (d.uniform(F32, &[1, 1, 5003], 0.0, 1.0)?, d.uniform(F32, &[1, 1, 5000], 0.0, 1.0)?);
    d.emit_op(Op::Convolution { groups: 1, steps: steps(&[(1, 1)]) }, &[x, filter])?;
    let window = vec![1, 1, 5001];
    d.emit_op(Op::WindowReduce { op: ReduceOp::Sum, window, steps: steps(&[(1, 1); 3]) }, &[x])
}

/// Each remainder is a loop, and all of them are more than one thread may take on some drivers.
fn remainders(d: &mut Draft) -> Result<()> {
    let x = d.uniform(F32, &[2500, 5], 100.0, 1000.0)?;
    let divisor = d.uniform(F32, &[5], 1.0, 2.0)?;
    let rest = d.binary(BinaryOp::Rem, x, divisor)?;
    d.emit(|b| b.reduce(ReduceOp::Sum, rest, &[0]))
}

fn many_operands(d: &mut Draft) -> Result<()> {
    let mut total = d.floats(&[3, 67])?;
    for _ in 0..70 {
        let (halved, x) = (scale(d, total, 0.5)?, d.floats(&[3, 67])?);
        total = d.add(halved, x)?;
    }
    d.emit(|b| b.reduce(ReduceOp::Sum, total, &[1]))
}
