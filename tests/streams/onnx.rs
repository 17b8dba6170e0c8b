//! ONNX models, whose sizes are open and whose inputs may shape them.

use rlx::{Compiler, DType, Model, ModelFile, StreamOptions, Tensor};
use rlx_testing::compare;

use crate::files::{initializer, input, model, node};
use crate::scans::part;
use crate::{Test, assert_refused, carrying, tests};

pub const TESTS: &[Test] = tests![
    recurrent_layers_stream_along_whichever_axis_is_time,
    a_model_that_needs_its_length_or_its_future_is_refused,
    an_input_that_shapes_the_step_may_change,
    state_that_shapes_the_step_is_followed,
];

fn load(compiler: &Compiler, parts: &[Vec<u8>]) -> Model {
    let file = ModelFile::from_bytes(&model(parts), &Default::default()).unwrap();
    Model::on(file, compiler)
}

fn noise(shape: &[usize]) -> Tensor {
    let count = shape.iter().product::<usize>();
    let elements: Vec<f32> =
        (0..count).map(|i| ((i * i + count) % 17) as f32 / 17.0 - 0.5).collect();
    Tensor::new(shape, &elements).unwrap()
}

/// A layer of 3 inputs and 4 hidden units, and then some nodes.
fn layer(compiler: &Compiler, [gates, passes]: [usize; 2], nodes: &[&str]) -> Model {
    let mut parts = vec![
        input("x", DType::F32),
        initializer("w", &noise(&[passes, 4 * gates, 3]), None),
        initializer("r", &noise(&[passes, 4 * gates, 4]), None),
        initializer("minus_one", &Tensor::scalar(-1i64), None),
    ];
    let bounds = [("start", 0), ("early", 100), ("late", -50_000), ("end", i64::MAX)];
    parts.extend(
        bounds.map(|(name, at)| initializer(name, &Tensor::new([1], &[at]).unwrap(), None)),
    );
    parts.extend(nodes.iter().map(|line| node(line)));
    load(compiler, &parts)
}

fn recurrent_layers_stream_along_whichever_axis_is_time(compiler: &Compiler) {
    let lstm = layer(compiler, [4, 1], &["e = Tanh x", "z = LSTM e w r", "y = Relu z"]);
    let gru = layer(compiler, [3, 1], &["y = GRU x w r layout=1"]);
    for (model, axis, shape) in [(lstm, 0, [6, 2, 3]), (gru, 1, [2, 6, 3])] {
        let x = noise(&shape);
        let y = model.run(&[("x", &x)]).unwrap().remove(0).1;
        let mut stream = model.stream(&StreamOptions::default()).unwrap();
        for (first, count) in [(0, None), (1, Some(1)), (2, Some(3)), (5, None)] {
            let results = stream.step(&[("x", &part(&x, axis, first, count))]).unwrap();
            compare(results, &[part(&y, axis, first, count)]).unwrap();
        }
        assert_refused(stream.step(&[("x", &noise(&[5, 3]))]), "the stream's state is");

        // It is restored before its types are known.
        let mut resumed = model.stream(&StreamOptions::default()).unwrap();
        resumed.restore(&stream.state().unwrap()).unwrap();
        let next = [("x", &part(&x, axis, 0, None))];
        assert_eq!(resumed.step(&next).unwrap(), stream.step(&next).unwrap());
    }

    let classifier = layer(compiler, [4, 1], &["z = LSTM x w r", "y = Gather z minus_one"]);
    let (x, mut stream) = (noise(&[4, 2, 3]), classifier.stream(&Default::default()).unwrap());
    for step in 0..4 {
        let so_far = classifier.run(&[("x", &part(&x, 0, 0, Some(step + 1)))]).unwrap().remove(0).1;
        compare(stream.step(&[("x", &part(&x, 0, step, None))]).unwrap(), &[so_far]).unwrap();
    }
    // Saved files hold these names, in this order of the LSTM's hidden state and its cell.
    let state = stream.state().unwrap().tensors;
    assert_eq!(Vec::from_iter(state.iter().map(|(name, _)| &**name)), ["carry", "carry.1"]);
    let hidden = stream.step(&[("x", &part(&x, 0, 0, None))]).unwrap()[0].reshaped([2, 4]).unwrap();
    compare(&[hidden], &[stream.state().unwrap().tensors.remove(0).1]).unwrap();
}

