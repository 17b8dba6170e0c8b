//! Picks, among smooth graphs, those whose gradients are quick to interpret and well conditioned.

use std::ops::RangeInclusive;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::{DType, Graph, Node, Op, Result, Tensor, interpret};

use super::smooth_graph;
use crate::compare::{is_close, tolerance};
use crate::{Case, sample};

/// Enough steps for the optimiser to batch them, and enough elements to fill a vector or two.
const SIZES: RangeInclusive<usize> = 9..=17;
/// The most elements that a graph computes, which keeps the interpreter quick.
const MAX_WORK: usize = 60_000;
/// The interpreter's own rounding may use up this share of the tolerance.
const ROUNDING_SHARE: f64 = 1.0 / 8.0;

/// The `vjp` in f32 of a [`smooth_graph`] with at least one backward sweep, for every float input.
/// The same seed gives the same case.
pub fn smooth_gradient(seed: u64) -> Case {
    let mut rng = SmallRng::seed_from_u64(seed);
    loop {
        let drawn = draw(&format!("smooth_{seed}"), &mut rng);
        if let Some(case) = drawn.expect("a smooth graph can be differentiated") {
            return case;
        }
    }
}

fn draw(name: &str, rng: &mut SmallRng) -> Result<Option<Case>> {
    let (seed, size) = (rng.random(), rng.random_range(SIZES));
    let graph = smooth_graph(seed, size, DType::F32);
    if work(&graph) > MAX_WORK {
        return Ok(None);
    }
    let inputs =
        graph.inputs().iter().map(|port| sample::typical(rng, graph.ty(port.value).clone()));
    let inputs = inputs.collect::<Result<_>>()?;
    let original = Case { name: name.into(), graph, inputs };
    let case = original.gradient()?;
    if rlx_opt::count_sweeps(&case.graph) == 0 {
        return Ok(None);
    }
    let precise = rlx_opt::vjp(&smooth_graph(seed, size, DType::F64), &original.float_inputs())?;
    Ok(is_well_conditioned(&case, &precise)?.then_some(case))
}

fn work(graph: &Graph) -> usize {
    let of_node = |node: &Node| {
        let steps = if let Op::Scan(scan) = &node.op { scan.length } else { 1 };
        let nested: usize = node.op.graphs().into_iter().map(|nested| work(nested)).sum();
        steps * nested + node.results.iter().map(|&x| graph.ty(x).elements()).sum::<usize>()
    };
    graph.nodes().iter().map(of_node).sum()
}

/// Whether rounding moves the outputs little from those of `precise`, the same graph in f64.
fn is_well_conditioned(case: &Case, precise: &Graph) -> Result<bool> {
    let widened = case.inputs.iter().zip(precise.inputs()).map(|(input, port)| {
        Tensor::from_f64(precise.ty(port.value).dtype, input.shape(), &input.to_f64())
    });
    let exact = interpret(precise, &widened.collect::<Result<Vec<_>>>()?)?;
    let (rounded, allowed) = (case.expected(), ROUNDING_SHARE * tolerance(DType::F32));
    let exact = exact.iter().flat_map(Tensor::to_f64);
    let mut pairs = rounded.iter().flat_map(Tensor::to_f64).zip(exact);
    Ok(pairs.all(|(rounded, exact)| is_close(rounded, exact, allowed)))
}
