//! Quantisation, and products of codes.

use rlx_ir::Tensor;

use super::attention::fused;
use super::models::*;
use crate::file::proto::TensorProto;

fn bytes(shape: &[usize], elements: &[u8]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

#[test]
fn codes_round_to_even_and_saturate_block_by_block() {
    let (x, scales) = (floats(&[5], &[1, 3, -900, 15, 999]), floats(&[2], &[2, 1]));
    let in_blocks = |line| node(line).int("axis", 0).int("block_size", 3);
    let zeros = bytes(&[2], &[1, 100]);
    let codes = apply(in_blocks("y = QuantizeLinear x s z"), &[&x, &scales, &zeros]).remove(0);
    assert_eq!(codes, bytes(&[5], &[1, 3, 0, 115, 255]));
    let restored = apply(in_blocks("y = DequantizeLinear x s z"), &[&codes, &scales, &zeros]);
    assert_eq!(restored, [floats(&[5], &[0, 4, -2, 15, 155])]);
}

#[test]
fn a_dynamic_range_spans_zero() {
    let outputs = apply(node("y s z = DynamicQuantizeLinear x"), &[&floats(&[3], &[-10, 0, 500])]);
    assert_eq!(outputs, [bytes(&[3], &[0, 5, 255]), Tensor::scalar(2f32), Tensor::scalar(5u8)]);
}

#[test]
fn sums_of_codes_are_exact_at_any_length() {
    for terms in [258, 259, 1001] {
        let (left, right) =
            (bytes(&[1, terms], &vec![255; terms]), bytes(&[terms, 1], &vec![0; terms]));
        let sums =
            apply(node("y = MatMulInteger a b _ z"), &[&left, &right, &Tensor::scalar(255u8)]);
        assert_eq!(sums[0].to_i64(), [-65025 * terms as i64]);
    }
}

#[test]
fn a_quantised_convolution_pads_with_the_zero_point() {
    let (x, weights) = (bytes(&[1, 1, 2], &[12, 14]), bytes(&[2, 1, 2], &[1, 2, 3, 3]));
    let (one, ten, none) = (Tensor::scalar(1f32), Tensor::scalar(10u8), Tensor::scalar(0u8));
    let (scales, bias) = (floats(&[2], &[1, 2]), Tensor::new([2], &[1i32, -1]).unwrap());
    let conv = node("y = QLinearConv x xs xz w ws wz ys yz bias").ints("pads", &[1, 0]);
    let y = apply(conv, &[&x, &one, &ten, &weights, &scales, &none, &one, &ten, &bias]);
    assert_eq!(y, [bytes(&[1, 2, 2], &[15, 21, 20, 44])]);
}

#[test]
fn codes_are_packed_from_the_lowest_bit() {
    let cases: [(&[_], &[u8], &[u8]); 2] = [
        (&[("bits", 3)], &[0, 1, 2, 3, 4, 5, 6, 7], &[136, 198, 250]),
        (&[("radix", 3), ("group_size", 5)], &[0, 1, 2, 0, 1, 1, 2], &[102, 7]),
    ];
    for (layout, codes, words) in cases {
        let op = |line| layout.iter().fold(node(line), |it, &(name, number)| it.int(name, number));
        let count = int(codes.len() as i64);
        let (codes, words) = (bytes(&[codes.len()], codes), bytes(&[words.len()], words));
        assert_eq!(apply(op("y = Pack x"), &[&codes])[0], words);
        assert_eq!(apply(op("y = Unpack x n"), &[&words, &count])[0], codes);
    }
}

#[test]
fn a_gguf_block_holds_its_low_halves_first() {
    // The scale is 2, as f16.
    let block = bytes(&[18], &[&[0x00, 0x40], &[0xb7; 16][..]].concat());
    let decode = node("y = DequantizePacked x").string("format", "gguf:q4_0").ints("shape", &[32]);
    assert_eq!(apply(decode, &[&block]), [floats(&[32], &[[-2; 16], [6; 16]].concat())]);
}

#[test]
fn four_bit_weights_are_centred_on_eight() {
    let product = fused("y = MatMulNBits x w s").int("K", 2).int("N", 1).int("block_size", 16);
    let inputs = [&floats(&[1, 2], &[1, 10]), &bytes(&[1, 1, 8], &[0xb7; 8]), &floats(&[1], &[2])];
    assert_eq!(apply(product, &inputs), [floats(&[1, 1], &[58])]);
}

#[test]
fn narrow_initializers_are_widened_exactly_and_only_on_request() {
    let cases: [(i32, &[u8], [f64; 3]); 5] = [
        (22, &[0x78, 0x0f], [-8.0, 7.0, -1.0]),
        (25, &[0b10_11_01], [1.0, 3.0, 2.0]),
        (17, &[0x7e, 0x81, 0x38], [448.0, -1.0 / 512.0, 1.0]),
        (19, &[0x7b, 0xfc, 0x01], [57344.0, f64::NEG_INFINITY, 1.0 / 65536.0]),
        (23, &[0x97, 0x03], [6.0, -0.5, 1.5]),
    ];
    for (data_type, data, expected) in cases {
        let raw_data = data.to_vec().into();
        let codes = TensorProto {
            name: "w".into(),
            dims: vec![3],
            data_type,
            raw_data,
            ..Default::default()
        };
        let read = |line| {
            let mut model = graph("s -> y", [node(line)]);
            model.initializer.push(codes.clone());
            try_run(24, model, &[("s", &Tensor::scalar(1f32))])
        };
        assert_close(&read("y = DequantizeLinear w s").unwrap().outputs[0], &[3], &expected);
        assert_refused(read("y = Neg w"), &["input \"w\"", "DequantizeLinear or Cast widens it"]);
    }
}

#[test]
fn quantising_to_a_narrow_type_rounds_and_saturates_as_that_type() {
    let x = Tensor::new([4], &[2.5f32, 17.0, -1000.0, 0.003]).unwrap();
    let cases = [
        (22, 1, [2.0, 7.0, -8.0, 0.0]),
        (17, 1, [2.5, 16.0, -448.0, 1.0 / 256.0]),
        (23, 0, [2.0, 6.0, -6.0, 0.0]),
    ];
    for (code, saturate, expected) in cases {
        let quantize = node("q = QuantizeLinear x s").int("output_dtype", code);
        let model = graph(
            "x s -> y",
            [quantize.int("saturate", saturate), node("y = DequantizeLinear q s")],
        );
        assert_close(
            &run(model, &[("x", &x), ("s", &Tensor::scalar(1f32))]).outputs[0],
            &[4],
            &expected,
        );
    }
}
