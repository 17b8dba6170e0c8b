//! A graph with a scan becomes a stream, whose steps give the scan's results.

use rlx::{Compiler, Name, Op, StreamOptions, Tensor, TensorType};
use rlx_opt::Causal;
use rlx_testing::{Case, compare};

use crate::{Test, assert_refused, borrowed, graph, tests};

pub const TESTS: &[Test] = tests![
    the_tables_scans_give_their_results_step_by_step,
    work_before_and_after_a_scan_follows_each_step,
    a_scan_with_no_input_steps_by_itself,
];

pub const REFUSALS: &[Test] = tests![
    random_scans_give_their_results_step_by_step,
    a_step_that_needs_the_future_is_refused_with_the_reason,
    a_whole_run_as_a_step_has_to_be_asked_for,
];

/// Some steps along an axis. With no count, one step without that axis.
pub fn part(whole: &Tensor, axis: usize, first: usize, count: Option<usize>) -> Tensor {
    let mut shape = whole.shape().to_vec();
    let step = shape[axis + 1..].iter().product::<usize>() * whole.dtype().size();
    let rows = whole.bytes().chunks(step * shape[axis]);
    let bytes = rows.flat_map(|row| &row[first * step..][..count.unwrap_or(1) * step]);
    shape.splice(axis..=axis, count);
    let ty = TensorType::new(whole.dtype(), shape);
    Tensor::from_bytes(ty, &bytes.copied().collect::<Vec<_>>()).unwrap()
}

/// Streams a case, singly and in chunks. Gives `false` if it is no short, causal scan.
fn check(compiler: &Compiler, case: &Case) -> bool {
    let mut lengths = case.graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Scan(scan) => Some(scan.length),
        _ => None,
    });
    let length = lengths.next().filter(|&n| (2..=40).contains(&n) && lengths.all(|m| m == n));
    let Some((length, Ok(causal))) = length.map(|n| (n, Causal::of(&case.graph, n))) else {
        return false;
    };
    let ports = case.graph.inputs().iter().chain(case.graph.outputs());
    if ports
        .clone()
        .any(|p| causal.time_axis(p.value).is_some_and(|a| case.graph.shape(p.value)[a] != length))
    {
        return false;
    }
    let (mut options, mut sequences) = (StreamOptions::default(), Vec::new());
    for (port, tensor) in case.graph.inputs().iter().zip(&case.inputs) {
        match causal.time_axis(port.value) {
            Some(axis) => sequences.push((&port.name, axis, tensor)),
            None => options.constants.push((port.name.clone(), tensor.clone())),
        }
    }
    let mut stream = compiler.stream(&case.graph, &options).expect(&case.name);
    let (expected, mut done) = (case.expected(), 0);
    while done < length {
        let count = (done == 1 && length > 3 && !sequences.is_empty()).then_some(2);
        let cut =
            |&(name, axis, whole): &(&Name, _, _)| (name.clone(), part(whole, axis, done, count));
        let inputs: Vec<_> = sequences.iter().map(cut).collect();
        let results = stream.step(&borrowed(&inputs)).expect(&case.name);
        let is_last = done + count.unwrap_or(1) == length;
        for ((port, whole), result) in case.graph.outputs().iter().zip(&expected).zip(results) {
            let wanted = match causal.time_axis(port.value) {
                Some(axis) => part(whole, axis, done, count),
                None if is_last => whole.clone(),
                None => continue,
            };
            let outcome = compare(std::slice::from_ref(result), &[wanted]);
            outcome.unwrap_or_else(|problem| panic!("{}, step {done}: {problem}", case.name));
        }
        done += count.unwrap_or(1);
    }
    true
}

fn the_tables_scans_give_their_results_step_by_step(compiler: &Compiler) {
    let streamed = rlx_testing::table().iter().filter(|case| check(compiler, case)).count();
    assert!(streamed >= 20, "only {streamed} cases were streamed");
}

fn random_scans_give_their_results_step_by_step(compiler: &Compiler) {
    let streamed =
        (0..300).filter(|&seed| check(compiler, &rlx_testing::random_case(seed))).count();
    assert!(streamed >= 10, "only {streamed} cases were streamed");
}

/// `ys` are the running sums of `rows`, and `last` is their total.
fn around_a_scan(before: &str, direction: &str, after: &str) -> rlx::Graph {
    graph(&format!(
        "rlx 1
        input x: f32[6,2]
        {before}
        last, ys = scan(; start; rows) length=6 {direction} {{
          input sum: f32[2]
          input row: f32[2]
          next = add(sum, row)
          yield next, next
        }}
        {after}"
    ))
}

