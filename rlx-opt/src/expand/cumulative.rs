//! Turns a running reduction into a scan. On a GPU, a long one with few rows is taken in chunks.
//!
//!     cumulative_sum(x)         =>   scan(0; x) { s = s + x; s; s }
//!     cumulative_sum(x[4096])   =>   before = the cumulative sum of the totals of x[128, 32]
//!                                    scan(before; x[128, 32]) { s = s + x; s; s }

use rlx_ir::{Builder, Direction, Padding, ReduceOp, Result, ScanOutputs, TensorType, Value};

use crate::Room;
use crate::batch::after;

/// The steps of a chunk: a cache line of f32.
const CHUNK: usize = 32;
/// One thread takes so many steps in the time that the launches for chunks would take.
const LONGEST_WHOLE: usize = 256;
/// So many rows keep a large GPU's memory busy.
const ENOUGH_ROWS: usize = 1 << 14;

pub(super) struct Running {
    pub op: ReduceOp,
    pub direction: Direction,
    pub room: Room,
}

impl Running {
    pub fn along(&self, axis: usize, x: Value, out: &mut Builder) -> Result<Value> {
        let x = out.move_axis(x, axis, 0)?;
        let running = self.along_first(x, out)?;
        out.move_axis(running, 0, axis)
    }

    fn along_first(&self, x: Value, out: &mut Builder) -> Result<Value> {
        let (length, shape) = (out.shape(x)[0], out.shape(x)[1..].to_vec());
        let (rows, wide) = (shape.iter().product::<usize>(), out.dtype(x).accumulator());
        // The product of a chunk may overflow or vanish where the running product never does.
        let may_regroup = self.op != ReduceOp::Product || !wide.is_float();
        let is_long = length > LONGEST_WHOLE && (1..ENOUGH_ROWS).contains(&rows);
        if self.room == Room::Caches || !is_long || !may_regroup {
            let start = out.full(TensorType::new(wide, shape), self.op.identity(wide))?;
            return self.scan(start, x, out);
        }
        let chunks = length.div_ceil(CHUNK);
        let padded = self.pad(x, 0, chunks * CHUNK - length, out)?;
        let grouped = out.reshape(padded, &[&[chunks, CHUNK], &shape[..]].concat())?;
        let terms = out.convert(grouped, wide)?;
        let totals = out.reduce(self.op, terms, &[1])?;
        let through = self.along_first(totals, out)?;
        let (shifted, range) = match self.direction {
            Direction::Forward => (self.pad(through, 1, 0, out)?, 0..chunks),
            Direction::Reverse => (self.pad(through, 0, 1, out)?, 1..chunks + 1),
        };
        let (before, steps) = (out.slice_axis(shifted, 0, range)?, out.move_axis(grouped, 1, 0)?);
        let running = self.scan(before, steps, out)?;
        let running = out.move_axis(running, 0, 1)?;
        let joined = out.reshape(running, &after(chunks * CHUNK, &shape))?;
        out.slice_axis(joined, 0, 0..length)
    }

    fn scan(&self, start: Value, x: Value, out: &mut Builder) -> Result<Value> {
        let (length, dtype) = (out.shape(x)[0], out.dtype(x));
        let running = out.scan_with(length, self.direction, &[start], &[x], |out, total, x| {
            let x = out.convert(x[0], dtype.accumulator())?;
            let total = out.binary(self.op.binary(), total[0], x)?;
            Ok(ScanOutputs { carries: vec![total], per_step: vec![out.convert(total, dtype)?] })
        })?;
        Ok(running.per_step[0])
    }

    /// Lengthens the first axis with elements that change no total.
    fn pad(&self, x: Value, before: usize, after: usize, out: &mut Builder) -> Result<Value> {
        if before + after == 0 {
            return Ok(x);
        }
        let mut padding = vec![Padding::default(); out.shape(x).len()];
        padding[0] = Padding { before, after, between: 0 };
        let fill = out.scalar(out.dtype(x), self.op.identity(out.dtype(x)));
        out.pad(x, fill, &padding)
    }
}
