//! A loop or branch on the host downloads what it reads of a large operand, and computes the same.

use rlx_ir::{DType, Graph, Tensor, interpret};
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::{Options, Placement, lower};

const INPUTS: &str = "input a: f32[64,64]\ninput h: f32[1,4]";
const CORNER: &str = "c = slice(a) ranges=[0:1,0:4]\nn = add(h, c)";

/// The bytes that the host downloads, for statements that read `a` and `h` and define `y`.
fn download(statements: &str) -> usize {
    let graph: Graph = format!("rlx 1\n{INPUTS}\n{statements}\noutput y").parse().unwrap();
    let elements: Vec<f32> = (0..4096).map(|index| index as f32).collect();
    let inputs = [Tensor::new([64, 64], &elements), Tensor::new([1, 4], &elements[..4])];
    let inputs = inputs.map(Result::unwrap);
    let narrowed = rlx_opt::narrow_operands(&graph, |_| true).unwrap();
    assert_eq!(interpret(&narrowed, &inputs).unwrap(), interpret(&graph, &inputs).unwrap());

    let (dtypes, machine) = (DType::ALL.into(), Machine::Gpu(GpuTarget::PORTABLE));
    let target = Target { name: "gpu".into(), dtypes, largest_buffer: 1 << 27, machine };
    let options = Options { placement: Placement::Host, ..Options::default() };
    lower(&graph, &target, &options).unwrap().counts().bytes_to_host
}

fn scan(result: &str, step: &str) -> String {
    format!("{result} = scan(a; h;) length=3 {{\n{INPUTS}\n{step}\nyield n\n}}")
}

#[test]
fn each_kind_of_body_gets_only_its_slices() {
    let far = "t = transpose(a) permutation=[1,0]\nd = slice(t) ranges=[63:64,60:64]";
    let test = "e = slice(h) ranges=[0:1,1:2]\nl = slice(a) ranges=[0:1,9:10]\nb = lt(e, l)\n\
                go: bool[] = reshape(b)";
    let rows = "input h: f32[1,4]\ninput r: f32[64]\nc = slice(r) ranges=[4:8]\nn = add(h, c)";
    for statements in [
        scan("y", CORNER),
        scan("y", &format!("{far}\nc = slice(a) ranges=[0:1,0:4]\nm = add(h, c)\nn = sub(m, d)")),
        scan("y", &scan("n", CORNER)),
        format!("y = scan(; h; a) length=64 {{\n{rows}\nyield n\n}}"),
        format!(
            "y = while(a; h) {{\n{INPUTS}\n{test}\nyield go\n}} do {{\n{INPUTS}\n{CORNER}\nyield n\n}}"
        ),
        format!(
            "{test}\ny = if(go, a, h) {{\n{INPUTS}\n{CORNER}\nyield n\n}} else {{\n{INPUTS}\n{far}\nyield d\n}}"
        ),
    ] {
        assert!(download(&statements) < 2048, "{statements}");
    }
}

#[test]
fn an_operand_that_is_also_read_whole_is_downloaded_once() {
    let step = "c = slice(a) ranges=[0:1,0:4]\ns = reduce(a) op=max axes=[0,1]\nn = add(c, s)";
    assert_eq!(download(&scan("y", step)), 4 * (64 * 64 + 4));
}