const PLAIN: &str = "rows = add(x, x)\nstart: f32[2] = constant(1, 2)";

fn work_before_and_after_a_scan_follows_each_step(compiler: &Compiler) {
    let before = "time: f32[6,2] = iota() axis=0
        rows = mul(x, time)
        head = slice(x) ranges=[0:1,0:2]
        start: f32[2] = reshape(head)";
    let after = "squares = mul(ys, ys)
        turned = transpose(squares) permutation=[1,0]
        total = reduce(squares) op=sum axes=[0]
        peak = reduce(ys) op=max axes=[0,1]
        latest = slice(squares) ranges=[5:6,0:2]
        both = add(total, last)
        output turned, peak, latest, both";
    let x = Tensor::new([6, 2], &[3f32, -1., 4., 1., -5., 9., 2., -6., 5., 3., -5., -8.]).unwrap();
    let case =
        Case { name: "around".into(), graph: around_a_scan(before, "", after), inputs: vec![x] };
    assert!(check(compiler, &case));
}

fn a_scan_with_no_input_steps_by_itself(compiler: &Compiler) {
    let fibonacci = graph(
        "rlx 1
        input a: u32[]
        input b: u32[]
        p, q, ys = scan(; a, b; ) length=3 {
          input older: u32[]
          input newer: u32[]
          sum = add(older, newer)
          yield newer, sum, sum
        }
        output ys",
    );
    let initial = vec![("b".into(), Tensor::scalar(1u32))];
    let mut stream =
        compiler.stream(&fibonacci, &StreamOptions { initial, ..Default::default() }).unwrap();
    // A stream goes on past the scan's length.
    for expected in [1u32, 2, 3, 5, 8, 13] {
        assert_eq!(stream.step(&[]).unwrap(), [Tensor::scalar(expected)]);
    }
    assert_eq!(stream.state().unwrap().get("a"), Some(&Tensor::scalar(8u32)));
}

fn a_step_that_needs_the_future_is_refused_with_the_reason(compiler: &Compiler) {
    let table = "w: f32[6,2] = constant(1,2,3,4,5,6,7,8,9,0,1,2)\ny = mul(ys, w)\noutput y";
    let centred = "ends: f32[6,2] = broadcast(last) axes=[1]\ny = sub(ys, ends)\noutput y";
    for (direction, after, reason) in [
        ("direction=reverse", "output ys", "it runs backwards"),
        ("", centred, "known only after the last"),
        ("", "y = reverse(ys) axes=[0]\noutput y", "it mixes the steps"),
        ("", "y = slice(ys) ranges=[2:3,0:2]\noutput y", "neither the first nor the last"),
        ("", table, "a value for each step"),
    ] {
        let graph = around_a_scan(PLAIN, direction, after);
        assert_refused(compiler.stream(&graph, &StreamOptions::default()), reason);
    }
    let graph = around_a_scan(PLAIN, "", &format!("{centred}, ys"));
    let options = StreamOptions { outputs: Some(vec!["ys".into()]), ..Default::default() };
    assert_eq!(compiler.stream(&graph, &options).unwrap().outputs(), ["ys".into()]);
}

fn a_whole_run_as_a_step_has_to_be_asked_for(compiler: &Compiler) {
    let graph = around_a_scan("input start: f32[2]\nrows = add(x, x)", "", "output last");
    let (x, start) =
        (Tensor::new([6, 2], &[1f32; 12]).unwrap(), Tensor::new([2], &[0f32, 1.]).unwrap());
    let inputs = [("x", &x), ("start", &start)];
    let mut stream = compiler.stream(&graph, &StreamOptions::default()).unwrap();
    assert_refused(stream.step(&inputs), "it starts a scan's carry, so it belongs in `initial`");
    assert_refused(stream.step(&[("x", &Tensor::scalar(1f32))]), "input \"x\": expected f32[");
    assert_refused(stream.step(&[]), "it is missing: expected f32[2]");

    let stateless = StreamOptions { stateless: true, ..Default::default() };
    let mut stream = compiler.stream(&graph, &stateless).unwrap();
    for _ in 0..2 {
        assert_eq!(stream.step(&inputs).unwrap(), [Tensor::new([2], &[12f32, 13.]).unwrap()]);
    }
}
