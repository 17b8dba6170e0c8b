//! An ML compiler that is fast on loops.
//!
//! Build a graph, compile it, and run it:
//!
//! ```
//! use rlx::{Builder, DType, Options, ScanOutputs, Tensor, TensorType};
//!
//! fn main() -> rlx::Result<()> {
//!     let mut b = Builder::new();
//!     let xs = b.input("xs", TensorType::new(DType::F32, [4]))?;
//!     let (start, decay) = (b.scalar(DType::F32, 0.0), b.scalar(DType::F32, 0.5));
//!     let scan = b.scan(&[start], &[xs], |b, h, x| {
//!         let kept = b.mul(h[0], decay)?;
//!         let h = b.add(kept, x[0])?;
//!         Ok(ScanOutputs { carries: vec![h], per_step: vec![h] })
//!     })?;
//!     let program = rlx::compile(&b.finish([("hs", scan.per_step[0])])?, &Options::default())?;
//!     let outputs = program.run(&[Tensor::new([4], &[8.0f32, 0.0, 0.0, 1.0])?])?;
//!     assert_eq!(outputs[0].as_slice::<f32>()?, [8.0, 4.0, 2.0, 2.0]);
//!     Ok(())
//! }
//! ```
//!
//! [`Model`] runs an `.onnx` or `.rlx` file on named inputs. [`plan`] shows what a device would
//! run, and [`devices`] what this machine has.

mod compiler;
mod devices;
mod error;
mod model;
mod model_file;
mod options;

pub use compiler::{Compiler, compile, optimize, plan};
pub use devices::{Device, DeviceStatus, devices};
pub use error::{Error, Result};
pub use model::Model;
pub use model_file::ModelFile;
pub use options::Options;
pub use rlx_cpu::Emitter;
/// The whole graph API, of which the crate's root has the common part.
pub use rlx_ir as ir;
pub use rlx_ir::{
    AxisPair, BinaryOp, Builder, CompareOp, DType, Direction, Element, Graph, Name, Op, Padding,
    ReduceOp, ScanOutputs, SliceRange, Tensor, TensorType, UnaryOp, Value, WindowStep, bf16, f16,
    interpret,
};
/// Plans and programs in full: thunks, slots and host ops.
pub use rlx_runtime as runtime;
pub use rlx_runtime::{Counts, Placement, Plan, Program};
