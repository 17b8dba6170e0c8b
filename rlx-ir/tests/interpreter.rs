//! Each op against values that were worked out apart from the interpreter.

use rlx_ir::{
    Budget, DType, Error, Graph, Op, Tensor, TensorType, UnaryOp, evaluate, evaluate_within,
    interpret,
};

/// Turns `x: i32[2] = 1, 2` into a constant, and leaves any other statement as it is.
fn statement(line: &str) -> String {
    match line.split_once(" = ") {
        Some((left, elements)) if !line.contains('(') => format!("{left} = constant({elements})\n"),
        _ => format!("{line}\n"),
    }
}

fn value_of_y(statements: &[&str]) -> Tensor {
    let body: String = statements.iter().map(|line| statement(line)).collect();
    let graph: Graph =
        format!("rlx 1\n{body}output y").parse().unwrap_or_else(|error| panic!("{error}"));
    interpret(&graph, &[]).unwrap().remove(0)
}

/// Runs each check after `setup`. A check defines `y`, and gives its type and elements.
#[track_caller]
fn assert_values(setup: &[&str], checks: &[(&str, &str)]) {
    // `Debug` tells the zeros apart, and does not tell one NaN from another.
    let spelled = |y: Tensor| {
        let elements = if y.dtype().is_float() {
            format!("{:?}", y.to_f64())
        } else {
            format!("{:?}", y.to_i64())
        };
        format!("{} {elements}", y.ty())
    };
    for (node, expected) in checks {
        let got = value_of_y(&[setup, &[node]].concat());
        assert_eq!(spelled(got), spelled(value_of_y(&[&format!("y: {expected}")])), "{node}");
    }
}

const MATRIX: &str = "x: i32[2,3] = 1, 2, 3, 4, 5, 6";

#[test]
fn integers_wrap_and_never_trap() {
    assert_values(
        &["a: i8[6] = -128, -7, 7, 100, -1, 3", "b: i8[6] = -1, 2, 0, 100, -3, 5"],
        &[
            ("y = add(a, b)", "i8[6] = 127, -5, 7, -56, -4, 8"),
            ("y = sub(a, b)", "i8[6] = -127, -9, 7, 0, 2, -2"),
            ("y = mul(a, b)", "i8[6] = -128, -14, 0, 16, 3, 15"),
            ("y = div(a, b)", "i8[6] = -128, -3, 0, 1, 0, 0"),
            ("y = rem(a, b)", "i8[6] = 0, -1, 7, 0, -1, 3"),
            ("y = pow(a, b)", "i8[6] = 0, 49, 1, 0, -1, -13"),
            ("y = shift_left(a, b)", "i8[6] = 0, -28, 7, 0, 0, 96"),
            ("y = shift_right(a, b)", "i8[6] = -1, -2, 7, 0, -1, 0"),
            ("y = and(a, b)", "i8[6] = -128, 0, 0, 100, -3, 1"),
            ("y = abs(a)", "i8[6] = -128, 7, 7, 100, 1, 3"),
            ("y = sign(b)", "i8[6] = -1, 1, 0, 1, -1, 1"),
            ("y = not(b)", "i8[6] = 0, -3, -1, -101, 2, -6"),
        ],
    );
}

#[test]
fn unsigned_64_bit_integers_keep_every_bit() {
    assert_values(
        &["a: u64[2] = 0xffffffffffffffff, 3", "b: u64[2] = 63, 0xffffffffffffffff"],
        &[
            ("y = mul(a, a)", "u64[2] = 1, 9"),
            ("y = gt(a, b)", "bool[2] = true, false"),
            ("y = shift_right(a, b)", "u64[2] = 1, 0"),
            ("y = pow(a, b)", "u64[2] = 0xffffffffffffffff, 0xaaaaaaaaaaaaaaab"),
            ("y = neg(a)", "u64[2] = 1, 0xfffffffffffffffd"),
        ],
    );
}

#[test]
fn bools_have_logic() {
    assert_values(
        &["a: bool[3] = false, true, true", "b: bool[3] = false, false, true"],
        &[
            ("y = not(a)", "bool[3] = true, false, false"),
            ("y = xor(a, b)", "bool[3] = false, true, false"),
            ("y = or(a, b)", "bool[3] = false, true, true"),
            ("y = select(b, b, a)", "bool[3] = false, true, true"),
            ("y = reduce(a) op=min axes=[0]", "bool[] = false"),
            ("y = reduce(a) op=max axes=[0]", "bool[] = true"),
        ],
    );
}

