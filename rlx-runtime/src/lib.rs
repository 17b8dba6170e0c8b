//! Placement, thunks, the arena, host ops and the executor.
//!
//! Lowering turns a graph into a [`Plan`], which is plain data. A [`Program`] is a plan that has
//! been loaded onto a [`Device`], with the bodies of its host ops compiled by a [`Host`].

mod array;
mod cancel;
pub mod cost;
mod counts;
mod decisions;
mod device;
mod error;
mod foreign;
mod fork;
pub mod gpu;
mod host_op;
mod lower;
mod plan;
mod print;
mod program;
mod registry;
pub mod script;
mod slot;
mod staging;
pub mod stream;
mod thunk;
mod verify;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use array::DeviceArray;
pub use cancel::Cancel;
pub use counts::Counts;
pub use decisions::{Alternative, Candidate, Choice, Decisions, Reason, Side};
pub use device::{Arena, Buffer, Device, Executable, Host, Memory};
pub use error::{Error, Result};
pub use foreign::ForeignMemory;
pub use fork::{PerProcess, generation};
pub use host_op::{HostOpDesc, HostOpSpan};
pub use lower::{Options, Placement, lower, needs_costs};
pub use plan::{Constant, Plan};
pub use print::ByteSize;
pub use program::{Program, Resident, Span, Track, Until};
pub use registry::Registry;
pub use slot::{ALIGNMENT, Address, Location, Offset, Segment, Slot};
pub use thunk::{Call, Launch, LibraryCall, Thunk};

/// A panic cannot leave what this crate's locks guard half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
