//! Placement by cost: with stated figures, with those of a calibration, and against a clock.

mod clock;
mod fallback;
mod loops;
mod stated;
mod trials;

use rlx::sim::Profile;
use rlx::{Compiler, Device, Graph, Options, Placement, Tensor};

/// A graph in the text form, less its first line.
fn parsed(text: &str) -> Graph {
    format!("rlx 1\n{text}").parse().unwrap()
}

/// Small positive numbers.
fn inputs_of(graph: &Graph) -> Vec<Tensor> {
    let input = |value| {
        let ty = graph.ty(value);
        let elements: Vec<_> = (0..ty.elements()).map(|at| (at % 13 + 1) as f64 / 64.0).collect();
        Tensor::from_f64(ty.dtype, ty.shape.clone(), &elements).unwrap()
    };
    graph.input_values().into_iter().map(input).collect()
}

fn simulator(sim_profile: Profile, placement: Placement) -> Compiler {
    let options = Options { device: Device::Sim, sim_profile, placement, ..Options::default() };
    Compiler::new(&options).unwrap()
}