#[test]
fn floats_follow_ieee_754() {
    assert_values(
        &["a: f32[5] = nan, -0.0, 2.5, -3.5, inf", "b: f32[5] = 1, -1, nan, 2, 0"],
        &[
            ("y = round(a)", "f32[5] = nan, -0.0, 2, -4, inf"),
            ("y = floor(a)", "f32[5] = nan, -0.0, 2, -4, inf"),
            ("y = ceil(a)", "f32[5] = nan, -0.0, 3, -3, inf"),
            ("y = sign(a)", "f32[5] = nan, -0.0, 1, -1, 1"),
            ("y = max(a, b)", "f32[5] = nan, -0.0, nan, 2, inf"),
            ("y = min(a, b)", "f32[5] = nan, -1, nan, -3.5, 0"),
            ("y = rem(a, b)", "f32[5] = nan, -0.0, nan, -1.5, nan"),
            ("y = pow(a, b)", "f32[5] = nan, -inf, nan, 12.25, 1"),
            ("y = ne(a, a)", "bool[5] = true, false, false, false, false"),
            ("y = ge(a, b)", "bool[5] = false, true, false, false, true"),
        ],
    );
}

#[test]
fn math_functions_are_rounded_once() {
    assert_values(
        &["x: f32[] = 0.5"],
        &[
            ("y = sqrt(x)", "f32[] = 0.7071067812"),
            ("y = exp(x)", "f32[] = 1.6487212707"),
            ("y = expm1(x)", "f32[] = 0.6487212707"),
            ("y = log(x)", "f32[] = -0.6931471806"),
            ("y = log1p(x)", "f32[] = 0.4054651081"),
            ("y = tanh(x)", "f32[] = 0.4621171573"),
            ("y = logistic(x)", "f32[] = 0.6224593312"),
            ("y = sin(x)", "f32[] = 0.4794255386"),
            ("y = cos(x)", "f32[] = 0.8775825619"),
            ("y = erf(x)", "f32[] = 0.5204998778"),
        ],
    );
}

#[test]
fn conversions_saturate_wrap_and_round_to_even() {
    assert_values(
        &[
            "floats: f64[5] = nan, -1.9, 300, -inf, 0",
            "ints: i32[4] = -1, 256, 2049, 2051",
            // By way of f64 the last bit is lost, and the tie then rounds down.
            "large: i64[] = 0x1000001000000001",
            // Just above a tie in f16, and exactly on it once it is an f32.
            "near_tie: f64[] = 2049.0000001",
        ],
        &[
            ("y: i8[5] = convert(floats)", "i8[5] = 0, -1, 127, -128, 0"),
            ("y: u8[5] = convert(floats)", "u8[5] = 0, 0, 255, 0, 0"),
            ("y: bool[5] = convert(floats)", "bool[5] = true, true, true, true, false"),
            ("y: u8[4] = convert(ints)", "u8[4] = 255, 0, 1, 3"),
            ("y: bool[4] = convert(ints)", "bool[4] = true, true, true, true"),
            ("y: f16[4] = convert(ints)", "f16[4] = -1, 256, 2048, 2052"),
            ("y: f32[] = convert(large)", "f32[] = 0x5d800001"),
            ("y: f16[] = convert(near_tie)", "f16[] = 2048"),
            ("y: u32[4] = bitcast(ints)", "u32[4] = 4294967295, 256, 2049, 2051"),
        ],
    );
}

#[test]
fn layout_ops_move_elements() {
    assert_values(
        &[MATRIX, "zero: i32[] = 0", "column: i32[2,1] = 7, 8", "empty: i32[0] = "],
        &[
            ("y: i32[2,3] = iota() axis=0", "i32[2,3] = 0, 0, 0, 1, 1, 1"),
            ("y: i32[2,2,3] = broadcast(x) axes=[0,2]", "i32[2,2,3] = 1,2,3, 1,2,3, 4,5,6, 4,5,6"),
            ("y: i32[3,2] = reshape(x)", "i32[3,2] = 1, 2, 3, 4, 5, 6"),
            ("y = transpose(x) permutation=[1,0]", "i32[3,2] = 1, 4, 2, 5, 3, 6"),
            ("y = slice(x) ranges=[1:2,0:3:2]", "i32[1,2] = 4, 6"),
            ("y = reverse(x) axes=[1]", "i32[2,3] = 3, 2, 1, 6, 5, 4"),
            ("y = pad(x, zero) padding=[0:0:1,1:0]", "i32[3,4] = 0,1,2,3, 0,0,0,0, 0,4,5,6"),
            ("y = pad(empty, zero) padding=[1:1:5]", "i32[2] = 0, 0"),
            ("y = concat(column, x) axis=1", "i32[2,4] = 7, 1, 2, 3, 8, 4, 5, 6"),
        ],
    );
    assert_values(
        &["x: u8[2,1,3] = 1, 2, 3, 4, 5, 6"],
        &[("y = transpose(x) permutation=[2,0,1]", "u8[3,2,1] = 1, 4, 2, 5, 3, 6")],
    );
}

