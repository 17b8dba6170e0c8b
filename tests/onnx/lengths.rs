//! Recurrent models at many sequence lengths.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::Once;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::{DType, Model, Options, Tensor, interpret};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::files::{initializer, input, model, node};

const BATCH: usize = 2;
const WIDTH: usize = 4;

/// The extents of the other axes are among them.
const LENGTHS: [usize; 10] = [37, 2, 3, 4, 8, 255, 256, 257, 300, 37];

thread_local! {
    /// The programs that this thread has loaded.
    static LOADED: Cell<usize> = const { Cell::new(0) };
}

struct LoadCounter;

impl Subscriber for LoadCounter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_span() && metadata.name() == "load"
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        LOADED.set(LOADED.get() + 1);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn floats(shape: &[usize]) -> Tensor {
    let mut rng = SmallRng::seed_from_u64(shape.iter().sum::<usize>() as u64);
    let count = shape.iter().product();
    let elements: Vec<f32> = (0..count).map(|_| rng.random_range(-0.7..0.7)).collect();
    Tensor::new(shape, &elements).unwrap()
}

fn integers(name: &str, elements: &[i64]) -> Vec<u8> {
    initializer(name, &Tensor::new([elements.len()], elements).unwrap(), None)
}

/// Weights for a cell whose input and state have `WIDTH` elements.
fn weights(directions: usize, gates: usize) -> Vec<u8> {
    initializer("w", &floats(&[directions, gates * WIDTH, WIDTH]), None)
}

/// It has one thread, so that the caller loads every program.
fn load(lines: &[&str], others: &[Vec<u8>]) -> Model {
    static COUNTER: Once = Once::new();
    COUNTER.call_once(|| tracing::subscriber::set_global_default(LoadCounter).unwrap());
    let parts: Vec<Vec<u8>> = lines.iter().map(|line| node(line)).chain(others.to_vec()).collect();
    let file = tempfile::NamedTempFile::with_suffix(".onnx").unwrap();
    std::fs::write(&file, model(&parts)).unwrap();
    let options = Options { threads: Some(NonZeroUsize::MIN), ..Options::default() };
    Model::load_with(&file, &options).unwrap()
}

/// Checks a run against the interpreter, and gives the number of programs that it loaded.
#[track_caller]
fn check(model: &Model, inputs: &[(&str, &Tensor)]) -> usize {
    let before = LOADED.get();
    let outputs: Vec<Tensor> = model.run(inputs).unwrap().into_iter().map(|(_, y)| y).collect();
    let tensors: Vec<Tensor> = inputs.iter().map(|&(_, tensor)| tensor.clone()).collect();
    let expected = interpret(&model.file().graph(inputs).unwrap(), &tensors).unwrap();
    assert_eq!(rlx_testing::compare(&outputs, &expected), Ok(()), "for {}", tensors[0].ty());
    LOADED.get() - before
}

#[track_caller]
fn assert_only_the_first_length_compiles(programs: usize, run: impl Fn(usize) -> usize) {
    let mut expected = LENGTHS.map(|_| 0);
    expected[0] = programs;
    assert_eq!(LENGTHS.map(run), expected);
}

fn lstm() -> Model {
    load(&["y = LSTM x w w"], &[weights(1, 4), input("x", DType::F32)])
}

fn run_at(model: &Model, length: usize) -> usize {
    check(model, &[("x", &floats(&[length, BATCH, WIDTH]))])
}

#[test]
fn an_lstm_compiles_once_for_all_lengths_above_one() {
    let model = lstm();
    assert_eq!([0, 1].map(|length| run_at(&model, length)), [1, 1]);
    assert_only_the_first_length_compiles(1, |length| run_at(&model, length));
    assert_eq!((2..40).chain([0, 1]).map(|length| run_at(&model, length)).sum::<usize>(), 0);
}

#[test]
fn a_batch_first_gru_with_a_mean_and_a_last_step_compiles_once() {
    let lines = [
        "all = GRU x w w layout=1",
        "size = Shape all",
        "steps = Gather size one",
        "end = Sub steps one",
        "last = Gather all end axis=1",
        "sum = ReduceSum all one",
        "count = Cast steps to=1",
        "mean = Div sum count",
        "y = Add last mean",
    ];
    let model = load(&lines, &[weights(1, 3), integers("one", &[1]), input("x", DType::F32)]);
    let run = |length| check(&model, &[("x", &floats(&[BATCH, length, WIDTH]))]);
    assert_only_the_first_length_compiles(1, run);
}

#[test]
fn stacked_bidirectional_layers_follow_each_sequences_own_length() {
    let lines = [
        "lens = Cast ends to=6",
        "first = RNN x w w _ lens direction=bidirectional",
        "merged = ReduceSum first one keepdims=0",
        "second last = RNN merged w w _ lens direction=bidirectional",
        "y = Add second last",
    ];
    let ports = [input("x", DType::F32), input("ends", DType::I64)];
    let model = load(&lines, &[&ports[..], &[weights(2, 1), integers("one", &[1])]].concat());
    assert_only_the_first_length_compiles(4, |length| {
        let ends = Tensor::new([BATCH], &[length as i64, length as i64 / 3]).unwrap();
        check(&model, &[("x", &floats(&[length, BATCH, WIDTH])), ("ends", &ends)])
    });
}

#[test]
fn a_model_that_mixes_its_steps_compiles_for_each_length() {
    let lines = ["all = RNN x w w", "y = Concat all all axis=0"];
    let model = load(&lines, &[weights(1, 1), input("x", DType::F32)]);
    assert_eq!([5, 6, 5].map(|length| run_at(&model, length)), [1, 1, 0]);
}

#[test]
fn preparing_gives_one_program_for_the_length_and_changes_no_later_run() {
    let (model, x) = (lstm(), floats(&[20, BATCH, WIDTH]));
    let before = model.run(&[("x", &x)]).unwrap();
    let [prepared] = &model.prepare(&[("x", &x)]).unwrap()[..] else { panic!("one stage") };
    let exact = prepared.program.run(&prepared.inputs).unwrap();
    assert_eq!(rlx_testing::compare(&exact, &[before[0].1.clone()]), Ok(()));
    assert!(model.run(&[("x", &x)]).unwrap() == before);
}
