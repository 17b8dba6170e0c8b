//! Tells whether a graph is one that was analysed before, but for its length.

use rlx_ir::{Graph, Node, Op, Scan, SliceRange, Value};

use super::axes::{Axes, Role};
use super::order::Order;
use crate::lanes::resize;

/// The graphs may differ in the extent of time, and in what passes take as inputs: their literals,
/// and the steps that their slices pick. An input that no node reads may have any type.
pub(super) fn differs_only_by_length(
    axes: &Axes,
    order: &Order,
    other: &Graph,
    length: usize,
) -> bool {
    let graph = &axes.graph;
    let is_same_value = |&value: &Value| {
        other.ty(value).dtype == graph.ty(value).dtype
            && axes.extents(value, length).eq(other.shape(value).iter().copied())
    };
    let is_same_op = |node: &Node, twin: &Op| match (axes.role(node), &node.op, twin) {
        (_, Op::Constant(_), Op::Constant(_)) if order.literals.has(node) => true,
        (Role::Recurrence, Op::Scan(scan), Op::Scan(twin)) => {
            *twin == Scan { length, ..scan.clone() }
        }
        // At this length it would be taken for a scan along time.
        (Role::Timeless, Op::Scan(scan), _) if scan.length == length => false,
        (Role::Stepwise, Op::Iota { axis, .. }, Op::Iota { axis: twin, .. }) => axis == twin,
        (Role::Stepwise, op, _) => {
            let mut op = op.clone();
            resize(&mut op, || other.shape(node.results[0]).into());
            op == *twin
        }
        (Role::Pick, Op::Slice { ranges }, Op::Slice { ranges: twins }) => {
            let time = axes.time(node.operands[0]).map(|time| time.axis);
            let is_same = |(axis, (range, twin)): (usize, (&SliceRange, &SliceRange))| {
                Some(axis) == time || range == twin
            };
            ranges.iter().zip(twins).enumerate().all(is_same)
        }
        (_, op, _) => op == twin,
    };
    let is_same_node = |(node, twin): (&Node, &Node)| {
        node.operands == twin.operands
            && node.results == twin.results
            && node.operands.iter().chain(&node.results).all(is_same_value)
            && is_same_op(node, &twin.op)
    };
    length >= 2
        && (graph.inputs(), graph.outputs()) == (other.inputs(), other.outputs())
        && (graph.value_count(), graph.nodes().len()) == (other.value_count(), other.nodes().len())
        && graph.nodes().iter().zip(other.nodes()).all(is_same_node)
}
