//! The WebGPU backend: a WGSL printer, and a [`Device`] that runs on Vulkan, Metal or Direct3D 12.
//!
//! Integers, comparisons, selects, copies and the rounding of f16 and bf16 are exact on every
//! driver. Float arithmetic is the driver's own, and WGSL asks less of it than IEEE 754 does: it
//! may flush subnormals to zero, lose the sign of a zero, and be a few ULP off in a division or a
//! square root. There is no f64, so ops on it become host ops.

mod adapter;
mod device;
mod dispatches;
mod error;
mod gpu;
mod kernels;
mod pipeline;
mod queue;
pub mod wgsl;
mod work;

pub use adapter::target;
pub use device::Device;
pub use error::Error;
