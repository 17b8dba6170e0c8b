//! Turns a running reduction into a scan.
//!
//!     cumulative_sum(x)   =>   scan(0; x) { s = s + x; s; s }

use rlx_ir::{Builder, Direction, ReduceOp, Result, ScanOutputs, TensorType, Value};

pub(super) fn as_scan(
    op: ReduceOp,
    axis: usize,
    direction: Direction,
    x: Value,
    out: &mut Builder,
) -> Result<Value> {
    let dtype = out.dtype(x);
    let x = out.move_axis(x, axis, 0)?;
    let (length, shape) = (out.shape(x)[0], out.shape(x)[1..].to_vec());
    let wide = dtype.accumulator();
    let start = out.full(TensorType::new(wide, shape), op.identity(wide))?;
    let running = out.scan_with(length, direction, &[start], &[x], |out, total, x| {
        let x = out.convert(x[0], wide)?;
        let total = out.binary(op.binary(), total[0], x)?;
        Ok(ScanOutputs { carries: vec![total], per_step: vec![out.convert(total, dtype)?] })
    })?;
    out.move_axis(running.per_step[0], 0, axis)
}
