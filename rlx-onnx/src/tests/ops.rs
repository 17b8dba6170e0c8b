//! The ops without nested graphs.

use rlx_ir::{DType, Tensor};

use super::models::*;
use crate::ops::RULES;

#[test]
fn the_manual_lists_every_op() {
    let manual = include_str!("../../../docs/onnx.md");
    let words: Vec<&str> = manual.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let missing: Vec<_> = RULES
        .iter()
        .filter_map(|rule| rule.0.rsplit('.').next())
        .filter(|op| !words.contains(op))
        .collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn composite_functions_are_accurate_near_zero_and_far_from_it() {
    type Case = (&'static str, fn(f64) -> f64, &'static [f32]);
    let cases: [Case; 12] = [
        ("Sinh", f64::sinh, &[0.0, 1e-20, -0.5, 19.0, -89.0]),
        ("Cosh", f64::cosh, &[0.0, -0.5, 89.0]),
        ("Tan", f64::tan, &[1e-20, -1.5, 100.0]),
        ("Asinh", f64::asinh, &[1e-20, -0.5, 1e5, -3e38]),
        ("Acosh", f64::acosh, &[1.0, 1.000_001, 7.0, 3e38]),
        ("Atanh", f64::atanh, &[1e-20, -0.999, 1.0]),
        ("Softplus", |x| x.exp().ln_1p(), &[-60.0, 0.0, 200.0]),
        ("Softsign", |x| x / (1.0 + x.abs()), &[-3.0, 0.5]),
        ("Elu", |x| if x < 0.0 { x.exp_m1() } else { x }, &[-1e-20, -2.0, 200.0]),
        ("HardSwish", |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0), &[-4.0, 1.0, 5.0]),
        ("Mish", |x| x * x.exp().ln_1p().tanh(), &[-20.0, 0.5, 200.0]),
        ("LeakyRelu", |x| x.max(0.01 * x), &[-2.0, 3.0]),
    ];
    for (op, function, points) in cases {
        let x = Tensor::new([points.len()], points).unwrap();
        let expected: Vec<f64> = x.to_f64().into_iter().map(function).collect();
        assert_close(&apply(node(&format!("y = {op} x")), &[&x])[0], x.shape(), &expected);
    }
}

#[test]
fn mod_takes_the_sign_of_the_divisor_unless_it_is_fmod() {
    let operands = [&ints(&[7, -7, 7, -6]), &ints(&[3, 3, -3, 3])];
    assert_eq!(apply(node("y = Mod a b"), &operands), [ints(&[1, 2, -2, 0])]);
    assert_eq!(apply(node("y = Mod a b").int("fmod", 1), &operands), [ints(&[1, -1, 1, 0])]);
}

#[test]
fn pow_keeps_the_type_of_its_base() {
    assert_eq!(apply(node("y = Pow a b"), &[&ints(&[9]), &Tensor::scalar(0.5f32)]), [ints(&[3])]);
    assert_eq!(apply(node("y = Pow a b"), &[&floats(&[], &[-2]), &int(3)]), [floats(&[], &[-8])]);
}

#[test]
fn old_opsets_give_as_attributes_what_new_ones_give_as_inputs() {
    let x = counting(&[4]);
    let cases = [
        (node("y = Slice x").ints("starts", &[1]).ints("ends", &[-1]), floats(&[2], &[2, 3])),
        (node("y = Clip x").float("max", 2.0), floats(&[4], &[1, 2, 2, 2])),
        (node("y = Pad x").ints("pads", &[1, -2]).float("value", 9.0), floats(&[3], &[9, 1, 2])),
        (node("y = Unsqueeze x").ints("axes", &[2, 0]), counting(&[1, 4, 1])),
        (node("y = ReduceSum x").ints("axes", &[0]), floats(&[1], &[10])),
        (node("y = TopK x").int("k", 1), floats(&[1], &[4])),
    ];
    for (node, expected) in cases {
        assert_eq!(try_node(9, node, &[&x]).unwrap().outputs, [expected]);
    }
}

