//! Adds random reductions and products.

use rand::Rng;
use rlx_ir::{AxisPair, Builder, DType, Direction, Op, ReduceOp, Result, TensorType, WindowStep};

use super::operands::Need;
use super::{Accuracy, Generator, Item};

impl Generator {
    /// A product of many floats would vanish or explode, so only integers get one.
    pub(super) fn reduction_for(&mut self, dtype: DType) -> ReduceOp {
        use ReduceOp::*;
        match dtype {
            DType::Bool => self.choose(&[Max, Min]),
            _ if dtype.is_float() => self.choose(&[Sum, Sum, Sum, Max, Min]),
            _ => self.choose(&ReduceOp::ALL),
        }
    }

    pub(super) fn reduce(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let mut axes = self.some_axes(x.ty.rank());
        if axes.is_empty() {
            axes.push(x.ty.rank() - 1);
        }
        let count = axes.iter().map(|&axis| x.ty.shape[axis]).product();
        // The extreme of no floats is infinite.
        let is_empty_float = count == 0 && x.ty.dtype.is_float();
        let op = if is_empty_float { ReduceOp::Sum } else { self.reduction_for(x.ty.dtype) };
        self.emit(b, Op::Reduce { op, axes }, &[&x], reduced(&x, op, count))
    }

    pub(super) fn cumulative(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let (op, axis) = (self.reduction_for(x.ty.dtype), self.rng.random_range(0..x.ty.rank()));
        let direction = self.choose(&Direction::ALL);
        self.emit(
            b,
            Op::Cumulative { op, axis, direction },
            &[&x],
            reduced(&x, op, x.ty.shape[axis]),
        )
    }

    pub(super) fn window_reduce(&mut self, b: &mut Builder) -> Result<()> {
        let x = self.any_with_axes(b, Need::Close)?;
        let (op, (window, steps)) = (self.reduction_for(x.ty.dtype), self.windows(&x.ty.shape));
        let accuracy = reduced(&x, op, window.iter().product());
        self.emit(b, Op::WindowReduce { op, window, steps }, &[&x], accuracy)
    }

    fn windows(&mut self, shape: &[usize]) -> (Vec<usize>, Vec<WindowStep>) {
        let window = |&extent: &usize| {
            let step = WindowStep {
                stride: self.choose(&[1, 1, 2, 3]),
                dilation: self.choose(&[1, 1, 2]),
            };
            (self.rng.random_range(1..=extent.div_ceil(step.dilation).clamp(1, 3)), step)
        };
        shape.iter().map(window).unzip()
    }

    pub(super) fn dot(&mut self, b: &mut Builder) -> Result<()> {
        let left = self.any_numbers(b)?;
        let (dtype, rank) = (left.ty.dtype, left.ty.rank());
        // The paired axes of the left operand: the batch axes, then the contracted ones.
        let (paired, batch_count) = if self.chance(0.6) {
            (vec![rank - 1], 0)
        } else {
            let count = self.rng.random_range(1..=rank);
            (self.permutation(rank)[..count].to_vec(), self.rng.random_range(0..count))
        };
        let mut extents: Vec<usize> = paired.iter().map(|&axis| left.ty.shape[axis]).collect();
        let terms: usize = extents[batch_count..].iter().product();
        if self.chance(0.85) {
            // A square matrix keeps the shape, so that the result can become a carry.
            let keeps_shape = terms <= 33 && self.chance(0.5);
            let rows = left.ty.elements() / terms.max(1);
            extents.push(if keeps_shape { terms } else { self.extent_for(rows.max(terms / 4)) });
        }

        let places = self.permutation(extents.len());
        let mut shape = extents.clone();
        places.iter().zip(extents).for_each(|(&place, extent)| shape[place] = extent);
        let right = self.of_type(b, &TensorType::new(dtype, shape), Need::Close)?;
        let mut batch: Vec<_> =
            paired.into_iter().zip(places).map(|(left, right)| AxisPair { left, right }).collect();
        let contract = batch.split_off(batch_count);
        let accuracy = left.accuracy.times(right.accuracy).summed(terms, dtype);
        self.emit(b, Op::Dot { batch, contract }, &[&left, &right], accuracy)
    }

    pub(super) fn convolution(&mut self, b: &mut Builder) -> Result<()> {
        let mut x = self.any_numbers(b)?;
        let leading_ones = vec![1; 3_usize.saturating_sub(x.ty.rank())];
        let value = b.reshape(x.value, &[leading_ones, x.ty.shape].concat())?;
        x = Item::new(b, value, x.accuracy);
        let (dtype, channels) = (x.ty.dtype, x.ty.shape[1]);
        let groups = self.choose(&[1, 1, channels.max(1)]);
        let (window, steps) = self.windows(&x.ty.shape[2..]);
        let terms = channels / groups * window.iter().product::<usize>();
        let shape =
            [vec![groups * self.rng.random_range(1..4), channels / groups], window].concat();
        let weights = self.of_type(b, &TensorType::new(dtype, shape), Need::Close)?;
        let accuracy = x.accuracy.times(weights.accuracy).summed(terms, dtype);
        self.emit(b, Op::Convolution { groups, steps }, &[&x, &weights], accuracy)
    }
}

fn reduced(x: &Item, op: ReduceOp, count: usize) -> Accuracy {
    if op == ReduceOp::Sum { x.accuracy.summed(count, x.ty.dtype) } else { x.accuracy }
}
