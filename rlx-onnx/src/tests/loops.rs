//! Loop.

use rlx_ir::{DType, Op, Tensor};

use super::models::*;
use crate::file::proto::{GraphProto, NodeProto};
use crate::{Model, Result};

/// A step that doubles its carry and outputs it. `condition` defines `goes_on`.
fn doubling(condition: &str) -> GraphProto {
    let nodes = [
        node("next = Add h h"),
        node("greatest = ReduceMax next"),
        constant("ten", &floats(&[], &[10])),
        constant("two", &int(2)),
        node(&format!("goes_on = {condition}")),
    ];
    graph("i held h -> goes_on next next", nodes)
}

fn repeat(line: &str, condition: &str, inputs: &[&Tensor]) -> Result<Run> {
    try_node(21, node(line).graph("body", doubling(condition)), inputs)
}

/// Stacks `x[start..start + 2]` for each step. `start_node` defines `start` from `i` or `offset`.
fn sliding(steps: i64, start_node: NodeProto) -> Result<Run> {
    let step = [
        constant("two", &ints(&[2])),
        constant("one", &ints(&[1])),
        start_node,
        node("end = Add two start"),
        node("part = Slice x start end"),
        node("moved = Sub offset one"),
    ];
    let body = graph("i held offset -> held moved part", step);
    let nodes =
        [constant("first", &ints(&[3])), node("_ y = Loop steps _ first").graph("body", body)];
    try_run(21, graph("steps x -> y", nodes), &[("steps", &int(steps)), ("x", &counting(&[5]))])
}

#[test]
fn a_counted_loop_becomes_a_scan() {
    let cases: [(i64, bool, i32, &[i32]); 4] =
        [(3, true, 8, &[2, 4, 8]), (3, false, 1, &[]), (0, true, 1, &[]), (-1, true, 1, &[])];
    for (limit, starts, last, all) in cases {
        let inputs = [&int(limit), &Tensor::scalar(starts), &counting(&[1])];
        let run = repeat("y ys = Loop limit starts x", "Identity held", &inputs).unwrap();
        assert_eq!(run.outputs, [floats(&[1], &[last]), floats(&[all.len(), 1], all)]);
        assert_eq!(run.pinned(), ["limit", "starts"]);
        assert!(run.has(|op| matches!(op, Op::Scan(_))));
    }
}

#[test]
fn a_loop_that_exits_on_its_data_becomes_a_while_and_pins_nothing() {
    for (limit, starts, last) in [(100, true, 16), (2, true, 4), (100, false, 1)] {
        let inputs = [&int(limit), &Tensor::scalar(starts), &counting(&[1])];
        let run = repeat("y = Loop limit starts x", "Less greatest ten", &inputs).unwrap();
        assert_eq!(run.outputs, [floats(&[1], &[last])]);
        assert!(run.has(|op| matches!(op, Op::While(_))) && run.pinned().is_empty());
    }
}

#[test]
fn the_bodys_condition_counts_even_where_the_node_has_none() {
    let run = repeat("y = Loop limit _ x", "Less greatest ten", &[&int(100), &counting(&[1])]);
    assert_eq!(run.unwrap().outputs, [floats(&[1], &[16])]);
}

#[test]
fn per_step_outputs_with_an_exit_on_a_counter_need_no_data() {
    let run = repeat("_ ys = Loop _ _ x", "Less i two", &[&floats(&[300], &[1; 300])]).unwrap();
    assert_eq!(run.outputs, [floats(&[3, 300], &[[2; 300], [4; 300], [8; 300]].concat())]);
    assert!(run.pinned().is_empty());
}

