//! Picks elements of a row-major tensor by a start and a stride for each axis.

use crate::infer::at_axes;
use crate::{Result, SliceRange, Tensor, TensorType, row_major_strides};

/// Index `i` of the view is position `start + sum(i[axis] * stride)` of the tensor.
#[derive(Clone)]
pub struct View {
    start: isize,
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    stride: isize,
}

impl View {
    /// Every element of a tensor of this shape, in order.
    pub fn whole(shape: &[usize]) -> View {
        let axis = |(&extent, stride)| Axis { extent, stride: stride as isize };
        View { start: 0, axes: shape.iter().zip(row_major_strides(shape)).map(axis).collect() }
    }

    /// Keeps these axes, in this order, and holds the others at index 0.
    pub fn along(&self, axes: &[usize]) -> View {
        View { start: self.start, axes: at_axes(&self.axes, axes) }
    }

    pub fn broadcast(self, shape: &[usize], targets: &[usize]) -> View {
        let mut axes: Vec<Axis> = shape.iter().map(|&extent| Axis { extent, stride: 0 }).collect();
        for (&target, axis) in targets.iter().zip(self.axes) {
            axes[target] = axis;
        }
        View { start: self.start, axes }
    }

    /// Takes a range of each of the leading axes.
    pub fn sliced(mut self, ranges: impl IntoIterator<Item = SliceRange>) -> View {
        for (axis, range) in self.axes.iter_mut().zip(ranges) {
            self.start += axis.stride * range.start as isize;
            // A step that is never taken could overflow the stride.
            let step = if range.len > 1 { range.step } else { 1 };
            *axis = Axis { extent: range.len, stride: axis.stride * step as isize };
        }
        self
    }

    pub fn reversed(mut self, axes: &[usize]) -> View {
        for &axis in axes {
            let axis = &mut self.axes[axis];
            self.start += axis.stride * (axis.extent as isize - 1);
            axis.stride = -axis.stride;
        }
        self
    }

    /// The position in the tensor of each element of the view, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        let count = self.axes.iter().map(|axis| axis.extent).product();
        let mut index = vec![0; self.axes.len()];
        let mut position = self.start;
        (0..count).map(move |_| {
            let current = position as usize;
            for (index, axis) in index.iter_mut().zip(&self.axes).rev() {
                *index += 1;
                position += axis.stride;
                if *index < axis.extent {
                    break;
                }
                *index = 0;
                position -= axis.stride * axis.extent as isize;
            }
            current
        })
    }

    /// A copy of the elements of `source` that the view picks.
    pub fn read(&self, source: &Tensor) -> Result<Tensor> {
        let shape: Vec<usize> = self.axes.iter().map(|axis| axis.extent).collect();
        let mut result = Tensor::zeros(TensorType::new(source.dtype(), shape))?;
        let (size, from) = (source.dtype().size(), source.bytes());
        let (starts, len) = self.runs();
        for (run, start) in result.bytes_mut().chunks_exact_mut(len * size).zip(starts.positions())
        {
            run.copy_from_slice(&from[start * size..(start + len) * size]);
        }
        Ok(result)
    }

    /// Replaces the elements of `target` that the view picks with those of `source`.
    pub fn write(&self, target: &mut Tensor, source: &Tensor) {
        let (size, to) = (source.dtype().size(), target.bytes_mut());
        let (starts, len) = self.runs();
        for (run, start) in source.bytes().chunks_exact(len * size).zip(starts.positions()) {
            to[start * size..(start + len) * size].copy_from_slice(run);
        }
    }

    /// Where each run of neighbouring elements starts, and the length of a run, which is not 0.
    fn runs(&self) -> (View, usize) {
        let (mut starts, mut len) = (self.clone(), 1);
        while let Some(axis) =
            starts.axes.pop_if(|axis| axis.stride == len as isize && axis.extent > 0)
        {
            len *= axis.extent;
        }
        (starts, len)
    }
}