#[test]
fn softmax_before_opset_13_spans_the_trailing_axes() {
    let zeros = floats(&[1, 2, 2], &[0; 4]);
    for (opset, share) in [(12, 0.25), (13, 0.5)] {
        let run = try_node(opset, node("y = Softmax x").int("axis", 1), &[&zeros]).unwrap();
        assert_close(&run.outputs[0], &[1, 2, 2], &[share; 4]);
    }
}

#[test]
fn slices_wrap_and_clamp_their_bounds() {
    let cases: [([i64; 3], &[i32]); 5] = [
        ([-2, i64::MAX, 1], &[4, 5]),
        ([i64::MAX, i64::MIN, -2], &[5, 3, 1]),
        ([3, 1, -1], &[4, 3]),
        ([3, 1, 1], &[]),
        ([-1, 0, i64::MIN], &[5]),
    ];
    for (bounds, expected) in cases {
        let [start, end, step] = bounds.map(|bound| ints(&[bound]));
        let outputs = apply(node("y = Slice x a b _ c"), &[&counting(&[5]), &start, &end, &step]);
        assert_eq!(outputs, [floats(&[expected.len()], expected)]);
    }
}

#[test]
fn borders_may_be_longer_than_the_tensor() {
    let cases = [
        ("edge", [1, 1, 1, 2, 3, 3, 3, 3, 3, 3]),
        ("reflect", [3, 2, 1, 2, 3, 2, 1, 2, 3, 2]),
        ("wrap", [2, 3, 1, 2, 3, 1, 2, 3, 1, 2]),
    ];
    for (mode, expected) in cases {
        let outputs =
            apply(node("y = Pad x pads").string("mode", mode), &[&counting(&[3]), &ints(&[2, 5])]);
        assert_eq!(outputs, [floats(&[10], &expected)]);
    }
}

#[test]
fn layout_ops_keep_the_elements_in_order() {
    let x = counting(&[2, 3]);
    assert_eq!(apply(node("y = Reshape x s"), &[&x, &ints(&[0, 1, -1])]), [counting(&[2, 1, 3])]);
    assert_eq!(apply(node("y = Flatten x").int("axis", 2), &[&x]), [counting(&[6, 1])]);
    let tiled = floats(&[2, 6], &[1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6]);
    assert_eq!(apply(node("y = Tile x n"), &[&x, &ints(&[1, 2])]), [tiled]);
    let parts = apply(node("a b = Split x").int("axis", -1).int("num_outputs", 2), &[&x]);
    assert_eq!(parts, [floats(&[2, 2], &[1, 2, 4, 5]), floats(&[2, 1], &[3, 6])]);
    assert_eq!(apply(node("y = Range a b c"), &[&int(10), &int(3), &int(-3)]), [ints(&[10, 7, 4])]);
}

#[test]
fn negative_indices_count_from_the_end() {
    let (x, indices) = (counting(&[2, 3]), ints(&[-1, 0]));
    let (column, pair) = (indices.reshaped([2, 1]).unwrap(), indices.reshaped([1, 2]).unwrap());
    let gathered = apply(node("y = Gather x i").int("axis", 1), &[&x, &indices]);
    assert_eq!(gathered, [floats(&[2, 2], &[3, 1, 6, 4])]);
    let elements = apply(node("y = GatherElements x i").int("axis", 1), &[&x, &column]);
    assert_eq!(elements, [floats(&[2, 1], &[3, 4])]);
    assert_eq!(apply(node("y = GatherND x i"), &[&x, &pair]), [floats(&[1], &[4])]);
    let scatter = node("y = ScatterND x i u").string("reduction", "add");
    assert_eq!(
        apply(scatter, &[&x, &pair, &floats(&[1], &[10])]),
        [floats(&[2, 3], &[1, 2, 3, 14, 5, 6])]
    );
    let hot = apply(node("y = OneHot i n v"), &[&indices, &int(3), &floats(&[2], &[0, 7])]);
    assert_eq!(hot, [floats(&[2, 3], &[0, 0, 7, 7, 0, 0])]);
}

