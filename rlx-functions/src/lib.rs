//! Functions that are built from the primitives, and so run on every device.
//!
//! Each takes a [`Builder`](rlx_ir::Builder) and adds nodes to it. Where StableHLO has an op of the
//! same name, the function has its meaning.

pub mod bits;
pub mod control;
pub mod elementary;
mod formula;
pub mod gradients;
pub mod indexing;
pub mod layout;
pub mod linalg;
pub mod order;
pub mod products;
pub mod random;
pub mod special;

/// Returns an error with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(rlx_ir::Error::Invalid(format!($($message)+)));
        }
    };
}
use ensure;
