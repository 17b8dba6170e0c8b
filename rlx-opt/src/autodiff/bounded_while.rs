//! Restates a while loop whose steps are counted as a scan, which reverse mode can go back over.
//!
//!     while(i = 0, h) { i < 9 && c(h) } do { i + 1, f(h) }
//!
//!     scan(i = 0, h) length=9 { if i < 9 && c(h) { i + 1, f(h) } else { i, h } }
//!
//! The comparison may also be made in the body, and reach the condition through a carry.

use rlx_ir::{
    BinaryOp, Builder, CompareOp, Direction, Error, Graph, Op, Result, ScanOutputs, Tensor, Value,
    While,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{graph_of, placeholder};
use crate::rewrite::splat;

/// The scan takes as many steps as the bound allows, however early the loop would stop. Exporters
/// write a huge bound to mean none.
const MAX_STEPS: usize = 1 << 24;

/// Below this an f64 holds every integer, and the sum of two such is still exact.
const MAX_EXACT: f64 = (1u64 << 52) as f64;

/// A graph with the node's operands and results.
pub fn as_scan(repeat: &While, operands: &[Value], out: &mut Builder) -> Result<Graph> {
    let step = Step::new(repeat, operands, out)?;
    let carried = step.carried_conditions(out);
    let bounds = step.conditions.iter().filter_map(|&condition| step.bound(condition, out));
    // A carried condition stops the step after the one in which it fails.
    let late_bounds = carried.iter().filter_map(|&condition| Some(step.bound(condition, out)? + 1));
    let Some(length) = bounds.chain(late_bounds).min().filter(|&steps| steps <= MAX_STEPS) else {
        let problem = format!(
            "reverse mode needs a bound on the steps, and found none of at most {MAX_STEPS}\n  \
             help: use Scan, or compare a counter with a constant in the condition"
        );
        return Err(Error::Node { op: "while", name: out.name(), problem });
    };
    let may_stop_early = step.conditions.len() > 1 || !carried.is_empty();
    graph_of(operands, out, |inputs, out| {
        let inputs = repeat.inputs(inputs);
        let results =
            out.scan_with(length, Direction::Forward, &inputs.carries, &[], |out, h, _| {
                let arguments = [&inputs.constants, h].concat();
                let advance = |out: &mut Builder| out.inline(&repeat.body, &arguments);
                let carries = if may_stop_early {
                    let goes_on = out.inline(&repeat.condition, &arguments)?[0];
                    out.if_else(goes_on, advance, |_| Ok(h.into()))?
                } else {
                    advance(out)?
                };
                Ok(ScanOutputs { carries, per_step: Vec::new() })
            })?;
        Ok(results.carries)
    })
}

/// One step, copied to where the loop's constants are in sight.
struct Step {
    /// The loop goes on while all of these hold.
    conditions: Vec<Value>,
    /// By the placeholder for the value that enters the step.
    carries: FxHashMap<Value, Carry>,
}

struct Carry {
    first: Value,
    next: Value,
}

impl Step {
    fn new(repeat: &While, operands: &[Value], out: &mut Builder) -> Result<Step> {
        let operands = repeat.inputs(operands);
        let current = operands.carries.iter().map(|&first| placeholder(first, out));
        let current = current.collect::<Result<Vec<_>>>()?;
        let arguments = [&operands.constants[..], &current].concat();
        let next = out.inline(&repeat.body, &arguments)?;
        let carries =
            operands.carries.into_iter().zip(next).map(|(first, next)| Carry { first, next });

        let conditions = conjuncts(out.inline(&repeat.condition, &arguments)?, out);
        Ok(Step { conditions, carries: current.into_iter().zip(carries).collect() })
    }

    /// What must hold in one step for the carries among the conditions to allow the next.
    fn carried_conditions(&self, out: &Builder) -> Vec<Value> {
        let carries = self.conditions.iter().filter_map(|condition| self.carries.get(condition));
        conjuncts(carries.map(|carry| carry.next).collect(), out)
    }

    /// After how many steps a comparison of a counter, plus any constant, with a constant fails.
    fn bound(&self, condition: Value, out: &Builder) -> Option<usize> {
        let node = out.producer(condition).filter(|_| out.ty(condition).elements() == 1)?;
        let (&Op::Compare(comparison), &[left, right]) = (&node.op, &node.operands[..]) else {
            return None;
        };
        let (compared, limit, side) = match integer(right, out) {
            Some(limit) => (without_views(left, out), limit, 1.0),
            None => (without_views(right, out), integer(left, out)?, -1.0),
        };
        let (counter, offset) = as_sum(compared, out).unwrap_or((compared, 0.0));
        let carry = self.carries.get(&counter)?;
        let (_, stride) = as_sum(carry.next, out).filter(|&(term, _)| term == counter)?;
        let first = integer(carry.first, out)? + offset;
        // The condition holds while `room` is positive, and each step takes `speed` from it.
        let gap = limit - first;
        let (room, speed) = match comparison {
            CompareOp::Lt => (side * gap, side * stride),
            CompareOp::Le => (side * gap + 1.0, side * stride),
            CompareOp::Gt => (-side * gap, -side * stride),
            CompareOp::Ge => (-side * gap + 1.0, -side * stride),
            CompareOp::Ne if gap % stride == 0.0 && gap / stride >= 0.0 => (gap / stride, 1.0),
            CompareOp::Ne | CompareOp::Eq => return None,
        };
        if speed <= 0.0 {
            return None;
        }
        let steps = (room.max(0.0) as u64).div_ceil(speed as u64);
        let last = first + steps as f64 * stride;
        let stored = Tensor::from_f64(out.dtype(counter), [2], &[first, last]).ok()?;
        let never_wraps = first.abs() < MAX_EXACT && stored.to_f64() == [first, last];
        (never_wraps && steps <= MAX_STEPS as u64).then_some(steps as usize)
    }
}

/// The distinct tests that are and-ed in the `pending` bools.
fn conjuncts(mut pending: Vec<Value>, out: &Builder) -> Vec<Value> {
    let (mut tests, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(test) = pending.pop().map(|value| without_views(value, out)) {
        match out.producer(test) {
            _ if !seen.insert(test) => {}
            Some(node) if matches!(node.op, Op::Binary(BinaryOp::And | BinaryOp::Min)) => {
                pending.extend(&node.operands)
            }
            _ => tests.push(test),
        }
    }
    tests
}

/// `value` as another value plus a constant.
fn as_sum(value: Value, out: &Builder) -> Option<(Value, f64)> {
    let node = out.producer(without_views(value, out))?;
    let sum = |term, constant, sign: f64| {
        Some((without_views(term, out), sign * integer(constant, out)?))
    };
    match (&node.op, &node.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[a, b]) => sum(a, b, 1.0).or_else(|| sum(b, a, 1.0)),
        (Op::Binary(BinaryOp::Sub), &[a, b]) => sum(a, b, -1.0),
        _ => None,
    }
}

fn integer(value: Value, out: &Builder) -> Option<f64> {
    let number = splat(out, value).filter(|tensor| tensor.dtype().is_integer())?.to_f64()[0];
    (number.abs() < MAX_EXACT).then_some(number)
}

/// The single element that `value` is a view of, or else `value`.
fn without_views(mut value: Value, out: &Builder) -> Value {
    while let Some(node) = out.producer(value)
        && node.op.is_view()
        && out.ty(node.operands[0]).elements() == 1
    {
        value = node.operands[0];
    }
    value
}
