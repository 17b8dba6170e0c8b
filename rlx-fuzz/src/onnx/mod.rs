//! The target for ONNX import.

mod message;
mod mutate;
mod seeds;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx::{Tensor, TensorType};
use rlx_onnx::{Dim, Input, Model};

use crate::{Reached, pipeline};
pub use mutate::mutate;
pub use seeds::seeds;

/// The extent of an axis that a model leaves open.
const OPEN_EXTENT: usize = 3;

/// Reads, imports, compiles and runs a model.
pub fn check(bytes: &[u8]) -> Reached {
    let mut rng = SmallRng::seed_from_u64(bytes.len() as u64);
    let import = |rng: &mut SmallRng| {
        let model = Model::from_bytes(bytes).ok()?;
        let required: Vec<&Input> =
            model.inputs().iter().filter(|input| !input.has_default).collect();
        let inputs = required.iter().map(|input| pipeline::sample(type_of(input), rng).ok());
        let inputs: Vec<Tensor> = inputs.collect::<Option<_>>()?;
        let named: Vec<_> = required.iter().map(|input| &*input.name).zip(&inputs).collect();
        Some((model.specialize(&named).ok()?.graph, inputs))
    };
    match import(&mut rng) {
        Some((graph, inputs)) => pipeline::check(graph, inputs, &mut rng),
        None => Reached::Refusal,
    }
}

fn type_of(input: &Input) -> TensorType {
    let extent = |dim: &Dim| if let Dim::Fixed(extent) = dim { *extent } else { OPEN_EXTENT };
    TensorType::new(input.dtype, input.dims.iter().flatten().map(extent).collect::<Vec<_>>())
}
