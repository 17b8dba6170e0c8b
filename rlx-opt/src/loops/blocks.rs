//! Runs a scan as a loop over blocks of steps, and then the steps that are left over.
//!
//!     scan(h; x[1000])   =>   scan(h; x[3, 300]) { scan(h; x[300]) }, then scan(h; x[100])

use std::ops::Range;

use rlx_ir::{Builder, Direction, Result, ScanOutputs, Value};

use crate::batch::after;

/// How a scan's steps are grouped. Those that are left over are the last that it runs.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub length: usize,
    pub block: usize,
    pub direction: Direction,
}

/// What a run of steps starts from.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub length: usize,
    pub carries: &'a [Value],
    pub per_step: &'a [Value],
    /// One entry for each block, in the order of the steps' indices; or, in a block, its own entry.
    pub per_block: &'a [Value],
}

/// Builds one block. Its per-step outputs are joined along their leading axis, whatever its extent.
pub(crate) type Steps<'a> = dyn Fn(Run<'_>, &mut Builder) -> Result<ScanOutputs<Value>> + 'a;

impl Blocks {
    /// Blocks of about `most` steps, that leave none over if they can: that halves the code.
    pub fn near(length: usize, most: usize, direction: Direction) -> Blocks {
        let even = (most.div_ceil(2)..=most).rev().find(|&block| length.is_multiple_of(block));
        Blocks { length, block: even.unwrap_or(most), direction }
    }

    /// Visits the blocks in the given order, which is the scan's own or its opposite.
    pub fn run(
        self,
        order: Direction,
        all: Run<'_>,
        steps: &Steps<'_>,
        out: &mut Builder,
    ) -> Result<ScanOutputs<Value>> {
        let (blocks, left_over) = (self.length / self.block, self.length % self.block);
        // Each part is a range of steps and a range of blocks.
        let mut parts = match self.direction {
            Direction::Forward => [
                (0..self.length - left_over, 0..blocks),
                (self.length - left_over..self.length, blocks..blocks + 1),
            ],
            Direction::Reverse => {
                let first = usize::from(left_over > 0);
                [(0..left_over, 0..first), (left_over..self.length, first..first + blocks)]
            }
        };
        if order == Direction::Reverse {
            parts.reverse();
        }
        let (mut carries, mut pieces) = (all.carries.to_vec(), Vec::new());
        for (range, entries) in parts.into_iter().filter(|part| !part.0.is_empty()) {
            let part = part(range, entries, order, Run { carries: &carries, ..all }, steps, out)?;
            carries = part.carries;
            pieces
                .insert(if order == Direction::Forward { pieces.len() } else { 0 }, part.per_step);
        }
        let join = |output: usize| {
            out.concat(&pieces.iter().map(|piece| piece[output]).collect::<Vec<_>>(), 0)
        };
        Ok(ScanOutputs {
            carries,
            per_step: (0..pieces[0].len()).map(join).collect::<Result<_>>()?,
        })
    }
}

/// A scan over blocks of equal length.
fn part(
    range: Range<usize>,
    entries: Range<usize>,
    order: Direction,
    all: Run<'_>,
    steps: &Steps<'_>,
    out: &mut Builder,
) -> Result<ScanOutputs<Value>> {
    let (blocks, length) = (entries.len(), range.len() / entries.len());
    let mut blocked = Vec::new();
    for &x in all.per_step {
        let part = out.slice_axis(x, 0, range.clone())?;
        blocked.push(out.reshape(part, &[&[blocks, length], &out.shape(x)[1..]].concat())?);
    }
    for &x in all.per_block {
        blocked.push(out.slice_axis(x, 0, entries.clone())?);
    }
    let mut results = out.scan_with(blocks, order, all.carries, &blocked, |out, carries, xs| {
        let (per_step, per_block) = xs.split_at(all.per_step.len());
        steps(Run { length, carries, per_step, per_block }, out)
    })?;
    for y in &mut results.per_step {
        let shape = out.shape(*y);
        *y = out.reshape(*y, &after(shape[0] * shape[1], &shape[2..]))?;
    }
    Ok(results)
}
