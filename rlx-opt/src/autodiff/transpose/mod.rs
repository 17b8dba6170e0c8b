//! The transpose of each linear op: the cotangent of an operand, from that of the result.

mod indexing;
mod products;

use rlx_ir::{
    BinaryOp, Builder, DType, Direction, Node, Op, Padding, ReduceOp, Result, SliceRange,
    TensorType, UnaryOp, Value, other_axes,
};

use super::sum::Sums;
use super::zeros_like;
use crate::rewrite::splat;
pub use indexing::zero_if_dropped;

/// Adds a term to the cotangent of each operand that is a tangent.
pub fn transpose(
    node: &Node,
    is_tangent: &dyn Fn(Value) -> bool,
    cotangent: Value,
    sums: &mut Sums,
    out: &mut Builder,
) -> Result<()> {
    match node.op {
        Op::Slice { ref ranges } => sums.add_slice(node.operands[0], ranges, cotangent, out)?,
        Op::Concat { axis } => {
            let mut start = 0;
            for &part in &node.operands {
                let end = start + out.shape(part)[axis];
                if is_tangent(part) {
                    sums.add(part, out.slice_axis(cotangent, axis, start..end)?);
                }
                start = end;
            }
        }
        _ => {
            for (position, &operand) in node.operands.iter().enumerate() {
                if is_tangent(operand) {
                    sums.add(operand, term(node, position, cotangent, out)?);
                }
            }
        }
    }
    Ok(())
}

fn term(node: &Node, position: usize, cotangent: Value, out: &mut Builder) -> Result<Value> {
    let operands = &node.operands[..];
    let TensorType { dtype, shape } = out.ty(operands[position]).clone();
    match (&node.op, position) {
        (Op::Binary(BinaryOp::Add), _) | (Op::Binary(BinaryOp::Sub), 0) => Ok(cotangent),
        (Op::Unary(UnaryOp::Neg) | Op::Binary(BinaryOp::Sub), _) => out.neg(cotangent),
        (&Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)), _) => {
            scale(op, cotangent, operands[1 - position], out)
        }
        (Op::Select, _) => {
            let zeros = zeros_like(cotangent, out)?;
            let mut chosen = [operands[0], zeros, zeros];
            chosen[position] = cotangent;
            out.apply(Op::Select, &chosen)
        }
        (Op::Convert(_), _) => out.convert(cotangent, dtype),
        (Op::Broadcast { shape: full, axes }, _) => {
            out.reduce(ReduceOp::Sum, cotangent, &other_axes(full.len(), axes))
        }
        (Op::Reshape { .. }, _) => out.reshape(cotangent, &shape),
        (Op::Transpose { permutation }, _) => products::arrange(cotangent, permutation, out),
        (Op::Reverse { axes }, _) => out.reverse(cotangent, axes),
        (Op::Pad { padding }, 0) => {
            let range = |(padding, &len): (&Padding, &usize)| SliceRange {
                start: padding.before,
                len,
                step: padding.between.saturating_add(1),
            };
            out.slice(cotangent, &padding.iter().zip(&shape).map(range).collect::<Vec<_>>())
        }
        (Op::Pad { padding }, _) => {
            let inside = out.full(TensorType::new(DType::Bool, out.shape(operands[0])), 0.0)?;
            let (outside, zero) = (out.scalar(DType::Bool, 1.0), out.scalar(dtype, 0.0));
            let is_fill = out.pad(inside, outside, padding)?;
            let of_fill = out.select(is_fill, cotangent, zero)?;
            out.reduce(ReduceOp::Sum, of_fill, &other_axes(padding.len(), &[]))
        }
        (Op::DynamicSlice { .. }, _) => {
            let zeros = zeros_like(operands[0], out)?;
            out.dynamic_update(zeros, cotangent, &operands[1..])
        }
        (Op::DynamicUpdate, 0) => {
            let zeros = zeros_like(operands[1], out)?;
            out.dynamic_update(cotangent, zeros, &operands[2..])
        }
        (Op::DynamicUpdate, _) => out.dynamic_slice(cotangent, &operands[2..], &shape),
        (&Op::Gather { batch }, _) => indexing::gather(operands, batch, cotangent, out),
        (Op::Scatter { combine: Some(_), .. }, 0) => Ok(cotangent),
        (Op::Scatter { combine: None, .. }, 0) => {
            let zeros = zeros_like(operands[1], out)?;
            out.apply(node.op.clone(), &[&[cotangent, zeros], &operands[2..]].concat())
        }
        (&Op::Scatter { batch, combine: Some(_) }, _) => {
            indexing::added_updates(&operands[2..], batch, cotangent, out)
        }
        (&Op::Scatter { batch, combine: None }, _) => {
            indexing::written_updates(&operands[2..], batch, cotangent, out)
        }
        (Op::Reduce { axes, .. }, _) => {
            out.broadcast(cotangent, &shape, &other_axes(shape.len(), axes))
        }
        (&Op::Cumulative { op, axis, direction }, _) => {
            let direction = match direction {
                Direction::Forward => Direction::Reverse,
                Direction::Reverse => Direction::Forward,
            };
            out.apply(Op::Cumulative { op, axis, direction }, &[cotangent])
        }
        (Op::Dot { batch, contract }, _) => {
            products::dot(operands, position, batch, contract, cotangent, out)
        }
        (&Op::Convolution { groups, ref steps }, 0) => {
            products::convolution_input(&shape, operands[1], groups, steps, cotangent, out)
        }
        (&Op::Convolution { groups, ref steps }, _) => {
            products::convolution_weights(operands[0], &shape, groups, steps, cotangent, out)
        }
        (Op::WindowReduce { window, steps, .. }, _) => {
            products::window_sum(&shape, window, steps, cotangent, out)
        }
        (op, _) => unreachable!("no rule applies {} to a tangent", op.name()),
    }
}

/// Multiplies or divides, but not by 1, and before the broadcast if both sides are scalars.
fn scale(op: BinaryOp, cotangent: Value, factor: Value, out: &mut Builder) -> Result<Value> {
    let is_one = |value| splat(out, value).is_some_and(|number| number.to_f64() == [1.0]);
    if is_one(factor) {
        return Ok(cotangent);
    }
    if is_one(cotangent) && op == BinaryOp::Mul {
        return Ok(factor);
    }
    let repeated = |value| repeated_element(value, out).filter(|_| out.ty(value).elements() > 1);
    let (Some(a), Some(b)) = (repeated(cotangent), repeated(factor)) else {
        return out.binary(op, cotangent, factor);
    };
    let (a, b, shape) = (out.reshape(a, &[])?, out.reshape(b, &[])?, out.shape(factor).to_vec());
    let scalar = out.binary(op, a, b)?;
    out.broadcast(scalar, &shape, &[])
}

/// The value with one element that `value` is a view of.
fn repeated_element(mut value: Value, out: &Builder) -> Option<Value> {
    while out.ty(value).elements() != 1 {
        value = out.producer(value).filter(|node| node.op.is_view())?.operands[0];
    }
    Some(value)
}
