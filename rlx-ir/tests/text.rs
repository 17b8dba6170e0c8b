//! The text form: how it looks, what it preserves, and what it refuses.

use rlx_ir::{Builder, DType, Error, Graph, MAX_NESTING, Tensor, TensorType, interpret, verify};

/// The graphs in the reference page.
fn documented() -> Vec<&'static str> {
    let blocks = include_str!("../../docs/text-format.md").split("```rlx").skip(1);
    blocks.map(|block| block.split("```").next().unwrap()).collect()
}

fn assert_round_trips(graph: &Graph) {
    assert_eq!(graph.to_string().parse::<Graph>().as_ref(), Ok(graph), "{graph}");
}

fn refusal(statements: &str) -> String {
    format!("rlx 1\ninput x: f32[2,3]\n{statements}").parse::<Graph>().unwrap_err().to_string()
}

#[test]
fn printing_shows_types_and_added_broadcasts() {
    let expected = "\
rlx 1
input start: f32[8]
input xs: f32[100,8]
rate: f32[] = constant(0.1)
last: f32[8], %4: f32[100,8] = scan(rate; start; xs) length=100 {
  input rate: f32[]
  input h: f32[8]
  input x: f32[8]
  change: f32[8] = sub(x, h)
  scaled: f32[8] = broadcast(rate)
  %5: f32[8] = mul(scaled, change) @scaled
  next: f32[8] = add(h, %5)
  yield next, next
}
output last
output averages = %4
";
    assert_eq!(documented()[0].parse::<Graph>().unwrap().to_string(), expected);
}

#[test]
fn the_documented_while_and_if_run() {
    let graph: Graph = documented()[1].parse().unwrap();
    let outputs = interpret(&graph, &[Tensor::scalar(100)]).unwrap();
    assert_eq!(outputs, [Tensor::scalar(128), Tensor::scalar(28)]);
    assert_round_trips(&graph);
}

#[test]
fn line_endings_tabs_and_a_byte_order_mark_change_nothing() {
    let plain = documented()[0];
    let foreign = format!("\u{feff}{}", plain.replace('\n', "\r\n").replace(' ', "\t"));
    assert_eq!(foreign.parse::<Graph>().unwrap(), plain.parse().unwrap());
}

#[test]
fn any_name_round_trips() {
    let names =
        ["", "x", "x", "%0", "%4", "input", "output", "yield", "1", "a b", "/a/b:0", "#", "}"];
    let escaped =
        ["\"", "\\", "'", "\n\r\t\0", "\u{1b}[0m", "\u{feff}\u{2028}", "e\u{301}", "名前"];
    for (of_inputs, of_nodes) in [(true, true), (false, true), (true, false)] {
        let (mut b, mut outputs) = (Builder::new(), Vec::new());
        for name in names.into_iter().chain(escaped) {
            let x = b
                .input(if of_inputs { name } else { "" }, TensorType::new(DType::F32, []))
                .unwrap();
            b.set_name(if of_nodes { name } else { "" });
            outputs.extend([(name, x), (name, b.neg(x).unwrap())]);
        }
        assert_round_trips(&b.finish(outputs).unwrap());
    }
}

#[test]
fn constants_round_trip_bit_for_bit() {
    let every_pair_of_bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    let mut b = Builder::new();
    let mut tensors = vec![
        Tensor::new([4], &[0x7f80_0001, 0xffc0_0000, 0x8000_0000, 1].map(f32::from_bits)).unwrap(),
        Tensor::new([4], &[f64::from_bits(0x7ff0 << 48 | 1), f64::MAX, -0.0, 5e-324]).unwrap(),
        Tensor::new([2], &[i64::MIN, i64::MAX]).unwrap(),
        Tensor::new([2, 0], &[false; 0]).unwrap(),
        Tensor::scalar(u64::MAX),
    ];
    for dtype in DType::ALL {
        let ty = TensorType::new(dtype, [every_pair_of_bytes.len() / dtype.size()]);
        tensors.push(Tensor::from_bytes(ty, &every_pair_of_bytes).unwrap());
    }
    let outputs: Vec<_> = tensors.into_iter().map(|tensor| ("", b.constant(tensor))).collect();
    let graph = b.finish(outputs).unwrap();
    assert!(graph.to_string().parse() == Ok(graph));
}

#[test]
fn only_the_alternate_form_cuts_long_constants_short() {
    let text = "rlx 1\nk: u8[9] = constant(1, 2, 3, 4, 5, 6, 7, 8, 9)\noutput k\n";
    let graph: Graph = text.parse().unwrap();
    assert_eq!(graph.to_string(), text);
    let brief = format!("{graph:#}");
    assert_eq!(brief, text.replace("8, 9", "8, ..."));
    assert!(brief.parse::<Graph>().is_err());
}

#[test]
fn a_graph_with_no_outputs_round_trips() {
    assert_round_trips(&Builder::new().finish(Vec::<(&str, _)>::new()).unwrap());
}

#[test]
fn an_error_shows_its_line() {
    assert_eq!(
        refusal("\n  y = neg(z) # typo\noutput y"),
        "line 4: `z` is not defined\n  | y = neg(z) # typo"
    );
}

#[test]
fn habits_from_other_languages_get_help() {
    for (statement, help) in [
        ("y = add(x, mul(x, x))", "help: give `mul(...)` a line of its own"),
        ("y = mul(0.1, x)", "as in `c: f32[] = constant(0.1)`"),
        ("y = mul(x, -2)", "as in `c: f32[] = constant(-2)`"),
    ] {
        let error = refusal(statement);
        assert!(error.contains(&format!("| {statement}\n")) && error.contains(help), "{error}");
    }
}

