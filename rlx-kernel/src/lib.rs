//! From graphs to kernels: fusion, schedules, the kernel IR and math functions.

pub mod ir;
mod schedule;
mod target;
mod vectorize;

pub use schedule::{Buffer, BufferId, Counter, Launch, Origin, Schedule, Task};
pub use target::{CpuTarget, GpuTarget, Machine, Target};
pub use vectorize::vectorize;
