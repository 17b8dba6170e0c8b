//! The CPU backend: the JIT and its threads.

mod device;
mod jit;
mod threads;
mod legalize;
mod portable;
mod x86;

pub use device::Cpu;
pub use jit::{Compiled, Emitter, JitError};
