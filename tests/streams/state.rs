//! Reading, saving, restoring and resetting the state.

use std::fs;
use std::path::Path;

use rlx::{Compiler, State, StreamOptions, Tensor};

use crate::{Test, assert_refused, carrying, graph, h, mixer, tests, x, y};

pub const TESTS: &[Test] = tests![
    the_state_is_that_after_every_submitted_step,
    state_that_is_only_handed_on_is_not_overwritten,
    a_state_of_other_names_or_types_is_refused,
    the_first_version_of_the_file_is_read,
];

pub const FILES: &[Test] = tests![a_file_is_replaced_whole, other_files_are_refused];

fn the_state_is_that_after_every_submitted_step(compiler: &Compiler) {
    let initial = vec![("h".into(), h(2))];
    let mut stream = mixer(compiler, StreamOptions { initial, ..Default::default() });
    let tickets = [2, 3].map(|step| stream.submit(&[("x", &x(step))]).unwrap());
    let saved = stream.state().unwrap();
    assert_eq!(saved.tensors, [("h".into(), h(4))]);

    let open = stream.submit(&[("x", &x(4))]).unwrap();
    stream.reset().unwrap();
    assert_eq!(stream.step(&[("x", &x(2))]).unwrap(), y(2));
    stream.restore(&saved).unwrap();
    assert_eq!(stream.step(&[("x", &x(4))]).unwrap(), y(4));
    // Neither has touched the tickets, or what was read.
    assert_eq!(stream.wait(open).unwrap(), y(4));
    assert_eq!(stream.wait(tickets[0]).unwrap(), y(2));
    assert_eq!(saved.get("h"), Some(&h(4)));
    stream.close().unwrap();
}

/// A line of delays, a swap, a constant and an empty tensor: no kernel computes any of them.
fn state_that_is_only_handed_on_is_not_overwritten(compiler: &Compiler) {
    let text = "rlx 1
        input x: u32[2]
        input old: u32[2]
        input older: u32[2]
        input left: u8[3]
        input right: u8[3]
        input seen: bool[]
        input none: f32[0]
        yes: bool[] = constant(true)
        output x, old, older, left, right, seen, yes, none";
    let pairs = [("older", "old"), ("old", "x"), ("left", "right"), ("right", "left")];
    let bytes = |first: u8| Tensor::new([3], &[first, 0, 9]).unwrap();
    let options = StreamOptions {
        initial: vec![("left".into(), bytes(1)), ("right".into(), bytes(2))],
        outputs: Some(["older", "left", "seen", "none"].map(Into::into).into()),
        ..carrying(&[&pairs[..], &[("seen", "yes"), ("none", "none")]].concat())
    };
    let mut stream = compiler.stream(&graph(text), &options).unwrap();
    let inputs: Vec<_> = (0..5).map(x).collect();
    let tickets = stream.submit_batch(&Vec::from_iter(inputs.iter().map(|x| [("x", x)]))).unwrap();
    for (step, ticket) in (0u32..).zip(tickets) {
        let older = step.checked_sub(2).map_or(h(0), x);
        let none = Tensor::new::<f32>([0], &[]).unwrap();
        let expected = [older, bytes(1 + step as u8 % 2), Tensor::scalar(step > 0), none];
        assert_eq!(stream.wait(ticket).unwrap(), expected);
    }
    let state = stream.state().unwrap();
    stream.restore(&State::from_bytes(&state.to_bytes().unwrap()).unwrap()).unwrap();
    assert_eq!(stream.state().unwrap(), state);
}

fn a_state_of_other_names_or_types_is_refused(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    let signed = Tensor::new([2], &[1i32, 2]).unwrap();
    for (tensors, reason) in [
        (vec![], "state \"h\": expected u32[2], found nothing"),
        (vec![("h", signed)], "state \"h\": expected u32[2], found i32[2]"),
        (vec![("h", h(3)), ("g", h(3))], "state \"g\": the stream has no such state"),
        (vec![("h", h(3)), ("h", h(3))], "given twice"),
    ] {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        assert_refused(stream.restore(&State { tensors }), reason);
    }
    assert_eq!(stream.step(&[("x", &x(0))]).unwrap(), y(0));
}

/// Users keep such files for ever, so this one never changes.
fn version_1() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/streams/version_1.safetensors"))
}

fn the_first_version_of_the_file_is_read(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    stream.restore(&State::load(version_1()).unwrap()).unwrap();
    assert_eq!(stream.step(&[("x", &x(3))]).unwrap(), y(3));
}

fn a_file_is_replaced_whole(_: &Compiler) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    let state = |steps| State { tensors: vec![("h".into(), h(steps))] };
    state(9).save(&path).unwrap();
    // Whoever has the old file open goes on reading all of that.
    let old = fs::File::open(&path).unwrap();
    state(3).save(&path).unwrap();
    let old: Vec<u8> = std::io::Read::bytes(std::io::BufReader::new(old)).flatten().collect();
    assert_eq!(State::from_bytes(&old).unwrap(), state(9));
    assert_eq!(fs::read(&path).unwrap(), fs::read(version_1()).unwrap());

    let twice = State { tensors: [state(1).tensors, state(2).tensors].concat() };
    assert_refused(twice.save(&path), "two tensors are named \"h\"");
    assert_refused(state(1).save(folder.path()), "not a regular file");
    assert_refused(state(1).save(folder.path().join("absent/state")), "cannot write it");
    assert_eq!(State::load(&path).unwrap(), state(3));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

fn other_files_are_refused(_: &Compiler) {
    let bytes = fs::read(version_1()).unwrap();
    for length in 0..bytes.len() {
        assert_refused(State::from_bytes(&bytes[..length]), "truncated, damaged");
    }
    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(State::from_bytes(&damaged).is_err(), "bit {bit} went unnoticed");
    }
    let encode = |note| rlx::tensor_file::encode(&[("h", &h(1))], note).unwrap();
    assert_refused(State::from_bytes(&encode(None)), "not a stream's state");
    let later = encode(Some(("rlx_stream_state", "2")));
    assert_refused(State::from_bytes(&later), "of version 1, found version \"2\"");
    assert_refused(State::load("absent.safetensors"), "absent.safetensors: cannot read it");
}
