//! Computes what is known at compile time, and computes equal things once.
//!
//!     a = exp(1); b = x * a; c = x * a; pow(b + c, 2)   =>   b = x * 2.718; s = b + b; s * s

use rlx_ir::{BinaryOp, Builder, Graph, Op, Result, Tensor, Value, evaluate};
use rustc_hash::FxHashMap;

use crate::rewrite::{EMPTY_SUM, Site, shallow, splat};

/// The interpreter folds a node only up to this many elements of input and output. Beyond that, a
/// kernel at each run costs less than users would wait here.
const MAX_ELEMENTS: usize = 1 << 20;
/// The same for ops whose work grows faster than their data.
const MAX_PRODUCT_ELEMENTS: usize = 1 << 12;

pub(crate) fn fold(graph: &Graph) -> Result<Graph> {
    let mut known: FxHashMap<(Op, Vec<Value>), Vec<Value>> = FxHashMap::default();
    shallow(graph, &mut |site, out| {
        let mut key = (site.op.map_graphs(fold)?, site.operands.to_vec());
        if key.0 == Op::Binary(BinaryOp::Mul) {
            // As one node, `a * b - b * a` is 0. As two, one might be fused and the other rounded.
            key.1.sort();
        }
        if let Some(results) = known.get(&key) {
            return Ok(Some(results.clone()));
        }
        let site = Site { op: &key.0, ..*site };
        let results = match simplify(&site, out)? {
            Some(result) => vec![result],
            None => {
                let results = out.push(key.0.clone(), site.operands)?;
                evaluate_constants(&site, results, out)?
            }
        };
        known.insert(key, results.clone());
        Ok(Some(results))
    })
}

fn simplify(site: &Site<'_>, out: &mut Builder) -> Result<Option<Value>> {
    let Some(&first) = site.operands.first() else { return Ok(None) };
    if site.op.is_elementwise()
        && let Some(numbers) =
            site.operands.iter().map(|&x| splat(out, x)).collect::<Option<Vec<_>>>()
    {
        let shape = out.shape(first).to_vec();
        let number = out.constant(evaluate(site.op, &numbers)?.remove(0));
        return out.broadcast(number, &shape, &[]).map(Some);
    }
    let number = |x: Value| splat(out, x).map(|tensor| tensor.to_f64()[0]);
    let is_empty_sum = |x: Value| number(x).is_some_and(|n| n.to_bits() == EMPTY_SUM.to_bits());
    // Two roundings are within the accuracy of a power, but for types whose every bit counts.
    let is_wide = |x: Value| out.dtype(x).accumulator() == out.dtype(x);
    Ok(match (site.op, site.operands) {
        (Op::Binary(BinaryOp::Pow), &[x, power]) if number(power) == Some(1.0) => Some(x),
        (Op::Binary(BinaryOp::Pow), &[x, power]) if number(power) == Some(2.0) => {
            Some(out.mul(x, x)?)
        }
        (Op::Binary(BinaryOp::Pow), &[x, power]) if number(power) == Some(3.0) && is_wide(x) => {
            let square = out.mul(x, x)?;
            Some(out.mul(square, x)?)
        }
        (Op::Binary(BinaryOp::Add), &[a, b]) if is_empty_sum(a) => Some(b),
        (Op::Binary(BinaryOp::Add), &[a, b]) if is_empty_sum(b) => Some(a),
        (Op::Select, &[condition, a, b]) => number(condition).map(|c| if c != 0.0 { a } else { b }),
        (Op::Convert(dtype), &[x]) if out.dtype(x) == *dtype => Some(x),
        (Op::Concat { .. }, &[x]) => Some(x),
        (Op::Reshape { shape }, &[x]) => {
            let inner = out.producer(x).filter(|node| matches!(node.op, Op::Reshape { .. }));
            Some(out.reshape(inner.map_or(x, |node| node.operands[0]), shape)?)
        }
        _ => None,
    })
}

/// Replaces a node's results with literals if it depends on nothing else.
fn evaluate_constants(
    site: &Site<'_>,
    results: Vec<Value>,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let limit = match site.op {
        Op::Scan(_) | Op::ScanBackward(_) | Op::While(_) | Op::If(_) => return Ok(results),
        // It may fail or take long, which is no reason for compiling to.
        Op::Custom(_) => return Ok(results),
        Op::Dot { .. } | Op::Convolution { .. } | Op::WindowReduce { .. } => MAX_PRODUCT_ELEMENTS,
        _ => MAX_ELEMENTS,
    };
    let elements = |values: &[Value]| values.iter().map(|&v| out.ty(v).elements()).sum::<usize>();
    // A view of a constant is free, unless it leaves one number, which other rules can then see.
    let is_free = site.operands.is_empty() || (site.op.is_view() && elements(&results) != 1);
    if is_free || elements(site.operands) + elements(&results) > limit {
        return Ok(results);
    }
    let Some(chains) = site.operands.iter().map(|&x| literal(out, x)).collect::<Option<Vec<_>>>()
    else {
        return Ok(results);
    };
    let apply = |tensor: Tensor, view: &Op| evaluate(view, &[tensor]).map(|mut r| r.remove(0));
    let operands =
        chains.into_iter().map(|(tensor, views)| views.into_iter().rev().try_fold(tensor, apply));
    let tensors = evaluate(site.op, &operands.collect::<Result<Vec<_>>>()?)?;
    Ok(tensors.into_iter().map(|tensor| out.constant(tensor)).collect())
}

/// The constant that a value is a view of, with the views from the outermost in.
fn literal(out: &Builder, mut value: Value) -> Option<(Tensor, Vec<&Op>)> {
    let mut views = Vec::new();
    loop {
        let node = out.producer(value).filter(|_| out.ty(value).elements() <= MAX_ELEMENTS)?;
        match &node.op {
            Op::Constant(tensor) => return Some((tensor.clone(), views)),
            op if op.is_view() => views.push(op),
            _ => return None,
        }
        value = node.operands[0];
    }
}
