//! Derivatives through loops and branches, and the form that they take.

use rlx_ir::{Graph, Op, ScanBackward, Tensor};
use rlx_opt::{grad, jvp, vjp};
use rlx_testing::{Case, random_case, table};

use crate::differences::{Tangents, check, check_forward, check_reverse, check_text, completed};
use crate::parse;

/// `h` and `k` swap, `n` counts, and nothing that `idle` does reaches `ys`.
fn mixed_scan(length: usize, direction: &str) -> String {
    format!(
        "input w: f64[2,2];; input h: f64[2];; input k: f64[2];; input idle: f64[];; input n: i32[]
         input xs: f64[{length},2]
         a, b, c, d, ys = scan(w; h, k, idle, n; xs) length={length} direction={direction} {{
           input w: f64[2,2];; input h: f64[2];; input k: f64[2];; input idle: f64[];; input n: i32[]
           input x: f64[2]
           product = dot(h, w) contract=[0:0];; sum = add(product, x);; next = tanh(sum)
           one: i32[] = constant(1);; later = add(n, one);; time: f64[] = convert(n)
           y = mul(k, time);; bent = sin(idle)
           yield k, next, bent, later, y
         }}"
    )
}

#[test]
fn scans_of_each_direction_and_of_few_steps() {
    for (length, direction) in [(0, "forward"), (1, "reverse"), (5, "forward"), (4, "reverse")] {
        for outputs in ["a, b, c, d, ys", "a", "ys"] {
            check_text(&format!("{};; output {outputs}", mixed_scan(length, direction)));
        }
    }
}

fn only_sweep(graph: &Graph) -> &ScanBackward {
    let mut sweeps = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::ScanBackward(sweep) => Some(sweep),
        _ => None,
    });
    let sweep = sweeps.next().unwrap();
    assert!(sweeps.next().is_none());
    sweep
}

#[test]
fn one_sweep_gives_only_what_was_asked_for() {
    let graph = parse(&format!("{};; output ys, a", mixed_scan(5, "forward")));
    let counts = |inputs: &[&str]| {
        let reversed = vjp(&graph, inputs).unwrap();
        assert_eq!(reversed.to_string().parse::<Graph>().unwrap(), reversed);
        let sweep = only_sweep(&reversed);
        let outputs = sweep.outputs(sweep.backward.outputs());
        [outputs.cotangents.len(), outputs.sums.len(), outputs.per_step.len()]
    };
    assert_eq!(counts(&["w", "xs", "idle"]), [2, 1, 1]);
    assert_eq!(counts(&["w"]), [2, 1, 0]);
    assert_eq!(counts(&["h"]), [2, 0, 0]);
}

#[test]
fn the_gates_of_a_cell_are_joined_and_no_product_is_transposed() {
    let case = table().into_iter().find(|case| case.name == "gradient_of_lstm_batch_5_with_inputs");
    let graph = case.unwrap().graph;
    let nodes = only_sweep(&graph).backward.nodes();
    let count = |name| nodes.iter().filter(|node| node.op.name() == name).count();
    assert_eq!(["concat", "pad", "transpose", "dot"].map(count), [1, 0, 0, 6]);
}

#[test]
fn the_gradient_of_a_mean_square_is_one_product() {
    let text = "input y: f32[4,2];; squares = mul(y, y);; sum = reduce(squares) op=sum axes=[0,1]
        count: f32[] = constant(8);; loss = div(sum, count);; output loss";
    let gradient = rlx_opt::optimize(&grad(&parse(text), &["y"]).unwrap()).unwrap();
    let ops: Vec<&str> = gradient.nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(ops, ["constant", "broadcast", "mul"]);
}

/// Multiplies `h` by `w` and adds `stride` to `i`, while `more`.
fn counted_loop(dtype: &str, [first, stride, limit]: [i64; 3], more: &str) -> String {
    let inputs =
        format!("input w: f64[];; input limit: {dtype}[];; input i: {dtype}[];; input h: f64[]");
    format!(
        "input w: f64[];; input h: f64[]
         first: {dtype}[] = constant({first});; limit: {dtype}[] = constant({limit})
         count, y = while(w, limit; first, h) {{
           {inputs};; {more};; yield more
         }} do {{
           {inputs};; stride: {dtype}[] = constant({stride});; next = add(stride, i)
           product = mul(h, w);; yield next, product
         }}
         output y, count"
    )
}

