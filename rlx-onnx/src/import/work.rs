//! Bounds the work of one import, which a short file could otherwise make as large as it likes.

use rlx_ir::{Builder, Tensor, check_node_count};

use crate::Result;
use crate::error::ensure;
use crate::file::{Attribute, Node};

/// The bytes of the tables that rules compute, such as a window or a resampling's weights.
const MAX_TABLE_BYTES: usize = 1 << 29;

/// A rule may also rearrange or widen a weight, so each stored byte allows this many more.
const BYTES_PER_STORED_BYTE: usize = 16;

/// What an import has done so far.
#[derive(Default)]
pub struct Work {
    /// A node counts each time that it is inlined, even if it adds nothing to the graph.
    nodes: usize,
    stored_bytes: usize,
}

impl Work {
    /// Counts a tensor that the model or its caller holds.
    pub fn add_stored(&mut self, tensor: &Tensor) {
        self.stored_bytes = self.stored_bytes.saturating_add(tensor.ty().bytes());
    }

    /// Counts a node that is about to be imported, and refuses it if the import is past its limits.
    pub fn add_node(&mut self, b: &Builder, node: &Node) -> Result<()> {
        self.nodes += 1;
        check_node_count(self.nodes)?;
        for attribute in node.attributes.values() {
            if let Attribute::Tensor(tensor) = attribute {
                self.add_stored(tensor);
            }
        }
        let for_weights = self.stored_bytes.saturating_mul(BYTES_PER_STORED_BYTE);
        ensure!(
            b.literal_bytes().saturating_sub(for_weights) <= MAX_TABLE_BYTES,
            "the nodes before it need tables of more than {MAX_TABLE_BYTES} bytes, which is the limit"
        );
        Ok(())
    }
}
