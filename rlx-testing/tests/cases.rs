//! The cases are well formed, cover what they claim to, and can tell right from wrong.

use std::collections::BTreeSet;

use rlx_ir::{BinaryOp, CompareOp, DType, Graph, Tensor, UnaryOp};
use rlx_testing::{compare, random_case, table};

const OTHER_OPS: &str = "constant iota select convert bitcast broadcast reshape transpose slice \
    reverse pad concat dynamic_slice dynamic_update gather scatter reduce cumulative sort dot \
    convolution window_reduce scan while if";

fn collect_ops(graph: &Graph, names: &mut BTreeSet<&'static str>) {
    for node in graph.nodes() {
        names.insert(node.op.name());
        node.op.graphs().into_iter().for_each(|nested| collect_ops(nested, names));
    }
}

fn assert_use_every_op(graphs: impl Iterator<Item = Graph>, also: Option<&str>) {
    let mut expected: BTreeSet<&str> = OTHER_OPS.split_whitespace().chain(also).collect();
    expected.extend(UnaryOp::ALL.map(UnaryOp::name));
    expected.extend(BinaryOp::ALL.map(BinaryOp::name));
    expected.extend(CompareOp::ALL.map(CompareOp::name));
    let mut found = BTreeSet::new();
    graphs.for_each(|graph| collect_ops(&graph, &mut found));
    assert_eq!(found, expected);
}

#[test]
fn the_table_uses_every_op() {
    assert_use_every_op(table().into_iter().map(|case| case.graph), Some("scan_backward"));
}

#[test]
fn random_cases_use_every_op() {
    assert_use_every_op((0..400).map(|seed| random_case(seed).graph), None);
}

#[test]
fn table_cases_have_distinct_names_and_run() {
    let mut names = BTreeSet::new();
    for case in table() {
        assert!(!case.expected().is_empty(), "{} has no outputs", case.name);
        assert!(names.insert(case.name.clone()), "{} appears twice", case.name);
    }
}

#[test]
fn a_seed_always_gives_the_same_case() {
    let (first, second) = (random_case(7), random_case(7));
    assert_eq!((&first.graph, &first.inputs), (&second.graph, &second.inputs));
    assert_ne!(first.graph, random_case(8).graph);
}

#[test]
fn random_floats_stay_bounded() {
    for case in (0..100).map(random_case) {
        let outputs = case.expected();
        assert!(!outputs.is_empty(), "{} has no outputs", case.name);
        for output in outputs.iter().filter(|output| output.dtype().is_float()) {
            assert!(output.to_f64().iter().all(|x| x.abs() <= 8.0), "{}: {output}", case.name);
        }
    }
}

fn floats(elements: &[f64]) -> [Tensor; 1] {
    [Tensor::from_f64(DType::F32, [1, elements.len()], elements).unwrap()]
}

#[test]
fn compare_allows_rounding_and_no_more() {
    let want = floats(&[0.0, 1000.0, f64::NAN, f64::INFINITY]);
    assert_eq!(compare(&floats(&[1e-6, 1000.001, f64::NAN, f64::INFINITY]), &want), Ok(()));
    assert_eq!(
        compare(&floats(&[0.0, 1000.125, 0.0, f64::NEG_INFINITY]), &want).unwrap_err(),
        "output 0: at [0, 1] of f32[1,4], expected 1000.0, found 1000.125 (3 of 4 elements differ)"
    );
    assert!(compare(&floats(&[f64::NAN]), &floats(&[1.0])).is_err());
}

#[test]
fn compare_wants_the_same_count_types_and_integers() {
    let large = [Tensor::scalar(u64::MAX)];
    assert_eq!(compare(&large, &large), Ok(()));
    assert!(compare(&[Tensor::scalar(u64::MAX - 1)], &large).is_err());
    assert_eq!(compare(&[], &large).unwrap_err(), "expected 1 outputs, found 0");
    let mismatch = compare(&[Tensor::scalar(-1_i64)], &large).unwrap_err();
    assert_eq!(mismatch, "output 0: expected u64[], found i64[]");
}
