//! Placement, thunks, the arena, host ops and the executor.
//!
//! Lowering turns a graph into a [`Plan`], which is plain data. A [`Program`] is a plan that has
//! been loaded onto a [`Device`], with the bodies of its host ops compiled by a [`Host`].

mod array;
mod counts;
mod device;
mod error;
mod host_op;
mod lower;
mod plan;
mod print;
mod program;
mod registry;
mod slot;
mod staging;
mod thunk;
mod verify;

pub use array::DeviceArray;
pub use counts::Counts;
pub use device::{Arena, Buffer, Device, Executable, Host, Memory};
pub use error::{Error, Result};
pub use host_op::{HostOpDesc, HostOpSpan};
pub use lower::{Options, Placement, lower};
pub use plan::{Constant, Plan};
pub use print::ByteSize;
pub use program::{Program, Resident};
pub use registry::Registry;
pub use slot::{ALIGNMENT, Address, Location, Offset, Segment, Slot};
pub use thunk::{Launch, LibraryCall, Thunk};
