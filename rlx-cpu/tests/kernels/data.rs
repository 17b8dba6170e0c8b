//! Random elements, with more than their share of awkward ones.

use half::{bf16, f16};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rlx_ir::DType;

const AWKWARD_FLOATS: [f64; 12] =
    [0.0, -0.0, 0.5, -1.5, 2.5, 65520.0, 3e-6, 1e-40, 3e9, f64::INFINITY, -f64::INFINITY, f64::NAN];

/// The bits of one element, zero-extended.
pub fn element(rng: &mut SmallRng, dtype: DType) -> u64 {
    let is_awkward = rng.random_bool(0.15);
    let float = match is_awkward {
        true => *AWKWARD_FLOATS.choose(rng).unwrap(),
        false => rng.random_range(-8.0..8.0),
    };
    let all_ones = u64::MAX >> (64 - dtype.size() * 8);
    match dtype {
        DType::Bool => rng.random_range(0..2),
        DType::F16 => f16::from_f64(float).to_bits().into(),
        DType::BF16 => bf16::from_f64(float).to_bits().into(),
        DType::F32 => (float as f32).to_bits().into(),
        DType::F64 => float.to_bits(),
        _ if is_awkward => *[all_ones, all_ones / 2, all_ones / 2 + 1].choose(rng).unwrap(),
        _ if rng.random() => rng.random::<u64>() & all_ones,
        _ => rng.random_range(-3..20i64) as u64 & all_ones,
    }
}

pub fn buffer(rng: &mut SmallRng, dtype: DType, len: usize) -> Vec<u8> {
    (0..len)
        .flat_map(|_| element(rng, dtype).to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}
