//! Values that share memory, at sizes too large for the table of graphs.

use rlx::{Builder, DType, Graph, Options, Program, Result, Tensor, TensorType};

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

#[test]
fn programs_share_packed_weights_until_those_change() -> Result<()> {
    let mut weights = Tensor::new([64, 256], &[1.0f32; 64 * 256])?;
    let product = |weights: &Tensor, rows: usize| -> Result<Program> {
        let mut b = Builder::new();
        let x = b.input("x", TensorType::new(DType::F32, [rows, 64]))?;
        let weights = b.constant(weights.clone());
        let y = b.matmul(x, weights)?;
        rlx::compile(&b.finish([("y", y)])?, &Options::default())
    };
    let packed = |program: &Program| program.plan().constants[0].tensor.bytes().as_ptr();
    let (first, second) = (product(&weights, 240)?, product(&weights, 480)?);
    assert_ne!(packed(&first), weights.bytes().as_ptr());
    assert_eq!(packed(&first), packed(&second));

    weights.bytes_mut().fill(0);
    let x = Tensor::new([240, 64], &[1.0f32; 240 * 64])?;
    assert_eq!(product(&weights, 240)?.run(std::slice::from_ref(&x))?[0].to_f64()[0], 0.0);
    assert_eq!(first.run(&[x])?[0].to_f64()[0], 64.0);
    Ok(())
}

/// Floats that start this many elements after a cache line.
struct Shifted(Tensor, usize);

impl AsRef<[u8]> for Shifted {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes()[self.1 * size_of::<f32>()..]
    }
}

#[test]
fn inputs_that_straddle_cache_lines_are_read_afresh_in_each_run() {
    let graph: Graph = format!("{LOOP}output last\n").parse().unwrap();
    let program = rlx::compile(&graph, &Options::default()).unwrap();
    for shift in [1, 4, 0] {
        let inputs = graph.inputs().iter().map(|port| {
            let ty = graph.ty(port.value).clone();
            let values =
                Vec::from_iter((0..ty.elements() + shift).map(|i| (i as f32).sin() * 0.02));
            let memory = Shifted(Tensor::new([values.len()], &values).unwrap(), shift);
            let aligned = Tensor::new(ty.shape.clone(), &values[shift..]).unwrap();
            (Tensor::borrowing(ty, memory).unwrap(), aligned)
        });
        let (shifted, aligned): (Vec<_>, Vec<_>) = inputs.unzip();
        assert_eq!(program.run(&shifted).unwrap(), program.run(&aligned).unwrap());
    }
}