#[test]
fn a_known_index_out_of_range_is_refused() {
    for index in [3, -4] {
        let nodes = [constant("i", &ints(&[0, index])), node("y = Gather x i")];
        let result = try_run(21, graph("x -> y", nodes), &[("x", &counting(&[3]))]);
        assert_refused(result, &["Gather node \"y\"", &format!("axis 0 of f32[3], found {index}")]);
    }
}

#[test]
fn reductions_handle_ties_infinities_and_empty_axes() {
    let x = floats(&[4], &[3, 1, 3, 2]);
    assert_eq!(apply(node("y = ArgMax x").int("select_last_index", 1), &[&x]), [ints(&[2])]);
    assert_eq!(
        apply(node("v i = TopK x k"), &[&x, &ints(&[3])]),
        [floats(&[3], &[3, 3, 2]), ints(&[0, 2, 3])]
    );
    let suffix_sums = node("y = CumSum x axis").int("exclusive", 1).int("reverse", 1);
    assert_eq!(apply(suffix_sums, &[&x, &int(-1)]), [floats(&[4], &[6, 5, 2, 0])]);
    let squares = node("y = ReduceSumSquare x").int("noop_with_empty_axes", 1);
    assert_eq!(apply(squares, &[&x]), [floats(&[4], &[9, 1, 9, 4])]);

    let logs = Tensor::new([2, 2], &[f32::NEG_INFINITY, f32::NEG_INFINITY, 500.0, 500.0]).unwrap();
    let sums = apply(node("y = ReduceLogSumExp x axes"), &[&logs, &ints(&[1])]);
    assert_close(&sums[0], &[2, 1], &[f64::NEG_INFINITY, 500.0 + 2f64.ln()]);
}

#[test]
fn a_mean_of_half_floats_does_not_overflow() {
    let large = |count| Tensor::from_f64(DType::F16, [count], &vec![60_000.0; count]).unwrap();
    assert_eq!(apply(node("y = ReduceMean x"), &[&large(4)]), [large(1)]);
}

#[test]
fn normalisations_centre_and_scale() {
    let (x, pair) = (floats(&[1, 2], &[1, 5]), counting(&[2]));
    let layer =
        apply(node("y m = LayerNormalization x s b").float("epsilon", 0.0), &[&x, &pair, &pair]);
    assert_eq!(layer, [floats(&[1, 2], &[0, 4]), floats(&[1, 1], &[3])]);
    let batch = node("y = BatchNormalization x s b m v").float("epsilon", 0.0);
    assert_eq!(
        apply(batch, &[&x, &pair, &pair, &pair, &floats(&[2], &[1, 4])]),
        [floats(&[1, 2], &[1, 5])]
    );
}

#[test]
fn products_contract_the_named_axes() {
    let x = counting(&[2, 2]);
    let gemm = node("y = Gemm a b c").int("transA", 1).float("alpha", 2.0).float("beta", 3.0);
    assert_eq!(apply(gemm, &[&x, &x, &counting(&[2])]), [floats(&[2, 2], &[23, 34, 31, 46])]);
    let einsum =
        |line, equation, inputs: &[&Tensor]| apply(node(line).string("equation", equation), inputs);
    assert_eq!(einsum("y = Einsum a", "ii", &[&x]), [floats(&[], &[5])]);
    assert_eq!(
        einsum("y = Einsum a b", "ij,jk->ki", &[&x, &x]),
        [floats(&[2, 2], &[7, 15, 10, 22])]
    );
    let rows =
        einsum("y = Einsum a b c", "...i,...i,i->...", &[&x, &counting(&[1, 2]), &counting(&[2])]);
    assert_eq!(rows, [floats(&[2], &[9, 19])]);
}

