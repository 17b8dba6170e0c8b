//! An ML compiler that is fast on loops: recurrent networks, state-space models, filters, ODE solvers.
//!
//! A [`Builder`] makes a [`Graph`], [`compile`] turns that into a [`Program`] for one [`Device`], and
//! [`Program::run`] runs it on [`Tensor`]s. This evaluates a polynomial in a loop, with its slope:
//!
//! ```
//! use rlx::{Builder, DType, Options, ScanOutputs, Tensor, TensorType};
//!
//! # fn main() -> rlx::Result<()> {
//! let mut b = Builder::new();
//! let x = b.input("x", TensorType::new(DType::F32, []))?;
//! let coefficients = b.constant(Tensor::new([3], &[1f32, 0.0, -2.0])?);
//! let zero = b.scalar(DType::F32, 0.0);
//! let horner = b.scan(&[zero], &[coefficients], |b, sum, coefficient| {
//!     let raised = b.mul(sum[0], x)?;
//!     Ok(ScanOutputs { carries: vec![b.add(raised, coefficient[0])?], per_step: vec![] })
//! })?;
//! let graph = rlx::value_and_grad(&b.finish([("y", horner.carries[0])])?, &["x"])?;
//!
//! let program = rlx::compile(&graph, &Options::default())?;
//! let outputs = program.run(&[Tensor::scalar(3f32)])?;
//! assert_eq!(outputs, [Tensor::scalar(7f32), Tensor::scalar(6f32)]);
//! # Ok(())
//! # }
//! ```
//!
//! # Where to look
//!
//! | To | Start at |
//! |---|---|
//! | Run an `.onnx` or `.rlx` file on named inputs | [`Model`], [`ModelFile`] |
//! | Build a graph | [`Builder`], [`Op`], [`functions`] |
//! | Write a loop or a branch | [`Builder::scan`], [`Builder::while_loop`], [`Builder::if_else`] |
//! | Differentiate or batch a graph | [`grad`], [`value_and_grad`], [`vjp`], [`jvp`], [`vmap`] |
//! | Choose a device, threads or a memory budget | [`Options`], [`devices`], [`Placement`] |
//! | Compile many graphs for one device, and keep data there | [`Compiler`], [`DeviceArray`] |
//! | Feed a model one step at a time | [`Stream`] |
//! | Add an op of your own | [`custom`] |
//! | Stop a run, or give it a deadline | [`Cancel`] |
//! | See what would run, or find where it goes wrong | [`plan`], [`Compiler::check`], [`interpret`] |
//!
//! The manual is in the repository's `docs` folder. It begins with `docs/getting-started.md`, which
//! also lists the Cargo features.

mod auto;
mod budget;
mod check;
mod compiler;
pub mod custom;
mod devices;
mod environment;
mod error;
mod explanation;
mod gpu;
mod gradients;
mod lengths;
#[cfg(doctest)]
mod manual;
mod model;
mod model_file;
mod options;
mod pool;
#[cfg(feature = "remote")]
pub mod remote;
mod signature;
mod specialization;
mod stages;
mod stream;
#[doc(hidden)]
pub mod tensor_file;

pub use auto::FALLBACK_TARGET;
pub use budget::choose_checkpoints;
pub use check::{Finding, Place, Verdict};
pub use compiler::{Compiler, compile, optimize, plan, plan_for};
pub use devices::{Device, DeviceStatus, devices};
pub use error::{Error, Result};
pub use explanation::{Explanation, Summary};
pub use model::{Model, Prepared};
pub use model_file::ModelFile;
pub use options::Options;
pub use pool::Pool;
pub use rlx_cpu::Emitter;
/// For bindings, whose own threads and devices must not be used in the child of a fork.
#[doc(hidden)]
pub use rlx_cpu::{PerProcess, generation};
/// Builder functions: linear algebra, random numbers, special functions and indexing.
pub use rlx_functions as functions;
/// The whole graph API, of which the crate's root has the common part.
pub use rlx_ir as ir;
pub use rlx_ir::{
    AxisPair, BinaryOp, Builder, CompareOp, DType, Direction, Element, Graph, Name, Op, Padding,
    ReduceOp, ScanOutputs, SliceRange, Tensor, TensorType, UnaryOp, Value, WindowStep, bf16, f16,
    interpret,
};
pub use rlx_kernel::{Costs, HostCosts, Rate, Target};
/// The ONNX importer, whose errors are those of [`Error::Onnx`].
#[cfg(feature = "onnx")]
pub use rlx_onnx as onnx;
pub use rlx_opt::{grad, jvp, value_and_grad, vjp, vmap};
/// Plans and programs in full: thunks, slots and host ops.
pub use rlx_runtime as runtime;
pub use rlx_runtime::gpu::{LimitOverrides, Statistics, WhenFull};
pub use rlx_runtime::{Cancel, Counts, DeviceArray, Placement, Plan, Program, Registry};
/// The simulated GPU: its profiles, faults and snapshots.
#[cfg(feature = "sim")]
pub use rlx_sim as sim;
pub use signature::{Declaration, Extent, Signature};
pub use stream::{ByteInput, Deadlines, SharedState, State, Stream, StreamOptions, Ticket, View};
