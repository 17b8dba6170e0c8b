//! What a device cannot run.

use rlx_ir::{Graph, Node, Op};

use crate::custom::{gpu_refusal, signature};
use crate::target::{Machine, Target};

/// Why the target cannot run a node, if it cannot. A CPU runs everything.
pub fn refusal(graph: &Graph, node: &Node, target: &Target) -> Option<String> {
    let Machine::Gpu(gpu) = target.machine else { return None };
    let device = &target.name;
    if !node.op.graphs().is_empty() {
        return Some(format!("{device} does not run nested bodies"));
    }
    for ty in node.operands.iter().chain(&node.results).map(|&value| graph.ty(value)) {
        if !target.dtypes.contains(&ty.dtype) {
            return Some(format!("{device} has no {}", ty.dtype));
        }
        // A kernel's indices are 32 bits wide.
        if ty.bytes() > target.largest_buffer || ty.elements() > i32::MAX as usize / 2 {
            return Some(format!("{ty} is larger than one buffer of {device}"));
        }
    }
    // A concatenation can be taken a part at a time.
    let arrays = node.operands.len() + node.results.len();
    if arrays > gpu.bindings && !matches!(node.op, Op::Concat { .. }) {
        return Some(format!("a kernel of {device} has {} buffers, not {arrays}", gpu.bindings));
    }
    let in_sequence: usize = match &node.op {
        Op::Custom(op) => return gpu_refusal(op, &signature(op, graph, node), target, gpu),
        Op::Cumulative { .. } | Op::Sort { .. } => {
            return Some(format!("{} is a loop, which {device} does not run", node.op.name()));
        }
        Op::Scatter { batch, .. } => graph.shape(node.operands[2])[*batch..].iter().product(),
        _ => 0,
    };
    (in_sequence > gpu.reduction_budget())
        .then(|| format!("one thread of {device} would take {in_sequence} elements in sequence"))
}
