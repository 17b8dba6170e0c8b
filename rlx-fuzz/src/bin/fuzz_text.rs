//! libFuzzer's entry points for the text form.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rlx_fuzz::libfuzzer::mutate_in_place;
use rlx_fuzz::text;

fuzz_target!(|bytes: &[u8]| {
    text::check(bytes);
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate_in_place(buffer, size, max_size, seed, |bytes, rng| {
        Some(text::mutate(str::from_utf8(bytes).ok()?, rng).into_bytes())
    })
});
