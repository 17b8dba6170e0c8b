//! The ROCm backend: HIP to run kernels, hipRTC to compile them, and hipBLAS for large products.
//!
//! All three are loaded at run time, so building needs none of them. With the feature `hip-sys`,
//! HIP itself is linked at build time.

mod blas;
mod driver;
mod hip;
mod hiprtc;

use std::sync::Arc;

pub use hiprtc::compiler;
use rlx_gpu::{Blas, Capabilities, Device, Hardware, Options, Result};
use rlx_ir::DType;
use rlx_kernel::{ProductLibrary, Target};

/// What plans and messages call this backend.
const NAME: &str = "rocm";

/// The function for half floats takes other type codes in each major release, so it is not used.
const LIBRARY: ProductLibrary =
    ProductLibrary { name: "hipBLAS", dtypes: &[DType::F32, DType::F64] };

/// What one workgroup can have on every architecture that ROCm 6 supports.
const SHARED_BYTES: usize = 64 << 10;

/// What an MI210 with hipBLAS can do, for planning when no device is present.
pub fn target() -> Target {
    target_with(104, Some(LIBRARY))
}

fn target_with(cores: usize, library: Option<ProductLibrary>) -> Target {
    // Windows resets any GPU that is busy for too long.
    let has_watchdog = cfg!(windows);
    rlx_gpu::target(NAME, Capabilities { cores, shared_bytes: SHARED_BYTES, has_watchdog, library })
}

/// An architecture without its features: `gfx90a` for `gfx90a:xnack-`.
fn processor(architecture: &str) -> &str {
    architecture.split(':').next().unwrap_or_default()
}

/// The number of devices.
pub fn count(options: &Options) -> Result<usize> {
    Ok(driver::Runtime::start(options)?.devices)
}

/// Opens the device with this number, or says what is missing and how to get it.
pub fn open(number: usize, options: &Options) -> Result<Device> {
    let runtime = driver::Runtime::start(options)?;
    let release = runtime.release;
    let (gpu, properties) = runtime.open(number)?;
    let compiler = compiler(&properties.architecture, release, options)?;
    let gpu = Arc::new(gpu);
    let blas = blas::HipBlas::find(&gpu, processor(&properties.architecture), release, options);
    Ok(Device::new(Hardware {
        description: format!("{}, {}", properties.name, properties.architecture),
        target: target_with(properties.cores, blas.as_ref().map(|_| LIBRARY)),
        driver: gpu,
        number,
        residency: properties.residency,
        compiler,
        blas: blas.map(|blas| Arc::new(blas) as Arc<dyn Blas>),
    }))
}

#[cfg(all(test, feature = "hip-sys"))]
mod tests {
    /// It calls the linked library, which on a machine with no GPU has to say so.
    #[test]
    fn the_linked_runtime_counts_devices_or_finds_none() {
        match super::count(&rlx_gpu::Options::default()) {
            Ok(count) => assert!(count > 0),
            Err(error) => assert!(error.to_string().contains("found no GPU"), "{error}"),
        }
    }
}
