//! What can go wrong in finding, programming or running a GPU.

use rlx_runtime::ByteSize;

/// A result whose error is this crate's [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a backend is unavailable, or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The machine lacks something.
    #[error("{problem}\n  help: {help}")]
    Unavailable {
        /// What is missing.
        problem: String,
        /// How to get it.
        help: &'static str,
    },
    /// A device's number is out of range.
    #[error(
        "there is no device {number}: found {count}, numbered from 0\n  help: `rlx devices` lists them"
    )]
    NoSuchDevice {
        /// The number that was asked for.
        number: usize,
        /// How many there are.
        count: usize,
    },
    /// A function of the vendor's returned an error.
    #[error("{function} failed: {reason}")]
    Call {
        /// Its name.
        function: &'static str,
        /// What the vendor calls the error.
        reason: String,
    },
    /// The device, or the host's pinned memory, has no room.
    #[error("out of memory: cannot allocate {}", ByteSize(*bytes))]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },
    /// A plan or a kernel uses something that this backend lacks, which is a bug in lowering.
    #[error("internal error: this backend cannot run {0}")]
    Inexpressible(&'static str),
}

impl Error {
    /// The same failure, on the device of this name.
    pub fn on(self, device: &str) -> rlx_runtime::Error {
        let device = device.to_owned();
        match self {
            Error::OutOfMemory { bytes } => rlx_runtime::Error::OutOfMemory { device, bytes },
            _ => rlx_runtime::Error::Device { device, problem: self.to_string() },
        }
    }
}

/// Logs the failure to release something. The likely cause is a fault that a wait has reported.
pub fn log_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}
