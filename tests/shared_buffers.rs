//! Values that lowering puts in one buffer, at sizes too large for the table of graphs.

use rlx::{Graph, Options, Tensor};

/// A loop whose weights and per-step outputs may be the two parts of one concatenation. Its length
/// leaves one step over after its blocks.
const LOOP: &str = "rlx 1
input w0: f32[64,64]
input h: f32[64,64]
input x: f32[257,64,64]
w = tanh(w0)
last, ys = scan(w; h; x) length=257 {
  input w: f32[64,64]
  input h: f32[64,64]
  input x: f32[64,64]
  s = reduce(x) op=sum axes=[0,1]
  e = sin(s)
  he = mul(h, e)
  a = add(he, w)
  y = sin(a)
  next = dot(w, y) contract=[1:1]
  yield next, y
}
first: f32[1,64,64] = reshape(w)
all = concat(first, ys) axis=0
";

fn last_carry(outputs: &str) -> Tensor {
    let graph: Graph = format!("{LOOP}output {outputs}\n").parse().unwrap();
    let inputs = graph.inputs().iter().map(|port| {
        let ty = graph.ty(port.value);
        let values: Vec<f32> = (0..ty.elements()).map(|i| (i as f32).sin() * 0.02).collect();
        Tensor::new(ty.shape.clone(), &values).unwrap()
    });
    let program = rlx::compile(&graph, &Options::default()).unwrap();
    program.run(&inputs.collect::<Vec<_>>()).unwrap().remove(0)
}

#[test]
fn an_output_beside_a_constant_is_not_packed_before_it_is_computed() {
    let alone = last_carry("last");
    assert!(alone.to_f64().iter().any(|value| value.abs() > 1e-3));
    rlx_testing::compare(&[last_carry("last, all")], &[alone]).unwrap();
}
