//! Workers that run graphs for other machines, and their client.
//!
//! The protocol is the Open Inference Protocol over gRPC, with Triton's model-repository extension
//! for uploads. This crate compiles nothing: a [`Server`] is given an [`Engine`].
//!
//! | Module | Its job |
//! |---|---|
//! | `protocol` | The messages, tensors in them, and the files of an uploaded graph |
//! | `client` | The list of workers, their health, the choice of one, and retries |
//! | `server` | Who may ask, how much at once, the cache of graphs, and metrics |

mod allocator;
mod client;
mod error;
pub mod protocol;
mod server;
mod token;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Access, Link, Patience, RemoteGraph, Report, Workers};
pub use error::{Error, Result};
pub use protocol::package::Hints;
pub use protocol::standing::{Description, Standing};
pub use server::{
    Compiled, Engine, Fault, Limits, Port, Runnable, Server, Settings, Tls, is_steady,
};
pub use token::Token;

/// A panic cannot leave what this crate's locks guard half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
