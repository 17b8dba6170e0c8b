//! Softmax and the normalisation layers.

use rlx_functions::layout::insert_axis;
use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Op, Padding, ReduceOp, TensorType, Value, WindowStep,
};

use super::attributes::count;
use super::axes::{axis_of, distinct, pad_axis, split_axis, with_extent};
use super::layout::as_matrix;
use super::numbers::{Numbers, check_float, of_floats, stash_type, widen};
use super::reduction::{keep_axes, log_of_sum_of_exps, mean_over, norm, root};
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

pub fn hardmax(b: &mut Builder, call: &mut Call) -> Result<Value> {
    along_axis(b, call, |b, x, axis| {
        let winners = b.argmax(x, axis)?;
        let winners = insert_axis(b, winners, axis)?;
        let indices = b.iota(TensorType::new(DType::I64, b.shape(x)), axis)?;
        let wins = b.compare(CompareOp::Eq, indices, winners)?;
        Ok(b.convert(wins, b.dtype(x))?)
    })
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
    let Standardized { scores, mean, inverse_deviation } =
        standardize(b, wide, &axes, epsilon(call)?)?;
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
    let factor = inverse_root_mean_square(b, wide, &axes, epsilon(call)?)?;
    let normalized = b.mul(wide, factor)?;
    let normalized = b.convert(normalized, b.dtype(scale))?;
    combine(b, BinaryOp::Mul, normalized, scale)
}

pub fn instance(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (scale, bias) = (per_channel(b, call, x, 1)?, per_channel(b, call, x, 2)?);
        let axes: Vec<usize> = (2..b.ty(x).rank()).collect();
        let scores = standardize(b, x, &axes, epsilon(call)?)?.scores;
        let scaled = b.mul(scores, scale)?;
        Ok(b.add(scaled, bias)?)
    })
}

pub fn group(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, groups) = (call.input(0)?, count(call, "num_groups", None)?);
    check_float(b, x)?;
    let (ty, stash) = (b.ty(x).clone(), stash_type(call)?);
    let wide = b.convert(x, at_least(stash, ty.dtype))?;
    let grouped = split_axis(b, wide, axis_of(b, x, 1)?, groups)?;
    let within: Vec<usize> = (2..=ty.rank()).collect();
    let mut scores = standardize(b, grouped, &within, epsilon(call)?)?.scores;
    // Before opset 21 the parameters are for each group, and not for each channel.
    if call.opset() >= 21 {
        scores = b.reshape(scores, &ty.shape)?;
    }
    let (scale, bias) = (per_channel(b, call, scores, 1)?, per_channel(b, call, scores, 2)?);
    let scaled = b.mul(scores, scale)?;
    let y = b.add(scaled, bias)?;
    let y = b.reshape(y, &ty.shape)?;
    Ok(b.convert(y, ty.dtype)?)
}

/// In training it uses the batch's own statistics, and also gives the updated running ones.
pub fn batch(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    ensure!(call.flag("spatial", true)?, "expected statistics for each channel, found spatial = 0");
    let momentum = call.attribute("momentum", f64::from(0.9f32))?;
    let dtype = b.dtype(call.input(0)?);
    let x = widen(b, call.input(0)?)?;
    let (scale, bias) = (per_channel(b, call, x, 1)?, per_channel(b, call, x, 2)?);
    let mut statistics = [per_channel(b, call, x, 3)?, per_channel(b, call, x, 4)?];
    let mut updated = Vec::new();
    if call.flag("training_mode", false)? {
        let axes: Vec<usize> = (0..b.ty(x).rank()).filter(|&axis| axis != 1).collect();
        let own = moments(b, x, &axes)?;
        for (entry, position) in [3, 4].into_iter().enumerate() {
            let old = b.scale(statistics[entry], momentum)?;
            let new = b.scale(own[entry], 1.0 - momentum)?;
            let (running, ty) = (b.add(old, new)?, b.ty(call.input(position)?).clone());
            let running = b.reshape(running, &ty.shape)?;
            updated.push(b.convert(running, ty.dtype)?);
        }
        statistics = own;
    }
    let [mean, variance] = statistics;
    let inverse_deviation = inverse_root(b, variance, epsilon(call)?)?;
    let (centred, factor) = (b.sub(x, mean)?, b.mul(scale, inverse_deviation)?);
    let scaled = b.mul(centred, factor)?;
    let y = b.add(scaled, bias)?;
    Ok([vec![b.convert(y, dtype)?], updated].concat())
}

