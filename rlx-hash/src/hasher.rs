//! Hashes one message of any length on the host, with the `sha3` and `shake` crates.

use std::{fmt, io};

use sha3::digest::{ExtendableOutput, FixedOutput, Update};
use sha3::{Keccak256, Sha3_224, Sha3_256, Sha3_384, Sha3_512};
use shake::{Shake128, Shake256};

use crate::{Algorithm, Function};

/// A message that is given in parts, through [`update`](Hasher::update) or [`io::Write`].
#[derive(Clone)]
pub struct Hasher {
    sponge: Sponge,
    length: usize,
}

#[derive(Clone)]
enum Sponge {
    Shake128(Shake128),
    Shake256(Shake256),
    Sha3_224(Sha3_224),
    Sha3_256(Sha3_256),
    Sha3_384(Sha3_384),
    Sha3_512(Sha3_512),
    Keccak256(Keccak256),
}

impl Hasher {
    pub(crate) fn new(function: Function) -> Hasher {
        let sponge = match function.algorithm() {
            Algorithm::Shake128 => Sponge::Shake128(Shake128::default()),
            Algorithm::Shake256 => Sponge::Shake256(Shake256::default()),
            Algorithm::Sha3_224 => Sponge::Sha3_224(Sha3_224::default()),
            Algorithm::Sha3_256 => Sponge::Sha3_256(Sha3_256::default()),
            Algorithm::Sha3_384 => Sponge::Sha3_384(Sha3_384::default()),
            Algorithm::Sha3_512 => Sponge::Sha3_512(Sha3_512::default()),
            Algorithm::Keccak256 => Sponge::Keccak256(Keccak256::default()),
        };
        Hasher { sponge, length: function.length() }
    }

    /// Appends to the message.
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.sponge {
            Sponge::Shake128(sponge) => sponge.update(bytes),
            Sponge::Shake256(sponge) => sponge.update(bytes),
            Sponge::Sha3_224(sponge) => sponge.update(bytes),
            Sponge::Sha3_256(sponge) => sponge.update(bytes),
            Sponge::Sha3_384(sponge) => sponge.update(bytes),
            Sponge::Sha3_512(sponge) => sponge.update(bytes),
            Sponge::Keccak256(sponge) => sponge.update(bytes),
        }
    }

    /// The message's digest.
    pub fn finish(self) -> Vec<u8> {
        let mut digest = vec![0; self.length];
        self.finish_into(&mut digest);
        digest
    }

    /// `digest` has the function's length.
    pub(crate) fn finish_into(self, digest: &mut [u8]) {
        match self.sponge {
            Sponge::Shake128(sponge) => sponge.finalize_xof_into(digest),
            Sponge::Shake256(sponge) => sponge.finalize_xof_into(digest),
            Sponge::Sha3_224(sponge) => digest.copy_from_slice(&sponge.finalize_fixed()),
            Sponge::Sha3_256(sponge) => digest.copy_from_slice(&sponge.finalize_fixed()),
            Sponge::Sha3_384(sponge) => digest.copy_from_slice(&sponge.finalize_fixed()),
            Sponge::Sha3_512(sponge) => digest.copy_from_slice(&sponge.finalize_fixed()),
            Sponge::Keccak256(sponge) => digest.copy_from_slice(&sponge.finalize_fixed()),
        }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Hasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hasher").field("length", &self.length).finish_non_exhaustive()
    }
}
