//! Specialisation: the checks of inputs, and which of them get pinned.

use rlx_ir::{DType, Op, Tensor};

use super::models::*;
use crate::{Dim, Model};

/// `x[n,2] + y[n,?] + bias[2]`, where the bias has a default.
fn sum_model() -> Model {
    let mut sum = graph("x y bias -> z", [node("z = Sum x y bias")]);
    for (input, dims) in sum.input.iter_mut().zip(["n 2", "n ?", "2"]) {
        input.ty = declared(DType::F32, Some(dims));
    }
    sum.initializer.push(encoded("bias", &floats(&[2], &[10, 20])));
    Model::from_bytes(&file(21, sum)).unwrap()
}

#[test]
fn a_model_describes_its_inputs_and_outputs() {
    let model = sum_model();
    let described: Vec<_> = model.inputs().iter().map(|i| (i.to_string(), i.has_default)).collect();
    let expected = [("f32[n,2]", false), ("f32[n,?]", false), ("f32[2]", true)];
    assert_eq!(described, expected.map(|(ty, has_default)| (ty.to_string(), has_default)));
    assert_eq!(model.inputs()[1].dims, Some(vec![Dim::Symbolic("n".into()), Dim::Unknown]));
    assert_eq!(&*model.outputs()[0].name, "z");
}

#[test]
fn the_graph_takes_the_supplied_inputs_in_the_models_order() {
    let (model, x, y) = (sum_model(), counting(&[1, 2]), counting(&[1, 1]));
    let defaulted = Run::of(&model, &[("y", &y), ("x", &x)]).unwrap();
    let ports = defaulted.specialized.graph.inputs();
    assert_eq!(ports.iter().map(|port| &*port.name).collect::<Vec<_>>(), ["x", "y"]);
    assert_eq!(defaulted.outputs, [floats(&[1, 2], &[12, 23])]);
    let overridden = Run::of(&model, &[("bias", &counting(&[2])), ("y", &y), ("x", &x)]).unwrap();
    assert_eq!(overridden.outputs, [floats(&[1, 2], &[3, 5])]);
}

#[test]
fn wrong_inputs_are_named_with_what_was_expected_and_found() {
    let (model, x) = (sum_model(), counting(&[3, 2]));
    let with_x = |x: &Tensor| model.specialize(&[("x", x), ("y", &counting(&[3, 2]))]);
    assert_refused(model.specialize(&[("x", &x)]), &["input \"y\"", "missing", "f32[n,?]"]);
    assert_refused(model.specialize(&[("w", &x)]), &["input \"w\"", "needs [\"x\", \"y\"]"]);
    assert_refused(model.specialize(&[("x", &x), ("x", &x)]), &["input \"x\"", "twice"]);
    assert_refused(with_x(&counting(&[3, 3])), &["\"x\": expected f32[n,2], found f32[3,3]"]);
    assert_refused(with_x(&counting(&[6])), &["\"x\": expected f32[n,2], found f32[6]"]);
    assert_refused(with_x(&ints(&[1, 2]).reshaped([1, 2]).unwrap()), &["found i64[1,2]"]);
    assert_refused(
        with_x(&counting(&[4, 2])),
        &["input \"y\"", "n = 4 as in input \"x\"", "[3,2]"],
    );
}

#[test]
fn shape_arithmetic_is_folded_and_pins_nothing() {
    let nodes = [
        node("dims = Shape x"),
        constant("last", &ints(&[-1])),
        node("width = Gather dims last"),
        node("twice = Add width width"),
        node("shape = Concat last twice").int("axis", 0),
        node("y = Reshape x shape"),
    ];
    let run = run(graph("x -> y shape", nodes), &[("x", &counting(&[4, 3]))]);
    assert_eq!(run.outputs, [counting(&[2, 6]), ints(&[-1, 6])]);
    let names: Vec<&str> = run.specialized.graph.nodes().iter().map(|node| &*node.name).collect();
    assert_eq!(names, ["shape", "y"]);
    assert!(run.pinned().is_empty());
}

#[test]
fn only_the_inputs_that_decide_a_shape_are_pinned() {
    let nodes = [
        node("shape = Add rows extra"),
        node("matrix = Reshape x shape"),
        node("y = Gather matrix index"),
    ];
    let (x, index, rows, extra) = (counting(&[6]), int(-1), ints(&[2, 1]), int(1));
    let inputs = [("x", &x), ("extra", &extra), ("index", &index), ("rows", &rows)];
    let run = run(graph("x extra index rows -> y", nodes), &inputs);
    assert_eq!(run.outputs, [floats(&[2], &[5, 6])]);
    assert_eq!(run.pinned(), ["extra", "rows"]);
}

#[test]
fn large_constants_stay_views() {
    let nodes = [
        constant("shape", &ints(&[1 << 18, 1 << 18])),
        node("zeros = ConstantOfShape shape"),
        constant("weights", &counting(&[2, 3])),
        node("turned = Transpose weights"),
    ];
    let model = Model::from_bytes(&file(21, graph("-> zeros turned", nodes))).unwrap();
    let graph = model.specialize(&[]).unwrap().graph;
    let op = |output: usize| &graph.producer(graph.outputs()[output].value).unwrap().op;
    assert!(matches!((op(0), op(1)), (Op::Broadcast { .. }, Op::Transpose { .. })));
}

#[test]
fn a_shape_may_come_from_a_very_long_chain() {
    let links = (0..10_000).map(|link| node(&format!("s{} = Abs s{link}", link + 1)));
    let nodes: Vec<_> = links.chain([node("y = ConstantOfShape s10000")]).collect();
    assert_eq!(
        run(graph("s0 -> y", nodes), &[("s0", &ints(&[-2]))]).outputs,
        [floats(&[2], &[0, 0])]
    );
}

#[test]
fn names_must_be_defined_once_and_before_use() {
    let x = counting(&[1]);
    let attempt = |lines: &[&str]| {
        let nodes: Vec<_> = lines.iter().map(|line| node(line)).collect();
        try_run(21, graph("x -> y", nodes), &[("x", &x)])
    };
    assert_refused(attempt(&["y = Neg z", "z = Neg x"]), &["Neg node \"y\"", "input \"z\""]);
    assert_refused(attempt(&["y = Neg x", "y = Abs x"]), &["Abs node \"y\"", "defined twice"]);
    assert_refused(attempt(&["z = Neg x"]), &["output \"y\""]);
}

#[test]
fn all_missing_inputs_are_named_and_their_symbols_escaped() {
    let mut graph = graph("x y -> z", [node("z = Add x y")]);
    graph.input[0].ty = declared(DType::F32, Some("2"));
    graph.input[1].ty = declared(DType::F32, Some("\u{1b}n"));
    assert_refused(
        Model::from_bytes(&file(21, graph)).unwrap().specialize(&[]),
        &["input \"x\": it is missing", "input \"y\" is missing too: expected f32[\\u{1b}n]"],
    );
}
