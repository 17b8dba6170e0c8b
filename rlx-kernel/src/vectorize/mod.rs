//! Expands lane regions into vectors and copies: outer-loop vectorisation, and unroll-and-jam.
//!
//! ```text
//! copies(2) i {                                 c00, c01, c10, c11 = for k {
//!   vector(32) j {                                b0 = B[32k..];  b1 = B[32k + 16..]
//!     c = for k {                       =>        a0 = splat A[k]
//!       fma(A[8i + k], B[32k + j], c)             fma(a0, b0, c00);  fma(a0, b1, c01)
//!     }                                           a1 = splat A[k + 8]
//!   }                                             fma(a1, b0, c10);  fma(a1, b1, c11)
//! }                                             }
//! ```
//!
//! A value is repeated only over the regions that it varies with (`shape`), and in the form that its
//! readers need (`analysis`). Loops and branches stay single statements, with more variables
//! (`expander`). Between them, `order` interleaves the copies so that few values are live at once.

mod access;
mod analysis;
mod expander;
mod folds;
mod grid;
mod order;
mod ranges;
mod rare_branch;
mod shape;
mod shuffles;
#[cfg(test)]
mod tests;
mod values;

use rustc_hash::FxHashMap;
pub(crate) use shuffles::{interleaves, is_dense, transposes};

use crate::ir::{Kernel, KernelBuilder};

/// The vector form of a kernel in scheduled form.
///
/// `vector_bytes` is the width of a register: a power of two from 16, or 0 for no vectors at all,
/// as a kernel with a team needs.
/// The result has the same arguments and parameters, but may have more scratch arrays.
pub fn vectorize(kernel: &Kernel, vector_bytes: usize) -> Kernel {
    let mut builder = KernelBuilder::like(kernel);
    expander::expand(&mut builder, kernel, &kernel.body, vector_bytes, FxHashMap::default());
    builder.finish()
}
