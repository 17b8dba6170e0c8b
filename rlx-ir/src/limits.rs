//! The limits that every model keeps to, so that later stages need no overflow checks.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::error::ensure;
use crate::{Result, TensorType};

/// The size of the largest tensor. An extent of 0 counts as 1 here, so that the strides of an
/// empty tensor cannot overflow either.
pub const MAX_TENSOR_BYTES: usize = 1 << 40;

/// The most axes that a tensor may have, which is also NumPy's limit.
pub const MAX_RANK: usize = 64;

/// How deep loops and branches may nest. Passes may recurse once for each level.
pub const MAX_NESTING: usize = 32;

/// The most nodes in a graph. An input counts as one, and a nested graph counts wherever it is used.
pub const MAX_NODES: usize = 2_000_000;

/// The size of the largest model file, which is also protobuf's limit. External data is apart.
pub const MAX_FILE_BYTES: u64 = 1 << 31;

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

/// Refuses a number of nodes past [`MAX_NODES`].
pub fn check_node_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_NODES, "the graph is too large: the limit is {MAX_NODES} nodes");
    Ok(())
}

/// The bytes of a model's file, unless there are more than [`MAX_FILE_BYTES`].
pub fn read_model_file(path: &Path) -> io::Result<Vec<u8>> {
    let check = |size: u64| {
        let problem = format!("the file is too large: the limit is {MAX_FILE_BYTES} bytes");
        (size <= MAX_FILE_BYTES)
            .then_some(())
            .ok_or(io::Error::new(ErrorKind::FileTooLarge, problem))
    };
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let size = file.metadata()?.len();
    check(size)?;
    bytes.try_reserve_exact(size as usize)?;
    // A pipe has no size to go by.
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check(bytes.len() as u64).map(|()| bytes)
}
