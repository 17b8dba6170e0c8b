//! Drops what a scan carries, reads or writes for nothing.
//!
//!     h, _, k, _ = scan(h, n, k; x, z) { h + x * k, n + z, k; h }   =>   scan(k; h; x) { h + x * k }
//!
//! Here nothing reads `n` or the per-step output, and `k` never changes.

use rlx_ir::{Builder, Op, Result, ScanOutputs, Value};

use crate::rewrite::{Copier, Site, ValueSet, kept, put_back};

pub(crate) fn prune(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let body = &*scan.body;
    let (inputs, outputs) =
        (scan.inputs(&body.input_values()), scan.outputs(&body.output_values()));
    let (operands, used) = (scan.inputs(site.operands), scan.outputs(site.used));

    // A carry that is needed brings in its next value, and so perhaps other carries.
    let mut needed = ValueSet::new(body, []);
    let mut pending = kept(&body.output_values(), site.used);
    pending.extend(kept(&inputs.carries, &used.carries));
    while let Some(value) = pending.pop() {
        if !needed[value] {
            needed.extend([value]);
            pending.extend(body.producer(value).iter().flat_map(|node| &node.operands));
            let carry = value.index().checked_sub(scan.constants);
            pending.extend(carry.and_then(|position| outputs.carries.get(position)));
        }
    }
    let changes = |(&now, &next): (&Value, &Value)| needed[now] && now != next;
    let carried: Vec<bool> = inputs.carries.iter().zip(&outputs.carries).map(changes).collect();
    let read: Vec<bool> = inputs.per_step.iter().map(|&x| needed[x]).collect();
    let constants = inputs.constants.iter().all(|&constant| needed[constant]);
    if constants && carried.iter().chain(&read).chain(&used.per_step).all(|&keep| keep) {
        return Ok(None);
    }

    let (carries, xs) = (kept(&operands.carries, &carried), kept(&operands.per_step, &read));
    let pruned =
        out.scan_with(scan.length, scan.direction, &carries, &xs, |out, carries, xs| {
            let mut copy = Copier::new(body, &operands.constants);
            copy.bind(&inputs.carries, &operands.carries);
            copy.bind(&kept(&inputs.carries, &carried), carries);
            copy.bind(&kept(&inputs.per_step, &read), xs);
            copy.nodes(out, |node| needed.has(node))?;
            Ok(ScanOutputs {
                carries: copy.all(&kept(&outputs.carries, &carried)),
                per_step: copy.all(&kept(&outputs.per_step, &used.per_step)),
            })
        })?;
    let unread = out.scalar(rlx_ir::DType::Bool, 0.0);
    let mut results =
        ScanOutputs { carries: operands.carries, per_step: vec![unread; used.per_step.len()] };
    put_back(&mut results.carries, &carried, &pruned.carries);
    put_back(&mut results.per_step, &used.per_step, &pruned.per_step);
    Ok(Some(results.flatten()))
}
