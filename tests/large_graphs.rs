//! Compiling needs no stack as deep as the graph, and no work that a short graph can inflate.

use std::thread;

use rlx::{Device, Graph, Op, Options, Program, Tensor, interpret};
use rlx_testing::LARGE_GRAPHS;

/// Enough that a step back is cut in several windows.
const NODES: usize = 600;

/// A quarter of what Rust gives a new thread.
const STACK_BYTES: usize = 512 << 10;

fn compile_gradient(text: &str) -> rlx::Result<(Graph, Program)> {
    let graph: Graph = text.parse()?;
    rlx::plan(&graph, &Options { device: Device::Cuda(0), ..Options::default() })?;
    let gradient = rlx::value_and_grad(&graph, &["x"])?;
    rlx::compile(&gradient, &Options::default()).map(|program| (gradient, program))
}

#[test]
fn large_graphs_compile_on_a_small_stack_and_give_the_interpreters_results() {
    let elements: Vec<f32> = (0..64).map(|n| (n * 37 % 67) as f32 / 5000.0).collect();
    let inputs = [Tensor::new([8, 8], &elements).unwrap()];
    for shape in LARGE_GRAPHS {
        let small_stack = thread::Builder::new().stack_size(STACK_BYTES);
        let compiler = small_stack.spawn(move || compile_gradient(&shape.text(NODES))).unwrap();
        let (graph, program) = compiler.join().unwrap().unwrap();
        let outputs = program.run(&inputs).unwrap();
        let outcome = rlx_testing::compare(&outputs, &interpret(&graph, &inputs).unwrap());
        assert_eq!(outcome, Ok(()), "{}", shape.name);
    }
}

#[test]
fn folding_stops_when_its_budget_is_spent() {
    let mut b = rlx::Builder::new();
    let zeros = Tensor::zeros(rlx::TensorType::new(rlx::DType::U8, [1 << 13])).unwrap();
    let mut value = b.constant(zeros);
    for _ in 0..400 {
        value = b.apply(Op::Sort { axis: 0, descending: false }, &[value]).unwrap();
    }
    let optimized = rlx::optimize(&b.finish([("y", value)]).unwrap()).unwrap();
    let sorts = optimized.nodes().iter().filter(|node| matches!(node.op, Op::Sort { .. }));
    assert_eq!(sorts.count(), 85);
}
