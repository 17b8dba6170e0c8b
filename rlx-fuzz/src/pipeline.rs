//! Takes a graph through the compiler, and runs it beside the interpreter if it is small.

use std::num::NonZeroUsize;

use rand::Rng;
use rand::rngs::SmallRng;
use rlx::ir::{Budget, interpret_within, verify};
use rlx::{DType, Emitter, Graph, Options, Tensor, TensorType};

use crate::noise::Expectation;
use crate::pick;

/// The most elements in any value of a graph that is run.
const MAX_ELEMENTS: usize = 1 << 14;

/// The interpreter's operations for one run: a few milliseconds.
const OPERATIONS: usize = 200_000;

/// How far an input got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// It gave an error, and no graph.
    Refusal,
    /// Its graph went to the compiler, and was too large or too slow to run.
    Compiler,
    /// Its results were compared with the interpreter's.
    Comparison,
}

/// Small numbers that can serve as sizes, axes and indices. A large tensor is left as zeros.
pub fn sample(ty: TensorType, rng: &mut SmallRng) -> rlx::ir::Result<Tensor> {
    ty.check()?;
    if ty.elements() > MAX_ELEMENTS {
        return Tensor::zeros(ty);
    }
    let draw = |_| match ty.dtype {
        DType::Bool => rng.random_range(0..2).into(),
        dtype if dtype.is_float() => rng.random_range(-2.0..2.0),
        _ => rng.random_range(-1..5).into(),
    };
    let elements: Vec<f64> = (0..ty.elements()).map(draw).collect();
    Tensor::from_f64(ty.dtype, ty.shape, &elements)
}

pub fn interpret_briefly(graph: &Graph, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
    interpret_within(graph, inputs, &mut Budget::new(OPERATIONS)).ok()
}

/// Checks the graph or, one time in four, its gradient. `inputs` are those that it was made for.
pub fn check(graph: Graph, inputs: Vec<Tensor>, rng: &mut SmallRng) -> Reached {
    verify(&graph).expect("a frontend gives a valid graph");
    let floats = graph.inputs().iter().filter(|port| graph.ty(port.value).dtype.is_float());
    let floats: Vec<&str> = floats.map(|port| &*port.name).collect();
    let gradient = rng.random_ratio(1, 4).then(|| rlx::vjp(&graph, &floats).ok()).flatten();
    compile_and_run(&gradient.unwrap_or(graph), inputs, rng)
}

fn compile_and_run(graph: &Graph, mut inputs: Vec<Tensor>, rng: &mut SmallRng) -> Reached {
    let (threads, emitter) = (Some(NonZeroUsize::MIN), Some(pick(&Emitter::available(), rng)));
    let options = Options { threads, emitter, ..Options::default() };
    let gpu = if rng.random() { rlx_wgpu::target() } else { rlx_cuda::target() };
    let (plan, program) = (rlx::plan_for(graph, &gpu, &options), rlx::compile(graph, &options));
    if !is_small(graph) {
        return Reached::Compiler;
    }
    for port in &graph.inputs()[inputs.len()..] {
        inputs.push(sample(graph.ty(port.value).clone(), rng).expect("the input is small"));
    }
    let Some(expectation) = Expectation::new(graph, &inputs, rng) else {
        return Reached::Compiler;
    };
    let outcome = plan.and(program).and_then(|program| Ok(program.run(&inputs)?));
    let problem = match outcome {
        Ok(outputs) => expectation.difference(&outputs),
        Err(error) => Some(error.to_string()),
    };
    match problem {
        Some(problem) => panic!("{problem}\nwith {emitter:?} and inputs {inputs:?}, in\n{graph}"),
        None => Reached::Comparison,
    }
}

/// A backend may compute a value that the interpreter skips, so every one counts.
fn is_small(graph: &Graph) -> bool {
    let nested = || graph.nodes().iter().flat_map(|node| node.op.graphs());
    graph.values().all(|value| graph.ty(value).elements() <= MAX_ELEMENTS)
        && nested().all(|nested| is_small(nested))
}
