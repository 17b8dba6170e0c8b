//! What a device cannot run.

use rlx_ir::{Builder, Graph, Node, Op, Result, TensorType};
use rlx_opt::Room;

use crate::custom::{gpu_refusal, signature};
use crate::target::{Machine, Target};

/// A kernel's indices and counters are 32 bits wide.
const MOST_ELEMENTS: usize = i32::MAX as usize / 2;

/// Why the target cannot run a node, if it cannot. A CPU runs everything.
pub fn refusal(graph: &Graph, node: &Node, target: &Target) -> Option<String> {
    let Machine::Gpu(gpu) = target.machine else { return None };
    let device = &target.name;
    for ty in node.operands.iter().chain(&node.results).map(|&value| graph.ty(value)) {
        if !target.dtypes.contains(&ty.dtype) {
            return Some(format!("{device} has no {}", ty.dtype));
        }
        if !can_hold(ty, target.largest_buffer) {
            return Some(format!("{ty} is larger than one buffer of {device}"));
        }
    }
    match &node.op {
        Op::Scan(scan) if scan.length > MOST_ELEMENTS => {
            return Some(format!("{device} counts at most {MOST_ELEMENTS} steps"));
        }
        Op::Scan(_) | Op::While(_) | Op::If(_) => {
            return node.op.graphs().into_iter().find_map(|body| first_refusal(body, target));
        }
        Op::ScanBackward(_) | Op::Cumulative { .. } | Op::Sort { .. } => {
            return match expanded(graph, node, target) {
                Ok(loops) => first_refusal(&loops, target),
                Err(error) => Some(error.to_string()),
            };
        }
        _ => {}
    }
    // A concatenation can be taken a part at a time.
    let arrays = node.operands.len() + node.results.len();
    if arrays > gpu.bindings && !matches!(node.op, Op::Concat { .. }) {
        return Some(format!("a kernel of {device} has {} buffers, not {arrays}", gpu.bindings));
    }
    let in_sequence: usize = match &node.op {
        Op::Custom(op) => return gpu_refusal(op, &signature(op, graph, node), target, gpu),
        Op::Scatter { batch, .. } => graph.shape(node.operands[2])[*batch..].iter().product(),
        _ => 0,
    };
    (in_sequence > gpu.reduction_budget())
        .then(|| format!("one thread of {device} would take {in_sequence} elements in sequence"))
}

/// The reason for the first of a graph's nodes that the target refuses, which it names.
pub(crate) fn first_refusal(graph: &Graph, target: &Target) -> Option<String> {
    graph.nodes().iter().find_map(|node| {
        let reason = refusal(graph, node, target)?;
        Some(format!("{reason}, in {}", crate::loops::title(node.op.name(), &node.name)))
    })
}

/// Whether a GPU's kernels can use a value of this type.
pub(crate) fn can_hold(ty: &TensorType, largest_buffer: usize) -> bool {
    ty.bytes() <= largest_buffer && ty.elements() <= MOST_ELEMENTS
}

/// The loops that a node becomes.
fn expanded(graph: &Graph, node: &Node, target: &Target) -> Result<Graph> {
    let mut out = Builder::new();
    let inputs = node.operands.iter().map(|&operand| out.input("", graph.ty(operand).clone()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let results = out.push(node.op.clone(), &inputs)?;
    let alone = out.finish(results.into_iter().map(|result| ("", result)))?;
    rlx_opt::expand_loops(&alone, Room::Device(target.largest_buffer))
}