pub fn mean_variance(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let rank = b.ty(x).rank();
        let mut axes = distinct(call.attribute("axes", &[0i64, 2, 3][..])?, rank)?;
        axes.sort_unstable();
        if axes.is_empty() {
            axes.extend(0..rank);
        }
        let [mean, variance] = moments(b, x, &axes)?;
        let (centred, deviation) = (b.sub(x, mean)?, root(b, variance, 2)?);
        let divisor = b.with(BinaryOp::Add, deviation, call.attribute("epsilon", 1e-9)?)?;
        Ok(b.div(centred, divisor)?)
    })
}

pub fn by_norm(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (axis, order) =
            (axis_of(b, x, call.attribute("axis", -1)?)?, count(call, "p", Some(2))?);
        let norms = norm(b, x, order, |b, powers| Ok(b.reduce(ReduceOp::Sum, powers, &[axis])?))?;
        let norms = insert_axis(b, norms, axis)?;
        let (is_zero, one) = (b.test(CompareOp::Eq, norms, 0.0)?, b.like(x, 1.0));
        let divisor = b.select(is_zero, one, norms)?;
        Ok(b.div(x, divisor)?)
    })
}

pub fn local_response(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (axis, size, rank) = (axis_of(b, x, 1)?, count(call, "size", None)?, b.ty(x).rank());
        let padding = Padding { before: (size - 1) / 2, after: size / 2, between: 0 };
        let squares = b.mul(x, x)?;
        let squares = pad_axis(b, squares, axis, padding, 0.0)?;
        let window = with_extent(&vec![1; rank], axis, size);
        let steps = vec![WindowStep { stride: 1, dilation: 1 }; rank];
        let sums = b.apply(Op::WindowReduce { op: ReduceOp::Sum, window, steps }, &[squares])?;
        let slope = call.attribute("alpha", f64::from(1e-4f32))? / size as f64;
        let base = b.polynomial(sums, &[call.attribute("bias", 1.0)?, slope])?;
        let divisor = b.with(BinaryOp::Pow, base, call.attribute("beta", 0.75)?)?;
        Ok(b.div(x, divisor)?)
    })
}

/// The mean and the variance over `axes`, which stay with extent 1.
fn moments(b: &mut Builder, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
    let mean = mean_over(b, x, axes)?;
    let mean = keep_axes(b, mean, axes)?;
    let centred = b.sub(x, mean)?;
    Ok([mean, mean_square(b, centred, axes)?])
}

/// A tensor with mean 0 and variance 1 over some axes, and the statistics that made it so.
pub struct Standardized {
    pub scores: Value,
    pub mean: Value,
    pub inverse_deviation: Value,
}

/// Standardises `x` over `axes`, with `epsilon` added to the variance.
pub fn standardize(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<Standardized> {
    let [mean, variance] = moments(b, x, axes)?;
    let (centred, inverse_deviation) = (b.sub(x, mean)?, inverse_root(b, variance, epsilon)?);
    Ok(Standardized { scores: b.mul(centred, inverse_deviation)?, mean, inverse_deviation })
}

/// `1 / sqrt(mean(x^2) + epsilon)` over `axes`, which stay with extent 1.
pub fn inverse_root_mean_square(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<Value> {
    let mean = mean_square(b, x, axes)?;
    inverse_root(b, mean, epsilon)
}

fn mean_square(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = b.mul(x, x)?;
    let mean = mean_over(b, squares, axes)?;
    keep_axes(b, mean, axes)
}

/// `1 / sqrt(x + epsilon)`
fn inverse_root(b: &mut Builder, x: Value, epsilon: f64) -> Result<Value> {
    let radicand = b.with(BinaryOp::Add, x, epsilon)?;
    let (one, root) = (b.like(x, 1.0), b.sqrt(radicand)?);
    Ok(b.div(one, root)?)
}

fn epsilon(call: &mut Call) -> Result<f64> {
    call.attribute("epsilon", DEFAULT_EPSILON.into())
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
    if stash == DType::F64 { stash } else { dtype.accumulator() }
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