#[test]
fn per_step_outputs_with_an_exit_on_data_come_from_one_while_loop() {
    for (limit, first, all) in [(100, 3, &[6, 12][..]), (2, 1, &[2, 4]), (0, 1, &[])] {
        let inputs = [&int(limit), &floats(&[1], &[first])];
        let run = repeat("y ys = Loop limit _ x", "Less greatest ten", &inputs).unwrap();
        let last = *all.last().unwrap_or(&first);
        assert_eq!(run.outputs, [floats(&[1], &[last]), floats(&[all.len(), 1], all)]);
        assert!(run.pinned().is_empty() && run.earlier.len() == 1);
        assert!(!run.has(|op| !op.graphs().is_empty()));
    }
}

#[test]
fn the_search_for_a_length_is_bounded_by_its_work_and_not_its_steps() {
    // Each step copies 1 MiB, which the budget counts in full and which takes next to no time.
    let step = [
        node("bits = BitCast large").int("to", 6),
        node("bit = Gather bits i"),
        node("goes_on = Equal bit bit"),
    ];
    let nodes = [
        constant("large", &floats(&[1 << 18], &vec![0; 1 << 18])),
        node("ys = Loop limit _").graph("body", graph("i held -> goes_on bit", step)),
    ];
    let with = |limit| try_run(26, graph("limit -> ys", nodes.clone()), &[("limit", &int(limit))]);
    assert_eq!(with(20).unwrap().outputs[0].shape(), [20]);
    assert_refused(with(i64::MAX), &["Loop node \"ys\"", "number of steps", "not found within"]);
}

#[test]
fn the_step_number_takes_no_memory_for_each_step() {
    let body = graph("i held sum -> held next", [node("next = Add sum i")]);
    let summing = node("y = Loop steps _ first").graph("body", body);
    let run = try_node(21, summing, &[&int(1000), &int(0)]).unwrap();
    assert_eq!(run.outputs, [int(999 * 1000 / 2)]);
    let graph = &run.specialized.graph;
    let mut results = graph.nodes().iter().flat_map(|node| &node.results);
    assert!(results.all(|&result| graph.ty(result).elements() == 1), "{graph}");
}

#[test]
fn a_loop_that_cannot_end_is_refused() {
    assert_refused(repeat("y = Loop _ _ x", "Identity held", &[&counting(&[1])]), &["never ends"]);
}

#[test]
fn the_graph_does_not_grow_with_the_trip_count() {
    let mut counted =
        graph("n x -> y", [node("y = Loop n _ x").graph("body", doubling("Identity held"))]);
    counted.input[0].ty = declared(rlx_ir::DType::I64, None);
    counted.input[1].ty = declared(rlx_ir::DType::F32, None);
    let model = crate::Model::from_bytes(&file(21, counted)).unwrap();
    let specialize = |steps| model.specialize(&[("n", &int(steps)), ("x", &counting(&[1]))]);
    let size = |steps| specialize(steps).unwrap().graph.nodes().len();
    assert_eq!(size(1 << 30), size(2));
    assert_refused(specialize(i64::MAX), &["Loop node \"y\"", "steps are past the limit"]);
}

#[test]
fn a_slice_may_follow_the_step_number_or_a_counting_carry() {
    let strided = sliding(2, node("start = Mul i two")).unwrap();
    assert_eq!(strided.outputs, [floats(&[2, 2], &[1, 2, 3, 4])]);
    let backward = sliding(4, node("start = Identity offset")).unwrap();
    assert_eq!(backward.outputs, [floats(&[4, 2], &[4, 5, 3, 4, 2, 3, 1, 2])]);
}

#[test]
fn a_slice_that_may_leave_its_axis_is_refused_and_not_clamped() {
    assert_refused(sliding(3, node("start = Mul i two")), &["Slice node \"part\"", "from 0 to 4"]);
    assert_refused(sliding(5, node("start = Identity offset")), &["from -1 to 3"]);
    assert_refused(sliding(2, node("start = Mul offset offset")), &["range cannot be told"]);
    assert_eq!(sliding(0, node("start = Mul offset offset")).unwrap().outputs, [counting(&[0, 2])]);
}

