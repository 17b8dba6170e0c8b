//! The ops that combine many elements into one.

use super::arithmetic::binary;
use super::view::View;
use crate::number::Number;
use crate::{
    AxisPair, BinaryOp, DType, Direction, ReduceOp, Result, SliceRange, Tensor, TensorType,
    WindowStep, other_axes,
};

pub fn reduce(x: &Tensor, op: ReduceOp, axes: &[usize], ty: TensorType) -> Result<Tensor> {
    let whole = View::whole(x.shape());
    let starts = whole.along(&other_axes(x.ty().rank(), axes));
    reduce_groups(x, op, &starts, &whole.along(axes), ty)
}

pub fn window_reduce(
    x: &Tensor,
    op: ReduceOp,
    window: &[usize],
    steps: &[WindowStep],
    ty: TensorType,
) -> Result<Tensor> {
    let (corners, taps) = windows(x.shape(), &ty.shape, window, steps);
    reduce_groups(x, op, &corners, &taps, ty)
}

/// One result for each of `starts`, from the elements that lie `offsets` away from it.
fn reduce_groups(
    x: &Tensor,
    op: ReduceOp,
    starts: &View,
    offsets: &View,
    ty: TensorType,
) -> Result<Tensor> {
    let mut starts = starts.positions();
    Tensor::from_fn(ty, |_| {
        let start = starts.next().expect("each result has a start");
        fold(op, x.dtype(), offsets.positions().map(|offset| x.number(start + offset)))
    })
}

pub fn cumulative(x: &Tensor, op: ReduceOp, axis: usize, direction: Direction) -> Tensor {
    let whole = View::whole(x.shape());
    let line = match direction {
        Direction::Forward => whole.along(&[axis]),
        Direction::Reverse => whole.along(&[axis]).reversed(&[0]),
    };
    let mut result = x.clone();
    for start in whole.along(&other_axes(x.ty().rank(), &[axis])).positions() {
        let mut total = identity(op, x.dtype());
        for offset in line.positions() {
            total = binary(op.binary(), total, x.number(start + offset));
            total.write(x.dtype(), result.element_mut(start + offset));
        }
    }
    result
}

pub fn dot(
    a: &Tensor,
    b: &Tensor,
    batch: &[AxisPair],
    contract: &[AxisPair],
    ty: TensorType,
) -> Result<Tensor> {
    let left = Factor::new(a, batch, contract, |pair| pair.left);
    let right = Factor::new(b, batch, contract, |pair| pair.right);
    let (rows, columns) = (left.free.len(), right.free.len());
    Tensor::from_fn(ty, |position| {
        let batch = position / (rows * columns);
        let row = left.line(batch, position / columns % rows);
        sum_of_products(a.dtype(), row, right.line(batch, position % columns))
    })
}

/// An operand of a product, with the offsets of the indices in each of its three groups of axes.
struct Factor {
    elements: Vec<Number>,
    batch: Vec<usize>,
    free: Vec<usize>,
    contract: Vec<usize>,
}

impl Factor {
    fn new(
        x: &Tensor,
        batch: &[AxisPair],
        contract: &[AxisPair],
        side: fn(&AxisPair) -> usize,
    ) -> Factor {
        let paired: Vec<usize> = batch.iter().chain(contract).map(side).collect();
        let offsets = |axes: &[usize]| View::whole(x.shape()).along(axes).positions().collect();
        Factor {
            elements: x.numbers().collect(),
            batch: offsets(&paired[..batch.len()]),
            free: offsets(&other_axes(x.ty().rank(), &paired)),
            contract: offsets(&paired[batch.len()..]),
        }
    }

    fn line(&self, batch: usize, free: usize) -> impl Iterator<Item = Number> {
        let start = self.batch[batch] + self.free[free];
        self.contract.iter().map(move |offset| self.elements[start + offset])
    }
}

pub fn convolution(
    x: &Tensor,
    weights: &Tensor,
    groups: usize,
    steps: &[WindowStep],
    ty: TensorType,
) -> Result<Tensor> {
    if x.ty().elements() == 0 {
        return Tensor::zeros(ty);
    }
    let (filters, group_channels) = (weights.shape()[0], weights.shape()[1]);
    let channel_len: usize = x.shape()[2..].iter().product();
    let (corners, taps) = windows(&x.shape()[2..], &ty.shape[2..], &weights.shape()[2..], steps);
    let corners: Vec<usize> = corners.positions().collect();
    // The offset from a window's corner for each weight of a filter.
    let channel_taps = |channel| taps.positions().map(move |tap| channel * channel_len + tap);
    let patch: Vec<usize> = (0..group_channels).flat_map(channel_taps).collect();
    let pixels: Vec<Number> = x.numbers().collect();
    let weights: Vec<Number> = weights.numbers().collect();

    Tensor::from_fn(ty, |position| {
        let image = position / corners.len() / filters;
        let filter = position / corners.len() % filters;
        let group = filter / (filters / groups);
        let first_channel = (image * groups + group) * group_channels;
        let corner = first_channel * channel_len + corners[position % corners.len()];
        let window = patch.iter().map(|offset| pixels[corner + offset]);
        sum_of_products(x.dtype(), window, weights[filter * patch.len()..].iter().copied())
    })
}

/// The first element of each of `counts` windows, and the offsets of a window's taps.
fn windows(
    shape: &[usize],
    counts: &[usize],
    window: &[usize],
    steps: &[WindowStep],
) -> (View, View) {
    let grid = |lens: &[usize], spacing: fn(&WindowStep) -> usize| {
        let range = |(&len, step)| SliceRange { start: 0, len, step: spacing(step) };
        View::whole(shape).sliced(lens.iter().zip(steps).map(range))
    };
    (grid(counts, |step| step.stride), grid(window, |step| step.dilation))
}

fn sum_of_products(
    dtype: DType,
    a: impl Iterator<Item = Number>,
    b: impl Iterator<Item = Number>,
) -> Number {
    fold(ReduceOp::Sum, dtype, a.zip(b).map(|(a, b)| binary(BinaryOp::Mul, a, b)))
}

fn fold(op: ReduceOp, dtype: DType, elements: impl Iterator<Item = Number>) -> Number {
    elements.fold(identity(op, dtype), |total, element| binary(op.binary(), total, element))
}

fn identity(op: ReduceOp, dtype: DType) -> Number {
    Number::Float(op.identity(dtype)).converted(dtype)
}
