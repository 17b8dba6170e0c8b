//! Makes a scan store some of its body's values for every step.
//!
//! A carry whose next value is a per-step output is stored already, one step later:
//!
//!     ys = scan(h; x) { g = f(h, x); g; g }   =>   all = concat(h, ys); ys = all[1..]; hs = all[..-1]

use std::collections::BTreeMap;
use std::sync::Arc;

use rlx_ir::{Builder, Direction, Op, Result, Scan, ScanOutputs, Value};
use rustc_hash::FxHashSet;

use crate::batch::after;
use crate::rewrite::{first_positions, with_outputs};

/// The values of a scan's body that it costs nothing to store.
pub(super) fn stored_anyway(scan: &Scan) -> Vec<Value> {
    let mut values = scan.outputs(&scan.body.output_values()).per_step;
    values.extend(echoes(scan).keys());
    values
}

/// Each such carry, with its position among the carries and that of the per-step output.
fn echoes(scan: &Scan) -> BTreeMap<Value, (usize, usize)> {
    let outputs = scan.outputs(&scan.body.output_values());
    let per_step = first_positions(&outputs.per_step);
    let carries = scan.inputs(&scan.body.input_values()).carries.into_iter().zip(outputs.carries);
    let echo = |(carry, (now, next))| Some((now, (carry, *per_step.get(&next)?)));
    carries.enumerate().filter_map(echo).collect()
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
    let known: FxHashSet<Value> = stored_anyway(scan).into_iter().collect();
    outputs.per_step.extend(values.iter().filter(|value| !known.contains(value)));
    let body = Arc::new(with_outputs(&scan.body, &outputs.clone().flatten())?);
    let mut results = scan.outputs(&out.push(Op::Scan(Scan { body, ..scan.clone() }), operands)?);

    let (echoes, positions) = (echoes(scan), first_positions(&outputs.per_step));
    let (firsts, mut stacks) = (scan.inputs(operands).carries, Vec::new());
    for &value in values {
        stacks.push(match echoes.get(&value) {
            Some(&(carry, y)) => {
                let first = firsts[carry];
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
            None => results.per_step[positions[&value]],
        });
    }
    results.per_step.truncate(own);
    Ok((results, stacks))
}
