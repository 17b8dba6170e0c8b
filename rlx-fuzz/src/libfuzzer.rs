//! Joins the mutators to libFuzzer's buffers.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// One mutation in this many is libFuzzer's own, which damages the syntax.
const BYTEWISE_ONE_IN: u32 = 5;

/// Mutates the first `size` bytes of `buffer`, and gives their new number, at most `max_size`.
pub fn mutate_in_place(
    buffer: &mut [u8],
    size: usize,
    max_size: usize,
    seed: u32,
    mutate: impl FnOnce(&[u8], &mut SmallRng) -> Option<Vec<u8>>,
) -> usize {
    let mut rng = SmallRng::seed_from_u64(seed.into());
    let is_structured = !rng.random_ratio(1, BYTEWISE_ONE_IN);
    is_structured
        .then(|| store(&mutate(&buffer[..size], &mut rng)?, &mut buffer[..max_size]))
        .flatten()
        .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(buffer, size, max_size))
}

/// Copies `bytes` to the start of `buffer` and gives their number, if they fit.
pub fn store(bytes: &[u8], buffer: &mut [u8]) -> Option<usize> {
    buffer.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(bytes.len())
}
