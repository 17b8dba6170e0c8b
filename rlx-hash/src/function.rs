//! An algorithm with a length of digest: all that is needed to hash.

use rlx_ir::{Builder, Value};

use crate::{Algorithm, Error, Hasher, op};

/// A hash function whose digests have one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    algorithm: Algorithm,
    length: usize,
}

impl Function {
    /// `length` is in bytes. It is an error if the algorithm has another that is fixed.
    pub fn new(algorithm: Algorithm, length: usize) -> Result<Function, Error> {
        match algorithm.fixed_length() {
            Some(fixed) if fixed != length => Err(Error::Length(algorithm, length)),
            _ => Ok(Function { algorithm, length }),
        }
    }

    /// Its algorithm.
    pub fn algorithm(self) -> Algorithm {
        self.algorithm
    }

    /// The bytes of a digest.
    pub fn length(self) -> usize {
        self.length
    }

    /// Hashes along the last axis: `u8[N, L]` gives `u8[N, length]`, and likewise at any rank.
    pub fn hash(self, builder: &mut Builder, messages: Value) -> rlx_ir::Result<Value> {
        builder.apply(op::of(self)?, &[messages])
    }

    /// Hashes `bytes[offsets[i]..offsets[i + 1]]` for each `i`, and gives `u8[N, length]`.
    ///
    /// There are `N + 1` offsets, of i32, u32, i64 or u64. Each is clamped to the bytes, and a
    /// message that would end before it starts is empty.
    pub fn hash_ragged(
        self,
        builder: &mut Builder,
        bytes: Value,
        offsets: Value,
    ) -> rlx_ir::Result<Value> {
        builder.apply(op::of(self)?, &[bytes, offsets])
    }

    /// Starts a message on the host.
    pub fn hasher(self) -> Hasher {
        Hasher::new(self)
    }

    /// Hashes one message on the host.
    pub fn digest(self, message: &[u8]) -> Vec<u8> {
        let mut digest = vec![0; self.length];
        self.digest_into(message, &mut digest);
        digest
    }

    /// As [`digest`](Function::digest), with no allocation.
    ///
    /// # Panics
    /// If `digest` does not have the function's length.
    pub fn digest_into(self, message: &[u8], digest: &mut [u8]) {
        assert_eq!(digest.len(), self.length, "the room for a digest has another length");
        let mut hasher = self.hasher();
        hasher.update(message);
        hasher.finish_into(digest);
    }
}

/// With the [usual length](Algorithm::usual_length).
impl From<Algorithm> for Function {
    fn from(algorithm: Algorithm) -> Function {
        Function { algorithm, length: algorithm.usual_length() }
    }
}
