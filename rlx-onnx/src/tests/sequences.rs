//! Sequences, alone and as the carries of loops.

use rlx_ir::Tensor;

use super::loops::slices_in_its_body;
use super::models::*;
use crate::Result;
use crate::file::proto::NodeProto;

/// The output `y` of nodes that may read `x`, `n`, and an empty sequence `none`.
fn with(x: Tensor, n: i64, nodes: &[NodeProto]) -> Result<Run> {
    let nodes = [&[node("none = SequenceEmpty")], nodes].concat();
    try_run(21, graph("x n -> y", nodes), &[("x", &x), ("n", &int(n))])
}

fn stack(line: &str, axis: i64) -> NodeProto {
    node(line).int("axis", axis).int("new_axis", 1)
}

/// A loop of `n` steps over the carries `list` and `h`, whose `step` defines `longer`.
fn growing(line: &str, step: &[NodeProto]) -> NodeProto {
    let step = [&[node("twice = Add h h")], step].concat();
    node(line).graph("body", graph("i held list h -> held longer twice", step))
}

#[test]
fn a_list_that_a_loop_appends_to_is_a_per_step_output() {
    let appending = growing("all _ = Loop n _ none x", &[node("longer = SequenceInsert list h")]);
    let joined = |steps, join| with(counting(&[2]), steps, &[appending.clone(), join]);
    for (join, expected) in [
        (stack("y = ConcatFromSequence all", 0), floats(&[3, 2], &[1, 2, 2, 4, 4, 8])),
        (stack("y = ConcatFromSequence all", -1), floats(&[2, 3], &[1, 2, 4, 2, 4, 8])),
        (node("y = ConcatFromSequence all").int("axis", 0), floats(&[6], &[1, 2, 2, 4, 4, 8])),
        (node("y = SequenceLength all"), int(3)),
    ] {
        assert_eq!(joined(3, join).unwrap().outputs, [expected]);
    }
    let stacked = |steps| joined(steps, stack("y = ConcatFromSequence all", 0));
    let size = |steps| stacked(steps).unwrap().specialized.graph.nodes().len();
    assert_eq!(size(100), size(2));
    assert_refused(stacked(0), &["ConcatFromSequence node \"y\"", "found an empty one"]);
}

#[test]
fn nested_loops_append_in_order_after_what_the_list_held() {
    let inner = graph("j goes more -> goes most", [node("most = SequenceInsert more twice")]);
    let step = [
        node("begun = SequenceInsert list h"),
        node("longer = Loop n _ begun").graph("body", inner),
    ];
    let nodes = [
        node("first = SequenceConstruct x"),
        growing("all last = Loop n _ first x", &step),
        node("ended = SequenceInsert all last"),
        stack("y = ConcatFromSequence ended", 0),
    ];
    let run = with(counting(&[]), 2, &nodes).unwrap();
    assert_eq!(run.outputs, [floats(&[8], &[1, 1, 2, 2, 2, 4, 4, 4])]);
}

#[test]
fn a_loop_over_an_unbound_tensor_takes_its_rows_as_a_per_step_input() {
    let step = [node("row = SequenceAt rows i"), node("next = Add h row")];
    let nodes = [
        constant("one", &int(1)),
        constant("zeros", &floats(&[2], &[0, 0])),
        node("rows = SplitToSequence x one").int("axis", 1).int("keepdims", 0),
        node("steps = SequenceLength rows"),
        node("y = Loop steps _ zeros").graph("body", graph("i held h -> held next", step)),
    ];
    let run = with(counting(&[2, 3]), 0, &nodes).unwrap();
    assert_eq!(run.outputs, [floats(&[2], &[6, 15])]);
    assert!(!run.has(slices_in_its_body) && run.pinned().is_empty());
}

#[test]
fn a_position_is_pinned_only_among_elements_of_several_shapes() {
    let part = |split: Tensor, position| {
        let nodes = [
            constant("split", &split),
            node("parts = SplitToSequence x split"),
            node("y = SequenceAt parts n"),
        ];
        with(counting(&[6]), position, &nodes)
    };
    let cases: [(Tensor, i64, &[i32], &[&str]); 4] = [
        (int(2), -2, &[3, 4], &[]),
        (int(4), 1, &[5, 6], &["n"]),
        (int(9), 0, &[1, 2, 3, 4, 5, 6], &[]),
        (ints(&[1, 3, 2]), 1, &[2, 3, 4], &["n"]),
    ];
    for (split, position, expected, pinned) in cases {
        let run = part(split, position).unwrap();
        assert_eq!(run.outputs, [floats(&[expected.len()], expected)]);
        assert_eq!(run.pinned(), pinned);
    }
    assert_refused(part(int(4), 2), &["a position in a sequence of 2, found 2"]);
    assert_refused(part(int(0), 0), &["a size of at least 1"]);
}

