//! What can go wrong in finding, programming or running a GPU.

use rlx_runtime::ByteSize;

/// A result whose error is this crate's [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a query gives for work that has not finished. The two vendors number their statuses alike.
pub const NOT_READY: u32 = 600;
const OUT_OF_MEMORY: u32 = 2;

/// The statuses after which a context can only be destroyed: the driver is shutting down, memory or a
/// link has failed, the context is gone, or a kernel has faulted or was killed for taking too long.
const FATAL: [u32; 15] = [4, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721];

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
    /// The device has faulted, and every later call to it fails.
    #[error("{0}")]
    Lost(String),
    /// The device, or the host's pinned memory, has no room.
    #[error("out of memory: cannot allocate {}", ByteSize(*bytes))]
    OutOfMemory {
        /// The size of the request, or 0 if it is not known.
        bytes: usize,
    },
    /// A resident kernel has refused its mailbox, or is in the way.
    #[error("{0}")]
    Resident(String),
    /// A plan or a kernel uses something that this backend lacks, which is a bug in lowering.
    #[error("internal error: this backend cannot run {0}")]
    Inexpressible(&'static str),
}

impl Error {
    /// What a driver's function means by a status that is not success.
    pub fn of_status(function: &'static str, status: u32, description: &str) -> Error {
        let error = Error::Call { function, reason: format!("{description} (error {status})") };
        match status {
            OUT_OF_MEMORY => Error::OutOfMemory { bytes: 0 },
            _ if FATAL.contains(&status) => Error::Lost(error.to_string()),
            _ => error,
        }
    }

    /// The same failure, of a request for so many bytes.
    pub(crate) fn asking_for(self, bytes: usize) -> Error {
        if matches!(self, Error::OutOfMemory { .. }) { Error::OutOfMemory { bytes } } else { self }
    }

    /// The same failure, on the device of this name.
    pub fn on(self, device: &str) -> rlx_runtime::Error {
        let device = device.to_owned();
        match self {
            Error::OutOfMemory { bytes } => rlx_runtime::Error::OutOfMemory { device, bytes },
            Error::Lost(problem) => rlx_runtime::Error::DeviceLost { device, problem },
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