fn a_model_that_needs_its_length_or_its_future_is_refused(compiler: &Compiler) {
    let both_ways = layer(compiler, [4, 2], &["y = LSTM x w r direction=bidirectional"]);
    let mean = layer(compiler, [4, 1], &["z = LSTM x w r", "y = ReduceMean z"]);
    let windows = [
        ["z = LSTM x w r", "v = Slice z start early", "y = ReduceSum v"],
        ["z = LSTM x w r", "v = Slice z late end", "y = ReduceMax v"],
        ["v = Slice x late end", "z = LSTM v w r", "y = Gather z minus_one"],
    ];
    let by_length = windows.map(|nodes| layer(compiler, [4, 1], &nodes)).into_iter().chain([mean]);
    let by_length = by_length.map(|model| (model, "length of its sequence"));
    for (model, reason) in by_length.chain([(both_ways, "it runs backwards")]) {
        let mut stream = model.stream(&StreamOptions::default()).unwrap();
        assert_refused(stream.step(&[("x", &noise(&[2, 3]))]), reason);
        assert_refused(stream.step(&[("x", &noise(&[1, 2, 3]))]), reason);
    }
}

fn an_input_that_shapes_the_step_may_change(compiler: &Compiler) {
    let inputs = [input("h", DType::F32), input("x", DType::F32), input("times", DType::I64)];
    let nodes = ["tiled = Tile x times", "sum = ReduceSum tiled", "y = Add h sum"].map(node);
    let model = load(compiler, &[&inputs[..], &nodes].concat());
    let options = StreamOptions { outputs: Some(vec!["y".into()]), ..carrying(&[("h", "y")]) };
    assert_refused(model.stream(&options), "has to be given in `initial`");
    let initial = vec![("h".into(), Tensor::new([1], &[0f32]).unwrap())];
    let mut stream = model.stream(&StreamOptions { initial, ..options }).unwrap();

    // More kinds of step than a stream keeps, and several in one batch.
    let counts: Vec<i64> = [1, 2, 2, 1].into_iter().chain(3..20).chain([1, 2]).collect();
    let (x, mut total) = (Tensor::new([2], &[1f32, 2.]).unwrap(), 0.0);
    for counts in counts.chunks(4) {
        let times: Vec<_> = counts.iter().map(|&n| Tensor::new([1], &[n]).unwrap()).collect();
        let batch: Vec<_> = times.iter().map(|times| [("times", times), ("x", &x)]).collect();
        for (ticket, &count) in stream.submit_batch(&batch).unwrap().into_iter().zip(counts) {
            total += 3.0 * count as f32;
            assert_eq!(stream.wait(ticket).unwrap(), [Tensor::new([1], &[total]).unwrap()]);
        }
    }
}

fn state_that_shapes_the_step_is_followed(compiler: &Compiler) {
    let one = Tensor::new([1], &[1i64]).unwrap();
    let ports = [input("n", DType::I64), initializer("one", &one, None)];
    let nodes = ["ones = Tile one n", "sum = ReduceSum ones", "y = Add n sum"].map(node);
    let model = load(compiler, &[&ports[..], &nodes].concat());
    let initial = vec![("n".into(), one)];
    let mut stream = model.stream(&StreamOptions { initial, ..carrying(&[("n", "y")]) }).unwrap();
    for expected in [2, 4, 8] {
        stream.step(&[]).unwrap();
        assert_eq!(stream.state().unwrap().tensors[0].1.to_i64(), [expected]);
    }
    assert_refused(stream.submit_batch(&[[], []]), "a batch has only one");
}
