//! Reading files: encodings, external data, and files that are cut short or use unknown ops.

use std::fs;
use std::path::Path;

use rlx_ir::{DType, MAX_NESTING, Tensor, f16};

use super::models::*;
use crate::file::proto::{GraphProto, NodeProto, StringEntry, TensorProto};
use crate::{Model, Result};

fn initializer_model(tensor: TensorProto) -> Vec<u8> {
    let initializer = vec![TensorProto { name: "w".into(), ..tensor }];
    file(21, GraphProto { initializer, ..graph("-> w", []) })
}

fn only_output(model: Result<Model>) -> Result<Tensor> {
    Ok(Run::of(&model?, &[])?.outputs.remove(0))
}

/// Loads a model in `folder` whose output is two floats of external data.
fn load_external(folder: &Path, entries: &[(&str, &str)]) -> Result<Tensor> {
    let entry = |&(key, value): &(&str, &str)| StringEntry { key: key.into(), value: value.into() };
    let external_data = entries.iter().map(entry).collect();
    let tensor = TensorProto {
        dims: vec![2],
        data_type: 1,
        external_data,
        is_external: true,
        ..Default::default()
    };
    let path = folder.join("model.onnx");
    fs::write(&path, initializer_model(tensor)).unwrap();
    only_output(Model::load(path))
}

#[test]
fn typed_fields_decode_like_raw_data() {
    let of = |data_type| TensorProto { dims: vec![2], data_type, ..Default::default() };
    let cases = [
        (TensorProto { float_data: vec![1.0, 2.0], ..of(1) }, counting(&[2])),
        (TensorProto { int64_data: vec![i64::MIN, 2], ..of(7) }, ints(&[i64::MIN, 2])),
        (TensorProto { int32_data: vec![-3, 4], ..of(3) }, Tensor::new([2], &[-3i8, 4]).unwrap()),
        (
            TensorProto { int32_data: vec![1, 0], ..of(9) },
            Tensor::new([2], &[true, false]).unwrap(),
        ),
        (
            TensorProto { int32_data: vec![0x3c00, 0xbc00], ..of(10) },
            Tensor::new([2], &[f16::ONE, f16::NEG_ONE]).unwrap(),
        ),
        (
            TensorProto { uint64_data: vec![u32::MAX.into(), 1], ..of(12) },
            Tensor::new([2], &[u32::MAX, 1]).unwrap(),
        ),
    ];
    for (proto, expected) in cases {
        assert_eq!(only_output(Model::from_bytes(&initializer_model(proto))).unwrap(), expected);
    }
}

#[test]
fn a_tensor_that_does_not_match_its_header_is_refused() {
    let load = |dims: &[i64], data_type| {
        let tensor = TensorProto { dims: dims.into(), data_type, ..encoded("", &counting(&[2])) };
        Model::from_bytes(&initializer_model(tensor))
    };
    assert_refused(load(&[3], 1), &["initializer \"w\"", "12 bytes, found 8"]);
    assert_refused(load(&[-2], 1), &["initializer \"w\"", "negative"]);
    assert_refused(load(&[i64::MAX, i64::MAX], 1), &["initializer \"w\"", "too large"]);
    assert_refused(load(&[2], 8), &["initializer \"w\"", "string"]);
}

#[test]
fn a_file_cut_at_any_byte_is_refused() {
    let branch = graph("-> k", [constant("k", &counting(&[2]))]);
    let mut whole = nested_branches(2, branch.clone(), &branch);
    whole.input[0].ty = declared(DType::Bool, Some(""));
    let bytes = file(21, whole);
    assert!(Model::from_bytes(&bytes).is_ok());
    for length in 0..bytes.len() {
        assert_refused(Model::from_bytes(&bytes[..length]), &["truncated"]);
    }
}

#[test]
fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(Model::load(folder.path().join("absent.onnx")), &["cannot read", "absent.onnx"]);
}

#[test]
fn a_damaged_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("empty.onnx");
    std::fs::write(&path, []).unwrap();
    assert_refused(Model::load(&path), &["empty.onnx: the file is truncated"]);
}

#[test]
fn opsets_outside_the_known_range_are_refused() {
    for opset in [6, 30] {
        let model = Model::from_bytes(&file(opset, graph("->", [])));
        assert_refused(model, &[&format!("from 7 to 29, found {opset}")]);
    }
}

#[test]
fn one_message_lists_every_unknown_op() {
    let custom = NodeProto { domain: "com.example".into(), name: "mine".into(), ..node("c = Add") };
    let body = graph("-> b", [node("b = Hunch")]);
    let nodes = [node("a = Hunch"), node("y = Loop").graph("body", body), custom];
    assert_refused(
        Model::from_bytes(&file(21, graph("-> y", nodes))),
        &["Hunch (2 nodes, such as \"a\")", "com.example.Add (1 node, \"mine\")"],
    );
}

#[test]
fn graphs_nest_up_to_the_limit_and_no_further() {
    let branch = graph("-> k", [constant("k", &counting(&[2]))]);
    let condition = Tensor::scalar(true);
    let nest =
        |depth| try_run(21, nested_branches(depth, branch.clone(), &branch), &[("c", &condition)]);
    assert_eq!(nest(MAX_NESTING).unwrap().outputs, [counting(&[2])]);
    assert_refused(nest(MAX_NESTING + 1), &["If node \"y\"", "nest more than 32 deep"]);
    assert_refused(nest(1000), &["nest more than 32 deep"]);
}

#[test]
fn external_data_is_read_within_its_bounds() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weights"), counting(&[3]).bytes()).unwrap();
    let load = |key, value| load_external(folder.path(), &[("location", "weights"), (key, value)]);
    assert_eq!(load("length", "8").unwrap(), floats(&[2], &[1, 2]));
    assert_eq!(load("offset", "4").unwrap(), floats(&[2], &[2, 3]));
    assert_refused(load("offset", "5"), &["initializer \"w\"", "8 bytes at offset 5", "found 12"]);
    assert_refused(load("offset", "18446744073709551615"), &["8 bytes at offset"]);
    assert_refused(load("offset", "-1"), &["expected a number"]);
    assert_refused(load("length", "12"), &["8 bytes, found an external length of 12"]);

    let bytes = fs::read(folder.path().join("model.onnx")).unwrap();
    assert_refused(Model::from_bytes(&bytes), &["load the model by its path"]);
}

#[test]
fn external_data_comes_only_from_the_models_folder() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, outside) = (outer.path().join("model"), outer.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, counting(&[2]).bytes()).unwrap();
    let load = |location| load_external(&folder, &[("location", location)]);
    assert_refused(load("../outside"), &["under the model's folder"]);
    assert_refused(load(outside.to_str().unwrap()), &["under the model's folder"]);
    assert_refused(load("."), &["regular file"]);
    assert_refused(load("absent"), &["cannot read", "absent"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert_refused(load("link"), &["under the model's folder"]);
    }
}
