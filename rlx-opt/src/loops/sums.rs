//! Finds the carries that only add things up, and takes from the loop the parts of those sums that
//! would mix its lanes.
//!
//!     scan(s; x) { s + sum(f(x)) }   =>   s + sum(scan(t; x) { t + f(x) })

use std::sync::Arc;

use rlx_ir::{
    BinaryOp, Builder, DType, Graph, Node, Op, ReduceOp, Result, Scan, ScanOutputs, UnaryOp, Value,
};

use crate::rewrite::{Copier, EMPTY_SUM, Site, finish_body};

/// A carry whose next value is itself plus some terms, and which nothing else reads.
pub(super) struct Sum {
    pub carry: usize,
    pub terms: Vec<Value>,
}

/// The sums of a scan. An f16 carry is rounded at every step, so it is not one.
pub(super) fn sums(scan: &Scan) -> Vec<Sum> {
    let body = &*scan.body;
    let mut uses = vec![0; body.value_count()];
    let operands = body.nodes().iter().flat_map(|node| node.operands.iter().copied());
    operands.chain(body.output_values()).for_each(|value| uses[value.index()] += 1);
    let (now, next) =
        (scan.inputs(&body.input_values()).carries, scan.outputs(&body.output_values()).carries);
    let sum = |(carry, (now, next)): (usize, (Value, Value))| {
        let (mut terms, mut pending) = (Vec::new(), vec![next]);
        while let Some(value) = pending.pop() {
            match body.producer(value) {
                Some(node) if node.op == Op::Binary(BinaryOp::Add) && uses[value.index()] == 1 => {
                    pending.extend(node.operands.iter().rev());
                }
                _ => terms.push(value),
            }
        }
        terms.remove(terms.iter().position(|&term| term == now)?);
        let is_wide = matches!(body.ty(now).dtype, DType::F32 | DType::F64);
        (is_wide && uses[now.index()] == 1).then_some(Sum { carry, terms })
    };
    now.into_iter().zip(next).enumerate().filter_map(sum).collect()
}

/// The elements of the largest carry that is not a sum.
pub(super) fn largest_recurrent_carry(scan: &Scan, sums: &[Sum]) -> usize {
    let carries = scan.inputs(&scan.body.input_values()).carries.into_iter().enumerate();
    let recurrent = carries.filter(|(position, _)| sums.iter().all(|sum| sum.carry != *position));
    recurrent.map(|(_, carry)| scan.body.ty(carry).elements()).max().unwrap_or(0)
}

/// The same scan, less the terms that pass a test. Those become its last per-step outputs; with
/// each comes the position of the carry that it belongs to.
pub(super) fn detach_terms(
    scan: &Scan,
    test: impl Fn(Value) -> bool,
) -> Result<(Scan, Vec<usize>)> {
    let (body, mut sums) = (&*scan.body, sums(scan));
    sums.retain(|sum| sum.terms.iter().any(|&term| test(term)));
    if sums.is_empty() {
        return Ok((scan.clone(), Vec::new()));
    }
    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(body, &mut out)?;
    copy.nodes(&mut out, |_| true)?;
    let now = copy.all(&scan.inputs(&body.input_values()).carries);
    let (mut outputs, mut owners) = (scan.outputs(&copy.all(&body.output_values())), Vec::new());
    for Sum { carry, terms } in sums {
        outputs.carries[carry] = now[carry];
        for term in terms {
            if test(term) {
                outputs.per_step.push(copy.get(term));
                owners.push(carry);
            } else {
                outputs.carries[carry] = out.add(outputs.carries[carry], copy.get(term))?;
            }
        }
    }
    let body = finish_body(out, outputs.flatten())?;
    Ok((Scan { body: Arc::new(body), ..scan.clone() }, owners))
}

/// The value under the linear ops that only rearrange or negate it, and those ops, outermost first.
pub(super) fn peel(
    body: &Graph,
    mut term: Value,
    also: impl Fn(&Op) -> bool,
) -> (Value, Vec<&Node>) {
    let commutes =
        |op: &Op| matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Unary(UnaryOp::Neg));
    let mut ops = Vec::new();
    while let Some(node) = body.producer(term).filter(|node| commutes(&node.op) || also(&node.op)) {
        ops.push(node);
        term = node.operands[0];
    }
    (term, ops)
}