#[test]
fn a_size_that_changes_between_steps_is_refused() {
    let attempt = |last| {
        let step = [constant("zero", &ints(&[0])), node("n = Add i zero"), node(last)];
        let nodes = [node("y = Loop steps _").graph("body", graph("i held -> held r", step))];
        try_run(21, graph("steps x -> y", nodes), &[("steps", &int(2)), ("x", &counting(&[5]))])
    };
    assert_refused(attempt("r = Slice x zero n"), &["Slice node \"r\"", "length must be known"]);
    assert_refused(attempt("r = ConstantOfShape n"), &["node \"r\"", "changes from step to step"]);
}

/// Stacks `x[:, index]` for each step, where `index` is `first + stride * i`.
fn picking(steps: i64, first: i64, stride: i64) -> Run {
    let step = [
        constant("first", &int(first)),
        node("moved = Mul i stride"),
        node("index = Add first moved"),
        node("column = Gather x index").int("axis", 1),
    ];
    let nodes = [
        constant("stride", &int(stride)),
        node("y = Loop steps _").graph("body", graph("i held -> held column", step)),
    ];
    run(graph("steps x -> y", nodes), &[("steps", &int(steps)), ("x", &counting(&[2, 4]))])
}

pub fn slices_in_its_body(op: &Op) -> bool {
    let mut nodes = op.graphs().into_iter().flat_map(|body| body.nodes());
    nodes.any(|node| matches!(node.op, Op::DynamicSlice { .. }))
}

#[test]
fn what_the_step_number_picks_becomes_a_per_step_input() {
    let cases: [(Run, &[i32]); 5] = [
        (picking(4, 0, 1), &[1, 5, 2, 6, 3, 7, 4, 8]),
        (picking(2, 1, 2), &[2, 6, 4, 8]),
        (picking(3, 2, -1), &[3, 7, 2, 6, 1, 5]),
        (picking(2, -1, -2), &[4, 8, 2, 6]),
        (sliding(2, node("start = Mul i two")).unwrap(), &[1, 2, 3, 4]),
    ];
    for (run, expected) in cases {
        assert_eq!(run.outputs, [floats(&[expected.len() / 2, 2], expected)]);
        assert!(!run.has(slices_in_its_body), "{expected:?}");
        assert_eq!(run.pinned(), ["steps"]);
    }
}

#[test]
fn picks_that_leave_the_axis_wrap_around_or_overlap_stay_slices() {
    let cases: [(Run, &[i32]); 4] = [
        (picking(3, 2, 1), &[3, 7, 4, 8, 4, 8]),
        (picking(3, -1, 1), &[4, 8, 1, 5, 2, 6]),
        (picking(2, 1, 0), &[2, 6, 2, 6]),
        (sliding(2, node("start = Mul i one")).unwrap(), &[1, 2, 2, 3]),
    ];
    for (run, expected) in cases {
        assert_eq!(run.outputs, [floats(&[expected.len() / 2, 2], expected)]);
        assert!(run.has(slices_in_its_body), "{expected:?}");
    }
}

#[test]
fn a_differentiable_model_takes_its_weights_and_pins_a_trip_count() {
    let repeat = node("y = Loop limit _ start").graph("body", doubling("Less greatest ten"));
    let mut graph = graph("limit -> y", [repeat]);
    graph.initializer.push(encoded("start", &counting(&[1])));
    graph.input[0].ty = declared(DType::I64, None);
    let mut model = Model::from_bytes(&file(21, graph)).unwrap();
    model.make_differentiable(&["start".into()]);

    let run = Run::of(&model, &[("limit", &int(100)), ("start", &floats(&[1], &[3]))]).unwrap();
    assert_eq!(run.outputs, [floats(&[1], &[12])]);
    assert_eq!(run.pinned(), ["limit"]);
    let by_default = Run::of(&model, &[("limit", &int(2))]).unwrap();
    assert_eq!(by_default.outputs, [floats(&[1], &[4])]);
}
