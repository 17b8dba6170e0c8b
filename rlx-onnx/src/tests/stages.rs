//! Sizes that depend on data.

use rlx_ir::{DType, Graph, Op, Tensor, UnaryOp};

use super::models::*;
use crate::Model;

fn bools(elements: &[u8]) -> Tensor {
    Tensor::from_bytes(rlx_ir::TensorType::new(DType::Bool, [elements.len()]), elements).unwrap()
}

fn matrix(shape: [usize; 2], elements: &[i64]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

/// How many nodes of all the stages have this op.
fn count(run: &Run, op: &Op) -> usize {
    let stages = run.earlier.iter().chain([&run.specialized.graph]);
    stages.flat_map(Graph::nodes).filter(|node| node.op == *op).count()
}

#[test]
fn a_size_from_data_cuts_the_model_and_nothing_is_computed_twice() {
    let nodes = [
        node("shared = Neg x"),
        node("aside = Sign x"),
        node("lowest = ReduceMin shared"),
        node("greatest = Abs lowest"),
        node("n = Cast greatest").int("to", 7),
        constant("one", &ints(&[1])),
        node("more = Add n one"),
        node("head = Slice shared one more"),
        node("repeated = Tile aside n"),
        node("y = Concat head repeated").int("axis", 0),
    ];
    let run = run(graph("x -> y", nodes), &[("x", &floats(&[3], &[1, -7, 2]))]);
    assert_eq!(run.outputs, [floats(&[8], &[7, -2, 1, -1, 1, 1, -1, 1])]);
    assert!(run.earlier.len() == 1 && run.pinned().is_empty());
    assert_eq!([UnaryOp::Neg, UnaryOp::Sign].map(|op| count(&run, &Op::Unary(op))), [1, 1]);
}

#[test]
fn a_model_in_stages_is_no_one_graph() {
    let mut model = graph("x -> y", [node("y = NonZero x")]);
    model.input[0].ty = declared(DType::F32, None);
    let model = Model::from_bytes(&file(21, model)).unwrap();
    assert_refused(model.specialize(&[("x", &counting(&[3]))]), &["NonZero", "depends on data"]);
}

#[test]
fn a_branch_with_a_size_from_data_is_chosen_first() {
    let sides = [node("r = NonZero x"), constant("r", &matrix([1, 1], &[9]))];
    let [selects, fixed] = sides.map(|side| graph("-> r", [side]));
    let nodes = [
        node("sum = ReduceSum x"),
        node("c = Cast sum").int("to", 9),
        node("%0.0 = If c").graph("then_branch", selects).graph("else_branch", fixed),
    ];
    let with = |x: &[i32]| run(graph("x -> %0.0", nodes.clone()), &[("x", &floats(&[3], x))]);
    assert_eq!(with(&[4, 0, 1]).outputs, [matrix([1, 2], &[0, 2])]);
    assert_eq!(with(&[4, 0, -4]).outputs, [matrix([1, 1], &[9])]);
}

#[test]
fn an_input_may_have_the_name_of_a_stages_output() {
    let nodes = [node("at = NonZero %0.0"), node("y = Gather %0.0 at")];
    let run = run(graph("%0.0 -> y", nodes), &[("%0.0", &floats(&[3], &[4, 0, 5]))]);
    assert_eq!(run.outputs, [floats(&[1, 2], &[4, 5])]);
}

#[test]
fn a_loop_that_fills_its_buffers_goes_on_from_its_state() {
    // A row takes 64 KiB, so the rounds have 4, 16 and 64 steps.
    let step = [
        constant("one", &floats(&[], &[1])),
        node("next = Add h one"),
        node("goes_on = Less next end"),
        constant("shape", &ints(&[1 << 14])),
        node("row = Expand next shape"),
    ];
    let nodes = [
        constant("zero", &floats(&[], &[0])),
        node("_ ys = Loop _ _ zero").graph("body", graph("i held h -> goes_on next row", step)),
    ];
    for (steps, rounds) in [(3, 1), (4, 2), (5, 2), (21, 3)] {
        let run = run(graph("end -> ys", nodes.clone()), &[("end", &floats(&[], &[steps]))]);
        let expected: Vec<i32> = (1..=steps).flat_map(|step| [step; 1 << 14]).collect();
        assert_eq!(run.outputs, [floats(&[steps as usize, 1 << 14], &expected)]);
        assert_eq!(run.earlier.len(), rounds);
    }
}

#[test]
fn a_size_that_changes_with_a_loops_step_is_refused() {
    let body = graph("i held h -> held next", [node("at = NonZero h"), node("next = Neg h")]);
    let result =
        try_node(21, node("y = Loop n _ x").graph("body", body), &[&int(2), &counting(&[2])]);
    assert_refused(result, &["NonZero node \"at\"", "from step to step"]);
}

#[test]
fn non_zero_lists_coordinates_in_row_major_order() {
    let x = Tensor::new([2, 3], &[0.0, f32::NAN, -0.0, 2.0, 0.0, -1.0]).unwrap();
    assert_eq!(apply(node("y = NonZero x"), &[&x]), [matrix([2, 3], &[0, 1, 1, 1, 0, 2])]);
    assert_eq!(apply(node("y = NonZero x"), &[&counting(&[0, 2])]), [matrix([2, 0], &[])]);
    assert_eq!(apply(node("y = NonZero x"), &[&bools(&[0, 0])]), [matrix([1, 0], &[])]);
    assert_eq!(apply(node("y = NonZero x"), &[&int(3)]), [matrix([0, 1], &[])]);
}

#[test]
fn compress_takes_a_condition_shorter_than_its_axis() {
    let (x, condition) = (counting(&[2, 3]), bools(&[0, 1]));
    let along = node("y = Compress x c").int("axis", -1);
    assert_eq!(apply(along, &[&x, &condition]), [floats(&[2, 1], &[2, 5])]);
    assert_eq!(apply(node("y = Compress x c"), &[&x, &condition]), [floats(&[1], &[2])]);
}

#[test]
fn unique_keeps_either_order() {
    let (unique, x) = (node("y firsts inverse counts = Unique x"), ints(&[7, 3, 3, 9, 7, 3]));
    let sorted = [&[3, 7, 9][..], &[1, 0, 3], &[1, 0, 0, 2, 1, 0], &[3, 2, 1]];
    assert_eq!(apply(unique.clone(), &[&x]), sorted.map(ints));
    let as_found = [&[7, 3, 9][..], &[0, 1, 3], &[0, 1, 1, 2, 0, 1], &[2, 3, 1]];
    assert_eq!(apply(unique.clone().int("sorted", 0), &[&x]), as_found.map(ints));
    assert_eq!(apply(unique.clone(), &[&ints(&[])]), [&[][..]; 4].map(ints));
    let columns = apply(unique.int("axis", 1), &[&matrix([2, 4], &[2, 1, 2, 1, 0, 9, 0, 8])]);
    assert_eq!(columns[..2], [matrix([2, 3], &[1, 1, 2, 8, 9, 0]), ints(&[3, 1, 0])]);
}

#[test]
fn suppression_keeps_the_best_of_overlapping_boxes_for_each_class() {
    // The second box is the first, wider and with its corners swapped. The last has no area.
    let boxes = floats(&[1, 4, 4], &[0, 0, 4, 4, 4, 5, 0, 0, 9, 9, 12, 12, 1, 1, 1, 1]);
    let scores = floats(&[1, 2, 4], &[8, 9, 7, 7, 5, 1, 0, 1]);
    let (half, one) = (Tensor::scalar(0.5_f32), Tensor::scalar(1_f32));
    let suppress = node("y = NonMaxSuppression boxes scores most overlap least");
    let with = |most| apply(suppress.clone(), &[&boxes, &scores, &int(most), &half, &one]);
    assert_eq!(with(i64::MAX), [matrix([4, 3], &[0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 1, 0])]);
    assert_eq!(with(1), [matrix([2, 3], &[0, 0, 1, 0, 1, 0])]);
    assert_eq!(with(0), [matrix([0, 3], &[])]);
}
