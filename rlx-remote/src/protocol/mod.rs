//! What passes between a client and a worker.

pub(crate) mod messages;
pub(crate) mod package;
pub(crate) mod splice;
pub(crate) mod standing;
pub(crate) mod tensors;

pub use messages::{InferRequest, InferResponse, Padded, TensorHeader};

/// The gRPC service of the Open Inference Protocol.
pub(crate) const SERVICE: &str = "inference.GRPCInferenceService";

/// HTTP/2's flow-control window, which is what 10 Gbit/s has in flight over 3 ms.
pub const WINDOW_BYTES: u32 = 4 << 20;

/// The largest HTTP/2 frame. With the default of 16 KiB, each costs a system call.
pub const FRAME_BYTES: u32 = 256 << 10;

/// What gRPC puts before a message: a flag for compression, and the length.
pub(crate) const PREFIX_BYTES: usize = 5;

/// The limit on a message that holds no tensor and no graph.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 64 << 10;
