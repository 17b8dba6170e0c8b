//! What a step takes: bytes of any length, another stream's state, and nothing that is wrong.

use std::time::Duration;

use rlx::{
    Builder, ByteInput, Compiler, DType, Deadlines, Stream, StreamOptions, Tensor, TensorType, View,
};
use rlx_hash::{Algorithm, Function};

use crate::{MIXER, Test, assert_refused, carrying, graph, h, mixer, tests, x, y};

pub const TESTS: &[Test] = tests![
    a_hasher_takes_any_length_up_to_its_bound,
    no_byte_of_an_earlier_step_stays,
    a_reader_sees_the_steps_that_were_submitted_before_its_own,
    a_reader_on_another_thread_never_sees_half_a_step,
    wrong_inputs_leave_the_state_as_it_was,
    wrong_options_are_refused,
];

fn taking_bytes(most: Option<usize>) -> StreamOptions {
    let bytes = vec![ByteInput { input: "data".into(), length: "length".into(), most }];
    StreamOptions { bytes, ..StreamOptions::default() }
}

fn a_hasher_takes_any_length_up_to_its_bound(compiler: &Compiler) {
    let (function, mut b) = (Function::new(Algorithm::Sha3_256, 32).unwrap(), Builder::new());
    let data = b.input("data", TensorType::new(DType::U8, [300])).unwrap();
    let offsets = b.input("length", TensorType::new(DType::I32, [2])).unwrap();
    let digest = function.hash_ragged(&mut b, data, offsets).unwrap();
    let graph = b.finish([("digest", digest)]).unwrap();
    let mut stream = compiler.stream(&graph, &taking_bytes(None)).unwrap();

    let text: Vec<u8> = (0..=300).map(|i| (i * 7) as u8).collect();
    let steps = [300, 0, 1, 135, 136, 137, 3].map(|n| [("data", View::from(&text[..n]))]);
    let tickets = stream.submit_views(&steps).unwrap();
    for (ticket, n) in tickets.into_iter().zip([300, 0, 1, 135, 136, 137, 3]) {
        assert_eq!(stream.wait(ticket).unwrap()[0].bytes(), function.digest(&text[..n]));
    }
    let too_long = stream.step_views(&[("data", text[..].into())]);
    assert_refused(too_long, "input \"data\": expected at most 300 bytes, found 301");
}

fn no_byte_of_an_earlier_step_stays(compiler: &Compiler) {
    let echo = graph("rlx 1\ninput data: u8[150]\ninput length: u32[]\noutput data, length");
    let mut stream = compiler.stream(&echo, &taking_bytes(Some(149))).unwrap();
    for length in [149, 70, 0, 5, 130, 1] {
        let results = stream.step_views(&[("data", [9; 150][..length].into())]).unwrap();
        assert_eq!(results[0].bytes(), [vec![9; length], vec![0; 150 - length]].concat());
        assert_eq!(results[1], Tensor::scalar(length as u32));
    }
    assert_refused(stream.step_views(&[("data", [9; 150][..].into())]), "at most 149 bytes");
    let twice = [1, 200].map(|length| ("data", View::from(&[9; 200][..length])));
    assert_refused(stream.step_views(&twice), "it is supplied twice");
    assert_refused(compiler.stream(&echo, &taking_bytes(Some(151))), "room for 151");
    let narrow = graph("rlx 1\ninput data: u8[150]\ninput length: i8[]\noutput data, length");
    assert_refused(compiler.stream(&narrow, &taking_bytes(None)), "that can hold 150");
}

/// Gives the sum of two tensors of another stream's state.
fn reader(compiler: &Compiler, source: &Stream, names: [&str; 2]) -> Stream {
    let sum = graph("rlx 1\ninput a: u32[2]\ninput b: u32[2]\ny = add(a, b)\noutput y");
    let shared = ["a", "b"].into_iter().zip(names);
    let shared = shared.map(|(input, name)| (input.into(), source.share(name).unwrap())).collect();
    compiler.stream(&sum, &StreamOptions { shared, ..Default::default() }).unwrap()
}

