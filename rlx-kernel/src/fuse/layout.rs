//! Chooses which axis of a stored value is innermost in memory.
//!
//!     y[n, m, h, w] = convolution(..)   =>   y is stored as [n, h, w, m]
//!
//! A convolution is fastest with its filters in the lanes of a vector, so it stores its channels side
//! by side. What is computed from it keeps that order, and so reads and writes whole vectors too.

use rlx_ir::{Graph, Node, Op};

/// Fewer filters than this leave most of a vector empty.
const MIN_FILTERS: usize = 16;
const CHANNELS: usize = 1;

/// For each value, the axis to put innermost, if row-major order will not do.
pub(super) fn innermost_axes(graph: &Graph) -> Vec<Option<usize>> {
    let mut axes = vec![None; graph.value_count()];
    for node in graph.nodes() {
        let inherited =
            node.operands.iter().enumerate().find_map(|(position, operand)| {
                follow(graph, node, position, axes[operand.index()]?)
            });
        if let [result] = node.results[..] {
            axes[result.index()] = match node.op {
                Op::Convolution { groups, .. } => {
                    let filters = graph.shape(result)[CHANNELS];
                    let side_by_side = if groups == filters { filters } else { filters / groups };
                    (side_by_side >= MIN_FILTERS).then_some(CHANNELS)
                }
                _ => inherited.filter(|&axis| graph.shape(result)[axis] > 1),
            };
        }
    }
    axes
}

/// The axis of a node's result that an axis of its operand at `position` becomes.
fn follow(graph: &Graph, node: &Node, position: usize, axis: usize) -> Option<usize> {
    let from = graph.shape(node.operands[position]);
    match &node.op {
        op if op.is_elementwise() => Some(axis),
        Op::Concat { .. } | Op::Pad { .. } | Op::WindowReduce { .. } => Some(axis),
        Op::Slice { .. } | Op::Reverse { .. } => Some(axis),
        Op::Broadcast { axes, .. } => Some(axes[axis]),
        Op::Transpose { permutation } => permutation.iter().position(|&source| source == axis),
        Op::Reshape { shape } => (0..shape.len()).find(|&own| {
            let before = |extents: &[usize]| extents.iter().product::<usize>();
            shape[own] == from[axis] && before(&shape[..own]) == before(&from[..axis])
        }),
        Op::Reduce { axes, .. } if !axes.contains(&axis) => {
            Some(axis - axes.iter().filter(|&&reduced| reduced < axis).count())
        }
        Op::Gather { batch } if position == 0 => {
            let trailing = (axis + 1).checked_sub(batch + node.operands.len());
            let listed = graph.ty(node.operands[1]).rank();
            if axis < *batch { Some(axis) } else { trailing.map(|trailing| listed + trailing) }
        }
        _ => None,
    }
}
