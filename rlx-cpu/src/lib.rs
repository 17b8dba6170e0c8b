//! The CPU backend: the JIT and its threads.

mod jit;
mod threads;
mod legalize;
mod portable;
mod x86;

pub use jit::{Compiled, Emitter, JitError};
