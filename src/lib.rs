//! An ML compiler that is fast on loops.
//!
//! A [`Builder`] makes a [`Graph`], [`compile`] turns that into a [`Program`], and
//! [`Program::run`] runs it. The README has a whole program that does so for a scan.
//!
//! [`Model`] runs an `.onnx` or `.rlx` file on named inputs. [`plan`] shows what a device would
//! run, and [`devices`] what this machine has.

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

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/streams.md")]
struct StreamsPage;

#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!("../docs/simulator.md")]
struct SimulatorPage;
