//! Det, as a scan that eliminates one column at each step, with partial pivoting.

use rlx_ir::CompareOp::{Eq, Ge, Gt};
use rlx_ir::{Builder, DType, Direction, Op, ScanOutputs, TensorType, UnaryOp, Value};

use super::axes::{axis_of, insert_axis};
use super::numbers::{Numbers, of_floats, ramp};
use super::slice::window;
use crate::error::ensure;
use crate::import::Call;
use crate::{Error, Result};

pub fn determinant(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (ty, first) = (b.ty(x).clone(), axis_of(b, x, -2)?);
        let (batch, size) = (&ty.shape[..first], ty.shape[first]);
        ensure!(ty.shape[first + 1] == size, "expected square matrices, found {ty}");
        let count = batch.iter().product();
        let mut product = b.full(TensorType::new(ty.dtype, [count, 1, 1]), 1.0)?;
        if size > 0 {
            let carries = [b.reshape(x, &[count, size, size])?, product];
            let columns = ramp(b, DType::I32, size, 0.0, 1.0)?;
            let last =
                b.try_scan(size, Direction::Forward, &carries, &[columns], |b, carries, step| {
                    let (matrices, factor) = eliminate(b, carries[0], step[0])?;
                    let carries = vec![matrices, b.mul(carries[1], factor)?];
                    Ok::<_, Error>(ScanOutputs { carries, per_step: vec![] })
                })?;
            product = last.carries[1];
        }
        Ok(b.reshape(product, batch)?)
    })
}

/// Clears column `step` below the diagonal, and gives its pivot, negated if rows were swapped.
/// The rows up to `step` are left as they happen to be, since no later step reads them.
fn eliminate(b: &mut Builder, matrices: Value, step: Value) -> Result<(Value, Value)> {
    let rows = b.iota(TensorType::new(DType::I32, [b.shape(matrices)[1], 1]), 0)?;
    let column = window(b, matrices, 2, step, 1)?;
    let (magnitudes, never) = (b.unary(UnaryOp::Abs, column)?, b.like(column, -1.0));
    let is_left = b.compare(Ge, rows, step)?;
    let candidates = b.select(is_left, magnitudes, never)?;
    let chosen = b.argmax(candidates, 1)?;
    let chosen = b.convert(chosen, DType::I32)?;
    let pivot_row = b.apply(Op::Gather { batch: 1 }, &[matrices, chosen])?;
    let pivot = window(b, pivot_row, 2, step, 1)?;

    let chosen = insert_axis(b, chosen, 2)?;
    let (is_chosen, displaced) = (b.compare(Eq, rows, chosen)?, window(b, matrices, 1, step, 1)?);
    let swapped = b.select(is_chosen, displaced, matrices)?;
    let (is_singular, one) = (b.test(Eq, pivot, 0.0)?, b.like(pivot, 1.0));
    let (column, divisor) = (window(b, swapped, 2, step, 1)?, b.select(is_singular, one, pivot)?);
    let (multiples, is_below) = (b.div(column, divisor)?, b.compare(Gt, rows, step)?);
    let multiples = b.zero_unless(is_below, multiples)?;
    let removed = b.mul(multiples, pivot_row)?;
    let (is_in_place, negated) = (b.compare(Eq, chosen, step)?, b.neg(pivot)?);
    Ok((b.sub(swapped, removed)?, b.select(is_in_place, pivot, negated)?))
}
