//! A short, seeded run of each target, without coverage to guide it.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rlx_fuzz::{Reached, onnx, text};

const MUTANTS: usize = 400;

/// Checks mutants of the seeds, a fifth of them with a byte damaged too.
fn fuzz(
    seeds: &[Vec<u8>],
    mutate: fn(&[u8], &[u8], &mut SmallRng) -> Vec<u8>,
    check: fn(&[u8]) -> Reached,
) {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut outcomes = Vec::new();
    for _ in 0..MUTANTS {
        let [seed, donor] = [(); 2].map(|()| seeds.choose(&mut rng).unwrap());
        let mut mutant = mutate(seed, donor, &mut rng);
        if rng.random_ratio(1, 5) {
            let position = rng.random_range(0..mutant.len());
            mutant[position] = rng.random();
        }
        outcomes.push(check(&mutant));
    }
    for reached in [Reached::Refusal, Reached::Comparison] {
        let count = outcomes.iter().filter(|&&outcome| outcome == reached).count();
        assert!(count >= MUTANTS / 10, "only {count} mutants ended in {reached:?}");
    }
}

#[test]
fn mutated_texts_are_refused_or_run_right() {
    let seeds: Vec<Vec<u8>> = text::seeds().into_iter().map(String::into_bytes).collect();
    let mutate = |seed: &[u8], _: &[u8], rng: &mut SmallRng| {
        text::mutate(str::from_utf8(seed).unwrap(), rng).into_bytes()
    };
    fuzz(&seeds, mutate, text::check);
}

#[test]
fn mutated_models_are_refused_or_run_right() {
    let seeds = onnx::seeds();
    seeds.iter().for_each(|seed| assert_eq!(onnx::check(seed), Reached::Comparison));
    fuzz(&seeds, |seed, donor, rng| onnx::mutate(seed, donor, rng).unwrap(), onnx::check);
}
