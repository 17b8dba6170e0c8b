//! Makes a scan store some of its body's values for every step.
//!
//! A carry whose next value is a per-step output is stored already, one step later:
//!
//!     ys = scan(h; x) { g = f(h, x); g; g }   =>   all = concat(h, ys); ys = all[1..]; hs = all[..-1]

use std::sync::Arc;

use rlx_ir::{Builder, Direction, Op, Result, Scan, ScanOutputs, Value};

use crate::batch::after;
use crate::rewrite::with_outputs;

/// The values of a scan's body that it costs nothing to store.
pub(super) fn stored_anyway(scan: &Scan) -> Vec<Value> {
    let mut values = scan.outputs(&scan.body.output_values()).per_step;
    values
        .extend(scan.body.input_values().into_iter().filter(|&input| echo(scan, input).is_some()));
    values
}

/// If a value is such a carry, its position among the carries and that of the per-step output.
fn echo(scan: &Scan, value: Value) -> Option<(usize, usize)> {
    let outputs = scan.outputs(&scan.body.output_values());
    let carry = value.index().checked_sub(scan.constants).filter(|&carry| carry < scan.carries)?;
    Some((carry, outputs.per_step.iter().position(|&y| y == outputs.carries[carry])?))
}

/// Runs a scan, and also gives each of `values` for every step.
pub(super) fn record_values(
    scan: &Scan,
    operands: &[Value],
    values: &[Value],
    out: &mut Builder,
) -> Result<(ScanOutputs<Value>, Vec<Value>)> {
    let mut outputs = scan.outputs(&scan.body.output_values());
    let own = outputs.per_step.len();
    let known = stored_anyway(scan);
    outputs.per_step.extend(values.iter().filter(|value| !known.contains(value)));
    let body = Arc::new(with_outputs(&scan.body, &outputs.clone().flatten())?);
    let mut results = scan.outputs(&out.push(Op::Scan(Scan { body, ..scan.clone() }), operands)?);

    let mut stacks = Vec::new();
    for &value in values {
        stacks.push(match echo(scan, value) {
            Some((carry, y)) => {
                let first = scan.inputs(operands).carries[carry];
                let (first, ys) =
                    (out.reshape(first, &after(1, out.shape(first)))?, results.per_step[y]);
                let (earlier, later) = (0..scan.length, 1..scan.length + 1);
                let (parts, before_step, after_step) = match scan.direction {
                    Direction::Forward => ([first, ys], earlier, later),
                    Direction::Reverse => ([ys, first], later, earlier),
                };
                let all = out.concat(&parts, 0)?;
                results.per_step[y] = out.slice_axis(all, 0, after_step)?;
                out.slice_axis(all, 0, before_step)?
            }
            None => {
                results.per_step
                    [outputs.per_step.iter().position(|&y| y == value).expect("it is an output")]
            }
        });
    }
    results.per_step.truncate(own);
    Ok((results, stacks))
}
