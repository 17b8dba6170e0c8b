//! The ops that move elements to places known at compile time.

use super::view::View;
use crate::{Padding, Result, SliceRange, Tensor, TensorType};

pub fn broadcast(x: &Tensor, shape: &[usize], axes: &[usize]) -> Result<Tensor> {
    View::whole(x.shape()).broadcast(shape, axes).read(x)
}

pub fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    View::whole(x.shape()).along(permutation).read(x)
}

pub fn slice(x: &Tensor, ranges: &[SliceRange]) -> Result<Tensor> {
    View::whole(x.shape()).sliced(ranges.iter().copied()).read(x)
}

pub fn reverse(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    View::whole(x.shape()).reversed(axes).read(x)
}

pub fn pad(x: &Tensor, fill: &Tensor, padding: &[Padding], shape: &[usize]) -> Result<Tensor> {
    let mut result = broadcast(fill, shape, &[])?;
    let places = padding.iter().zip(x.shape());
    let places =
        places.map(|(pad, &len)| SliceRange { start: pad.before, len, step: pad.between + 1 });
    View::whole(shape).sliced(places).write(&mut result, x);
    Ok(result)
}

pub fn concat(parts: &[Tensor], axis: usize, ty: TensorType) -> Result<Tensor> {
    let mut result = Tensor::zeros(ty)?;
    let mut start = 0;
    for part in parts {
        let mut places: Vec<SliceRange> = part.shape().iter().map(|&len| (0..len).into()).collect();
        places[axis].start = start;
        View::whole(result.shape()).sliced(places).write(&mut result, part);
        start += part.shape()[axis];
    }
    Ok(result)
}
