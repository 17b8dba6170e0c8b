//! Graphs with custom ops, which every device runs beside the table.

pub mod ops;

use rlx::{DType, Graph, Registry, Tensor};
use rlx_testing::Case;

const PLAIN: &str = "rlx 1
input x: f32[SIZE]
a = tanh(x)
b = custom OP(a) beta=1.5
y = add(b, x)
output y";

const VIEWS: &str = "rlx 1
input x: f32[7,5]
t = transpose(x) permutation=[1,0]
part = slice(x) ranges=[2:5,0:5]
c: f32[3,5] = constant(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
a = custom OP(t)
b = custom OP(part)
d = custom OP(c)
back = transpose(a) permutation=[1,0]
y = concat(b, back, d) axis=0
output y, b";

pub const SCAN: &str = "rlx 1
input w: f32[SIZE]
input h: f32[SIZE]
input g: f32[SIZE]
input xs: f32[5,SIZE]
last, other, ys = scan(w; h, g; xs) length=5 {
  input w: f32[SIZE]
  input h: f32[SIZE]
  input g: f32[SIZE]
  input x: f32[SIZE]
  a = custom OP(h) beta=0.5
  b = custom OP(x)
  c = custom OP(w)
  d = mul(b, c)
  e = add(g, d)
  y = custom OP(e)
  yield e, a, y
}
output last, other, ys";

const WHILE_AND_IF: &str = "rlx 1
input h: f32[SIZE]
zero: i32[] = constant(0)
count, y = while(; zero, h) {
  input i: i32[]
  input h: f32[SIZE]
  four: i32[] = constant(4)
  more = lt(i, four)
  yield more
} do {
  input i: i32[]
  input h: f32[SIZE]
  one: i32[] = constant(1)
  is_second = eq(i, one)
  chosen = if(is_second, h) {
    input h: f32[SIZE]
    a = custom OP(h) beta=-2
    yield a
  } else {
    input h: f32[SIZE]
    yield h
  }
  next = custom OP(chosen)
  j = add(i, one)
  yield j, next
}
output y";

/// A graph from one of the texts above.
pub fn graph(registry: &Registry, text: &str, op: &str, size: usize) -> Graph {
    registry.parse(&text.replace("OP", op).replace("SIZE", &size.to_string())).unwrap()
}

pub fn cases() -> Vec<Case> {
    let registry = ops::registry();
    let mut cases = Vec::new();
    for op in ["function", "kernel"] {
        let texts = [
            ("plain", PLAIN, &[0, 1, 3, 67, 1000][..]),
            ("views", VIEWS, &[1]),
            ("scan", SCAN, &[3, 130]),
            ("while_and_if", WHILE_AND_IF, &[3, 130]),
        ];
        for (name, text, sizes) in texts {
            let sized =
                |&size| case(&format!("{op}_{name}_{size}"), graph(&registry, text, op, size));
            cases.extend(sizes.iter().map(sized));
        }
        let (scan, all) = (graph(&registry, SCAN, op, 17), ["w", "h", "g", "xs"]);
        cases.push(case(&format!("{op}_vjp"), rlx::vjp(&scan, &all).unwrap()));
        cases.push(case(&format!("{op}_jvp"), rlx::jvp(&scan, &all).unwrap()));
        cases.push(case(&format!("{op}_vmap"), rlx::vmap(&scan, &["h"], 3).unwrap()));
    }
    for (op, size) in [("both", 131), ("choosy", 5), ("choosy", 50)] {
        cases.push(case(&format!("{op}_{size}"), graph(&registry, PLAIN, op, size)));
    }
    let alone = [
        ("collatz", "y", "i32[37]"),
        ("mirror", "y, sums", "f32[75,6]"),
        ("mirror", "y, sums", "f32[4,0]"),
        ("mirror_rows", "y, sums", "f32[75,6]"),
        ("mirror_rows", "y, sums", "f32[4,0]"),
        ("words", "y", "u8[21,9]"),
        ("stray", "y", "i32[45]"),
    ];
    for (op, results, ty) in alone {
        let text = format!("rlx 1\ninput x: {ty}\n{results} = custom {op}(x)\noutput {results}");
        cases.push(case(&format!("{op}_{ty}"), registry.parse(&text).unwrap()));
    }
    cases.push(ragged(&registry));
    cases
}

fn ragged(registry: &Registry) -> Case {
    let mut offsets = vec![0];
    (0..70).for_each(|part| offsets.push(offsets[part] + (part * part % 11) as i32));
    let (bytes, count) = (offsets[70], offsets.len());
    let text = format!(
        "rlx 1\ninput x: u8[{bytes}]\ninput at: i32[{count}]\ny = custom ragged(x, at)\noutput y"
    );
    let mut case = case("ragged", registry.parse(&text).unwrap());
    case.inputs[1] = Tensor::new([count], &offsets).unwrap();
    case
}

/// Floats are from -1 to 1, and integers from -1 to 99.
pub fn case(name: &str, graph: Graph) -> Case {
    let input = |(position, value)| {
        let ty = graph.ty(value);
        let number = |index: usize| match ((index * 37 + position * 11) % 101) as f64 {
            step if ty.dtype == DType::F32 => step / 50.0 - 1.0,
            step => step - 1.0,
        };
        let numbers: Vec<f64> = (0..ty.elements()).map(number).collect();
        Tensor::from_f64(ty.dtype, ty.shape.clone(), &numbers).unwrap()
    };
    let inputs = graph.input_values().into_iter().enumerate().map(input).collect();
    Case { name: format!("custom_{name}"), graph, inputs }
}
