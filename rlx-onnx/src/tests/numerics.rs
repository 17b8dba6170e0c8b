//! Inverse trigonometry, determinants, ranking, and the normalisations.

use rlx_ir::{DType, Tensor};

use super::attention::fused;
use super::models::*;

#[test]
fn angles_are_within_four_ulps() {
    type Case = (&'static str, fn(f64) -> f64, f64);
    let cases: [Case; 4] = [
        ("Asin", f64::asin, 1.0),
        ("Acos", f64::acos, 1.0),
        ("Atan", f64::atan, 4.0),
        ("Atan", f64::atan, 1e30),
    ];
    for (dtype, ulp) in [(DType::F32, f32::EPSILON.into()), (DType::F64, f64::EPSILON)] {
        for (op, function, reach) in cases {
            let sweep = (-200..=200).map(|step| reach * f64::from(step) / 200.0);
            let points: Vec<f64> = sweep.chain([1e-20, 1.0 - ulp]).collect();
            let x = Tensor::from_f64(dtype, [points.len()], &points).unwrap();
            let found = apply(node(&format!("y = {op} x")), &[&x])[0].to_f64();
            for (x, found) in x.to_f64().into_iter().zip(found) {
                let error = (found - function(x)).abs();
                assert!(error <= 4.0 * ulp * function(x).abs(), "{op} of {x} in {dtype}: {found}");
            }
        }
    }
    assert!(apply(node("y = Asin x"), &[&Tensor::scalar(1.5f32)])[0].to_f64()[0].is_nan());
}

#[test]
fn a_determinant_pivots_and_survives_a_singular_matrix() {
    let matrices = [[0, 2, 1, 3, 0, 0, 1, 1, 4], [0, 1, 2, 0, 3, 4, 0, 5, 7]].concat();
    let y = apply(node("y = Det x"), &[&floats(&[2, 3, 3], &matrices)]);
    assert_close(&y[0], &[2], &[-21.0, 0.0]);
}

#[test]
fn top_k_of_a_long_axis_is_that_of_a_stable_sort() {
    let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let mixed =
        (0..1003).map(|at: usize| specials.get(at % 401).copied().unwrap_or((at * 37 % 50) as f32));
    let mostly_nan = (0..1003).map(|at| if at == 1001 { f32::INFINITY } else { f32::NAN });
    for keys in [mixed.collect::<Vec<_>>(), mostly_nan.collect()] {
        for (largest, count) in [(0, 1), (0, 7), (1, 1), (1, 30)] {
            let mut order: Vec<i64> = (0..keys.len() as i64).collect();
            order.sort_by(|&x, &y| {
                let rising = keys[x as usize].total_cmp(&keys[y as usize]);
                if largest == 1 { rising.reverse() } else { rising }
            });
            let x = Tensor::new([keys.len()], &keys).unwrap();
            let top = apply(node("y i = TopK x k").int("largest", largest), &[&x, &ints(&[count])]);
            assert_eq!(top[1].to_i64(), order[..count as usize]);
        }
    }
}

#[test]
fn a_running_log_sum_exp_passes_through_infinities() {
    let x = [f32::NEG_INFINITY, 1000.0, 1000.0, f32::INFINITY, 0.0];
    let y = apply(node("y = LogCumSumExp x"), &[&Tensor::new([5], &x).unwrap()]);
    let infinity = f64::INFINITY;
    assert_close(&y[0], &[5], &[-infinity, 1000.0, 1000.0 + 2f64.ln(), infinity, infinity]);
}

#[test]
fn group_parameters_are_for_channels_from_opset_21() {
    let x = floats(&[1, 4], &[1, 3, 9, 5]);
    let group = node("y = GroupNormalization x s b").int("num_groups", 2).float("epsilon", 0.0);
    for (opset, count, expected) in [(18, 2, [0, 2, 4, 0]), (21, 4, [0, 4, 6, 0])] {
        let parameters = counting(&[count]);
        let run = try_node(opset, group.clone(), &[&x, &parameters, &parameters]).unwrap();
        assert_eq!(run.outputs, [floats(&[1, 4], &expected)]);
    }
}

#[test]
fn training_normalises_by_the_batch_and_moves_the_running_statistics() {
    let batch = node("y mean variance = BatchNormalization x s b m v").int("training_mode", 1);
    let (batch, two) = (batch.float("momentum", 0.5).float("epsilon", 0.0), floats(&[1], &[2]));
    let outputs = apply(batch, &[&floats(&[2, 1], &[2, 6]), &two, &two, &two, &two]);
    assert_eq!(outputs, [floats(&[2, 1], &[0, 4]), floats(&[1], &[3]), floats(&[1], &[3])]);
}

#[test]
fn the_other_normalisations_have_their_worked_values() {
    let x = floats(&[2, 2], &[3, -4, 0, 0]);
    let response = node("y = LRN x").int("size", 2).float("alpha", 2.0).float("beta", 1.0);
    let cases = [
        (node("y = LpNormalization x"), [0.6, -0.8, 0.0, 0.0]),
        (node("y = MeanVarianceNormalization x").ints("axes", &[1]), [1.0, -1.0, 0.0, 0.0]),
        (node("y = Hardmax x"), [1.0, 0.0, 1.0, 0.0]),
        (response, [3.0 / 26.0, -4.0 / 17.0, 0.0, 0.0]),
    ];
    for (node, expected) in cases {
        assert_close(&apply(node, &[&x])[0], &[2, 2], &expected);
    }
    let inputs = [&counting(&[1, 2]), &floats(&[1, 2], &[4, 0]), &counting(&[2]), &counting(&[2])];
    let skipped = apply(fused("y = SkipLayerNormalization x skip gain shift"), &inputs);
    assert_close(&skipped[0], &[1, 2], &[2.0, 0.0]);
}

#[test]
fn an_integer_mean_of_updates_rounds_down() {
    let scatter = node("y = ScatterElements x i u").string("reduction", "mean");
    let y = apply(scatter, &[&ints(&[1, 2, 3]), &ints(&[0, 0, 1]), &ints(&[2, 2, -5])]);
    assert_eq!(y, [ints(&[1, -2, 3])]);
}

#[test]
fn a_crop_past_the_axis_takes_from_the_padding() {
    let y = apply(node("y = Pad x pads fill"), &[&ints(&[1, 2, 3]), &ints(&[-4, 3]), &int(9)]);
    assert_eq!(y, [ints(&[9, 9])]);
}
