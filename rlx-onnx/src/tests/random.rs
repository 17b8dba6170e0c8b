//! The random ops: their generator, their seeds and their distributions.

use rlx_ir::Tensor;

use super::models::*;
use crate::file::proto::NodeProto;

const SAMPLES: usize = 4000;

fn draw(op: NodeProto) -> Vec<f64> {
    apply(op.ints("shape", &[SAMPLES as i64]), &[])[0].to_f64()
}

/// Asserts that the share of `samples` for which `holds` is within four deviations of `chance`.
#[track_caller]
fn assert_share(samples: &[f64], chance: f64, holds: impl Fn(f64) -> bool) {
    let share = samples.iter().filter(|&&sample| holds(sample)).count() as f64 / SAMPLES as f64;
    let deviation = (chance * (1.0 - chance) / SAMPLES as f64).sqrt();
    assert!((share - chance).abs() <= 4.0 * deviation, "expected {chance}, found {share}");
}

#[test]
fn the_generator_is_threefry() {
    // The published result for a key and a counter of 0 is 6b200159 99ba4efe.
    let uniform = node("y = RandomUniform").float("seed", 0.0).int("dtype", 11).ints("shape", &[1]);
    let bits = (0x6b_2001_u64 << 29) + (0x99ba_4efe >> 3);
    assert_eq!(apply(uniform, &[])[0].to_f64(), [bits as f64 / 2f64.powi(53)]);
}

#[test]
fn uniform_and_normal_numbers_have_their_quantiles() {
    let uniform = draw(node("y = RandomUniform").float("low", -2.0).float("high", 6.0));
    for (bound, chance) in [(-2.0, 0.0), (0.0, 0.25), (5.0, 0.875), (6.0, 1.0)] {
        assert_share(&uniform, chance, |sample| sample < bound);
    }
    let normal = draw(node("y = RandomNormal").float("mean", 10.0).float("scale", 2.0));
    for (bound, chance) in [(6.0, 0.02275), (8.0, 0.15866), (10.0, 0.5), (13.0, 0.93319)] {
        assert_share(&normal, chance, |sample| sample < bound);
    }
}

#[test]
fn nodes_differ_unless_they_share_a_seed() {
    let pair = |seeds: [Option<f32>; 2]| {
        let nodes = [("a = RandomUniformLike x", seeds[0]), ("b = RandomUniformLike x", seeds[1])]
            .map(|(line, seed)| {
                seed.into_iter().fold(node(line), |it, seed| it.float("seed", seed))
            });
        let outputs = run(graph("x -> a b", nodes), &[("x", &counting(&[4]))]).outputs;
        outputs[0] == outputs[1]
    };
    assert_eq!([[None; 2], [Some(1.0), Some(2.0)], [Some(1.0); 2]].map(pair), [false, false, true]);
}

#[test]
fn classes_and_coins_fall_by_their_chances() {
    let logits =
        Tensor::new([1, 4], &[0.0, f32::NEG_INFINITY, 3f32.ln(), f32::NEG_INFINITY]).unwrap();
    let multinomial = node("y = Multinomial x").int("sample_size", SAMPLES as i64);
    let classes = apply(multinomial, &[&logits])[0].to_f64();
    for (class, chance) in [0.25, 0.0, 0.75, 0.0].into_iter().enumerate() {
        assert_share(&classes, chance, |sample| sample == class as f64);
    }
    let chances = Tensor::new([SAMPLES], &[0.3f32; SAMPLES]).unwrap();
    assert_share(&apply(node("y = Bernoulli x"), &[&chances])[0].to_f64(), 0.3, |coin| coin == 1.0);
}

#[test]
fn dropout_in_training_scales_what_it_keeps() {
    let inputs =
        [&floats(&[SAMPLES], &[1; SAMPLES]), &Tensor::scalar(0.75f32), &Tensor::scalar(true)];
    let outputs = apply(node("y mask = Dropout x ratio training"), &inputs);
    let mask = outputs[1].to_f64();
    assert_share(&mask, 0.25, |kept| kept == 1.0);
    assert_eq!(outputs[0].to_f64(), mask.iter().map(|kept| 4.0 * kept).collect::<Vec<_>>());
}

#[test]
fn a_loop_that_would_repeat_its_random_numbers_is_refused() {
    let body = graph("x -> y", [node("y = RandomNormalLike x")]);
    let scan = node("ys = Scan xs").graph("body", body).int("num_scan_inputs", 1);
    assert_refused(try_node(21, scan, &[&counting(&[3, 2])]), &["each step would draw the same"]);
}
