//! What the CUDA and ROCm backends share: the printer, the compiler and its cache, and a [`Device`]
//! that runs plans through a vendor's [`Driver`].
//!
//! A backend finds its vendor's libraries, implements [`Driver`] and [`Blas`] with them, and hands
//! those to [`Device::new`].

mod arena;
mod arrays;
mod blas;
mod cache;
mod compiler;
mod device;
mod driver;
mod error;
mod executable;
mod library;
mod memory;
mod modules;
mod options;
pub mod source;
mod stream;

pub use blas::{Blas, BlasQueue, Gemm, GemmOperand};
pub use compiler::{Compiler, Rtc};
pub use device::{Device, Hardware, target};
pub use driver::{DevicePointer, Driver, Grid, Handle, Transfer, with_extra};
pub use error::{Error, Result, log_failure};
pub use library::{Library, text_at, text_in};
pub use options::Options;