#[test]
fn inserting_leaves_the_sequence_and_its_other_extensions_as_they_were() {
    let nodes = [
        constant("seven", &floats(&[1], &[7])),
        constant("nines", &floats(&[2], &[9, 9])),
        node("parts = SplitToSequence x"),
        node("other = SequenceInsert parts nines"),
        node("ended = SequenceInsert parts seven"),
        node("all = SequenceInsert ended nines n"),
        node("joined = ConcatFromSequence all").int("axis", 0),
        node("also = ConcatFromSequence other").int("axis", 0),
        node("y = Concat joined also").int("axis", 0),
    ];
    for (position, joined) in [(1, [1, 9, 9, 2, 7]), (-3, [9, 9, 1, 2, 7]), (3, [1, 2, 7, 9, 9])] {
        let expected = floats(&[9], &[&joined[..], &[1, 2, 9, 9]].concat());
        assert_eq!(with(counting(&[2]), position, &nodes).unwrap().outputs, [expected]);
    }
}

#[test]
fn other_uses_of_a_sequence_are_refused() {
    let looping = |step: &[NodeProto]| growing("_ y = Loop n _ none x", step);
    let append = || node("longer = SequenceInsert list h");
    let side = graph("-> more", [node("more = SequenceInsert list h")]);
    let branch =
        node("longer = If late").graph("then_branch", side.clone()).graph("else_branch", side);
    let cases = [
        (node("y = SequenceConstruct x"), "output \"y\": expected a tensor, found a sequence"),
        (node("y = Neg none"), "input \"none\": expected a tensor, found a sequence"),
        (node("y = Clip x none"), "input \"none\": expected a tensor, found a sequence"),
        (node("y = SequenceLength x"), "expected a sequence, found a tensor"),
        (node("y = SequenceInsert none n"), "expected an element of type f32, found i64"),
        (looping(&[node("k = SequenceLength list"), append()]), "can only be appended to"),
        (looping(&[node("longer = SequenceInsert list h i")]), "can only be appended to"),
        (looping(&[node("longer = SequenceConstruct h")]), "found another sequence"),
        (looping(&[node("longer = Neg h")]), "changes between a tensor and a sequence"),
        (looping(&[node("late = Less n i"), branch]), "\"more\": expected a tensor"),
    ];
    for (node, message) in cases {
        assert_refused(with(counting(&[2]), 2, &[node]), &[message]);
    }
}

#[test]
fn a_map_takes_elements_of_one_shape_or_of_several() {
    for (second, expected) in [(counting(&[2]), &[2, 4, 2, 4][..]), (counting(&[1]), &[2, 4, 2])] {
        let nodes = [
            node("all = SequenceConstruct a b b"),
            node("list = SequenceErase all"),
            node("doubled = SequenceMap list")
                .graph("body", graph("v -> w", [node("w = Add v v")])),
            node("y = ConcatFromSequence doubled").int("axis", 0),
        ];
        let outputs =
            run(graph("a b -> y", nodes), &[("a", &counting(&[2])), ("b", &second)]).outputs;
        assert_eq!(outputs, [floats(&[expected.len()], expected)]);
    }
}

#[test]
fn an_optional_is_resolved_during_the_import() {
    let x = counting(&[2]);
    let query = |make, ask| try_run(18, graph("x -> y", [node(make), node(ask)]), &[("x", &x)]);
    for (make, is_there) in [("o = Optional x", true), ("o = Optional", false)] {
        assert_eq!(
            query(make, "y = OptionalHasElement o").unwrap().outputs,
            [Tensor::scalar(is_there)]
        );
    }
    assert_eq!(query("o = Optional x", "y = OptionalGetElement o").unwrap().outputs[0], x);
    assert_refused(query("o = Optional", "y = OptionalGetElement o"), &["found an empty one"]);
}
