//! The members of the SHA-3 family, and the parameters of their sponges.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A hash function of FIPS 202, or the Keccak-256 that Ethereum uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// SHAKE128, with a digest of any length.
    Shake128,
    /// SHAKE256, with a digest of any length.
    Shake256,
    /// SHA3-224, of 28 bytes.
    Sha3_224,
    /// SHA3-256, of 32 bytes.
    Sha3_256,
    /// SHA3-384, of 48 bytes.
    Sha3_384,
    /// SHA3-512, of 64 bytes.
    Sha3_512,
    /// SHA3-256 with Keccak's original padding.
    Keccak256,
}

/// The bytes of a SHAKE digest, unless another number is asked for.
const USUAL_SHAKE_LENGTH: usize = 32;

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Algorithm; 7] = {
        use Algorithm::*;
        [Shake128, Shake256, Sha3_224, Sha3_256, Sha3_384, Sha3_512, Keccak256]
    };

    /// Its name as an op, such as `Sha3_256`.
    pub fn op_name(self) -> &'static str {
        match self {
            Algorithm::Shake128 => "Shake128",
            Algorithm::Shake256 => "Shake256",
            Algorithm::Sha3_224 => "Sha3_224",
            Algorithm::Sha3_256 => "Sha3_256",
            Algorithm::Sha3_384 => "Sha3_384",
            Algorithm::Sha3_512 => "Sha3_512",
            Algorithm::Keccak256 => "Keccak256",
        }
    }

    /// The bytes of its digest, unless it is a SHAKE, which gives any number.
    pub fn fixed_length(self) -> Option<usize> {
        match self {
            Algorithm::Shake128 | Algorithm::Shake256 => None,
            Algorithm::Sha3_224 => Some(28),
            Algorithm::Sha3_256 | Algorithm::Keccak256 => Some(32),
            Algorithm::Sha3_384 => Some(48),
            Algorithm::Sha3_512 => Some(64),
        }
    }

    /// Its fixed length, or 32 for a SHAKE.
    pub fn usual_length(self) -> usize {
        self.fixed_length().unwrap_or(USUAL_SHAKE_LENGTH)
    }

    /// The bytes that one permutation takes in or gives out: a multiple of 8.
    pub fn rate(self) -> usize {
        match self {
            Algorithm::Shake128 => 168,
            Algorithm::Sha3_224 => 144,
            Algorithm::Shake256 | Algorithm::Sha3_256 | Algorithm::Keccak256 => 136,
            Algorithm::Sha3_384 => 104,
            Algorithm::Sha3_512 => 72,
        }
    }

    /// The byte that follows a message: the bits of its domain, then the first bit of the padding.
    pub(crate) fn suffix(self) -> u8 {
        match self {
            Algorithm::Shake128 | Algorithm::Shake256 => 0x1F,
            Algorithm::Keccak256 => 0x01,
            _ => 0x06,
        }
    }
}

/// In lower case, such as `sha3-256`.
impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Algorithm::Keccak256 => f.pad("keccak-256"),
            _ => f.pad(&self.op_name().to_lowercase().replace('_', "-")),
        }
    }
}

/// Case, hyphens and underscores make no difference.
impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Algorithm, Error> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let found = Algorithm::ALL.into_iter().find(|known| plain(known.op_name()) == plain(name));
        found.ok_or_else(|| Error::UnknownAlgorithm(name.into()))
    }
}
