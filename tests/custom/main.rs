//! What users see of custom ops beyond the results of the cases, which run beside the table.

#[path = "../custom_ops/mod.rs"]
mod custom_ops;
mod errors;
mod meaning;
mod plans;

use custom_ops::graph;
use custom_ops::ops::like_first;
use rlx::custom::{CustomOp, Failure, Item, Items};
use rlx::{DType, Graph, Options, Registry, Target, Tensor};
use rlx_kernel::{GpuTarget, Machine};

const ONE_OP: &str = "rlx 1\ninput x: f32[SIZE]\ny = custom OP(x)\noutput y";

#[track_caller]
fn assert_refused<T, E: ToString>(outcome: Result<T, E>, expected: &str) {
    let message = outcome.err().expect("it is refused").to_string();
    assert!(message.contains(expected), "expected {expected:?} in {message:?}");
}

/// A GPU runs every custom op that it can, however small.
fn unweighed() -> Options {
    Options { placement: rlx::Placement::Host, ..Options::default() }
}

fn gpu() -> Target {
    let dtypes = DType::ALL.into_iter().filter(|dtype| dtype.size() < 8).collect();
    Target {
        name: "gpu".into(),
        dtypes,
        largest_buffer: 1 << 30,
        machine: Machine::Gpu(GpuTarget::PORTABLE),
    }
}

fn using_kernel(kernel: fn(&mut Item) -> Result<Option<Items>, Failure>) -> Graph {
    let mut registry = Registry::new();
    registry.register_with_kernel(CustomOp::new("mine", like_first), kernel).unwrap();
    graph(&registry, ONE_OP, "mine", 4)
}

fn zeros() -> CustomOp {
    CustomOp::new("mine", like_first).function(|_| Ok(()))
}

fn floats(elements: &[f32]) -> [Tensor; 1] {
    [Tensor::new([elements.len()], elements).unwrap()]
}
