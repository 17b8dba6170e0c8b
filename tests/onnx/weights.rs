//! Weights that are mapped from their files, and what happens when those change.

use std::fs;
use std::path::PathBuf;

use rlx::{DType, Model, ModelFile, Op, Tensor, TensorType};
use tempfile::TempDir;

use crate::files::{initializer, input, model, node};

const WIDTH: usize = 1024;

/// A model that gathers from a table of this many rows, of which row 1 starts with 7.
struct Lookup {
    _folder: TempDir,
    model: PathBuf,
    /// The file that holds the table.
    weights: PathBuf,
}

impl Lookup {
    fn new(name: &str, rows: usize, location: Option<&str>) -> Lookup {
        let mut table = Tensor::zeros(TensorType::new(DType::F32, [rows, WIDTH])).unwrap();
        table.bytes_mut()[4 * WIDTH..][..4].copy_from_slice(&7_f32.to_le_bytes());
        let gather = node(&format!("y = Gather {name} ids"));
        let parts = [initializer(name, &table, location), gather, input("ids", DType::I64)];
        let folder = TempDir::new().unwrap();
        let [path, weights] = [None, location].map(|at| folder.path().join(at.unwrap_or("m.onnx")));
        fs::write(&weights, table.bytes()).unwrap();
        fs::write(&path, model(&parts)).unwrap();
        Lookup { _folder: folder, model: path, weights }
    }

    fn table(&self) -> Tensor {
        let graph = ModelFile::read(&self.model).unwrap().graph(&[("ids", &ones(1))]).unwrap();
        let mut constants = graph.nodes().iter().filter_map(|node| match &node.op {
            Op::Constant(tensor) if tensor.shape().len() == 2 => Some(tensor.clone()),
            _ => None,
        });
        constants.next().unwrap()
    }
}

fn ones(count: usize) -> Tensor {
    Tensor::new([count], &vec![1_i64; count]).unwrap()
}

fn first_of_row_one(model: &Model, ids: usize) -> rlx::Result<f32> {
    Ok(model.run(&[("ids", &ones(ids))])?[0].1.as_slice::<f32>()?[0])
}

#[track_caller]
fn assert_changed(outcome: rlx::Result<f32>) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("has changed since the model was loaded"), "{message}");
}

#[test]
fn a_weight_is_mapped_at_any_alignment_and_copied_on_a_write() {
    let mut alignments = Vec::new();
    for name in ["a", "ab", "abc", "abcd"] {
        let lookup = Lookup::new(name, 1024, None);
        let table = lookup.table();
        assert!(table.file().is_some());
        alignments.push(table.is_aligned());
        let mut written = table.clone();
        written.bytes_mut().fill(0);
        table.release_pages();
        assert!(written.file().is_none() && written != table);
        assert_eq!(table.as_slice::<f32>().unwrap()[WIDTH], 7.0);
        assert_eq!(first_of_row_one(&Model::load(&lookup.model).unwrap(), 1).unwrap(), 7.0);
    }
    assert!(alignments.contains(&true) && alignments.contains(&false));
}

#[test]
fn a_compiled_program_outlives_its_file_and_a_new_one_is_refused() {
    for location in [None, Some("data")] {
        let lookup = Lookup::new("table", 1024, location);
        let model = Model::load(&lookup.model).unwrap();
        model.prepare(&[("ids", &ones(1))]).unwrap();
        fs::write(&lookup.weights, b"").unwrap();
        assert_eq!(first_of_row_one(&model, 1).unwrap(), 7.0);
        assert_changed(first_of_row_one(&model, 2));
    }
}

#[test]
fn a_large_table_stays_in_its_file_and_is_not_read_once_that_is_rewritten() {
    let lookup = Lookup::new("table", 8192, Some("data"));
    let model = Model::load(&lookup.model).unwrap();
    assert_eq!(first_of_row_one(&model, 1).unwrap(), 7.0);
    fs::write(&lookup.weights, b"").unwrap();
    assert_changed(first_of_row_one(&model, 1));
}

#[test]
fn a_file_that_is_replaced_by_renaming_changes_nothing() {
    let lookup = Lookup::new("table", 8192, Some("data"));
    let model = Model::load(&lookup.model).unwrap();
    fs::rename(&lookup.model, &lookup.weights).unwrap();
    assert_eq!(first_of_row_one(&model, 1).unwrap(), 7.0);
}