#[test]
fn reads_are_clamped_and_stray_writes_are_dropped() {
    assert_values(
        &[
            MATRIX,
            "low: i8[] = -4",
            "high: u64[] = 0xffffffffffffffff",
            "block: i32[1,2] = 8, 9",
            "rows: i32[2] = 5, 0",
            "columns: i32[2,2] = 2, 2, -1, 1",
            "updates: i32[2,2] = 10, 20, 30, 40",
        ],
        &[
            ("y: i32[1,2] = dynamic_slice(x, low, high)", "i32[1,2] = 2, 3"),
            ("y = dynamic_update(x, block, high, low)", "i32[2,3] = 1, 2, 3, 8, 9, 6"),
            ("y = gather(x, rows)", "i32[2,3] = 4, 5, 6, 1, 2, 3"),
            ("y = gather(x, rows, rows)", "i32[2] = 6, 1"),
            ("y = gather(x, columns) batch=1", "i32[2,2] = 3, 3, 4, 5"),
            ("y = scatter(x, x, rows)", "i32[2,3] = 4, 5, 6, 4, 5, 6"),
            ("y = scatter(x, updates, columns) batch=1", "i32[2,3] = 1, 2, 20, 4, 40, 6"),
            ("y = scatter(x, updates, columns) batch=1 op=sum", "i32[2,3] = 1, 2, 33, 4, 45, 6"),
        ],
    );
}

#[test]
fn sorting_is_stable_in_both_directions() {
    assert_values(
        &["keys: f32[6] = 0, nan, -1, -0.0, inf, nan", "order: i32[6] = iota() axis=0", MATRIX],
        &[
            ("k, y = sort(keys, order) axis=0", "i32[6] = 2, 0, 3, 4, 1, 5"),
            ("k, y = sort(keys, order) axis=0 descending=true", "i32[6] = 1, 5, 4, 0, 3, 2"),
            ("y = sort(x) axis=0 descending=true", "i32[2,3] = 4, 5, 6, 1, 2, 3"),
        ],
    );
}

#[test]
fn reductions_combine_the_right_elements() {
    assert_values(
        &[MATRIX, "empty: i8[0,2] = ", "halves: f16[3] = 2048, 1, 1"],
        &[
            ("y = reduce(x) op=sum axes=[0]", "i32[3] = 5, 7, 9"),
            ("y = reduce(x) op=product axes=[0,1]", "i32[] = 720"),
            ("y = reduce(empty) op=max axes=[0]", "i8[2] = -128, -128"),
            ("y = reduce(halves) op=sum axes=[0]", "f16[] = 2050"),
            ("y = cumulative(x) op=product axis=0", "i32[2,3] = 1, 2, 3, 4, 10, 18"),
            ("y = cumulative(x) op=sum axis=1 direction=reverse", "i32[2,3] = 6, 5, 3, 15, 11, 6"),
            ("y = window_reduce(x) op=sum window=[2,2] steps=[1,1]", "i32[1,2] = 12, 16"),
            ("y = window_reduce(x) op=sum window=[1,2] steps=[1,1:2]", "i32[2,1] = 4, 10"),
            ("y = window_reduce(x) op=max window=[3,1] steps=[1,2]", "i32[0,2] = "),
        ],
    );
}

#[test]
fn products_order_their_axes_as_batch_left_right() {
    assert_values(
        &[MATRIX, "w: i32[2,2] = 1, 10, 100, 1000", "v: i32[2] = 1, -1", "empty: i32[2,0] = "],
        &[
            ("y = dot(w, x) contract=[1:0]", "i32[2,3] = 41, 52, 63, 4100, 5200, 6300"),
            ("y = dot(x, w) contract=[0:0]", "i32[3,2] = 401, 4010, 502, 5020, 603, 6030"),
            ("y = dot(x, x) batch=[1:1] contract=[0:0]", "i32[3] = 17, 29, 45"),
            ("y = dot(w, v) batch=[1:0] contract=[]", "i32[2,2] = 1, 100, -10, -1000"),
            ("y = dot(empty, empty) contract=[1:1]", "i32[2,2] = 0, 0, 0, 0"),
        ],
    );
}

