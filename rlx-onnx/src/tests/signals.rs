//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use rlx_ir::{DType, Tensor};

use super::models::*;

#[test]
fn every_kind_of_length_matches_the_definition() {
    // One product, two factors, and a prime that becomes a convolution.
    for length in [1, 12, 150, 521] {
        let samples: Vec<f64> = (0..2 * length).map(|at| ((at * at) % 17) as f64 - 8.0).collect();
        let x = Tensor::from_f64(DType::F64, [length, 2], &samples).unwrap();
        let spectrum = apply(node("y = DFT x"), &[&x])[0].to_f64();
        for (bin, found) in spectrum.chunks(2).enumerate() {
            let mut expected = [0.0; 2];
            for (at, sample) in samples.chunks(2).enumerate() {
                let (sine, cosine) = (TAU * (at * bin % length) as f64 / length as f64).sin_cos();
                expected[0] += sample[0] * cosine + sample[1] * sine;
                expected[1] += sample[1] * cosine - sample[0] * sine;
            }
            let error = (found[0] - expected[0]).hypot(found[1] - expected[1]);
            assert!(error < 1e-10, "bin {bin} of {length}: expected {expected:?}, found {found:?}");
        }
    }
}

#[test]
fn a_one_sided_spectrum_gives_back_its_signal() {
    let signal = counting(&[4, 1]);
    let half = apply(node("y = DFT x").int("onesided", 1), &[&signal]).remove(0);
    assert_eq!(half.to_f64(), [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
    assert_eq!(apply(node("y = DFT x").int("onesided", 1).int("inverse", 1), &[&half]), [signal]);
}

#[test]
fn each_frame_is_windowed() {
    let inputs = [&counting(&[1, 6, 1]), &int(3), &floats(&[2], &[1, 10])];
    let frames = apply(node("y = STFT x step window"), &inputs).remove(0);
    assert_close(&frames, &[1, 2, 2, 2], &[21.0, 0.0, -19.0, 0.0, 54.0, 0.0, -46.0, 0.0]);
    let flat = inputs[0].reshaped(&inputs[0].shape()[..2]).unwrap();
    assert_eq!(apply(node("y = STFT x step window"), &[&flat, inputs[1], inputs[2]]), [frames]);
}

#[test]
fn windows_are_periodic_unless_asked() {
    assert_close(&apply(node("y = HannWindow n"), &[&int(4)])[0], &[4], &[0.0, 0.5, 1.0, 0.5]);
    let hamming =
        |opset| try_node(opset, node("y = HammingWindow n").int("periodic", 0), &[&int(3)]);
    assert_close(&hamming(17).unwrap().outputs[0], &[3], &[4.0 / 46.0, 1.0, 4.0 / 46.0]);
    assert_close(&hamming(29).unwrap().outputs[0], &[3], &[0.08, 1.0, 0.08]);
}

#[test]
fn a_mel_filter_is_a_triangle() {
    // The corners are at 0, 700 and 2100 Hz, which are bins 0, 1 and 3.
    let edges = [Tensor::scalar(0f32), Tensor::scalar(4900f32)];
    let inputs = [&int(1), &int(14), &int(9800), &edges[0], &edges[1]];
    let weights = apply(node("y = MelWeightMatrix bands n rate low high"), &inputs);
    assert_close(&weights[0], &[8, 1], &[0.0, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0]);
}
