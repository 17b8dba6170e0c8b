//! Runs a scan as a loop over blocks of steps, and then the steps that are left over.
//!
//!     scan(h; x[1000])   =>   scan(h; x[3, 300]) { scan(h; x[300]) }, then scan(h; x[100])

use rlx_ir::{Builder, Direction, Result, Scan, ScanInputs, ScanOutputs, Value};

use crate::batch::after;

/// Builds the scan of the given length over these carries and per-step inputs.
pub(super) type Steps<'a> =
    dyn Fn(usize, &[Value], &[Value], &mut Builder) -> Result<ScanOutputs<Value>> + 'a;

/// `block` is less than the scan's length.
pub(super) fn in_blocks(
    scan: &Scan,
    operands: &ScanInputs<Value>,
    block: usize,
    steps: &Steps<'_>,
    out: &mut Builder,
) -> Result<ScanOutputs<Value>> {
    let (blocks, left_over) = (scan.length / block, scan.length % block);
    let (whole, rest) = match scan.direction {
        Direction::Forward => (0..blocks * block, blocks * block..scan.length),
        Direction::Reverse => (left_over..scan.length, 0..left_over),
    };
    let (mut blocked, mut last) = (Vec::new(), Vec::new());
    for &x in &operands.per_step {
        let shape = [&[blocks, block], &out.shape(x)[1..]].concat();
        let part = out.slice_axis(x, 0, whole.clone())?;
        blocked.push(out.reshape(part, &shape)?);
        last.push(out.slice_axis(x, 0, rest.clone())?);
    }
    let one_block =
        |out: &mut Builder, carries: &[Value], xs: &[Value]| steps(block, carries, xs, out);
    let mut results =
        out.scan_with(blocks, scan.direction, &operands.carries, &blocked, one_block)?;
    for y in &mut results.per_step {
        *y = out.reshape(*y, &after(whole.len(), &out.shape(*y)[2..]))?;
    }
    if left_over == 0 {
        return Ok(results);
    }
    let mut tail = steps(left_over, &results.carries, &last, out)?;
    for (y, &earlier) in tail.per_step.iter_mut().zip(&results.per_step) {
        let parts =
            if scan.direction == Direction::Forward { [earlier, *y] } else { [*y, earlier] };
        *y = out.concat(&parts, 0)?;
    }
    Ok(tail)
}