fn a_reader_sees_the_steps_that_were_submitted_before_its_own(compiler: &Compiler) {
    let mut source = mixer(compiler, StreamOptions::default());
    assert_refused(source.share("g"), "no such state; it has [\"h\"]");
    let mut reader = reader(compiler, &source, ["h", "h"]);
    assert_eq!(reader.step(&[]).unwrap(), [h(0)]);

    let before = compiler.statistics();
    let first = source.submit(&[("x", &x(0))]).unwrap();
    let seen = reader.submit(&[]).unwrap();
    let second = source.submit(&[("x", &x(1))]).unwrap();
    assert_eq!(reader.wait(seen).unwrap(), y(0));
    assert_eq!(source.wait(second).unwrap(), y(1));
    assert_eq!(source.wait(first).unwrap(), y(0));
    if let Some((before, after)) = before.zip(compiler.statistics()) {
        assert_eq!(after.bytes_to_device - before.bytes_to_device, 2 * 8);
        assert_eq!(after.bytes_to_host - before.bytes_to_host, 3 * 8);
    }
    source.reset().unwrap();
    assert_eq!(reader.step(&[]).unwrap(), [h(0)]);
    _ = source.submit(&[("x", &x(0))]).unwrap();
    drop(source);
    assert_eq!(reader.step(&[]).unwrap(), y(0));
}

fn a_reader_on_another_thread_never_sees_half_a_step(compiler: &Compiler) {
    let seesaw = graph(
        "rlx 1
        input up: u32[2]
        input down: u32[2]
        input x: u32[2]
        higher = add(up, x)
        lower = sub(down, x)
        output higher, lower",
    );
    let options = carrying(&[("up", "higher"), ("down", "lower")]);
    let mut source = compiler.stream(&seesaw, &options).unwrap();
    let mut reader = reader(compiler, &source, ["up", "down"]);
    let writer = std::thread::spawn(move || {
        (0..200).for_each(|step| assert_eq!(source.step(&[("x", &x(step))]).unwrap(), []));
    });
    while !writer.is_finished() {
        assert_eq!(reader.step(&[]).unwrap(), [h(0)]);
    }
    writer.join().unwrap();
}

fn wrong_inputs_leave_the_state_as_it_was(compiler: &Compiler) {
    let (mut stream, x0) = (mixer(compiler, StreamOptions::default()), x(0));
    let floats = Tensor::new([2], &[1f32, 2.]).unwrap();
    assert_refused(stream.step(&[]), "input \"x\": it is missing");
    assert_refused(stream.step(&[("x", &floats)]), "expected u32[2], found f32[2]");
    assert_refused(stream.step(&[("z", &x0)]), "no such input");
    assert_refused(stream.step(&[("x", &x0), ("x", &x0)]), "supplied twice");
    assert_refused(stream.step(&[("x", &x0), ("h", &x0)]), "it is state, so a step does not take");
    assert_refused(View::new(DType::U32, &[2], &[0; 7]), "does not have 7 bytes");
    assert_refused(View::new(DType::Bool, &[1], &[2]), "not 0 or 1");
    assert_eq!(stream.step(&[("x", &x0)]).unwrap(), y(0));
}

fn wrong_options_are_refused(compiler: &Compiler) {
    let usual = || carrying(&[("h", "next")]);
    let named = |name: &str, tensor| vec![(name.into(), tensor)];
    let deadlines = Deadlines { stop: Duration::ZERO, ..Deadlines::default() };
    for (options, reason) in [
        (carrying(&[("g", "next")]), "input \"g\": the model has no such input"),
        (carrying(&[("h", "z")]), "no output \"z\""),
        (carrying(&[("h", "next"), ("h", "y")]), "named twice"),
        (StreamOptions { initial: named("x", x(0)), ..usual() }, "is not state"),
        (StreamOptions { initial: named("h", Tensor::scalar(0u32)), ..usual() }, "expected u32[2]"),
        (StreamOptions { initial: named("h", x(0)), ..Default::default() }, "is not state"),
        (StreamOptions { constants: named("h", x(0)), ..usual() }, "named twice"),
        (StreamOptions { depth: 0, ..usual() }, "a depth of 1 to 65536"),
        (StreamOptions { depth: usize::MAX, ..usual() }, "a depth of 1 to 65536"),
        (StreamOptions { deadlines, ..usual() }, "deadlines above 0"),
    ] {
        assert_refused(compiler.stream(&graph(MIXER), &options), reason);
    }
    let growing = graph("rlx 1\ninput h: u32[2]\nnext = concat(h, h) axis=0\noutput next");
    assert_refused(compiler.stream(&growing, &usual()), "output \"next\", is u32[4]");
}
