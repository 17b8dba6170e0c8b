//! Scan.

use rlx_ir::{Direction, Op};

use super::models::*;
use crate::file::proto::NodeProto;

/// Gives a Scan node the step `sum += row`, which also outputs the sum.
fn running_sum(line: &str) -> NodeProto {
    let body = graph("sum row -> next next", [node("next = Add sum row")]);
    node(line).graph("body", body).int("num_scan_inputs", 1)
}

#[test]
fn each_pair_of_directions_orders_the_steps_and_the_outputs() {
    let cases = [(0, 0, [1, 3, 6]), (0, 1, [6, 3, 1]), (1, 0, [3, 5, 6]), (1, 1, [6, 5, 3])];
    for (input, output, expected) in cases {
        let scan = running_sum("total sums = Scan zero x")
            .ints("scan_input_directions", &[input])
            .ints("scan_output_directions", &[output]);
        let outputs = apply(scan, &[&floats(&[], &[0]), &counting(&[3])]);
        assert_eq!(outputs, [floats(&[], &[6]), floats(&[3], &expected)]);
    }
}

#[test]
fn a_scan_that_is_backward_throughout_reverses_nothing() {
    let scan = running_sum("total sums = Scan zero x")
        .ints("scan_input_directions", &[1])
        .ints("scan_output_directions", &[1]);
    let graph =
        try_node(21, scan, &[&floats(&[], &[0]), &counting(&[3])]).unwrap().specialized.graph;
    let [only] = graph.nodes() else { panic!("expected one node") };
    assert!(matches!(&only.op, Op::Scan(scan) if scan.direction == Direction::Reverse));
    assert_eq!(&*only.name, "total");
}

#[test]
fn inputs_may_differ_in_axis_and_direction() {
    let body = graph("a b -> product", [node("product = Mul a b")]);
    let scan = node("y = Scan columns rows")
        .graph("body", body)
        .int("num_scan_inputs", 2)
        .ints("scan_input_axes", &[-1, 0])
        .ints("scan_input_directions", &[0, 1])
        .ints("scan_output_axes", &[1]);
    let outputs = apply(scan, &[&counting(&[2, 3]), &floats(&[3], &[100, 10, 1])]);
    assert_eq!(outputs, [floats(&[2, 3], &[1, 20, 300, 4, 50, 600])]);
}

#[test]
fn a_scan_of_no_steps_keeps_its_carries() {
    let outputs =
        apply(running_sum("total sums = Scan s x"), &[&counting(&[2]), &counting(&[0, 2])]);
    assert_eq!(outputs, [counting(&[2]), counting(&[0, 2])]);
}

#[test]
fn the_batched_form_stops_each_sequence_at_its_length() {
    let inputs = [&ints(&[3, 2]), &floats(&[2], &[0, 10]), &counting(&[2, 3])];
    for (direction, expected) in [(0, [1, 3, 6, 14, 19, 0]), (1, [3, 5, 6, 15, 19, 0])] {
        let scan = running_sum("total sums = Scan lengths s x").ints("directions", &[direction]);
        let outputs = try_node(8, scan, &inputs).unwrap().outputs;
        assert_eq!(outputs, [floats(&[2], &[6, 19]), floats(&[2, 3], &expected)]);
    }
}

#[test]
fn bodies_capture_from_two_levels_up_and_may_shadow_names() {
    let inner = graph("x -> scaled", [node("scaled = Mul x factor")]);
    let outer =
        graph("x -> row", [node("row = Scan x").graph("body", inner).int("num_scan_inputs", 1)]);
    let nodes =
        [node("s = Scan x").graph("body", outer).int("num_scan_inputs", 1), node("y = Add s x")];
    let run = run(
        graph("x factor -> y", nodes),
        &[("x", &counting(&[2, 2])), ("factor", &floats(&[], &[10]))],
    );
    assert_eq!(run.outputs, [floats(&[2, 2], &[11, 22, 33, 44])]);
}

#[test]
fn a_carry_that_is_only_handed_on_may_decide_a_shape() {
    let body = graph(
        "shape row -> same matrix",
        [node("same = Identity shape"), node("matrix = Reshape row shape")],
    );
    let scan = node("last y = Scan s x").graph("body", body).int("num_scan_inputs", 1);
    let run = try_node(21, scan, &[&ints(&[2, 1]), &counting(&[3, 2])]).unwrap();
    assert_eq!(run.outputs, [ints(&[2, 1]), counting(&[3, 2, 1])]);
    assert_eq!(run.pinned(), ["s"]);
}

#[test]
fn slices_may_start_where_a_per_step_input_says() {
    let step =
        [constant("two", &int(2)), node("end = Add start two"), node("part = Slice x start end")];
    let scan = node("y = Scan starts")
        .graph("body", graph("start -> part", step))
        .int("num_scan_inputs", 1);
    let from = |starts: &[i64]| {
        let starts = ints(starts).reshaped([2, 1]).unwrap();
        try_run(
            21,
            graph("x starts -> y", [scan.clone()]),
            &[("x", &counting(&[5])), ("starts", &starts)],
        )
    };
    assert_eq!(from(&[3, 0]).unwrap().outputs, [floats(&[2, 2], &[4, 5, 1, 2])]);
    assert_refused(from(&[4, 0]), &["Slice node \"part\"", "from 0 to 4"]);
}

#[test]
fn malformed_scans_are_refused() {
    let (x, scan) = (counting(&[3]), running_sum("total sums = Scan s x"));
    let attempt = |scan: NodeProto| try_node(21, scan, &[&floats(&[], &[0]), &x]);
    assert_refused(
        attempt(scan.clone().ints("scan_input_axes", &[1])),
        &["axis of f32[3], found 1"],
    );
    assert_refused(attempt(scan.clone().ints("scan_input_directions", &[2])), &["0 or 1, found 2"]);
    assert_refused(
        attempt(scan.clone().ints("scan_output_axes", &[0, 0])),
        &["expected 1 number,"],
    );
    assert_refused(
        try_node(21, scan, &[&counting(&[1]), &counting(&[3, 2])]),
        &[
            "Scan node \"total\"",
            "carry \"sum\"",
            "f32[1] and comes out as f32[2], from node \"next\"",
        ],
    );
}
