//! The CPU backend: the JIT and its threads.

mod device;
mod jit;
mod legalize;
mod portable;
mod threads;
mod x86;

pub use device::Cpu;
pub use jit::{Compiled, Emitter, JitError};
pub use threads::{PerProcess, generation};
