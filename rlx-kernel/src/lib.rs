//! From graphs to kernels: fusion, schedules, the kernel IR and math functions.

pub mod ir;
mod schedule;
mod target;

pub use schedule::{Buffer, BufferId, Counter, Launch, Origin, Schedule, Task};
pub use target::{CpuTarget, GpuTarget, Machine, Target};
