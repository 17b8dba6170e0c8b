//! Softmax and the normalisation layers.

use rlx_ir::{BinaryOp, Builder, DType, ReduceOp, Value};

use super::axes::{axis_of, insert_axis, with_extent};
use super::layout::as_matrix;
use super::numbers::{Numbers, check_float, of_floats, stash_type, working_type};
use super::reduction::{keep_axes, log_of_sum_of_exps, mean_over};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

const DEFAULT_EPSILON: f32 = 1e-5;

pub fn softmax(b: &mut Builder, call: &mut Call) -> Result<Value> {
    along_axis(b, call, |b, x, axis| Ok(b.softmax(x, axis)?))
}

pub fn log_softmax(b: &mut Builder, call: &mut Call) -> Result<Value> {
    along_axis(b, call, log_probabilities)
}

/// The logarithm of the softmax along `axis`.
pub fn log_probabilities(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let greatest = b.reduce(ReduceOp::Max, x, &[axis])?;
    let greatest = insert_axis(b, greatest, axis)?;
    let shifted = b.sub(x, greatest)?;
    let normalizer = log_of_sum_of_exps(b, shifted, &[axis])?;
    let normalizer = insert_axis(b, normalizer, axis)?;
    Ok(b.sub(shifted, normalizer)?)
}

/// Before opset 13, a softmax takes the axes from `axis` on as one.
fn along_axis(
    b: &mut Builder,
    call: &mut Call,
    normalize: fn(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        if call.opset() >= 13 {
            let axis = axis_of(b, x, call.attribute("axis", -1)?)?;
            return normalize(b, x, axis);
        }
        let (shape, axis) = (b.shape(x).to_vec(), axis_of(b, x, call.attribute("axis", 1)?)?);
        let rows = as_matrix(b, x, axis)?;
        let normalized = normalize(b, rows, 1)?;
        Ok(b.reshape(normalized, &shape)?)
    })
}

pub fn layer(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let [x, scale] = call.inputs()?;
    let (axes, stash) = trailing_axes(b, call)?;
    let wide = b.convert(x, at_least(stash, b.dtype(x)))?;
    let Standardized { scores, mean, inverse_deviation } = standardize(b, call, wide, &axes)?;
    let scores = b.convert(scores, b.dtype(x))?;
    let mut y = combine(b, BinaryOp::Mul, scores, scale)?;
    if let Some(bias) = call.optional_input(2) {
        y = combine(b, BinaryOp::Add, y, bias)?;
    }
    Ok(vec![y, b.convert(mean, stash)?, b.convert(inverse_deviation, stash)?])
}

pub fn root_mean_square(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, scale] = call.inputs()?;
    let (axes, stash) = trailing_axes(b, call)?;
    let wide = b.convert(x, at_least(stash, b.dtype(x)))?;
    let factor = inverse_root_mean_square(b, call, wide, &axes)?;
    let normalized = b.mul(wide, factor)?;
    let normalized = b.convert(normalized, b.dtype(scale))?;
    combine(b, BinaryOp::Mul, normalized, scale)
}

pub fn instance(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (scale, bias) = (per_channel(b, call, x, 1)?, per_channel(b, call, x, 2)?);
        let axes: Vec<usize> = (2..b.ty(x).rank()).collect();
        let scores = standardize(b, call, x, &axes)?.scores;
        let scaled = b.mul(scores, scale)?;
        Ok(b.add(scaled, bias)?)
    })
}

pub fn batch(b: &mut Builder, call: &mut Call) -> Result<Value> {
    ensure!(!call.flag("training_mode", false)?, "expected inference, found training_mode = 1");
    ensure!(call.flag("spatial", true)?, "expected statistics for each channel, found spatial = 0");
    call.irrelevant("momentum");
    of_floats(b, call.input(0)?, |b, x| {
        let (scale, bias) = (per_channel(b, call, x, 1)?, per_channel(b, call, x, 2)?);
        let (mean, variance) = (per_channel(b, call, x, 3)?, per_channel(b, call, x, 4)?);
        let inverse_deviation = inverse_root(b, call, variance)?;
        let (centred, factor) = (b.sub(x, mean)?, b.mul(scale, inverse_deviation)?);
        let scaled = b.mul(centred, factor)?;
        Ok(b.add(scaled, bias)?)
    })
}

/// A tensor with mean 0 and variance 1 over some axes, and the statistics that made it so.
struct Standardized {
    scores: Value,
    mean: Value,
    inverse_deviation: Value,
}

fn standardize(b: &mut Builder, call: &mut Call, x: Value, axes: &[usize]) -> Result<Standardized> {
    let mean = mean_over(b, x, axes)?;
    let mean = keep_axes(b, mean, axes)?;
    let centred = b.sub(x, mean)?;
    let inverse_deviation = inverse_root_mean_square(b, call, centred, axes)?;
    Ok(Standardized { scores: b.mul(centred, inverse_deviation)?, mean, inverse_deviation })
}

fn inverse_root_mean_square(
    b: &mut Builder,
    call: &mut Call,
    x: Value,
    axes: &[usize],
) -> Result<Value> {
    let squares = b.mul(x, x)?;
    let mean = mean_over(b, squares, axes)?;
    let mean = keep_axes(b, mean, axes)?;
    inverse_root(b, call, mean)
}

/// `1 / sqrt(x + epsilon)`
fn inverse_root(b: &mut Builder, call: &mut Call, x: Value) -> Result<Value> {
    let radicand = b.with(BinaryOp::Add, x, call.attribute("epsilon", DEFAULT_EPSILON.into())?)?;
    let (one, root) = (b.like(x, 1.0), b.sqrt(radicand)?);
    Ok(b.div(one, root)?)
}

/// The axes from `axis` on, and the type of the statistics over them.
fn trailing_axes(b: &Builder, call: &mut Call) -> Result<(Vec<usize>, DType)> {
    let x = call.input(0)?;
    check_float(b, x)?;
    let first = axis_of(b, x, call.attribute("axis", -1)?)?;
    let stash = stash_type(call)?;
    Ok(((first..b.ty(x).rank()).collect(), stash))
}

/// A float type as precise as both: f64 never becomes f32.
fn at_least(stash: DType, dtype: DType) -> DType {
    if stash == DType::F64 { stash } else { working_type(dtype) }
}

/// `x op parameter`, where only the parameter may broadcast.
pub fn combine(b: &mut Builder, op: BinaryOp, x: Value, parameter: Value) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    let parameter = b.broadcast_to(parameter, &shape)?;
    Ok(b.binary(op, x, parameter)?)
}

/// The input at `position`, a number for each channel of `x`, with the type and rank of `x`.
pub fn per_channel(b: &mut Builder, call: &mut Call, x: Value, position: usize) -> Result<Value> {
    let (parameter, channels) = (call.input(position)?, b.shape(x)[axis_of(b, x, 1)?]);
    ensure!(
        b.shape(parameter) == [channels],
        "expected a number for each of {channels} channels in {:?}, found {}",
        call.node.inputs[position],
        b.ty(parameter)
    );
    let parameter = b.convert(parameter, b.dtype(x))?;
    let shape = with_extent(&vec![1; b.ty(x).rank()], 1, channels);
    Ok(b.reshape(parameter, &shape)?)
}
