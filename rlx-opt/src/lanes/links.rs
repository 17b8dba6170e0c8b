//! How the axes of each op's results read the axes of its operands.

use rlx_ir::{Graph, Node, Op, Padding, Value};

/// One axis of one value.
pub(crate) type Axis = (Value, usize);

/// Groups of axes that have one extent, and whose index passes through the node unchanged: cutting
/// the same range from each gives a node that computes that range. An axis in no group is reduced,
/// shifted or indexed. Nested graphs are not looked into.
pub(crate) fn links(graph: &Graph, node: &Node) -> Vec<Vec<Axis>> {
    let (operands, Some(&result)) = (&node.operands[..], node.results.first()) else {
        return Vec::new();
    };
    let shape = graph.shape(result);
    let all_axes = 0..shape.len();
    // The axes that `values` and every result share, position for position.
    let aligned = |values: &[Value], keep: &dyn Fn(usize) -> bool| -> Vec<Vec<Axis>> {
        let whole = |axis: usize| values.iter().all(|&v| graph.shape(v)[axis] == shape[axis]);
        let group = |axis| values.iter().chain(&node.results).map(|&v| (v, axis)).collect();
        all_axes.clone().filter(|&axis| keep(axis) && whole(axis)).map(group).collect()
    };
    // Result axis `i` reads `sources[i]`.
    let reading = |sources: Vec<Vec<Axis>>| -> Vec<Vec<Axis>> {
        let group = |(axis, mut from): (usize, Vec<Axis>)| {
            from.push((result, axis));
            from
        };
        sources.into_iter().enumerate().map(group).collect()
    };
    let others = |value: Value, taken: &dyn Fn(usize) -> bool| -> Vec<Vec<Axis>> {
        (0..graph.ty(value).rank()).filter(|&a| !taken(a)).map(|a| vec![(value, a)]).collect()
    };
    match &node.op {
        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Scan(_)
        | Op::ScanBackward(_)
        | Op::While(_)
        | Op::If(_)
        | Op::Custom(_) => Vec::new(),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Convert(_)
        | Op::Bitcast(_) => aligned(operands, &|_| true),
        Op::Broadcast { axes, .. } => {
            let source =
                |axis| axes.iter().position(|&a| a == axis).map(|from| (operands[0], from));
            reading(all_axes.map(|axis| source(axis).into_iter().collect()).collect())
        }
        Op::Reshape { .. } => {
            let from = graph.shape(operands[0]);
            let place = |shape: &[usize], axis: usize| {
                (shape[..axis].iter().product::<usize>(), shape[axis])
            };
            let source = |axis| (0..from.len()).find(|&a| place(from, a) == place(shape, axis));
            all_axes.filter_map(|a| Some(vec![(operands[0], source(a)?), (result, a)])).collect()
        }
        Op::Transpose { permutation } => {
            reading(permutation.iter().map(|&axis| vec![(operands[0], axis)]).collect())
        }
        Op::Slice { .. } | Op::DynamicSlice { .. } => aligned(&operands[..1], &|_| true),
        Op::Reverse { axes } => aligned(operands, &|axis| !axes.contains(&axis)),
        Op::Pad { padding } => aligned(&operands[..1], &|axis| padding[axis] == Padding::default()),
        Op::Concat { axis } | Op::Cumulative { axis, .. } | Op::Sort { axis, .. } => {
            aligned(operands, &|other| other != *axis)
        }
        Op::DynamicUpdate => aligned(&operands[..2], &|_| true),
        Op::WindowReduce { window, .. } => aligned(operands, &|axis| window[axis] == 1),
        Op::Convolution { .. } => aligned(&operands[..1], &|axis| axis == 0),
        Op::Reduce { axes, .. } => reading(others(operands[0], &|axis| axes.contains(&axis))),
        Op::Dot { batch, contract } => {
            let (left, right) = (operands[0], operands[1]);
            let pairs = || batch.iter().chain(contract);
            let mut sources: Vec<_> =
                batch.iter().map(|p| vec![(left, p.left), (right, p.right)]).collect();
            sources.extend(others(left, &|axis| pairs().any(|pair| pair.left == axis)));
            sources.extend(others(right, &|axis| pairs().any(|pair| pair.right == axis)));
            reading(sources)
        }
        Op::Gather { batch } => {
            let (x, indices) = (operands[0], &operands[1..]);
            let of_indices = |axis| indices.iter().map(move |&index| (index, axis));
            let of_x = |axis| (axis < *batch).then_some((x, axis));
            let listed = 0..graph.ty(indices[0]).rank();
            let mut sources: Vec<_> =
                listed.map(|a| of_indices(a).chain(of_x(a)).collect()).collect();
            sources.extend(others(x, &|axis| axis < batch + indices.len()));
            reading(sources)
        }
        Op::Scatter { batch, .. } => {
            let (x, updates, indices) = (operands[0], operands[1], &operands[2..]);
            let mut groups = aligned(&[], &|axis| axis < *batch);
            for (axis, group) in groups.iter_mut().enumerate() {
                group.extend(operands.iter().map(|&operand| (operand, axis)));
            }
            let trailing = (batch + indices.len()..shape.len()).zip(graph.ty(indices[0]).rank()..);
            groups.extend(trailing.map(|(a, from)| vec![(x, a), (result, a), (updates, from)]));
            groups
        }
    }
}