#[test]
fn an_unknown_op_is_answered_with_the_known_ones() {
    let error = refusal("y = sigmoid(x)");
    let names: Vec<&str> = error.split_once("the ops are").unwrap().1.split_whitespace().collect();
    assert!(names.contains(&"logistic") && names.contains(&"scan"), "{error}");
    for name in names {
        assert!(!refusal(&format!("y = {name}(x)")).contains("expected an op"), "{name}");
    }
}

#[test]
fn an_error_holds_no_character_that_a_terminal_obeys() {
    assert_eq!(
        refusal("y = neg(\u{1b}[2J\u{202e}x)"),
        "line 3: expected `)`, found `\\u{1b}`\n  | y = neg(\\u{1b}[2J\\u{202e}x)"
    );
}

#[test]
fn mistakes_are_named() {
    for (statements, message) in [
        ("y = neg(z)", "line 3: `z` is not defined"),
        ("x = neg(x)", "line 3: `x` is defined twice"),
        ("y: f32[3] = neg(x)", "line 3: `y` is declared as f32[3], and is f32[2,3]"),
        ("y, z = neg(x)", "line 3: expected 1 label, one for each result, found 2"),
        ("y = neg(x", "line 3: expected `)`, found the end of the line"),
        ("y = neg(x; x)", "line 3: expected one group of operands, found 2 groups"),
        ("y = neg(x) axis=1", "line 3: neg has no attribute `axis`"),
        ("y = concat(x)", "line 3: the attribute `axis=` is missing"),
        ("y = concat(x) axis=0 axis=1", "line 3: `axis` is given twice"),
        ("y = concat(x) axis=-1", "line 3: expected a whole number, found `-1`"),
        ("y = concat(x) axis=2", "line 3: concat \"y\": f32[2,3] has no axis 2"),
        ("y = reshape(x)", "line 3: reshape needs the type of its result"),
        ("y = slice(x) ranges=[0:2,2:1]", "line 3: the range 2:1 ends before it starts"),
        ("y = slice(x) ranges=[0:2,0:3:0]", "line 3: slice \"y\": expected a step from 1"),
        ("y = slice(x) ranges=[0,0]", "line 3: expected start:end or start:end:step"),
        ("y: u8[] = constant(256)", "line 3: expected a value of type u8, found `256`"),
        ("y: f16[] = constant(1e9)", "line 3: expected a value of type f16, found `1e9`"),
        ("y: f32[3] = constant(1, 2)", "line 3: f32[3] has 3 elements, found 2"),
        ("input y: f33[]", "line 3: expected one of bool, i8"),
        (
            "input y: f32[0,4294967296,4294967296]",
            "line 3: f32[0,4294967296,4294967296] is too large",
        ),
        ("y = neg(x) @\"open", "line 3: a name has no closing quote"),
        ("y = neg(x)", "line 3: a graph ends with no `output` or `yield`"),
        ("y = scan(;;) length=1 {\nyield x\n}", "line 4: `x` is not defined in this body"),
        ("y = scan(;;) length=1 {\nyield", "line 3: the file ends before the `}`"),
        ("y = scan(x) length=1 {", "line 3: expected scan(constants; carries; per-step inputs)"),
        ("y = while(x) {", "line 3: expected while(constants; carries), found 1 group\n"),
        ("y = if(x) {\nyield\n} do {", "line 5: expected `else`, found `do`"),
        ("output x\n}", "line 4: expected a statement, found `}`"),
    ] {
        let error = refusal(statements);
        assert!(error.starts_with(message), "{statements}\ngave: {error}");
    }
}

#[test]
fn another_version_or_none_is_refused() {
    let first_line = |text: &str| {
        text.parse::<Graph>().unwrap_err().to_string().lines().next().unwrap().to_owned()
    };
    assert_eq!(
        first_line("rlx 2\nanything"),
        "line 1: expected format version 1, the only one that this build reads, found `2`"
    );
    assert_eq!(
        first_line("input x: f32[]"),
        "line 1: expected `rlx 1` to start the file, found `input`"
    );
    assert_eq!(
        first_line(""),
        "line 1: expected `rlx 1` to start the file, found the end of the line"
    );
}

#[test]
fn bodies_nest_up_to_the_limit() {
    let nested = |depth: usize| {
        let opening = "input x: f32[]\ny = scan(; x;) length=1 {\n".repeat(depth);
        format!("rlx 1\n{opening}input y: f32[]\nyield y\n{}", "}\nyield y\n".repeat(depth))
            .parse::<Graph>()
    };
    let deepest = nested(MAX_NESTING).unwrap();
    assert_eq!(interpret(&deepest, &[Tensor::scalar(2_f32)]), Ok(vec![Tensor::scalar(2_f32)]));
    assert!(nested(100_000).unwrap_err().to_string().contains("nest more than 32 deep"));
}

#[test]
fn damaged_text_gives_a_syntax_error_or_a_valid_graph() {
    for text in documented() {
        for cut in 0..text.len() {
            let (before, after) = (&text[..cut], &text[cut + 1..]);
            let replaced = ["", "é", "\n", "\"", "18446744073709551615"]
                .map(|new| [before, new, after].concat());
            for damaged in replaced.iter().map(String::as_str).chain([before]) {
                match damaged.parse::<Graph>() {
                    Ok(graph) => assert_eq!(verify(&graph), Ok(())),
                    Err(error) => assert!(matches!(error, Error::Syntax { .. }), "{error}"),
                }
            }
        }
    }
}
