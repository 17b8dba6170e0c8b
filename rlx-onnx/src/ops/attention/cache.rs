//! The ops that keep what a model has seen from call to call.

use rlx_ir::{BinaryOp, Builder, DType, Op, TensorType, Value, WindowStep};

use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::count;
use crate::ops::axes::{axis_of, check_shape, dims, with_extent};
use crate::ops::numbers::{Numbers, widen};
use crate::ops::window::convolution::with_bias;

pub fn tensor_scatter(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [cache, update] = call.inputs()?;
    let axis = axis_of(b, cache, call.attribute("axis", -2)?)?;
    ensure!(axis > 0, "expected an axis of positions, found the batch axis");
    let is_circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    let starts = match call.optional_input(2) {
        Some(starts) => starts,
        None => b.full(TensorType::new(DType::I32, [b.shape(cache)[0]]), 0.0)?,
    };
    write(b, cache, update, starts, axis, is_circular)
}

/// `cache` with `update` written along `axis`, from its own start for each index of the first axis.
pub fn write(
    b: &mut Builder,
    cache: Value,
    update: Value,
    starts: Value,
    axis: usize,
    is_circular: bool,
) -> Result<Value> {
    let shape = b.shape(cache).to_vec();
    let length = b.shape(update).get(axis).map_or(0, |&length| length.min(shape[axis]));
    let update_shape = with_extent(&shape, axis, length);
    check_shape(b, update, &update_shape, "an update")?;
    check_shape(b, starts, &shape[..1], "write indices")?;
    let index_shape = &update_shape[..=axis];
    let steps = b.iota(TensorType::new(b.dtype(starts), index_shape), axis)?;
    let starts = b.broadcast(starts, index_shape, &[0])?;
    let mut indices = b.add(starts, steps)?;
    if is_circular {
        let signed = b.with(BinaryOp::Rem, indices, shape[axis] as f64)?;
        let positive = b.with(BinaryOp::Add, signed, shape[axis] as f64)?;
        indices = b.with(BinaryOp::Rem, positive, shape[axis] as f64)?;
    }
    Ok(b.apply(Op::Scatter { batch: axis, combine: None }, &[cache, update, indices])?)
}

pub fn causal_convolution(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let [x, weights] = call.inputs()?;
    let [batch, channels, length] = dims(b, x, "an input")?;
    let [_, _, taps] = dims(b, weights, "weights")?;
    check_shape(b, weights, &[channels, 1, taps.max(1)], "weights")?;
    let dilation = count(call, "dilation", Some(1))?;
    let history = (taps - 1).saturating_mul(dilation);
    let state_type = TensorType::new(b.dtype(x), [batch, channels, history]);
    let past = match call.optional_input(3) {
        Some(past) => past,
        None => b.full(state_type.clone(), 0.0)?,
    };
    check_shape(b, past, &state_type.shape, "a past state")?;
    let samples = b.concat(&[past, x], 2)?;
    let present = b.slice_axis(samples, 2, length..length + history)?;

    let operands = [widen(b, samples)?, widen(b, weights)?];
    let steps = vec![WindowStep { stride: 1, dilation }];
    let sums = b.apply(Op::Convolution { groups: channels.max(1), steps }, &operands)?;
    let mut y = with_bias(b, call, sums, 2)?;
    if call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        let gate = b.logistic(y)?;
        y = b.mul(y, gate)?;
    }
    Ok(vec![b.convert(y, state_type.dtype)?, present])
}
