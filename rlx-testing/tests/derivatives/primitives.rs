//! The rule of each primitive.

use rlx_ir::{DType, ReduceOp, Tensor, UnaryOp};

use crate::differences::{check_text, check_twice, completed};

const REDUCTIONS: [&str; 4] = ["sum", "product", "max", "min"];

/// Checks each of `ops`, which defines `y`, after these statements.
fn check_ops(before: &str, ops: &[&str]) {
    ops.iter().for_each(|op| check_text(&format!("{before};; {op};; output y")));
}

#[test]
fn functions_of_one_element() {
    for op in UnaryOp::ALL.into_iter().filter(|op| op.accepts(DType::F64)) {
        let operand =
            if matches!(op, UnaryOp::Sqrt | UnaryOp::Log | UnaryOp::Log1p) { "p" } else { "x" };
        check_ops("input x: f64[7];; p = exp(x)", &[&format!("y = {}({operand})", op.name())]);
    }
}

#[test]
fn functions_of_two_elements() {
    let before = "input a: f64[2,3];; input b: f64[3];; input c: bool[2,3];; p = exp(b)";
    for op in ["add", "sub", "mul", "div", "rem", "max", "min"] {
        check_ops(before, &[&format!("y = {op}(a, p)"), &format!("y = {op}(p, a)")]);
    }
    let cube = "three: f64[] = constant(3);; y = pow(a, three)";
    let others = ["y = pow(p, a)", "y = pow(p, p)", cube, "y = mul(a, a)", "y = sub(a, a)"];
    check_ops(before, &others);
    check_ops(before, &["y = select(c, a, b)", "y = select(c, a, a)", "y = max(a, a)"]);
}

#[test]
fn a_round_trip_through_integers_passes_nothing() {
    let ops = ["i: i32[3] = convert(x);; f: f64[3] = convert(i);; y = mul(f, x)"];
    check_ops("input x: f64[3]", &ops);
}

#[test]
fn views_pads_and_joins() {
    let ops = [
        "y: f64[2,5,3,4,2] = broadcast(x) axes=[0,2,3]",
        "y: f64[4,6] = reshape(x)",
        "y = transpose(x) permutation=[1,2,0]",
        "y = slice(x) ranges=[1:2,0:3:2,1:4:2]",
        "y = reverse(x) axes=[0,2]",
        "y = pad(x, fill) padding=[1:0,0:2:1,1:1:2]",
        "e = slice(x) ranges=[0:2,0:0,0:4];; y = pad(e, fill) padding=[0:0,1:1,0:0]",
        "e = slice(x) ranges=[0:2,0:0,0:4];; s = sin(x);; y = concat(x, e, s, x) axis=1",
    ];
    check_ops("input x: f64[2,3,4];; input fill: f64[]", &ops);
}

#[test]
fn slices_that_tile_overlap_and_leave_gaps() {
    let layouts: [&[&str]; 5] = [
        &["0:4,0:2", "0:4,2:4", "0:4,4:6"],
        &["0:4,0:4", "0:4,1:5", "0:4,2:6"],
        &["0:2,0:1", "0:2,2:3", "0:2,4:5", "2:4,2:3"],
        &["0:2,0:3", "0:2,3:6", "2:4,0:3", "2:4,3:6", "1:3,2:5"],
        &["0:4:2,0:6:2", "1:4:2,0:6:2", "0:2,1:6:2"],
    ];
    for layout in layouts {
        let slice = |(n, ranges)| {
            format!("s{n} = slice(x) ranges=[{ranges}];; y{n} = sin(s{n});; output y{n};;")
        };
        let slices: String = layout.iter().enumerate().map(slice).collect();
        check_text(&format!("input x: f64[4,6];; {slices}"));
        check_text(&format!("input x: f64[4,6];; {slices} output x"));
    }
}

#[test]
fn blocks_at_starts_that_may_be_clamped() {
    let before = "input x: f64[5,4];; input u: f64[2,3];; input i: i32[];; input j: u8[]";
    check_ops(before, &["y: f64[2,3] = dynamic_slice(x, i, j)", "y = dynamic_update(x, u, i, j)"]);
}

