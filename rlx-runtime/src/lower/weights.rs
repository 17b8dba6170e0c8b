//! Decides which of a model's mapped weights a program goes on reading from their file.
//!
//! A weight that each run reads in full takes as much memory mapped as copied, and a copy is safe
//! from whatever happens to the file. Only a large table of which a run picks a few rows is left.

use rlx_ir::{Graph, Op, Tensor};
use rustc_hash::FxHashSet;

use super::link::{Home, Linked};
use super::place::literal;
use crate::Result;

/// A smaller table saves too little memory to tie a program to its file.
const LARGE_TABLE_BYTES: usize = 32 << 20;

/// Replaces each mapped constant that would be read in place with a copy, unless it is a table.
pub(super) fn detach_from_files(graph: &Graph, linked: &mut Linked) -> Result<()> {
    let picks_rows = |op: &Op| matches!(op, Op::Gather { .. } | Op::DynamicSlice { .. });
    let lookups = graph.nodes().iter().filter(|node| picks_rows(&node.op));
    let sources = lookups.filter_map(|node| literal(graph, node.operands[0]));
    let tables: FxHashSet<*const u8> = sources
        .filter(|table| table.bytes().len() >= LARGE_TABLE_BYTES && table.is_aligned())
        .map(address)
        .collect();
    for (buffer, tensor) in &mut linked.constants {
        let is_in_place = matches!(linked.buffers[buffer.0].home, Home::InPlace(_));
        if is_in_place && !tables.contains(&address(tensor)) {
            *tensor = tensor.detached()?;
        }
    }
    Ok(())
}

fn address(tensor: &Tensor) -> *const u8 {
    tensor.bytes().as_ptr()
}
