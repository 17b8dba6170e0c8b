//! What the CUDA and ROCm backends share: the printer, the compiler and its cache, and a [`Device`]
//! that runs plans through a vendor's [`Driver`].
//!
//! A backend finds its vendor's libraries, implements [`Driver`] and [`Blas`] with them, and hands
//! those to [`Device::new`].

mod blas;
mod cache;
mod commands;
mod compiler;
mod device;
mod driver;
mod error;
mod launcher;
mod library;
mod link;
mod memory;
mod modules;
mod options;
mod queue;
pub mod resident;
pub mod source;
mod stream;

pub use blas::{Blas, BlasQueue, Gemm, GemmOperand};
pub use compiler::{Compiler, Rtc};
pub use device::{Capabilities, Device, Hardware, target};
pub use driver::{DevicePointer, Driver, Grid, Handle, Transfer, with_extra};
pub use error::{Error, NOT_READY, Result, log_failure};
pub use library::{Library, text_at, text_in};
pub use options::Options;
pub use resident::Residency;