#[test]
fn gathers_and_scatters_with_indices_repeated_and_out_of_range() {
    let layouts = [
        ("input x: f64[4,2];; input u: f64[9,2];; input i: i32[9]", "i)"),
        (
            "input x: f64[2,3,4];; input u: f64[2,20];; input i: i8[2,20];; input j: u64[2,20]",
            "i, j) batch=1",
        ),
        ("input x: f64[6,2];; input u: f64[2];; input i: i64[]", "i)"),
    ];
    for (before, indices) in layouts {
        let scatter = format!("y = scatter(x, u, {indices}");
        check_ops(before, &[&format!("y = gather(x, {indices}"), &scatter]);
        REDUCTIONS.iter().for_each(|op| check_ops(before, &[&format!("{scatter} op={op}")]));
    }
}

#[test]
fn reductions_over_axes_windows_and_prefixes() {
    assert_eq!(ReduceOp::ALL.map(ReduceOp::name), REDUCTIONS);
    for op in REDUCTIONS {
        let ops = [
            format!("y = reduce(x) op={op} axes=[0,2]"),
            format!("y = reduce(x) op={op} axes=[1]"),
            format!("y = reduce(x) op={op} axes=[]"),
            format!("y = cumulative(x) op={op} axis=2"),
            format!("y = cumulative(x) op={op} axis=1 direction=reverse"),
            format!("y = window_reduce(x) op={op} window=[1,2,2] steps=[1,1,2:3]"),
            format!("y = window_reduce(x) op={op} window=[2,1,3] steps=[5,2:7,3]"),
        ];
        check_ops("input x: f64[2,3,7]", &ops.each_ref().map(String::as_str));
    }
}

#[test]
fn products_with_no_zero_one_zero_and_two() {
    let text = "input x: f64[3,3];; input u: f64[3,3]
        i: i32[3] = constant(0, 0, 7)
        y = reduce(x) op=product axes=[1];; output y
        c = cumulative(x) op=product axis=1;; output c
        w = window_reduce(x) op=product window=[1,2] steps=[1,1];; output w
        t = transpose(x) permutation=[1,0]
        s = scatter(u, t, i) op=product;; output s";
    let x = Tensor::new([3, 3], &[0.5, 2.0, 0.0, 0.0, 1.5, 3.0, 0.0, 0.0, 2.0]).unwrap();
    check_twice(&completed(text, crate::parse(text), &[x], 0));
}

#[test]
fn sorts_with_payloads() {
    let before = "input k: f64[5,3];; input p: f64[5,3];; input i: i32[5,3]";
    let ops = [
        "y = sort(k) axis=0",
        "s, y = sort(k, p) axis=1 descending=true;; output s",
        "s, y = sort(i, p) axis=0",
        "y, s = sort(k, i) axis=0;; output s",
    ];
    check_ops(before, &ops);
}

#[test]
fn products_with_axes_in_any_order() {
    let ops = [
        "y = dot(a, b) contract=[2:0]",
        "y = dot(a, b) contract=[2:0,0:2]",
        "y = dot(a, b) batch=[0:2] contract=[2:0]",
        "y = dot(a, b) batch=[2:0,0:2] contract=[]",
        "y = dot(a, a) batch=[1:1] contract=[0:0]",
        "y = dot(v, a) contract=[0:1]",
        "y = dot(v, v) contract=[]",
        "m = dot(v, v) contract=[];; t = transpose(m) permutation=[1,0];; y = dot(a, t) contract=[1:0]",
    ];
    check_ops("input a: f64[2,3,4];; input b: f64[4,5,2];; input v: f64[3]", &ops);
}

#[test]
fn convolutions_with_strides_dilation_and_groups() {
    for (x, weights, attributes) in [
        ("2,3,7", "4,3,3", "steps=[1]"),
        ("2,4,11", "6,2,2", "groups=2 steps=[3:2]"),
        ("1,3,6,8", "3,1,2,3", "groups=3 steps=[2,2:3]"),
        ("3,2,5", "2,2,1", "steps=[9:4]"),
        ("2,4", "6,2", "groups=2 steps=[]"),
    ] {
        let before = format!("input x: f64[{x}];; input w: f64[{weights}]");
        check_ops(&before, &[&format!("y = convolution(x, w) {attributes}")]);
    }
}
