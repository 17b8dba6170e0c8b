//! Why a hash function cannot be chosen.

use crate::Algorithm;

/// A name or a length that belongs to no hash function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No algorithm has this name.
    #[error("expected one of {}, found {:?}", Algorithm::ALL.map(|a| a.to_string()).join(", "), .0)]
    UnknownAlgorithm(String),
    /// The algorithm's digests have another length, which is fixed.
    #[error("{} gives {} bytes, not {}", .0, .0.usual_length(), .1)]
    Length(Algorithm, usize),
}
