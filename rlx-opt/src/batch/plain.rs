//! Applies a node to many operands at once, along a new leading axis.
//!
//!     dot(x: f32[64], w: f32[64,256])   =>   dot(xs: f32[500,64], w: f32[64,256])

use rlx_ir::{AxisPair, Builder, Op, Padding, Result, Value, WindowStep};

/// An operand of a batched node.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub value: Value,
    /// Whether it has the new axis. If not, it is the same for the whole batch.
    pub batched: bool,
}

/// Whether [`batch`] has a rule for this op, given which operands have the new axis.
pub(crate) fn can_batch(op: &Op, batched: &[bool]) -> bool {
    match op {
        Op::Pad { .. } | Op::Convolution { .. } => !batched[1],
        Op::Gather { batch } => *batch == 0 && !batched[0],
        Op::Concat { .. } | Op::Reduce { .. } | Op::Dot { .. } | Op::WindowReduce { .. } => true,
        _ => op.is_elementwise() || op.is_view(),
    }
}

/// The result for each of `size` sets of operands, at least one of which is batched.
pub(crate) fn batch(
    op: &Op,
    operands: &[Operand],
    size: usize,
    out: &mut Builder,
) -> Result<Value> {
    let shifted = |axes: &[usize]| axes.iter().map(|axis| axis + 1).collect::<Vec<_>>();
    // The operands from here on stay as they are.
    let mut shared = operands.len()..;
    let op = match op.clone() {
        Op::Dot { batch, contract } => return dot(batch, contract, operands[0], operands[1], out),
        Op::Convolution { .. } => {
            return convolution(op, operands[0].value, operands[1].value, out);
        }
        Op::Broadcast { shape, axes } => {
            Op::Broadcast { shape: after(size, &shape), axes: after(0, &shifted(&axes)) }
        }
        Op::Reshape { shape } => Op::Reshape { shape: after(size, &shape) },
        Op::Transpose { permutation } => {
            Op::Transpose { permutation: after(0, &shifted(&permutation)) }
        }
        Op::Slice { ranges } => Op::Slice { ranges: after((0..size).into(), &ranges) },
        Op::Reverse { axes } => Op::Reverse { axes: shifted(&axes) },
        Op::Concat { axis } => Op::Concat { axis: axis + 1 },
        Op::Reduce { op, axes } => Op::Reduce { op, axes: shifted(&axes) },
        Op::WindowReduce { op, window, steps } => {
            let steps = after(WindowStep { stride: 1, dilation: 1 }, &steps);
            Op::WindowReduce { op, window: after(1, &window), steps }
        }
        Op::Pad { padding } => {
            shared = 1..;
            Op::Pad { padding: after(Padding::default(), &padding) }
        }
        Op::Gather { .. } => {
            let indices = operands[1..].iter().map(|&index| spread(index, size, out));
            let indices = indices.collect::<Result<Vec<_>>>()?;
            return out.apply(op.clone(), &after(operands[0].value, &indices));
        }
        elementwise => elementwise,
    };
    let values = operands.iter().enumerate().map(|(position, &operand)| {
        if shared.contains(&position) { Ok(operand.value) } else { spread(operand, size, out) }
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    out.apply(op, &values)
}

/// The operand with the new axis, whether or not it had it.
pub(crate) fn spread(operand: Operand, size: usize, out: &mut Builder) -> Result<Value> {
    if operand.batched {
        return Ok(operand.value);
    }
    out.broadcast_to(operand.value, &after(size, out.shape(operand.value)))
}

/// `first`, and then `rest`.
pub(crate) fn after<T: Clone>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

fn dot(
    mut batch: Vec<AxisPair>,
    mut contract: Vec<AxisPair>,
    left: Operand,
    right: Operand,
    out: &mut Builder,
) -> Result<Value> {
    for pair in batch.iter_mut().chain(&mut contract) {
        pair.left += usize::from(left.batched);
        pair.right += usize::from(right.batched);
    }
    let new_axis = match (left.batched, right.batched) {
        (true, true) => {
            batch.insert(0, AxisPair { left: 0, right: 0 });
            0
        }
        (true, false) => batch.len(),
        (false, _) => out.shape(left.value).len() - contract.len(),
    };
    let product = out.dot(left.value, right.value, &batch, &contract)?;
    out.move_axis(product, new_axis, 0)
}

/// Folds the new axis into the convolution's own batch.
fn convolution(op: &Op, x: Value, weights: Value, out: &mut Builder) -> Result<Value> {
    let shape = out.shape(x).to_vec();
    let merged = out.reshape(x, &after(shape[0] * shape[1], &shape[2..]))?;
    let result = out.apply(op.clone(), &[merged, weights])?;
    out.reshape(result, &[&shape[..2], &out.shape(result)[1..]].concat())
}
