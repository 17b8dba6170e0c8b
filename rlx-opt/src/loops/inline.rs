//! Removes a scan of no steps, or of one.
//!
//!     scan(h; x[0, ..]) { .. }        =>   h, with empty per-step outputs
//!     scan(h; x[1, ..]) { f(h, x) }   =>   f(h, x[0])

use rlx_ir::{Builder, Op, Result, ScanOutputs, TensorType, Value};

use crate::rewrite::Site;

pub(crate) fn inline_short(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let mut inputs = scan.inputs(site.operands);
    let stacked = |shape: &[usize]| [&[scan.length], shape].concat();
    let mut outputs;
    match scan.length {
        0 => {
            outputs = ScanOutputs { carries: inputs.carries, per_step: Vec::new() };
            for y in scan.outputs(&scan.body.output_values()).per_step {
                let ty = scan.body.ty(y);
                outputs
                    .per_step
                    .push(out.full(TensorType::new(ty.dtype, stacked(&ty.shape)), 0.0)?);
            }
        }
        1 => {
            for x in &mut inputs.per_step {
                let shape = out.shape(*x)[1..].to_vec();
                *x = out.reshape(*x, &shape)?;
            }
            outputs = scan.outputs(&out.inline(&scan.body, &inputs.flatten())?);
            for y in &mut outputs.per_step {
                *y = out.reshape(*y, &stacked(out.shape(*y)))?;
            }
        }
        _ => return Ok(None),
    }
    Ok(Some(outputs.flatten()))
}
