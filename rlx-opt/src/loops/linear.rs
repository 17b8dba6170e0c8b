//! Recognises the recurrences in which each element of a carry's next value is `a * h + b`.

use rlx_ir::{BinaryOp, Builder, DType, Graph, Op, Result, Scan, UnaryOp, Value};

use crate::rewrite::{Copier, downstream, upstream};

/// Each carry is followed through the whole body, so this keeps the time linear.
const MOST_CARRIES: usize = 32;
/// Each level takes one more pass over the steps.
const MOST_LEVELS: usize = 4;

/// The carries of a linear recurrence, in groups. Each carry depends only on itself and on those of
/// earlier groups.
pub(super) fn levels(scan: &Scan) -> Result<Option<Vec<Vec<usize>>>> {
    let body = &*scan.body;
    let is_plain = |op: &Op| op.graphs().is_empty() && !matches!(op, Op::Custom(_));
    if !(1..=MOST_CARRIES).contains(&scan.carries) || !body.nodes().iter().all(|n| is_plain(&n.op))
    {
        return Ok(None);
    }
    let now = scan.inputs(&body.input_values()).carries;
    let next = scan.outputs(&body.output_values()).carries;
    let mut trial = Builder::new();
    let mut copy = Copier::with_new_inputs(body, &mut trial)?;
    copy.nodes(&mut trial, |_| true)?;
    for (&now, &next) in now.iter().zip(&next) {
        // A half float is rounded at every step, which no summary can stand for.
        let dtype = body.ty(now).dtype;
        let has_type = dtype.is_integer() || matches!(dtype, DType::F32 | DType::F64);
        if !has_type || coefficient(body, now, next, &copy, &mut trial)?.is_none() {
            return Ok(None);
        }
    }

    let reads: Vec<Vec<bool>> =
        next.iter().map(|&next| upstream(body, [next]).flags(&now)).collect();
    let (mut waiting, mut levels): (Vec<usize>, Vec<_>) = ((0..scan.carries).collect(), Vec::new());
    while !waiting.is_empty() && levels.len() < MOST_LEVELS {
        let is_ready =
            |&own: &usize| waiting.iter().all(|&other| other == own || !reads[own][other]);
        let (ready, rest) = waiting.iter().copied().partition(is_ready);
        levels.push(ready);
        waiting = rest;
    }
    Ok(waiting.is_empty().then_some(levels))
}

/// Computes the `a` of `next = a * now + b` from a copy of the body, if `next` has that form.
pub(super) fn coefficient(
    body: &Graph,
    now: Value,
    next: Value,
    copy: &Copier<'_>,
    out: &mut Builder,
) -> Result<Option<Value>> {
    let (moving, needed) = (downstream(body, [now]), upstream(body, [next]));
    let mut factors: Vec<Option<Value>> = vec![None; body.value_count()];
    factors[now.index()] = Some(out.full(body.ty(now).clone(), 1.0)?);
    for node in body.nodes().iter().filter(|node| moving.has(node) && needed.has(node)) {
        let ty = body.ty(node.results[0]);
        let own: Vec<Option<Value>> = node.operands.iter().map(|x| factors[x.index()]).collect();
        let operands = copy.all(&node.operands);
        let zero = out.full(ty.clone(), 0.0)?;
        let factor = match (&node.op, &own[..]) {
            (Op::Unary(UnaryOp::Neg) | Op::Reshape { .. }, &[Some(x)]) => {
                out.apply(node.op.clone(), &[x])?
            }
            (op, &[Some(x)]) if op.is_view() && ty.elements() == 1 && out.ty(x).elements() == 1 => {
                out.reshape(x, &ty.shape)?
            }
            (Op::Binary(BinaryOp::Add), &[Some(x), None] | &[None, Some(x)]) => x,
            (&Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[a, b]) => {
                out.binary(op, a.unwrap_or(zero), b.unwrap_or(zero))?
            }
            (Op::Binary(BinaryOp::Mul), &[Some(x), None]) => out.mul(x, operands[1])?,
            (Op::Binary(BinaryOp::Mul), &[None, Some(x)]) => out.mul(operands[0], x)?,
            (Op::Binary(BinaryOp::Div), &[Some(x), None]) if ty.dtype.is_float() => {
                out.div(x, operands[1])?
            }
            (Op::Select, &[None, a, b]) => {
                out.select(operands[0], a.unwrap_or(zero), b.unwrap_or(zero))?
            }
            _ => return Ok(None),
        };
        factors[node.results[0].index()] = Some(factor);
    }
    factors[next.index()].map_or_else(|| out.full(body.ty(now).clone(), 0.0), Ok).map(Some)
}