#[test]
fn convolution_is_a_grouped_cross_correlation() {
    assert_values(
        &[
            "x: i32[1,2,4] = 1, 2, 3, 4, 5, 6, 7, 8",
            "joint: i32[1,2,2] = 1, 10, 100, 1000",
            "apart: i32[2,1,2] = 1, 10, 100, 1000",
            "images: i32[2,1,2,2] = 1, 2, 3, 4, 5, 6, 7, 8",
            "tall: i32[1,1,2,1] = 1, 10",
        ],
        &[
            ("y = convolution(x, joint) steps=[2]", "i32[1,1,2] = 6521, 8743"),
            ("y = convolution(x, apart) groups=2 steps=[1:2]", "i32[1,2,2] = 31, 42, 7500, 8600"),
            ("y = convolution(images, tall) steps=[1,1]", "i32[2,1,1,2] = 31, 42, 75, 86"),
        ],
    );
}

#[test]
fn a_scan_writes_the_index_that_it_reads() {
    let digits = |results: &str, operand: &str, attributes: &str| {
        format!(
            "{results} = scan(ten; one; {operand}) {attributes} {{
               input ten: i32[]\n input h: i32[]\n input x: i32[]
               shifted = mul(h, ten)\n next = add(shifted, x)\n yield next, next
             }}"
        )
    };
    assert_values(
        &["ten: i32[] = 10", "one: i32[] = 1", "xs: i32[3] = 2, 3, 4", "none: i32[0] = "],
        &[
            (&digits("last, y", "xs", "length=3"), "i32[3] = 12, 123, 1234"),
            (&digits("last, y", "xs", "length=3 direction=reverse"), "i32[3] = 1432, 143, 14"),
            (&digits("y, all", "xs", "length=3 direction=reverse"), "i32[] = 1432"),
            (&digits("y, all", "none", "length=0"), "i32[] = 1"),
        ],
    );
}

#[test]
fn wrong_inputs_are_named() {
    let graph: Graph = "rlx 1\ninput x: f32[]\noutput x".parse().unwrap();
    let error = |inputs: &[Tensor]| interpret(&graph, inputs).unwrap_err().to_string();
    let (right, wrong) =
        (Tensor::scalar(1_f32), Tensor::zeros(TensorType::new(DType::F64, [2])).unwrap());
    assert_eq!(error(&[]), "input \"x\": expected f32[], found nothing");
    assert_eq!(error(&[wrong]), "input \"x\": expected f32[], found f64[2]");
    assert_eq!(error(&[right.clone(), right]), "the graph takes 1 input, found 2");
}

#[test]
fn one_op_is_checked_before_it_is_evaluated() {
    let sqrt = |x| evaluate(&Op::Unary(UnaryOp::Sqrt), &[x]);
    assert_eq!(sqrt(Tensor::scalar(9_f32)), Ok(vec![Tensor::scalar(3_f32)]));
    assert_eq!(
        sqrt(Tensor::scalar(9)).unwrap_err().to_string(),
        "sqrt: it is not defined for i32, found i32[]"
    );
}

#[test]
fn a_budget_bounds_all_the_work_that_it_is_passed_to() {
    let last_op = |statements: &str| {
        let text = format!("rlx 1\ninput x: f32[8,8]\n{statements}\noutput y");
        text.parse::<Graph>().unwrap().nodes().last().unwrap().op.clone()
    };
    let x = Tensor::zeros(TensorType::new(DType::F32, [8, 8])).unwrap();
    let same = "input x: f32[8,8]\nyield x";
    let always = "input x: f32[8,8]\nt: bool[] = constant(true)\nyield t";
    for endless in [
        format!("y = while(; x) {{\n{always}\n}} do {{\n{same}\n}}"),
        format!("y = scan(; x;) length=1000000000000 {{\n{same}\n}}"),
    ] {
        let operands = [x.clone()];
        let outcome = evaluate_within(&last_op(&endless), &operands, &mut Budget::new(10_000));
        assert_eq!(outcome, Err(Error::OverBudget));
    }

    let (product, operands) = (last_op("y = dot(x, x) contract=[1:0]"), [x.clone(), x.clone()]);
    let mut budget = Budget::new(1000);
    assert_eq!(evaluate_within(&product, &operands, &mut budget), Ok(vec![x]));
    assert_eq!(evaluate_within(&product, &operands, &mut budget), Err(Error::OverBudget));
}
