//! Draws the bits of operands, with many of the awkward ones.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rlx_kernel::ir::Scalar::{self, Bool, F32, F64};

/// Draws the bits of an operand.
pub type Domain = fn(&mut SmallRng, Scalar) -> u64;

pub fn anything(rng: &mut SmallRng, scalar: Scalar) -> u64 {
    let floats = [0.0, -0.0, 1.0, -1.5, 2.5, 1e-40, 65520.0, 3e38, f64::INFINITY, f64::NAN];
    let integers = [0, 1, 2, 8, -1, -7, 127, 128, 1 << 31, (1 << 31) - 1, i64::MIN, i64::MAX];
    match (scalar, rng.random_range(0..4)) {
        (Bool, _) => rng.random_range(0..2),
        (_, 0) => cut(scalar, rng.random()),
        (F32 | F64, 1) => number(scalar, rng.random_range(-9.0..9.0)),
        (F32 | F64, _) => number(scalar, *floats.choose(rng).unwrap()),
        _ => cut(scalar, *integers.choose(rng).unwrap() as u64),
    }
}

pub fn divisor(rng: &mut SmallRng, scalar: Scalar) -> u64 {
    let traps = |bits: &u64| *bits == 0 || *bits == cut(scalar, u64::MAX);
    std::iter::repeat_with(|| anything(rng, scalar)).find(|bits| !traps(bits)).unwrap()
}

pub fn shift_count(rng: &mut SmallRng, scalar: Scalar) -> u64 {
    rng.random_range(0..8 * scalar.size() as u64)
}

/// Small enough for sums and products to be exact in any order. Mostly true, as a bool.
pub fn small(rng: &mut SmallRng, scalar: Scalar) -> u64 {
    match scalar {
        Bool => rng.random_ratio(15, 16).into(),
        _ => number(scalar, *[-2.0, -1.0, 1.0, 2.0].choose(rng).unwrap()),
    }
}

pub fn small_or_nan(rng: &mut SmallRng, scalar: Scalar) -> u64 {
    match scalar {
        F32 | F64 if rng.random_ratio(1, 24) => number(scalar, f64::NAN),
        _ => number(scalar, rng.random_range(-200.0..200.0)),
    }
}

pub fn number(scalar: Scalar, value: f64) -> u64 {
    match scalar {
        F32 => (value as f32).to_bits().into(),
        F64 => value.to_bits(),
        _ => cut(scalar, value as i64 as u64),
    }
}

fn cut(scalar: Scalar, bits: u64) -> u64 {
    bits & (u64::MAX >> (64 - 8 * scalar.size()))
}
