//! Seeded random tensors.

use rand::Rng;
use rand::rngs::SmallRng;
use rlx_ir::{DType, Result, Tensor, TensorType};

/// Elements from `low` up to `high`, converted to the type.
pub fn uniform(rng: &mut SmallRng, ty: TensorType, low: f64, high: f64) -> Result<Tensor> {
    let elements: Vec<f64> = (0..ty.elements()).map(|_| rng.random_range(low..high)).collect();
    Tensor::from_f64(ty.dtype, ty.shape, &elements)
}

/// Floats from -1 to 1, fair bools, or integers of which half are small and half of any size.
pub fn typical(rng: &mut SmallRng, ty: TensorType) -> Result<Tensor> {
    if ty.dtype.is_float() {
        return uniform(rng, ty, -1.0, 1.0);
    }
    let mut draw = |_| match ty.dtype {
        DType::Bool => rng.random_range(0..2),
        _ if rng.random() => rng.random_range(-3..10),
        _ => rng.random::<i64>().into(),
    };
    let elements: Vec<i128> = (0..ty.elements()).map(&mut draw).collect();
    integers(ty, &elements)
}

/// A tensor of integers or bools from the low bits of `elements`.
pub fn integers(ty: TensorType, elements: &[i128]) -> Result<Tensor> {
    let low_bytes = |element: &i128| element.to_le_bytes().into_iter().take(ty.dtype.size());
    let bytes: Vec<u8> = elements.iter().flat_map(low_bytes).collect();
    Tensor::from_bytes(ty, &bytes)
}
