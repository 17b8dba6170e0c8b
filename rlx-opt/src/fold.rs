//! Computes what is known at compile time, and computes equal things once.
//!
//!     a = exp(1); b = x * a; c = x * a; pow(b + c, 2)   =>   b = x * 2.718; s = b + b; s * s

use rlx_ir::{
    BinaryOp, Budget, Builder, DType, Error, Graph, Op, Result, Tensor, Value, evaluate,
    evaluate_within,
};
use rustc_hash::FxHashMap;

use crate::rewrite::{EMPTY_SUM, MAX_VIEWS, Site, shallow, splat, widens_integers};

/// The interpreter folds a node only up to this many elements of input and output. Beyond that it is
/// quicker to compile a kernel: see [`precompute`](crate::precompute).
const MAX_ELEMENTS: usize = 1 << 15;
/// The same for ops whose work grows faster than their data.
const MAX_PRODUCT_ELEMENTS: usize = 1 << 12;

/// The interpreter's operations for all the folding of one graph: under a second's. What is left
/// over is computed at run time, so that a short file cannot demand hours or gigabytes here.
const OPERATIONS: usize = 1 << 25;
/// The operations that each node adds, so that small constants fold in a graph of any size.
const OPERATIONS_PER_NODE: usize = 256;

/// The work that folding may spend on a graph, over all rounds.
pub(crate) fn budget_for(graph: &Graph) -> Budget {
    Budget::new(OPERATIONS + OPERATIONS_PER_NODE * graph.size())
}

pub(crate) fn fold(graph: &Graph, budget: &mut Budget) -> Result<Graph> {
    let mut known: FxHashMap<(Op, Vec<Value>), Vec<Value>> = FxHashMap::default();
    shallow(graph, &mut |site, out| {
        let mut key = (site.op.map_graphs(|nested| fold(nested, budget))?, site.operands.to_vec());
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
                evaluate_constants(&site, results, budget, out)?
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
        (Op::Binary(BinaryOp::Div), &[x, divisor])
            if let Some(factor) =
                number(divisor).and_then(|n| exact_reciprocal(n, out.dtype(x))) =>
        {
            let factor = out.full(out.ty(x).clone(), factor)?;
            Some(out.mul(x, factor)?)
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

/// The reciprocal of a power of two, within the range that every float type holds exactly.
fn exact_reciprocal(number: f64, dtype: DType) -> Option<f64> {
    let is_power = (-14..=14).any(|exponent| number.abs() == 2f64.powi(exponent));
    (dtype.is_float() && is_power).then(|| number.recip())
}

/// Replaces a node's results with literals if it depends on nothing else.
fn evaluate_constants(
    site: &Site<'_>,
    results: Vec<Value>,
    budget: &mut Budget,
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
    let is_free = site.operands.first().is_none_or(|&first| {
        let count = elements(&results);
        (site.op.is_view() && count != 1)
            || (widens_integers(site.op, out.dtype(first)) && count > MAX_PRODUCT_ELEMENTS)
    });
    if is_free || elements(site.operands) + elements(&results) > limit {
        return Ok(results);
    }
    let Some(literals) = site.operands.iter().map(|&x| literal(out, x)).collect::<Option<Vec<_>>>()
    else {
        return Ok(results);
    };
    let operands: Result<Vec<Tensor>> = literals.iter().map(|x| x.evaluate(budget)).collect();
    let folded = operands.and_then(|operands| evaluate_within(site.op, &operands, budget));
    literals.iter().for_each(|literal| literal.tensor.release_pages());
    match folded {
        Err(Error::OverBudget) => Ok(results),
        tensors => Ok(tensors?.into_iter().map(|tensor| out.constant(tensor)).collect()),
    }
}

/// A constant, seen through views.
struct Literal<'a> {
    tensor: Tensor,
    /// From the outermost in.
    views: Vec<&'a Op>,
}

impl Literal<'_> {
    fn evaluate(&self, budget: &mut Budget) -> Result<Tensor> {
        let apply = |tensor, view| Ok(evaluate_within(view, &[tensor], budget)?.remove(0));
        self.views.iter().copied().rev().try_fold(self.tensor.clone(), apply)
    }
}

fn literal(out: &Builder, mut value: Value) -> Option<Literal<'_>> {
    let mut views = Vec::new();
    while views.len() < MAX_VIEWS {
        let node = out.producer(value).filter(|_| out.ty(value).elements() <= MAX_ELEMENTS)?;
        match &node.op {
            Op::Constant(tensor) => return Some(Literal { tensor: tensor.clone(), views }),
            op if op.is_view() => views.push(op),
            _ => return None,
        }
        value = node.operands[0];
    }
    None
}

#[cfg(test)]
mod tests {
    use rlx_ir::interpret;

    use super::*;

    #[test]
    fn a_division_becomes_a_product_only_where_every_bit_stays() {
        let cases = [
            (DType::F32, 0.5, true),
            (DType::F64, -1024.0, true),
            (DType::F16, 16384.0, true),
            (DType::F16, 2f64.powi(-16), false),
            (DType::F32, 3.0, false),
            (DType::I32, 2.0, false),
        ];
        for (dtype, divisor, is_product) in cases {
            let text = format!(
                "rlx 1\ninput x: {dtype}[6]\nn: {dtype}[] = constant({divisor})
                 all: {dtype}[6] = broadcast(n)\ny = div(x, all)\noutput y"
            );
            let graph: Graph = text.parse().unwrap();
            let folded = crate::optimize(&graph).unwrap();
            assert_eq!(folded.contains(|op| op.name() == "mul"), is_product, "{text}");
            let x = [Tensor::from_f64(dtype, [6], &[-0.0, 7.0, 1e-7, 3e-44, 6e4, 3e38]).unwrap()];
            assert_eq!(interpret(&folded, &x).unwrap(), interpret(&graph, &x).unwrap(), "{text}");
        }
    }
}
