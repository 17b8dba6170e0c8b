//! A model's local functions.

use prost::Message;
use rlx_ir::{DType, Tensor};

use super::models::*;
use crate::file::proto::*;
use crate::{Model, Result};

fn opset(version: i64) -> Vec<OperatorSetId> {
    vec![OperatorSetId { domain: String::new(), version }]
}

/// A function of domain `local`, from a signature such as `x y -> z`.
fn function(name: &str, signature: &str, nodes: impl Into<Vec<NodeProto>>) -> FunctionProto {
    let GraphProto { input, output, node, .. } = graph(signature, nodes);
    let [input, output] = [input, output].map(|ports| ports.into_iter().map(|p| p.name).collect());
    let (name, domain) = (name.into(), "local".into());
    FunctionProto {
        name,
        domain,
        input,
        output,
        node,
        opset_import: opset(21),
        ..Default::default()
    }
}

fn call(line: &str) -> NodeProto {
    NodeProto { domain: "local".into(), ..node(line) }
}

/// The node, with an attribute that takes the value of its function's `source`.
fn referring(mut node: NodeProto, name: &str, source: &str) -> NodeProto {
    let (name, reference) = (name.into(), source.into());
    node.attribute.push(AttributeProto { name, reference, ..Default::default() });
    node
}

/// The output `y` of `nodes` for the input `x`.
fn output(functions: &[FunctionProto], nodes: &[NodeProto], x: &Tensor) -> Result<Tensor> {
    let mut graph = graph("x -> y", nodes);
    graph.input[0].ty = declared(DType::F32, None);
    let proto =
        ModelProto { graph: Some(graph), opset_import: opset(21), functions: functions.into() };
    Ok(Run::of(&Model::from_bytes(&proto.encode_to_vec())?, &[("x", x)])?.outputs.remove(0))
}

#[test]
fn each_call_has_its_own_names() {
    let square = function("Square", "a -> y", [node("x = Mul a a"), node("y = Identity x")]);
    let twice = function("Twice", "x -> y x", [call("t = Square x"), call("y = Square t")]);
    let nodes = [call("t same = Twice x"), call("a = Square same"), node("y = Add t a")];
    assert_eq!(output(&[square, twice], &nodes, &counting(&[2])).unwrap(), floats(&[2], &[2, 20]));
}

#[test]
fn an_attribute_comes_from_the_call_or_the_default_or_is_left_out() {
    let plain = function("Leak", "x -> y", [referring(node("y = LeakyRelu x"), "alpha", "slope")]);
    let attribute_proto = node("_ = _").float("slope", 3.0).attribute;
    let defaulted = FunctionProto { overload: "three".into(), attribute_proto, ..plain.clone() };
    let overloaded = NodeProto { overload: "three".into(), ..call("y = Leak x") };
    let outer = function("Outer", "x -> y", [referring(overloaded, "slope", "factor")]);
    let (functions, x) = ([plain, defaulted, outer], floats(&[], &[-100]));
    let cases = [
        (call("y = Leak x").float("slope", 2.0), -200.0),
        (call("y = Leak x"), -1.0),
        (call("y = Outer x").float("factor", 5.0), -500.0),
        (call("y = Outer x"), -300.0),
    ];
    for (node, expected) in cases {
        assert_close(&output(&functions, &[node], &x).unwrap(), &[], &[expected]);
    }
}

#[test]
fn an_input_that_the_call_leaves_out_is_left_out_inside() {
    let clip = function("Bound", "x low high -> y", [node("y = Clip x low high")]);
    let nodes = [constant("low", &floats(&[], &[2])), call("y = Bound x low")];
    assert_eq!(output(&[clip], &nodes, &counting(&[3])).unwrap(), floats(&[3], &[2, 2, 3]));
}

#[test]
fn a_graph_that_is_passed_in_keeps_its_callers_names() {
    let choose = referring(node("y = If c"), "then_branch", "body");
    let nodes = [constant("x", &floats(&[1], &[7])), constant("c", &Tensor::scalar(true))];
    let choose = choose.graph("else_branch", graph("-> x", []));
    let runs = function("Run", "-> y", [&nodes[..], &[choose]].concat());
    let passing = call("y = Run").graph("body", graph("-> r", [node("r = Neg x")]));
    assert_eq!(output(&[runs], &[passing], &counting(&[1])).unwrap(), floats(&[1], &[-1]));
}

#[test]
fn a_function_has_its_own_opset() {
    // Before opset 13, Softmax flattens the axes from 1 on.
    let softmax = function("Old", "x -> y", [node("y = Softmax x")]);
    let with = |version| {
        let functions = [FunctionProto { opset_import: opset(version), ..softmax.clone() }];
        output(&functions, &[call("y = Old x")], &floats(&[1, 2, 2], &[0; 4]))
    };
    assert_close(&with(11).unwrap(), &[1, 2, 2], &[0.25; 4]);
    assert_close(&with(13).unwrap(), &[1, 2, 2], &[0.5; 4]);
    assert_refused(with(6), &["Softmax node \"y/y\"", "found 6"]);
}

#[test]
fn recursion_and_blow_up_are_refused() {
    let calling = |name: &str, next: &str| {
        function(name, "x -> y", [call(&format!("t = {next} x")), call(&format!("y = {next} t"))])
    };
    let start = |functions: &[_]| output(functions, &[call("y = F0 x")], &counting(&[]));
    assert_refused(start(&[calling("F0", "F1"), calling("F1", "F0")]), &["\"F0\" calls itself"]);
    let doubling = |levels: usize| {
        let callers = (0..levels).map(|n| calling(&format!("F{n}"), &format!("F{}", n + 1)));
        let leaf = [constant("y", &floats(&[1 << 18], &vec![0; 1 << 18]))];
        callers.chain([function(&format!("F{levels}"), "x -> y", leaf)]).collect::<Vec<_>>()
    };
    assert_refused(start(&doubling(60)), &["too large with its functions inlined"]);
    assert_refused(start(&doubling(100)), &["nest more than 64 deep"]);
}

#[test]
fn unknown_ops_are_counted_in_functions_and_despite_other_faults() {
    let branch = graph("-> r", [node("r = Mystery x")]);
    let inner = node("y = If x").graph("then_branch", branch.clone()).graph("else_branch", branch);
    let mut text = constant("text", &counting(&[1]));
    text.attribute[0].tensor.as_mut().unwrap().data_type = 8;
    let nodes = [text, call("t = F x"), call("u = F t"), call("y = Missing u")];
    let result = output(&[function("F", "x -> y", [inner])], &nodes, &counting(&[]));
    assert_refused(result, &["Mystery (4 nodes, such as \"t/r\")", "local.Missing (1 node"]);
}
