//! libFuzzer's entry points for ONNX import.

#![no_main]

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_fuzz::libfuzzer::{mutate_in_place, store};
use rlx_fuzz::onnx;

fuzz_target!(|bytes: &[u8]| {
    onnx::check(bytes);
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate_in_place(buffer, size, max_size, seed, |model, rng| onnx::mutate(model, model, rng))
});

fuzz_crossover!(|model: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
    let crossed = onnx::mutate(model, donor, &mut SmallRng::seed_from_u64(seed.into()));
    crossed.and_then(|crossed| store(&crossed, out)).unwrap_or(0)
});
