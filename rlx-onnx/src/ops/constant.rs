//! The ops whose results are known from types and sizes alone. Large ones stay formulas.

use rlx_ir::{BinaryOp, Builder, CompareOp, Tensor, TensorType, Value};

use super::axes::positions;
use super::numbers::{Numbers, as_scalar, stash_type};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::{Attribute, extents};
use crate::import::{Call, Item};

pub fn constant(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    if let Some(Attribute::Narrow(tensor, narrow)) = call.node.attributes.get("value") {
        call.irrelevant("value");
        return Ok(vec![Item::Narrow(b.constant(tensor.clone()), *narrow)]);
    }
    let tensor = if let Some(tensor) = call.optional::<&Tensor>("value")? {
        tensor.clone()
    } else if let Some(number) = call.optional::<f64>("value_float")? {
        Tensor::scalar(number as f32)
    } else if let Some(number) = call.optional::<i64>("value_int")? {
        Tensor::scalar(number)
    } else if let Some(numbers) = call.optional::<&[f32]>("value_floats")? {
        Tensor::new([numbers.len()], numbers)?
    } else if let Some(numbers) = call.optional::<&[i64]>("value_ints")? {
        Tensor::new([numbers.len()], numbers)?
    } else {
        let found: Vec<&String> = call.node.attributes.keys().collect();
        return Err(invalid!("expected a dense, numeric value, found the attributes {found:?}"));
    };
    Ok(vec![Item::Tensor(b.constant(tensor))])
}

pub fn constant_of_shape(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let shape = extents(&call.known_ints(b, 0, "the shape")?, "the shape")?;
    let fill = call.optional::<&Tensor>("value")?.cloned().unwrap_or(Tensor::scalar(0f32));
    let fill = b.constant(fill);
    let fill = as_scalar(b, fill, "the value")?;
    Ok(b.broadcast_to(fill, &shape)?)
}

pub fn shape(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let shape = b.shape(call.input(0)?);
    let rank = shape.len() as i64;
    let clamp = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let (start, end) = (clamp(call.attribute("start", 0)?), clamp(call.attribute("end", rank)?));
    let listed: Vec<i64> = shape[start..end.max(start)].iter().map(|&n| n as i64).collect();
    Ok(b.constant(Tensor::new([listed.len()], &listed)?))
}

pub fn size(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let elements = b.ty(call.input(0)?).elements();
    Ok(b.constant(Tensor::scalar(elements as i64)))
}

pub fn eye_like(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let ty = b.ty(call.input(0)?).clone();
    ensure!(ty.rank() == 2, "expected a matrix, found {ty}");
    let diagonals = diagonals(b, &ty.shape)?;
    let is_one = b.test(CompareOp::Eq, diagonals, call.attribute("k", 0i64)? as f64)?;
    Ok(b.convert(is_one, call.dtype("dtype", Some(ty.dtype))?)?)
}

/// Each element's column less its row, in a matrix of this shape.
pub fn diagonals(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    let longer = usize::from(shape[1] > shape[0]);
    let wide_enough = positions(b, shape, longer)?;
    let ty = b.ty(wide_enough).clone();
    let (rows, columns) = (b.iota(ty.clone(), 0)?, b.iota(ty, 1)?);
    Ok(b.sub(columns, rows)?)
}

pub fn range(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut bound = |position, what| {
        let tensor = call.known_input(b, position, what)?;
        ensure!(
            tensor.ty().elements() == 1,
            "expected one number as {what}, found {}",
            tensor.ty()
        );
        Ok(tensor.reshaped([])?)
    };
    let (start, limit, delta) =
        (bound(0, "the start")?, bound(1, "the limit")?, bound(2, "the delta")?);
    let dtype = start.dtype();
    ensure!(
        limit.dtype() == dtype && delta.dtype() == dtype,
        "expected numbers of one type, found {start}, {limit} and {delta}"
    );
    let count = range_count(&start, &limit, &delta)
        .ok_or_else(|| invalid!("expected a finite range, found {start} to {limit} by {delta}"))?;

    let stash = stash_type(call)?;
    let working = if dtype.accumulator() == dtype { dtype } else { stash };
    let mut numbers = b.iota(TensorType::new(working, [count]), 0)?;
    for (op, identity, known, position) in
        [(BinaryOp::Mul, 1.0, delta, 2), (BinaryOp::Add, 0.0, start, 0)]
    {
        // A float stays connected to its source, which may be differentiated.
        if dtype.is_float() || known.to_f64() != [identity] {
            let operand = if dtype.is_float() { call.input(position)? } else { b.constant(known) };
            let operand = b.reshape(operand, &[])?;
            let operand = b.convert(operand, working)?;
            numbers = b.binary(op, numbers, operand)?;
        }
    }
    Ok(b.convert(numbers, dtype)?)
}

fn range_count(start: &Tensor, limit: &Tensor, delta: &Tensor) -> Option<usize> {
    if start.dtype().is_float() {
        let [start, limit, delta] = [start, limit, delta].map(|tensor| tensor.to_f64()[0]);
        let count = ((limit - start) / delta).ceil();
        return count.is_finite().then_some(count as usize);
    }
    let [start, limit, delta] = [start, limit, delta].map(|tensor| i128::from(tensor.to_i64()[0]));
    let count = (limit - start + delta - delta.signum()).checked_div(delta)?;
    usize::try_from(count.max(0)).ok()
}
