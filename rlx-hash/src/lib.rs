//! SHAKE, SHA-3 and Keccak-256 as custom ops that hash many messages at once.
//!
//! [`Function::hash`] adds one to a graph, and [`register`] lets model files name them all.
//! [`Function::hasher`] takes one long message on the host. `docs/hashing.md` is the guide.
//!
//! ```
//! use rlx_hash::{Algorithm, Function};
//! use rlx_ir::{Builder, DType, Tensor, TensorType};
//!
//! let function = Function::new(Algorithm::Shake256, 16)?;
//! let mut b = Builder::new();
//! let messages = b.input("messages", TensorType::new(DType::U8, [2, 3]))?;
//! let digests = function.hash(&mut b, messages)?;
//! let graph = b.finish([("digests", digests)])?;
//! let outputs = rlx_ir::interpret(&graph, &[Tensor::new([2, 3], b"onetwo")?])?;
//! assert_eq!(outputs[0].bytes()[16..], function.digest(b"two"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod algorithm;
mod batch;
mod error;
mod function;
mod hasher;
mod kernel;
mod op;

pub use algorithm::Algorithm;
pub use error::Error;
pub use function::Function;
pub use hasher::Hasher;
pub use op::register;