#[test]
fn windows_pad_and_stride_as_stated() {
    let x = counting(&[1, 1, 5]);
    let conv = node("y = Conv x w b").string("auto_pad", "SAME_LOWER").ints("strides", &[2]);
    let filtered = apply(conv, &[&x, &floats(&[1, 1, 2], &[10, 1]), &floats(&[1], &[100])]);
    assert_eq!(filtered, [floats(&[1, 1, 3], &[101, 123, 145])]);

    let pool = |line| node(line).ints("kernel_shape", &[2]).ints("strides", &[2]);
    assert_eq!(
        apply(pool("y = MaxPool x").int("ceil_mode", 1), &[&x]),
        [floats(&[1, 1, 3], &[2, 4, 5])]
    );
    let no_batch = apply(pool("y = MaxPool x").int("ceil_mode", 1), &[&counting(&[0, 1, 5])]);
    assert_eq!(no_batch, [counting(&[0, 1, 3])]);
    for (counts_padding, first) in [(0, 1.0), (1, 0.5)] {
        let average = pool("y = AveragePool x")
            .ints("pads", &[1, 0])
            .int("count_include_pad", counts_padding);
        assert_close(&apply(average, &[&x])[0], &[1, 1, 3], &[first, 2.5, 4.5]);
    }
    let hanging = || pool("y = AveragePool x").int("ceil_mode", 1).int("count_include_pad", 1);
    assert_close(&apply(hanging(), &[&x])[0], &[1, 1, 3], &[1.5, 3.5, 5.0]);
    let longer_than_x = node("y = MaxPool x").ints("kernel_shape", &[6]).ints("strides", &[2]);
    assert_eq!(apply(longer_than_x.int("ceil_mode", 1), &[&x]), [floats(&[1, 1, 1], &[5])]);
    let disputed = hanging().ints("dilations", &[3]);
    assert_refused(try_node(21, disputed, &[&x]), &["runtimes disagree"]);
}

#[test]
fn what_a_rule_does_not_implement_is_refused_and_not_ignored() {
    let x = counting(&[1, 1, 2]);
    let cases = [
        (node("y = Relu x").float("alpha", 1.0), "attribute \"alpha\" is not supported"),
        (node("y = Relu x extra"), "no input at position 1, found \"extra\""),
        (node("y = Add x"), "expected an input at position 1"),
        (node("y i = Relu x"), "output \"i\" is not supported"),
        (node("y = Softmax x").float("axis", 1.0), "expected an integer, found a float"),
        (node("y = Softmax x").int("axis", 3), "expected an axis of f32[1,1,2], found 3"),
        (node("y = Concat x"), "\"axis\": expected an integer, found nothing"),
        (node("y = Gelu x").string("approximate", "fast"), "found \"fast\""),
        (node("y = Cast x").int("to", 22), "\"to\": expected a bool, an integer or a float"),
        (node("y = Transpose x").ints("perm", &[0, 0, 1]), "expected distinct axes"),
    ];
    for (node, problem) in cases {
        let place = format!("{} node \"y\"", node.op_type);
        assert_refused(try_node(21, node, &[&x, &x]), &[&place, problem]);
    }
}

#[test]
fn long_integer_products_are_exact_for_both_types_of_code() {
    const TERMS: usize = 300;
    let codes = |dtype: DType, shape: &[usize], seed: usize| {
        let least = if dtype == DType::I8 { -128.0 } else { 0.0 };
        let code = |n: usize| least + ((n + seed).pow(2) % 256) as f64;
        let all: Vec<f64> = (0..shape.iter().product()).map(code).collect();
        Tensor::from_f64(dtype, shape, &all).unwrap()
    };
    for (left, right) in [(DType::U8, DType::I8), (DType::I8, DType::U8)] {
        let (x, p) = (codes(left, &[1, TERMS], 1), codes(left, &[], 11));
        let (w, q) = (codes(right, &[TERMS, 2], 2), codes(right, &[2], 7));
        let y = apply(node("y = MatMulInteger x w p q"), &[&x, &w, &p, &q]);
        let [x, p, w, q] = [x, p, w, q].map(|codes| codes.to_i64());
        let sum = |j: usize| (0..TERMS).map(|k| (x[k] - p[0]) * (w[2 * k + j] - q[j])).sum::<i64>();
        assert_eq!(y[0].to_i64(), [sum(0), sum(1)]);
    }
}
