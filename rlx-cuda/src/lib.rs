//! The CUDA backend: NVIDIA's driver and cuBLASLt through cudarc, and NVRTC to compile kernels.
//!
//! All three are loaded at run time, so building needs none of them.

mod blas;
mod driver;
mod nvrtc;
mod status;

use std::sync::Arc;

pub use nvrtc::{Architecture, compiler};
use rlx_gpu::{Blas, Capabilities, Device, Hardware, Options, Result};
use rlx_kernel::Target;

/// What plans and messages call this backend.
const NAME: &str = "cuda";

/// What an H100 with cuBLASLt can do, for planning when no device is present.
pub fn target() -> Target {
    let library = Some(blas::library(Architecture { major: 9, minor: 0 }));
    rlx_gpu::target(
        NAME,
        Capabilities { cores: 132, shared_bytes: 227 << 10, has_watchdog: false, library },
    )
}

/// The number of devices.
pub fn count() -> Result<usize> {
    driver::start()?;
    driver::count()
}

/// Opens the device with this number, or says what is missing and how to get it.
pub fn open(number: usize, options: &Options) -> Result<Device> {
    let release = driver::start()?;
    let (context, properties) = driver::Context::open(number)?;
    let compiler = compiler(properties.architecture, release, options)?;
    let context = Arc::new(context);
    let blas = blas::CublasLt::find(&context, release, options);
    let library = blas.as_ref().map(|_| blas::library(properties.architecture));
    Ok(Device::new(Hardware {
        description: format!("{}, {}", properties.name, properties.architecture),
        target: rlx_gpu::target(NAME, Capabilities { library, ..properties.capabilities }),
        driver: context,
        number,
        residency: properties.residency,
        compiler,
        blas: blas.map(|blas| Arc::new(blas) as Arc<dyn Blas>),
    }))
}
