//! The losses of classifiers, over scores `[batch, classes, ...]` and labels `[batch, ...]`.

use rlx_ir::{Builder, CompareOp, DType, Op, ReduceOp, Tensor, TensorType, Value};

use super::axes::axis_of;
use super::indexing::from_start;
use super::normalization::{log_probabilities, per_channel};
use super::numbers::{Numbers, check_float, of_floats};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

const WEIGHTS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Mean,
    Sum,
    None,
}

pub fn negative_log_likelihood(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, logarithms| loss(b, call, logarithms))
}

pub fn softmax_cross_entropy(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let scores = call.input(0)?;
    check_float(b, scores)?;
    let (dtype, class_axis) = (b.dtype(scores), axis_of(b, scores, 1)?);
    let wide = b.convert(scores, dtype.accumulator())?;
    let logarithms = log_probabilities(b, wide, class_axis)?;
    let loss = loss(b, call, logarithms)?;
    Ok(vec![b.convert(loss, dtype)?, b.convert(logarithms, dtype)?])
}

/// The node's loss, from the logarithms of the probabilities.
fn loss(b: &mut Builder, call: &mut Call, logarithms: Value) -> Result<Value> {
    let reductions =
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let reduction = call.choice("reduction", &reductions)?;
    let labels = Labels::read(b, call, logarithms)?;
    let shape = b.shape(labels.classes).to_vec();

    let weights = if call.optional_input(WEIGHTS).is_some() {
        let of_classes = per_channel(b, call, logarithms, WEIGHTS)?;
        let of_classes = b.reshape(of_classes, &[b.ty(of_classes).elements()])?;
        b.take(of_classes, labels.classes, 0)?
    } else {
        b.full(TensorType::new(b.dtype(logarithms), &shape[..]), 1.0)?
    };
    let rows = b.move_axis(logarithms, 1, shape.len())?;
    let picked = b.apply(Op::Gather { batch: shape.len() }, &[rows, labels.classes])?;
    let surprises = b.neg(picked)?;
    // Both factors are masked, since what an ignored label picks may be infinite.
    let (surprises, weights) = (labels.mask(b, surprises)?, labels.mask(b, weights)?);
    let losses = b.mul(surprises, weights)?;
    if reduction == Reduction::None {
        return Ok(losses);
    }

    let axes: Vec<usize> = (0..shape.len()).collect();
    let sum = b.reduce(ReduceOp::Sum, losses, &axes)?;
    if reduction == Reduction::Sum {
        return Ok(sum);
    }
    let total_weight = b.reduce(ReduceOp::Sum, weights, &axes)?;
    Ok(b.div(sum, total_weight)?)
}

struct Labels {
    /// Class 0 stands in for a label that is ignored.
    classes: Value,
    /// Where the label is not `ignore_index`, if the node has one.
    counts: Option<Value>,
}

impl Labels {
    fn read(b: &mut Builder, call: &mut Call, scores: Value) -> Result<Labels> {
        let (mut labels, class_axis) = (call.input(1)?, axis_of(b, scores, 1)?);
        let mut shape = b.shape(scores).to_vec();
        shape.remove(class_axis);
        ensure!(
            matches!(b.dtype(labels), DType::I32 | DType::I64) && b.shape(labels) == shape,
            "expected i32 or i64 labels of shape {shape:?}, found {}",
            b.ty(labels)
        );
        let mut counts = None;
        if let Some(ignored) = call.optional::<i64>("ignore_index")? {
            let ignored = b.constant(Tensor::scalar(ignored));
            let wide = b.convert(labels, DType::I64)?;
            let differs = b.compare(CompareOp::Ne, wide, ignored)?;
            labels = b.zero_unless(differs, labels)?;
            counts = Some(differs);
        }
        Ok(Labels { classes: from_start(b, call, labels, scores, class_axis)?, counts })
    }

    /// `x`, but 0 where the label is ignored.
    fn mask(&self, b: &mut Builder, x: Value) -> Result<Value> {
        self.counts.map_or(Ok(x), |counts| b.zero_unless(counts, x))
    }
}
