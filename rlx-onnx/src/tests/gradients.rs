//! The slopes of imported ops at kinks and far out, against PyTorch's.

use rlx_ir::{DType, Tensor, interpret};
use rlx_opt::{jvp, vjp};

use super::models::*;
use crate::file::proto::{GraphProto, NodeProto};

const HUGE: f64 = 1e30;
const INFINITY: f64 = f64::INFINITY;

fn vector(elements: &[f64]) -> Tensor {
    Tensor::from_f64(DType::F32, [elements.len()], elements).unwrap()
}

/// The gradient by `name` of the sum of the model's one output.
fn gradient(model: GraphProto, inputs: &Inputs, name: &str) -> Vec<f64> {
    let Run { specialized, outputs, .. } = run(model, inputs);
    let ones = vec![1.0; outputs[0].ty().elements()];
    let mut arguments: Vec<Tensor> = inputs.iter().map(|input| input.1.clone()).collect();
    arguments.push(Tensor::from_f64(DType::F32, outputs[0].shape(), &ones).unwrap());
    interpret(&vjp(&specialized.graph, &[name]).unwrap(), &arguments).unwrap()[1].to_f64()
}

/// Checks both modes at each `(x, slope)`, and that NaN is passed on.
#[track_caller]
fn check(op: NodeProto, slopes: &[(f64, f64)]) {
    let name = op.op_type.clone();
    let (low, high) = (Tensor::scalar(-1f32), Tensor::scalar(2f32));
    let model = graph("x -> y", [constant("low", &low), constant("high", &high), op]);
    for &(x, expected) in slopes {
        let input = vector(&[x]);
        let reverse = gradient(model.clone(), &[("x", &input)], "x")[0];
        let imported = run(model.clone(), &[("x", &input)]).specialized.graph;
        let forward = interpret(&jvp(&imported, &["x"]).unwrap(), &[input, vector(&[1.0])]);
        for found in [reverse, forward.unwrap()[1].to_f64()[0]] {
            let is_close = found == expected || (found - expected).abs() < 1e-6;
            assert!(is_close, "{name} at {x}: expected {expected}, found {found}");
        }
    }
    assert!(run(model, &[("x", &vector(&[f64::NAN]))]).outputs[0].to_f64()[0].is_nan(), "{name}");
}

#[test]
fn ramps_have_the_right_slopes_at_zero_and_far_out() {
    for (op, [left, middle, right]) in [
        (node("y = Relu x"), [0.0, 0.0, 1.0]),
        (node("y = LeakyRelu x"), [0.01, 0.01, 1.0]),
        (node("y = PRelu x high"), [2.0, 2.0, 1.0]),
        (node("y = Elu x").float("alpha", 0.5), [0.0, 0.5, 1.0]),
        (node("y = Celu x").float("alpha", 0.5), [0.0, 1.0, 1.0]),
        (node("y = Selu x"), [0.0, 1.7580993, 1.050701]),
        (node("y = Softplus x"), [0.0, 0.5, 1.0]),
        (node("y = Mish x"), [0.0, 0.6, 1.0]),
        (node("y = Gelu x"), [0.0, 0.5, 1.0]),
        (node("y = HardSwish x"), [0.0, 0.5, 1.0]),
        (node("y = Abs x"), [-1.0, 0.0, 1.0]),
        (node("y = ReduceL1 x"), [-1.0, 0.0, 1.0]),
        (node("y = ReduceLogSumExp x"), [1.0, 1.0, 1.0]),
        (node("y = Sinh x"), [INFINITY, 1.0, INFINITY]),
        (node("y = Cosh x"), [-INFINITY, 0.0, INFINITY]),
    ] {
        check(op, &[(-HUGE, left), (-100.0, left), (0.0, middle), (100.0, right), (HUGE, right)]);
    }
}

#[test]
fn other_kinks_and_seams_have_the_right_slopes() {
    check(node("y = Clip x low high"), &[(-1.0, 0.0), (0.0, 1.0), (2.0, 0.0), (HUGE, 0.0)]);
    check(node("y = Clip x x"), &[(0.0, 1.0)]);
    check(node("y = Max x low"), &[(-1.0, 0.5)]);
    check(node("y = HardSigmoid x"), &[(-2.5, 0.0), (0.0, 0.2), (2.5, 0.0)]);
    check(node("y = HardSwish x"), &[(-3.0, 0.0), (3.0, 1.0)]);
    check(node("y = ReduceL2 x"), &[(-100.0, -1.0), (0.0, 0.0)]);
    check(node("y = Asinh x"), &[(-HUGE, 0.0), (0.0, 1.0), (0.75, 0.8), (HUGE, 0.0)]);
    check(node("y = Acosh x"), &[(1.25, 4.0 / 3.0), (HUGE, 0.0)]);
    for line in ["y = Mod x low", "y = Mod x high"] {
        check(node(line), &[(-4.0, 1.0), (0.0, 1.0), (0.5, 1.0), (4.0, 1.0)]);
    }
}

#[test]
fn a_bound_of_nan_clips_to_nan() {
    let clipped = apply(node("y = Clip x low"), &[&vector(&[1.0]), &vector(&[f64::NAN])]);
    assert!(clipped[0].to_f64()[0].is_nan());
}

#[test]
fn padding_reaches_no_gradient() {
    let model = graph("x w r lengths -> y", [node("y = RNN x w r _ lengths")]);
    let x = Tensor::new([2, 1, 1], &[3.0, f32::NAN]).unwrap();
    let (zero, lengths) = (floats(&[1, 1, 1], &[0]), Tensor::new([1], &[1i32]).unwrap());
    let inputs = [("x", &x), ("w", &zero), ("r", &zero), ("lengths", &lengths)];
    assert_eq!(gradient(model, &inputs, "w"), [3.0]);
}

#[test]
fn a_loop_with_a_break_is_bounded_by_its_carried_condition() {
    let body = graph(
        "step held h i -> more doubled next",
        [
            constant("one", &int(1)),
            constant("end", &int(5)),
            constant("most", &Tensor::scalar(100f32)),
            node("doubled = Add h h"),
            node("next = Add i one"),
            node("within = Less next end"),
            node("small = Less doubled most"),
            node("more = And within small"),
        ],
    );
    let repeat = node("y count = Loop endless starts x zero").graph("body", body);
    let model = graph(
        "x starts -> y",
        [constant("endless", &int(i64::MAX)), constant("zero", &int(0)), repeat],
    );
    for (x, starts, expected) in [(1f32, true, 32.0), (30.0, true, 4.0), (1.0, false, 1.0)] {
        let inputs = [("x", &Tensor::scalar(x)), ("starts", &Tensor::scalar(starts))];
        assert_eq!(gradient(model.clone(), &inputs, "x"), [expected]);
    }
}

#[test]
fn an_ignored_label_gives_no_gradient() {
    let loss = node("y = SoftmaxCrossEntropyLoss x labels").int("ignore_index", -100);
    let (model, x) = (graph("x labels -> y", [loss]), floats(&[2, 2], &[0, 0, 1, 2]));
    let found = gradient(model, &[("x", &x), ("labels", &ints(&[1, -100]))], "x");
    assert_eq!(found, [0.5, -0.5, 0.0, 0.0]);
}
