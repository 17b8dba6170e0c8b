//! Attention in its several forms, and the ops that go with it.

use rlx_ir::{Op, Tensor};

use super::models::*;
use crate::file::proto::NodeProto;

fn zeros(shape: &[usize]) -> Tensor {
    floats(shape, &vec![0; shape.iter().product()])
}

/// A node of ONNX Runtime's domain.
pub fn fused(line: &str) -> NodeProto {
    NodeProto { domain: "com.microsoft".into(), ..node(line) }
}

#[test]
fn adjacent_query_heads_share_a_key_head_without_a_copy() {
    let query = floats(&[1, 4, 1, 1], &[0, 1, 0, -1]);
    let (key, value) = (floats(&[1, 2, 2, 1], &[0, 1, 0, 1]), floats(&[1, 2, 2, 1], &[0, 4, 0, 8]));
    let attention = node("y = Attention q k v").float("scale", 3f32.ln());
    let run = try_node(23, attention, &[&query, &key, &value]).unwrap();
    assert_close(&run.outputs[0], &[1, 4, 1, 1], &[2.0, 3.0, 4.0, 2.0]);
    assert!(!run.has(|op| matches!(op, Op::Concat { .. } | Op::Gather { .. })));
}

#[test]
fn a_causal_window_follows_the_past() {
    let (new, past) = (floats(&[1, 1, 2, 1], &[4, 8]), floats(&[1, 1, 2, 1], &[1, 2]));
    let attention = node("y _ present = Attention q k v _ pk pv").int("is_causal", 1);
    let model = graph("q k v pk pv -> y present", [attention.int("left_window_size", 1)]);
    let query = zeros(&[1, 1, 2, 1]);
    let inputs = [("q", &query), ("k", &new), ("v", &new), ("pk", &past), ("pv", &past)];
    let outputs = try_run(25, model, &inputs).unwrap().outputs;
    assert_eq!(outputs, [floats(&[1, 1, 2, 1], &[3, 6]), floats(&[1, 1, 4, 1], &[1, 2, 4, 8])]);
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    let (query, value) = (zeros(&[1, 1, 3, 1]), floats(&[1, 1, 3, 1], &[2, 4, 9]));
    let attention = node("y = Attention q k v _ _ _ lengths").int("is_causal", 1);
    let outputs = apply(attention, &[&query, &value, &value, &ints(&[2])]);
    assert_eq!(outputs, [floats(&[1, 1, 3, 1], &[0, 2, 3])]);
}

#[test]
fn a_rotation_pairs_halves_or_neighbours() {
    let (cosines, sines) = (floats(&[1, 1, 2], &[0, 1]), floats(&[1, 1, 2], &[1, 0]));
    for (interleaved, expected) in [(0, [-3, 2, 1, 4]), (1, [-2, 1, 3, 4])] {
        let rotary = node("y = RotaryEmbedding x c s").int("interleaved", interleaved);
        let outputs = apply(rotary, &[&counting(&[1, 1, 1, 4]), &cosines, &sines]);
        assert_eq!(outputs, [floats(&[1, 1, 1, 4], &expected)]);
    }
}

#[test]
fn the_delta_rule_corrects_what_the_state_holds() {
    let steps = |elements| floats(&[1, 2, 1], elements);
    let linear = node("y state = LinearAttention q k v _ _ beta").string("update_rule", "delta");
    let linear = linear.int("q_num_heads", 1).int("kv_num_heads", 1);
    let inputs = [&steps(&[1, 10]), &steps(&[1, 2]), &steps(&[3, 7]), &steps(&[1, 2])];
    // The state is 3, and then 3 + 2 * 2 * (7 - 2 * 3).
    assert_eq!(apply(linear, &inputs), [steps(&[3, 70]), floats(&[1, 1, 1, 1], &[7])]);
}

#[test]
fn a_causal_convolution_keeps_its_history() {
    let (weights, past) = (floats(&[1, 1, 2], &[10, 1]), floats(&[1, 1, 2], &[5, 6]));
    let causal = node("y state = CausalConvWithState x w _ past").int("dilation", 2);
    let outputs = apply(causal, &[&counting(&[1, 1, 3]), &weights, &past]);
    assert_eq!(outputs, [floats(&[1, 1, 3], &[51, 62, 13]), floats(&[1, 1, 2], &[2, 3])]);
}

#[test]
fn a_circular_cache_wraps_for_each_sequence() {
    let scatter = node("y = TensorScatter cache new at").string("mode", "circular");
    let outputs = apply(scatter, &[&zeros(&[2, 3, 1]), &counting(&[2, 2, 1]), &ints(&[0, 5])]);
    assert_eq!(outputs, [floats(&[2, 3, 1], &[1, 2, 0, 4, 0, 3])]);
}

#[test]
fn group_query_attention_writes_each_sequence_at_its_own_length() {
    let (new, cache) = (floats(&[2, 1, 1], &[9, 8]), counting(&[2, 1, 3, 1]));
    let (last, total) = (Tensor::new([2], &[2i32, 1]).unwrap(), Tensor::scalar(3i32));
    let attention = fused("y keys = GroupQueryAttention q k v pk pv last total");
    let attention = attention.int("num_heads", 1).int("kv_num_heads", 1);
    let outputs =
        apply(attention, &[&zeros(&[2, 1, 1]), &new, &new, &cache, &cache, &last, &total]);
    assert_close(&outputs[0], &[2, 1, 1], &[4.0, 6.0]);
    assert_eq!(outputs[1], floats(&[2, 1, 3, 1], &[1, 2, 9, 4, 8, 6]));
}

#[test]
fn a_padding_mask_is_lengths_or_ones() {
    let (query, value) = (zeros(&[1, 1, 1]), floats(&[1, 3, 1], &[2, 4, 9]));
    for mask in [Tensor::new([1], &[2i32]), Tensor::new([1, 3], &[1i32, 1, 0])] {
        let attention = fused("y = MultiHeadAttention q k v _ mask").int("num_heads", 1);
        let outputs = apply(attention, &[&query, &value, &value, &mask.unwrap()]);
        assert_eq!(outputs, [floats(&[1, 1, 1], &[3])]);
    }
}

#[test]
fn each_token_meets_the_weights_of_its_own_groups() {
    let chosen = Tensor::new([5, 1], &[1i64, 0, 1, 1, 0]).unwrap();
    let inputs = [&counting(&[5, 1]), &floats(&[2, 1, 1], &[10, 100]), &chosen, &counting(&[2, 1])];
    let outputs = apply(node("y = GroupedMatMul x w groups bias"), &inputs);
    assert_eq!(outputs, [floats(&[5, 1, 1], &[102, 21, 302, 402, 51])]);
}