/// Undoes [`peel`], on the total of the values.
pub(super) fn wrap(total: Value, ops: &[&Node], out: &mut Builder) -> Result<Value> {
    ops.iter().rev().try_fold(total, |value, node| out.apply(node.op.clone(), &[value]))
}

pub(super) fn is_sum(op: &Op) -> bool {
    matches!(op, Op::Reduce { op: ReduceOp::Sum, .. })
}

/// Adds up each term before it is reduced, where that takes no more room than a carry does.
pub(crate) fn reduce_afterwards(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let (body, sums) = (&*scan.body, sums(scan));
    let room = largest_recurrent_carry(scan, &sums);
    let is_reduced = |term| {
        let (inner, ops) = peel(body, term, is_sum);
        ops.iter().any(|node| is_sum(&node.op)) && body.ty(inner).elements() <= room
    };
    let add = |_: &Graph, term, copy: &Copier<'_>, total, out: &mut Builder| {
        out.add(total, copy.get(term))
    };
    keep_own_totals(scan, site.operands, is_reduced, is_sum, add, out)
}

/// Gives new carries to the terms that pass a test, as they are after [`peel`] with `also`.
///
/// `add` takes a body, such a term in it, the copy of that body, and the total so far.
pub(super) fn keep_own_totals(
    scan: &Scan,
    operands: &[Value],
    test: impl Fn(Value) -> bool,
    also: fn(&Op) -> bool,
    add: impl Fn(&Graph, Value, &Copier<'_>, Value, &mut Builder) -> Result<Value>,
    out: &mut Builder,
) -> Result<Option<Vec<Value>>> {
    let (detached, owners) = detach_terms(scan, test)?;
    if owners.is_empty() {
        return Ok(None);
    }

    // Terms of one sum that are reduced alike share a total.
    let body = &*detached.body;
    let mut outputs = detached.outputs(&body.output_values());
    let mut totals: Vec<Total<'_>> = Vec::new();
    for (term, owner) in
        outputs.per_step.split_off(outputs.per_step.len() - owners.len()).into_iter().zip(owners)
    {
        let (inner, ops) = peel(body, term, also);
        let is_alike = |total: &&mut Total<'_>| {
            let same_ops =
                total.ops.iter().map(|node| &node.op).eq(ops.iter().map(|node| &node.op));
            total.owner == owner && same_ops && body.ty(total.terms[0]) == body.ty(inner)
        };
        match totals.iter_mut().find(is_alike) {
            Some(total) => total.terms.push(inner),
            None => totals.push(Total { owner, ops, terms: vec![inner] }),
        }
    }
    let mut operands = scan.inputs(operands);
    for total in &totals {
        operands.carries.push(out.full(body.ty(total.terms[0]).clone(), EMPTY_SUM)?);
    }
    let step = |out: &mut Builder, carries: &[Value], xs: &[Value]| {
        let (own, running) = carries.split_at(scan.carries);
        let mut copy = Copier::new(body, &[&operands.constants, own, xs].concat());
        copy.nodes(out, |_| true)?;
        let mut next = copy.all(&outputs.carries);
        for (total, &running) in totals.iter().zip(running) {
            let mut terms = total.terms.iter();
            next.push(terms.try_fold(running, |sum, &term| add(body, term, &copy, sum, out))?);
        }
        Ok(ScanOutputs { carries: next, per_step: copy.all(&outputs.per_step) })
    };
    let mut results =
        out.scan_with(scan.length, scan.direction, &operands.carries, &operands.per_step, step)?;
    for (total, value) in totals.iter().zip(results.carries.split_off(scan.carries)) {
        let reduced = wrap(value, &total.ops, out)?;
        results.carries[total.owner] = out.add(results.carries[total.owner], reduced)?;
    }
    Ok(Some(results.flatten()))
}

/// A new carry, which adds up `terms`. After the loop, `ops` make it a part of the carry `owner`.
struct Total<'g> {
    owner: usize,
    ops: Vec<&'g Node>,
    terms: Vec<Value>,
}
