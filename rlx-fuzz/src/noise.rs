//! Finds how far correct backends may disagree about an arbitrary graph.
//!
//! The interpreter runs it again with a few roundings' worth of noise in each inexact op. An output
//! may differ by a multiple of what that noise does to it, so a tie or a cancellation is no finding.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::ir::{Node, Result};
use rlx::{BinaryOp, Builder, CompareOp, DType, Graph, Op, Tensor, UnaryOp, Value};

use crate::pipeline::interpret_briefly;

/// How many times the effect of the noise an output may be off by.
const MARGIN: f64 = 16.0;

/// The interpreter's outputs, and the same under noise.
pub struct Expectation {
    exact: Vec<Tensor>,
    noisy: Vec<Vec<Tensor>>,
}

impl Expectation {
    /// `None` if the interpreter does not finish soon.
    pub fn new(graph: &Graph, inputs: &[Tensor], rng: &mut SmallRng) -> Option<Expectation> {
        let exact = interpret_briefly(graph, inputs)?;
        let mut noisy = Vec::new();
        for seed in [rng.random(), rng.random()] {
            // Opposite noise breaks each tie both ways.
            for sign in [1.0, -1.0] {
                let mut noise = Noise { rng: SmallRng::seed_from_u64(seed), sign };
                noisy.push(interpret_briefly(&noise.graph(graph).ok()?, inputs)?);
            }
        }
        Some(Expectation { exact, noisy })
    }

    /// The first output that noise does not explain.
    pub fn difference(&self, outputs: &[Tensor]) -> Option<String> {
        assert_eq!(outputs.len(), self.exact.len());
        let wrong =
            (0..outputs.len()).find(|&position| !self.admits(position, &outputs[position]))?;
        Some(format!("output {wrong}: expected {}, found {}", self.exact[wrong], outputs[wrong]))
    }

    fn admits(&self, position: usize, found: &Tensor) -> bool {
        let exact = &self.exact[position];
        let mut noisy = self.noisy.iter().map(|outputs| &outputs[position]);
        if found.ty() != exact.ty() {
            return false;
        }
        if !exact.dtype().is_float() {
            return found == exact || noisy.any(|noisy| noisy != exact);
        }
        let spread = noisy.map(|noisy| distance(noisy, exact)).fold(0.0, f64::max);
        distance(found, exact) <= MARGIN * spread + Limits::of(exact.dtype()).noise
    }
}

/// The greatest difference of two elements, relative where they are above 1.
fn distance(a: &Tensor, b: &Tensor) -> f64 {
    let between = |(a, b): (f64, f64)| match a.is_finite() && b.is_finite() {
        true => (a - b).abs() / a.abs().min(b.abs()).max(1.0),
        false if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        false => f64::INFINITY,
    };
    a.to_f64().into_iter().zip(b.to_f64()).map(between).fold(0.0, f64::max)
}

struct Limits {
    /// A few roundings.
    noise: f64,
    /// Past this, whether a sum or a product overflows depends on its order.
    large: f64,
}

impl Limits {
    fn of(dtype: DType) -> Limits {
        let (noise, large) = match dtype {
            DType::F16 => (4e-3, 1e4),
            DType::BF16 => (3e-2, 1e18),
            DType::F32 => (2e-6, 1e18),
            _ => (4e-15, 1e150),
        };
        Limits { noise, large }
    }
}

struct Noise {
    rng: SmallRng,
    sign: f64,
}

impl Noise {
    fn graph(&mut self, graph: &Graph) -> Result<Graph> {
        let mut b = Builder::new();
        let inputs = graph.inputs().iter().map(|p| b.input(&p.name, graph.ty(p.value).clone()));
        let mut copies = inputs.collect::<Result<Vec<Value>>>()?;
        for node in graph.nodes() {
            let mut operands: Vec<Value> =
                node.operands.iter().map(|x| copies[x.index()]).collect();
            if is_reassociated(node) {
                operands = self.disturb_all(&mut b, operands)?;
            }
            let results = b.push(node.op.map_graphs(|nested| self.graph(nested))?, &operands)?;
            let is_rounded = matches!(node.op, Op::Unary(_) | Op::Binary(_) | Op::Convert(_));
            copies.extend(match is_rounded || is_reassociated(node) {
                true => self.disturb_all(&mut b, results)?,
                false => results,
            });
        }
        b.finish(graph.outputs().iter().map(|port| ("", copies[port.value.index()])))
    }

    fn disturb_all(&mut self, b: &mut Builder, values: Vec<Value>) -> Result<Vec<Value>> {
        values.into_iter().map(|value| self.disturb(b, value)).collect()
    }

    /// Scales and shifts each float a little, and replaces one that is large, infinite or NaN.
    fn disturb(&mut self, b: &mut Builder, value: Value) -> Result<Value> {
        let ty = b.ty(value).clone();
        if !ty.dtype.is_float() {
            return Ok(value);
        }
        let Limits { noise, large } = Limits::of(ty.dtype);
        let draw = |_| {
            self.sign * self.rng.random_range(0.3..1.0) * [1.0, -1.0][self.rng.random_range(0..2)]
        };
        let draws: Vec<f64> = (0..ty.elements()).map(draw).collect();
        let draws = b.constant(Tensor::from_f64(ty.dtype, ty.shape, &draws)?);
        let [noise, large] = [noise, large].map(|number| b.scalar(ty.dtype, number));

        let magnitude = b.unary(UnaryOp::Abs, value)?;
        let scale = b.binary(BinaryOp::Max, magnitude, noise)?;
        let step = b.mul(scale, noise)?;
        let shift = b.mul(step, draws)?;
        let shifted = b.add(value, shift)?;
        let is_ordinary = b.compare(CompareOp::Lt, magnitude, large)?;
        let replacement = b.mul(draws, large)?;
        b.select(is_ordinary, shifted, replacement)
    }
}

/// Whether a backend may combine the node's elements in another order.
fn is_reassociated(node: &Node) -> bool {
    matches!(
        node.op,
        Op::Reduce { .. }
            | Op::Cumulative { .. }
            | Op::Dot { .. }
            | Op::Convolution { .. }
            | Op::WindowReduce { .. }
            | Op::Scatter { combine: Some(_), .. }
    )
}
