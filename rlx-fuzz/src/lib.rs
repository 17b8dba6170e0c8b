//! What the fuzz targets check, how they mutate, and what they start from.
//!
//! A check panics on a finding. The README says how to run the targets.

#[cfg(feature = "libfuzzer")]
pub mod libfuzzer;
mod noise;
pub mod onnx;
mod pipeline;
pub mod text;

pub use pipeline::Reached;

/// Numbers at which sizes, axes and indices change their behaviour, or overflow.
const EDGES: [i64; 30] = [
    0,
    0,
    1,
    1,
    2,
    2,
    3,
    4,
    5,
    7,
    8,
    16,
    17,
    33,
    64,
    65,
    -1,
    -1,
    -2,
    -3,
    -5,
    1000,
    1 << 20,
    (1 << 31) - 1,
    1 << 31,
    1 << 32,
    1 << 38,
    1 << 62,
    i64::MAX,
    i64::MIN,
];

/// One of `items`, of which there is at least one.
fn pick<T: Copy>(items: &[T], rng: &mut rand::rngs::SmallRng) -> T {
    *rand::seq::IndexedRandom::choose(items, rng).expect("there is an item")
}
