//! Products and windows with all of XLA's parameters: any order of axes, margins and result type.

use rlx_ir::{AxisPair, Builder, DType, Op, ReduceOp, Result, Value, WindowStep};

use crate::ensure;
use crate::layout::{Margin, pad, transpose_back};

/// [`Builder::dot`] with a result of type `dtype`. The operands' types may differ.
pub fn dot(
    b: &mut Builder,
    operands: [Value; 2],
    batch: &[AxisPair],
    contract: &[AxisPair],
    dtype: DType,
) -> Result<Value> {
    let [left, right] = factors(b, operands, dtype)?;
    let product = b.dot(left, right, batch, contract)?;
    b.convert(product, dtype)
}

/// The operands in the type in which a product of type `dtype` is summed: no narrower than any.
fn factors(b: &mut Builder, [left, right]: [Value; 2], dtype: DType) -> Result<[Value; 2]> {
    let types = [b.dtype(left), b.dtype(right), dtype];
    let widest = types.into_iter().max_by_key(|ty| (ty.is_float(), ty.size())).unwrap_or(dtype);
    let common = match widest {
        DType::Bool => DType::I32,
        _ if types.iter().any(|&ty| ty.is_float() && ty != widest) => widest.accumulator(),
        _ => widest,
    };
    Ok([b.convert(left, common)?, b.convert(right, common)?])
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// What is added to the axis first.
    pub margin: Margin,
    /// The stride and the dilation.
    pub step: WindowStep,
}

fn parts(sweeps: &[Sweep]) -> (Vec<Margin>, Vec<WindowStep>) {
    sweeps.iter().map(|sweep| (sweep.margin, sweep.step)).unzip()
}

/// The parameters of [`convolve`].
#[derive(Clone, Debug)]
pub struct Convolution {
    /// The input's batch axis, its channel axis, and its spatial axes.
    pub input_axes: Vec<usize>,
    /// The weights' axis of filters, their channel axis, and their spatial axes.
    pub weight_axes: Vec<usize>,
    /// As `input_axes`, for the result.
    pub result_axes: Vec<usize>,
    /// One for each spatial axis.
    pub sweeps: Vec<Sweep>,
    /// Each group of filters sees its own share of the channels.
    pub channel_groups: usize,
    /// Each group of filters sees its own share of the batch.
    pub batch_groups: usize,
    /// The type of the result.
    pub dtype: DType,
}

/// The cross-correlation of an input with weights.
pub fn convolve(b: &mut Builder, operands: [Value; 2], how: &Convolution) -> Result<Value> {
    let [x, weights] = factors(b, operands, how.dtype)?;
    let (x, weights) = (b.transpose(x, &how.input_axes)?, b.transpose(weights, &how.weight_axes)?);
    let (margins, steps) = parts(&how.sweeps);
    let zero = b.scalar(b.dtype(x), 0.0);
    let mut x = pad(b, x, zero, &[&[Margin::default(); 2], &margins[..]].concat())?;
    let (shape, groups) = (b.shape(x).to_vec(), how.batch_groups);
    if groups != 1 {
        ensure!(groups > 0 && how.channel_groups == 1, "expected groups of one kind");
        let apart = b.reshape(x, &[&[groups, shape[0] / groups], &shape[1..]].concat())?;
        let beside_channels = b.move_axis(apart, 0, 1)?;
        let merged = [&[shape[0] / groups, groups * shape[1]], &shape[2..]].concat();
        x = b.reshape(beside_channels, &merged)?;
    }
    let y =
        b.apply(Op::Convolution { groups: groups * how.channel_groups, steps }, &[x, weights])?;
    let y = b.convert(y, how.dtype)?;
    transpose_back(b, y, &how.result_axes)
}

/// Reduces each window. Both lists cover every axis, and margins hold the op's identity.
pub fn reduce_windows(
    b: &mut Builder,
    op: ReduceOp,
    x: Value,
    window: &[usize],
    sweeps: &[Sweep],
) -> Result<Value> {
    let ((margins, steps), dtype) = (parts(sweeps), b.dtype(x));
    let identity = b.scalar(dtype, op.identity(dtype));
    let padded = pad(b, x, identity, &margins)?;
    b.apply(Op::WindowReduce { op, window: window.into(), steps }, &[padded])
}
