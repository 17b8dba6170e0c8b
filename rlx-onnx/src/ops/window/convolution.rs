//! Convolution.

use rlx_ir::{Builder, Op, Value};

use super::{LEADING_AXES, Sweep, pad_with, per_axis};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::count;
use crate::ops::normalization::per_channel;

pub fn conv(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, weights] = call.inputs()?;
    let y = convolve(b, call, x, weights)?;
    with_bias(b, call, y, 2)
}

/// The convolution that the node's attributes describe, of these operands.
pub fn convolve(b: &mut Builder, call: &mut Call, x: Value, weights: Value) -> Result<Value> {
    let window = window_of(b, call, x, weights)?;
    let sweep = Sweep::new(call, b.ty(x), window)?;
    let groups = count(call, "group", Some(1))?;
    let padded = pad_with(b, x, 0.0, &sweep.padding)?;
    let op = Op::Convolution { groups, steps: sweep.steps[LEADING_AXES..].into() };
    Ok(b.apply(op, &[padded, weights])?)
}

/// The window of `weights`, with which `kernel_shape` must agree.
pub fn window_of(b: &Builder, call: &mut Call, x: Value, weights: Value) -> Result<Vec<usize>> {
    let (ty, filters) = (b.ty(x), b.ty(weights));
    ensure!(ty.rank() == filters.rank(), "expected weights of the rank of {ty}, found {filters}");
    let window = per_axis(call, "kernel_shape", ty, &filters.shape)?;
    ensure!(
        window[LEADING_AXES..] == filters.shape[LEADING_AXES..],
        "attribute \"kernel_shape\": expected the window of {filters}, found {:?}",
        &window[LEADING_AXES..]
    );
    ensure!(!window[LEADING_AXES..].contains(&0), "expected a window with taps, found {filters}");
    Ok(window)
}

/// `y` plus the input at `position`, a number for each channel, if it is there.
pub fn with_bias(b: &mut Builder, call: &mut Call, y: Value, position: usize) -> Result<Value> {
    if call.optional_input(position).is_none() {
        return Ok(y);
    }
    let bias = per_channel(b, call, y, position)?;
    Ok(b.add(y, bias)?)
}
