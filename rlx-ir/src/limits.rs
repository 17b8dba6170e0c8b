//! The limits that every graph keeps to, so that later stages need no overflow checks.

use crate::error::ensure;
use crate::{Result, TensorType};

/// The size of the largest tensor. An extent of 0 counts as 1 here, so that the strides of an
/// empty tensor cannot overflow either.
pub const MAX_TENSOR_BYTES: usize = 1 << 40;

/// The most axes that a tensor may have, which is also NumPy's limit.
pub const MAX_RANK: usize = 64;

/// How deep loops and branches may nest. Passes may recurse once for each level.
pub const MAX_NESTING: usize = 32;

impl TensorType {
    /// Refuses a type past [`MAX_RANK`] or [`MAX_TENSOR_BYTES`].
    pub fn check(&self) -> Result<()> {
        let rank = self.rank();
        ensure!(rank <= MAX_RANK, "a tensor has {rank} axes, and the limit is {MAX_RANK}");
        let extents = self.shape.iter().map(|&extent| extent.max(1));
        let bytes = extents.fold(self.dtype.size(), usize::saturating_mul);
        ensure!(
            bytes <= MAX_TENSOR_BYTES,
            "{self} is too large: the limit for a tensor is {MAX_TENSOR_BYTES} bytes"
        );
        Ok(())
    }
}

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_NESTING, "loops and branches nest more than {MAX_NESTING} deep");
    Ok(())
}
