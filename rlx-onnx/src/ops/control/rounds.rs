//! Runs a Loop that has per-step outputs, and whose data decides when it ends.
//!
//! A round is a while loop that writes its outputs to buffers of a fixed length, and is one stage.
//! If it fills them, a longer round goes on from its state. So each step runs once.

use rlx_functions::layout::insert_axis;
use rlx_ir::{Builder, DType, Tensor, TensorType, Value};

use super::repeat::Loop;
use crate::Result;
use crate::import::Known;

/// The bytes of the first round's buffers, which each run clears.
const FIRST_BYTES: usize = 1 << 18;

/// The most steps in the first round.
const FIRST_STEPS: usize = 1 << 10;

/// The steps in the first round if it has no buffers to fill: enough for it to be the only one.
const UNBUFFERED_STEPS: usize = 1 << 32;

/// How many times as long a round is as the one before.
const GROWTH: usize = 4;

impl Loop {
    /// The number of steps, and the node's results. Without `is_stacking` those are only its carries.
    pub(super) fn in_rounds(
        &self,
        b: &mut Builder,
        known: &mut Known,
        is_stacking: bool,
    ) -> Result<(usize, Vec<Value>)> {
        let size = self.initial.len();
        let outputs = self.step.outputs()[size + 1..].iter().filter(|_| is_stacking);
        let rows: Vec<&TensorType> = outputs.map(|port| self.step.ty(port.value)).collect();
        let mut room = match rows.iter().map(|ty| ty.bytes()).sum::<usize>() {
            0 => UNBUFFERED_STEPS,
            step_bytes => (FIRST_BYTES / step_bytes).clamp(1, FIRST_STEPS),
        };
        let (mut carries, mut done) = ([&self.initial[..], &[self.starts]].concat(), 0);
        let mut pieces = vec![Vec::new(); rows.len()];
        loop {
            for row in &rows {
                let shape = [&[room], &row.shape[..]].concat();
                carries.push(b.full(TensorType::new(row.dtype, shape), 0.0)?);
            }
            carries = self.round(b, &carries, done..done + room)?;
            carries.iter().for_each(|&carry| known.stages.keep(carry));
            let steps = known.require(b, carries[0], "the number of steps")?.to_i64()[0] as usize;
            for (pieces, buffer) in pieces.iter_mut().zip(carries.split_off(size + 1)) {
                pieces.push(b.slice_axis(buffer, 0, 0..steps - done)?);
            }
            if steps < done + room {
                let mut results = carries[1..size].to_vec();
                for pieces in &pieces {
                    results.push(b.concat(pieces, 0)?);
                }
                return Ok((steps, results));
            }
            (done, room) = (steps, room * GROWTH);
        }
    }

    /// Takes at most these steps. The carries are the state, whether to go on, and the buffers.
    fn round(
        &self,
        b: &mut Builder,
        carries: &[Value],
        steps: std::ops::Range<usize>,
    ) -> Result<Vec<Value>> {
        let size = self.initial.len();
        let [first, end] = [steps.start, steps.end].map(|n| b.constant(Tensor::scalar(n as i64)));
        let end = self.limit.map_or(Ok(end), |limit| b.min(limit, end))?;
        let condition = |b: &mut Builder, carries: &[Value]| {
            Ok(Loop::goes_on(b, carries[size], carries[0], Some(end))?)
        };
        let body = |b: &mut Builder, carries: &[Value]| {
            let next = self.add_step(b, &self.step, &carries[..size])?;
            let mut results = [&next.state[..], &[next.goes_on]].concat();
            for (&buffer, &row) in carries[size + 1..].iter().zip(&next.per_step) {
                let mut starts = vec![b.scalar(DType::I64, 0.0); b.shape(buffer).len()];
                starts[0] = b.sub(carries[0], first)?;
                let row = insert_axis(b, row, 0)?;
                results.push(b.dynamic_update(buffer, row, &starts)?);
            }
            Result::Ok(results)
        };
        b.try_while(carries, condition, body)
    }
}
