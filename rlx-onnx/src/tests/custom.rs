//! Nodes whose ops the user has registered.

use rlx_ir::custom::{AttributeKind, Catalog, CustomOp};

use super::models::*;
use crate::file::proto::NodeProto;
use crate::{Model, Result};

/// Runs a node on `x = [0, 1, 2]`, where the op `com.example.Affine` is registered.
fn run_registered(node: NodeProto) -> Result<Run> {
    let affine = CustomOp::new("com.example.Affine", |operands, _| Ok(operands.to_vec()))
        .attribute("scale", AttributeKind::Float)
        .attribute_or("offsets", vec![0; 3])
        .function(|call| {
            let attributes = &call.signature().attributes;
            let (scale, offsets) = (attributes.float("scale")? as f32, attributes.ints("offsets")?);
            let terms = call.operand::<f32>(0)?.iter().zip(offsets);
            for (y, (x, &offset)) in call.result::<f32>(0)?.iter_mut().zip(terms) {
                *y = x * scale + offset as f32;
            }
            Ok(())
        });
    let mut catalog = Catalog::default();
    catalog.add(affine)?;

    let x = floats(&[3], &[0, 1, 2]);
    let mut graph = graph("x -> y", [NodeProto { domain: "com.example".into(), ..node }]);
    graph.input[0].ty = declared(x.dtype(), None);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, file(21, graph)).unwrap();
    Run::of(&Model::load_with(&path, &catalog)?, &[("x", &x)])
}

#[test]
fn an_op_is_found_by_domain_and_type_and_given_its_attributes() {
    let affine = node("y = Affine x").float("scale", 2.0).ints("offsets", &[10, 20, 30]);
    assert_eq!(run_registered(affine).unwrap().outputs, [floats(&[3], &[10, 22, 34])]);
}

#[test]
fn unknown_ops_and_wrong_attributes_are_refused() {
    assert_refused(run_registered(node("y = Other x")), &["com.example.Other"]);
    let affine = || node("y = Affine x");
    assert_refused(run_registered(affine()), &["node \"y\"", "expected a float, found nothing"]);
    assert_refused(run_registered(affine().int("scale", 2)), &["found an integer"]);
    assert_refused(run_registered(affine().int("size", 2)), &["no attribute \"size\""]);
    assert_refused(run_registered(affine().strings("scale", &[])), &["a list of strings"]);
}
