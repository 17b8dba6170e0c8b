//! Quantisation, and products of codes.

use rlx_ir::Tensor;

use super::attention::fused;
use super::models::*;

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
