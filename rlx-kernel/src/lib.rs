//! From graphs to kernels: fusion, schedules, the kernel IR and math functions.

mod arithmetic;
mod bands;
mod costs;
pub mod custom;
mod element;
mod emit;
mod fuse;
pub mod ir;
mod launch;
mod loops;
mod lowering;
mod math;
mod memory;
mod nest;
mod pack;
mod product;
mod refusal;
mod schedule;
pub mod source;
mod step;
mod target;
mod tiling;
mod tuning;
mod vectorize;

pub use costs::{Costs, Effort, HostCosts, Rate};
pub use element::cost as instructions;
pub use lowering::schedule;
pub use memory::staggered;
pub use product::{Matrix, Product};
pub use refusal::refusal;
pub use rlx_ir::Error;
pub use schedule::{
    Buffer, BufferId, Counter, FunctionCall, Launch, LibraryCall, Origin, Schedule, Task,
};
pub use step::TYPICAL_STEPS;
pub use target::{CpuTarget, GpuTarget, Machine, ProductLibrary, Target};
pub use tuning::{LoopForm, Tuning};
pub use vectorize::vectorize;
