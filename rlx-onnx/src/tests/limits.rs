//! Small files cannot demand much memory, or reach files that are not theirs.

use std::fs;
use std::path::Path;

use prost::encoding::bytes::encode;
use rlx_ir::{MAX_FILE_BYTES, MAX_NODES};

use super::models::*;
use crate::Model;
use crate::file::proto::{GraphProto, StringEntry, TensorProto};

/// `contents` within fields of these numbers, innermost first.
fn within(numbers: &[u32], contents: Vec<u8>) -> Vec<u8> {
    numbers.iter().fold(contents, |contents, &number| {
        let mut field = Vec::new();
        encode(number, &contents, &mut field);
        field
    })
}

/// Writes a model with an initializer of 8 floats at each of these offsets in `weights`.
fn write_external(path: &Path, offsets: &[usize]) {
    let entry = |key: &str, value: String| StringEntry { key: key.into(), value };
    let tensor = |(position, offset): (usize, &usize)| TensorProto {
        name: format!("w{position}"),
        dims: vec![8],
        data_type: 1,
        external_data: vec![
            entry("location", "weights".into()),
            entry("offset", offset.to_string()),
        ],
        is_external: true,
        ..Default::default()
    };
    let initializer = offsets.iter().enumerate().map(tensor).collect();
    fs::write(path, file(21, GraphProto { initializer, ..graph("-> w0", []) })).unwrap();
}

#[test]
fn too_many_nodes_are_refused_even_in_a_nested_graph() {
    let nodes = within(&[1], Vec::new()).repeat(MAX_NODES);
    let model = Model::from_bytes(&within(&[6, 5, 1, 7], nodes));
    assert_refused(model, &["the limit is 2000000 nodes"]);
}

#[test]
fn too_large_a_file_is_refused_unread() {
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert_refused(Model::load(&sparse), &["the limit is 2147483648 bytes"]);
}

#[test]
fn tied_weights_share_memory_and_overlapping_ones_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(folder.path().join("weights"), counting(&[10]).bytes()).unwrap();
    write_external(&path, &[4; 10]);
    let model = Model::load(&path).unwrap();
    let address = |position: usize| model.initializers()[position].1.bytes().as_ptr();
    assert_eq!(address(0), address(9));

    write_external(&path, &[0, 4, 8]);
    assert_refused(Model::load(&path), &["initializer \"w2\"", "tensors overlap"]);
}

#[cfg(unix)]
#[test]
fn a_linked_model_reads_data_that_is_linked_to_beside_it() {
    use std::os::unix::fs::symlink;

    let cache = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (cache.path().join("blobs"), cache.path().join("snapshot"));
    fs::create_dir_all(blobs.join("below")).unwrap();
    fs::create_dir(&snapshot).unwrap();
    write_external(&blobs.join("model"), &[0]);
    symlink("../blobs/model", snapshot.join("model.onnx")).unwrap();
    let load_through = |target: &str| {
        fs::write(snapshot.join(target), counting(&[8]).bytes()).unwrap();
        symlink(target, snapshot.join("weights")).unwrap();
        let model = Model::load(snapshot.join("model.onnx"));
        fs::remove_file(snapshot.join("weights")).unwrap();
        model
    };
    assert_eq!(load_through("../blobs/data").unwrap().initializers()[0].1, counting(&[8]));
    assert_refused(load_through("../blobs/below/data"), &["under the model's folder"]);
    assert_refused(load_through("../data"), &["under the model's folder"]);
}
