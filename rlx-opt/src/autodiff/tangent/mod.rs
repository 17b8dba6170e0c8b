//! The derivative of each primitive: the tangents of its results, from those of its operands.
//!
//! A rule may apply any op to the node's operands and results. To tangents it applies only what
//! [`transpose`](super::transpose) knows. Reverse mode runs those ops in the opposite order.

mod elementwise;
mod reduction;
mod scatter;

use rlx_ir::{BinaryOp, Builder, DType, Op, ReduceOp, Result, TensorType, UnaryOp, Value};

use super::sum::total;
use super::{custom, or_zeros};

/// A node that has been copied. It holds no nested graph.
#[derive(Clone, Copy)]
pub struct Primal<'a> {
    pub op: &'a Op,
    pub operands: &'a [Value],
    pub results: &'a [Value],
}

/// At least one operand has a tangent that can reach a result.
pub fn tangent(
    primal: Primal<'_>,
    tangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    if let Op::Custom(op) = primal.op {
        return custom::push(op, primal, tangents, out);
    }
    let (x, y) = (primal.operands[0], primal.results[0]);
    let only = || tangents[0].expect("the one operand has a tangent");
    let result = match *primal.op {
        Op::Sort { axis, .. } => return sorted(primal, axis, tangents, out),
        Op::Unary(UnaryOp::Neg) => linear(primal, tangents, out),
        Op::Unary(op) => elementwise::unary(op, x, y, only(), out),
        Op::Binary(BinaryOp::Mul) if x == primal.operands[1] && tangents[0] == tangents[1] => {
            elementwise::square(x, only(), out)
        }
        Op::Binary(BinaryOp::Mul) | Op::Dot { .. } | Op::Convolution { .. } => {
            sum_of_terms(tangents, out, |position, tangent, out| {
                let mut operands = primal.operands.to_vec();
                operands[position] = tangent;
                out.apply(primal.op.clone(), &operands)
            })
        }
        Op::Binary(op) => elementwise::binary(op, primal, tangents, out),
        Op::Reduce { op: ReduceOp::Product, ref axes } => reduction::product(x, axes, only(), out),
        Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, ref axes } => {
            reduction::extreme(x, y, axes, only(), out)
        }
        Op::WindowReduce { op, ref window, ref steps } if op != ReduceOp::Sum => {
            let windows = reduction::Windows::new(x, y, window, steps, out)?;
            match op {
                ReduceOp::Product => windows.product(only(), out),
                _ => windows.first_extreme(only(), out),
            }
        }
        Op::Scatter { batch, combine: Some(ReduceOp::Product) } => {
            scatter::Scatter::new(primal, batch).product(tangents, out)
        }
        Op::Scatter { batch, combine: Some(ReduceOp::Max | ReduceOp::Min) } => {
            scatter::Scatter::new(primal, batch).extreme(y, tangents, out)
        }
        _ => linear(primal, tangents, out),
    };
    Ok(vec![Some(result?)])
}

/// An op that is linear in its float operands is its own derivative.
fn linear(primal: Primal<'_>, tangents: &[Option<Value>], out: &mut Builder) -> Result<Value> {
    let mut operands = primal.operands.to_vec();
    for (operand, &tangent) in operands.iter_mut().zip(tangents) {
        if out.dtype(*operand).is_float() {
            *operand = or_zeros(tangent, *operand, out)?;
        }
    }
    out.apply(primal.op.clone(), &operands)
}

/// Adds up `term` for each operand that has a tangent. It gets the operand's position.
fn sum_of_terms(
    tangents: &[Option<Value>],
    out: &mut Builder,
    mut term: impl FnMut(usize, Value, &mut Builder) -> Result<Value>,
) -> Result<Value> {
    let present = tangents.iter().enumerate().filter_map(|(position, t)| Some((position, (*t)?)));
    let terms = present.map(|(position, tangent)| term(position, tangent, out));
    let terms = terms.collect::<Result<_>>()?;
    total(terms, out)
}

/// Each tangent goes where its element goes.
fn sorted(
    primal: Primal<'_>,
    axis: usize,
    tangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    let keys = primal.operands[0];
    let shape = out.shape(keys).to_vec();
    let last = shape.len() - 1;
    let indices = out.iota(TensorType::new(DType::for_indices(shape[axis]), shape), axis)?;
    let order = out.push(primal.op.clone(), &[keys, indices])?[1];
    let order = out.move_axis(order, axis, last)?;
    let mut permute = |tangent| {
        let rows = out.move_axis(tangent, axis, last)?;
        let picked = out.apply(Op::Gather { batch: last }, &[rows, order])?;
        out.move_axis(picked, last, axis)
    };
    tangents.iter().map(|tangent| tangent.map(&mut permute).transpose()).collect()
}

/// Scalars with the element type of `like`.
fn numbers<const N: usize>(like: Value, numbers: [f64; N], out: &mut Builder) -> [Value; N] {
    numbers.map(|number| out.scalar(out.dtype(like), number))
}
