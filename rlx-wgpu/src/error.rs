//! What can go wrong in finding, programming or running a GPU.

use rlx_runtime::ByteSize;

use crate::adapter::NAME;

/// Why the backend is unavailable, or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No driver offers a device.
    #[error(
        "no Vulkan, Metal or Direct3D 12 adapter was found\n  \
         help: install your GPU's driver, and on Linux the Vulkan loader; to test without a GPU, \
         install Mesa's lavapipe (Debian and Ubuntu: apt install libvulkan1 mesa-vulkan-drivers)"
    )]
    NoAdapter,
    /// An adapter exists, but gave no device.
    #[error("cannot open {adapter}: {reason}")]
    Open {
        /// The adapter's name.
        adapter: String,
        /// What the driver said.
        reason: String,
    },
    /// A plan or a kernel uses something that this backend lacks, which is a bug in lowering.
    #[error("internal error: this backend cannot run {0}")]
    Inexpressible(&'static str),
    /// A launch needs more of something than the device has.
    #[error(
        "a kernel needs {needed} {what}, and the limit is {limit}\n  help: use the device `cpu`"
    )]
    Limit {
        /// What is counted.
        what: &'static str,
        /// The kernel's count.
        needed: usize,
        /// The most that is possible.
        limit: usize,
    },
    /// The device has no room.
    #[error("out of memory: cannot allocate {}", ByteSize(*bytes))]
    OutOfMemory {
        /// The size of the request, or 0 if it is not known.
        bytes: usize,
    },
    /// wgpu, or the driver under it, refused or failed a request.
    #[error("the driver failed: {0}")]
    Driver(String),
    /// The device was reset or removed. It has to be opened again.
    #[error("the device was lost: {0}")]
    Lost(String),
    /// The buffer that holds results could not be mapped.
    #[error("a readback failed: {0}")]
    Readback(String),
}

impl From<Error> for rlx_runtime::Error {
    fn from(error: Error) -> Self {
        let device = NAME.to_owned();
        match error {
            Error::OutOfMemory { bytes } => rlx_runtime::Error::OutOfMemory { device, bytes },
            Error::Lost(problem) => rlx_runtime::Error::DeviceLost { device, problem },
            Error::Readback(problem) => rlx_runtime::Error::ReadbackFailed { device, problem },
            _ => rlx_runtime::Error::Device { device, problem: error.to_string() },
        }
    }
}
