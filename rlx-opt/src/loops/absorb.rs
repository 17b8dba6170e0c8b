//! Computes a cheap per-step input inside the scan that reads it, so that it is never stored.
//!
//!     scan(h; y * 0.5) { f(h, x) }   =>   scan(h; y) { f(h, x * 0.5) }

use rlx_ir::{Builder, Op, Result, Value};

use crate::rewrite::{Site, is_dear};

/// The deepest formula that moves.
const MAX_DEPTH: usize = 4;

/// A per-step input, in terms of values from outside the scan.
enum Formula {
    /// One number.
    Number(Value),
    /// A value, with the views that make it a per-step input, outermost first.
    Stream(Value, Vec<Op>),
    Apply(Op, Vec<Formula>),
}

pub(crate) fn absorb_producers(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let operands = scan.inputs(site.operands);
    let formulas: Vec<Formula> =
        operands.per_step.iter().map(|&x| Formula::of(x, &[], 0, out)).collect();
    if formulas.iter().all(|formula| matches!(formula, Formula::Stream(..))) {
        return Ok(None);
    }
    let mut streams = Vec::new();
    for formula in &formulas {
        formula.make_streams(&mut streams, out)?;
    }
    let results = out.scan_with(
        scan.length,
        scan.direction,
        &operands.carries,
        &streams,
        |out, carries, xs| {
            let (mut xs, mut inputs) =
                (xs.iter().copied(), [&operands.constants, carries].concat());
            for (formula, x) in formulas.iter().zip(scan.inputs(&scan.body.input_values()).per_step)
            {
                inputs.push(formula.build(scan.body.shape(x), &mut xs, out)?);
            }
            Ok(scan.outputs(&out.inline(&scan.body, &inputs)?))
        },
    )?;
    Ok(Some(results.flatten()))
}

impl Formula {
    /// Never has more than one stream that is as large as the input itself.
    fn of(value: Value, views: &[Op], depth: usize, out: &Builder) -> Formula {
        let (mut base, mut all_views) = (value, views.to_vec());
        while let Some(node) = out.producer(base).filter(|node| node.op.is_view()) {
            all_views.push(node.op.clone());
            base = node.operands[0];
        }
        if out.ty(base).elements() == 1 {
            return Formula::Number(base);
        }
        let is_cheap = |op: &Op| op.is_elementwise() && !is_dear(op) && depth < MAX_DEPTH;
        if let Some(node) = out.producer(base).filter(|node| is_cheap(&node.op))
            && !all_views.iter().any(repeats)
        {
            let parts = node.operands.iter().map(|&x| Formula::of(x, &all_views, depth + 1, out));
            let formula = Formula::Apply(node.op.clone(), parts.collect());
            if formula.full_streams() <= 1 {
                return formula;
            }
        }
        Formula::Stream(value, views.to_vec())
    }

    fn full_streams(&self) -> usize {
        match self {
            Formula::Number(_) => 0,
            Formula::Stream(..) => 1,
            Formula::Apply(_, parts) => parts.iter().map(Formula::full_streams).sum(),
        }
    }

    fn make_streams(&self, streams: &mut Vec<Value>, out: &mut Builder) -> Result<()> {
        match self {
            Formula::Number(_) => {}
            Formula::Stream(value, views) => {
                streams.push(
                    views.iter().rev().try_fold(*value, |x, view| out.apply(view.clone(), &[x]))?,
                );
            }
            Formula::Apply(_, parts) => {
                parts.iter().try_for_each(|part| part.make_streams(streams, out))?
            }
        }
        Ok(())
    }

    /// One step's value, from that step's slices of the streams.
    fn build(
        &self,
        shape: &[usize],
        slices: &mut dyn Iterator<Item = Value>,
        out: &mut Builder,
    ) -> Result<Value> {
        match self {
            Formula::Number(number) => {
                let scalar = out.reshape(*number, &[])?;
                out.broadcast(scalar, shape, &[])
            }
            Formula::Stream(..) => Ok(slices.next().expect("each stream is a per-step input")),
            Formula::Apply(op, parts) => {
                let operands = parts.iter().map(|part| part.build(shape, slices, out));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                out.apply(op.clone(), &operands)
            }
        }
    }
}

/// Whether a view shows an element more than once, which would compute it more than once.
fn repeats(view: &Op) -> bool {
    matches!(view, Op::Broadcast { .. })
}
