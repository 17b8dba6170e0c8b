//! Workers: both the devices [`Remote`](crate::Device::Remote) and [`Auto`](crate::Device::Auto) as
//! their clients, and a [`Compiler`](crate::Compiler) as one of them.
//!
//! ```no_run
//! # fn main() -> rlx::Result<()> {
//! use rlx::remote::{Access, Workers};
//!
//! let workers = Workers::new("localhost:8001,localhost:8002", Access::default())?;
//! let options = rlx::Options { device: rlx::Device::Remote, workers, ..Default::default() };
//! let model = rlx::Model::load_with("model.onnx", &options)?;
//! # Ok(())
//! # }
//! ```

mod engine;
mod estimate;
mod program;
mod setup;

pub use engine::bind;
pub(crate) use estimate::{candidates, status};
pub(crate) use program::{compile, load, plan};
pub use rlx_remote::{Access, Error, Limits, Server, Settings, Tls, Token, Workers};
pub use setup::{Setup, token};

use rlx_ir::{Graph, Op};

/// The size of a graph's constants, nested ones included.
fn constant_bytes(graph: &Graph) -> usize {
    let sizes = graph.nodes().iter().map(|node| match &node.op {
        Op::Constant(tensor) => tensor.ty().bytes(),
        op => op.graphs().into_iter().map(|nested| constant_bytes(nested)).sum(),
    });
    sizes.fold(0, usize::saturating_add)
}
