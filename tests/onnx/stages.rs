//! Models whose sizes depend on data.

use std::sync::Arc;

use rlx::{DType, Model, ModelFile, Options, Tensor};

use crate::files::{input, model, node};

/// `y` is the sum of the squares of `x`'s elements that are not 0.
fn squares() -> ModelFile {
    let lines = ["at = NonZero x", "kept = Gather x at", "s = Mul kept kept", "t = ReduceSum s"];
    let parts = [&lines.map(node)[..], &[node("y = Squeeze t"), input("x", DType::F32)]].concat();
    let file = tempfile::NamedTempFile::with_suffix(".onnx").unwrap();
    std::fs::write(&file, model(&parts)).unwrap();
    ModelFile::read(&file).unwrap()
}

fn list(elements: [f32; 3]) -> Tensor {
    Tensor::new([3], &elements).unwrap()
}

#[test]
fn each_run_follows_its_own_data_on_a_cpu_and_on_a_gpu() {
    for device in ["cpu", "sim"] {
        let options = Options { device: device.parse().unwrap(), ..Options::default() };
        let model = Model::new(squares(), &options).unwrap();
        let cases = [([1., 0., 2.], 5.), ([0., 3., 0.], 9.), ([0., 4., 1.], 17.), ([0.; 3], 0_f32)];
        for (x, expected) in cases {
            assert_eq!(model.run(&[("x", &list(x))]).unwrap()[0].1, Tensor::scalar(expected));
        }
    }
}

#[test]
fn a_stage_is_compiled_once_for_each_size_that_it_sees() {
    let model = Model::new(squares(), &Options::default()).unwrap();
    let [two, one, two_again] = [[1., 0., 2.], [0., 3., 0.], [0., 4., 1.]]
        .map(|x| model.prepare(&[("x", &list(x))]).unwrap());
    let shared = |other: &[rlx::Prepared]| -> Vec<bool> {
        two.iter().zip(other).map(|(a, b)| Arc::ptr_eq(&a.program, &b.program)).collect()
    };
    assert_eq!((shared(&one), shared(&two_again)), (vec![true, false], vec![true, true]));
}

#[test]
fn gradients_pass_through_a_selection() {
    let model = Model::new(squares().with_gradients(&["x"]).unwrap(), &Options::default()).unwrap();
    assert_eq!(model.run(&[("x", &list([1., 0., 2.]))]).unwrap()[1].1, list([2., 0., 4.]));
    assert_eq!(model.run(&[("x", &list([0., 3., 0.]))]).unwrap()[1].1, list([0., 6., 0.]));
}

#[test]
fn the_stages_of_an_absent_device_can_be_listed() {
    let options = Options { device: "cuda".parse().unwrap(), ..Options::default() };
    assert_eq!(squares().stages(&[("x", &list([1., 0., 2.]))], &options).unwrap().len(), 2);
}