const IS_LARGE: &str = "size = abs(h);; small: f64[] = constant(0.01);; large = gt(size, small)";

#[test]
fn while_loops_with_a_counter() {
    for (numbers, more) in [
        ([0, 1, 4], "lt(i, limit)"),
        ([1, 2, 5], "le(i, limit)"),
        ([1, 2, 6], "gt(limit, i)"),
        ([7, -3, 1], "ge(i, limit)"),
        ([7, -3, 1], "lt(limit, i)"),
        ([6, -2, 0], "ne(i, limit)"),
        ([5, 1, 5], "lt(i, limit)"),
        ([9, 1, 5], "le(i, limit)"),
    ] {
        check_text(&counted_loop("i32", numbers, &format!("more = {more}")));
    }
    let early = format!("{IS_LARGE};; within = lt(i, limit);; more = and(large, within)");
    check_text(&counted_loop("i64", [0, 1, 6], &early));
}

#[test]
fn a_while_loop_without_a_bound_has_only_forward_mode() {
    let early = format!("{IS_LARGE};; within = lt(i, limit);; more = and(large, within)");
    for text in [
        counted_loop("i32", [0, 1, 0], &format!("{IS_LARGE};; more = and(large, large)")),
        counted_loop("i64", [0, 1, i64::MAX], &early),
        counted_loop("u8", [0, 100, 250], "more = lt(i, limit)"),
    ] {
        let case = completed(&text, parse(&text), &[Tensor::scalar(0.5), Tensor::scalar(0.9)], 0);
        check_forward(&case, &["w", "h"]);
        let error = grad(&case.graph, &["w"]).unwrap_err().to_string();
        assert!(error.starts_with("while \"count\": reverse mode needs a bound"), "{error}");
        assert!(error.contains("use Scan"), "{error}");
    }
}

#[test]
fn a_while_loop_that_needs_no_gradient_needs_no_bound() {
    let text = counted_loop("i32", [0, 1, 0], &format!("{IS_LARGE};; more = and(large, large)"));
    let text =
        text.replace("output y, count", "input gain: f64[];; loss = mul(y, gain);; output loss");
    let inputs = [0.5, 1.0, 3.0].map(Tensor::scalar);
    let gradient = rlx_ir::interpret(&grad(&parse(&text), &["gain"]).unwrap(), &inputs).unwrap();
    assert_eq!(gradient[0].to_f64(), [0.5f64.powi(7)]);
}

/// The same case with every float an f64.
fn widened(case: &Case) -> Option<Case> {
    let text = case.graph.to_string();
    let wide = text.replace("bf16[", "f64[").replace("f16[", "f64[").replace("f32[", "f64[");
    let widen = |x: &Tensor| match x.dtype().is_float() {
        true => Tensor::new(x.shape(), &x.to_f64()).unwrap(),
        false => x.clone(),
    };
    let inputs = case.inputs.iter().map(widen).collect();
    Some(Case { name: case.name.clone(), graph: wide.parse().ok()?, inputs })
}

#[test]
fn the_loops_whose_gradients_the_backends_run() {
    let table = table();
    for name in table.iter().filter_map(|case| case.name.strip_prefix("gradient_of_")) {
        check(&widened(table.iter().find(|case| case.name == name).unwrap()).unwrap());
    }
}

/// These graphs have kinks and steps, so differences say nothing about them.
#[test]
fn the_modes_agree_on_random_graphs_of_every_op() {
    let mut checked = 0;
    for case in (0..150).filter_map(|seed| widened(&random_case(seed))) {
        let inputs = case.float_inputs();
        let forward = completed("", jvp(&case.graph, &inputs).unwrap(), &case.inputs, 1).expected();
        let is_finite = forward.iter().flat_map(Tensor::to_f64).all(f64::is_finite);
        match vjp(&case.graph, &inputs) {
            Ok(_) if is_finite => check_reverse(&case, &inputs, &Tangents::new(&case, &inputs)),
            Ok(_) => continue,
            Err(error) => {
                assert!(error.to_string().contains("use Scan"), "{}: {error}", case.name);
                continue;
            }
        }
        checked += 1;
    }
    assert!(checked >= 100, "{checked}");
}
