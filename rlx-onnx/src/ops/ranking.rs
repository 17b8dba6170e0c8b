//! TopK, which sorts only the blocks of a long axis that can hold a winner.

use rlx_functions::layout::insert_axis;
use rlx_ir::{Builder, CompareOp, DType, Op, ReduceOp, Value};

use super::axes::{axis_of, fit_axis, positions, split_axis};
use super::layout::merge_axes;
use super::numbers::{Numbers, ramp};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// The shortest block that is worth it. Two sorts of a quarter each take the place of one.
const SHORTEST_BLOCK: usize = 4;

pub fn top_k(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = axis_of(b, x, call.attribute("axis", -1)?)?;
    let count = if call.opset() < 10 { call.required("k")? } else { call.known_int(b, 1, "k")? };
    let extent = b.shape(x)[axis];
    ensure!((0..=extent as i64).contains(&count), "expected k from 0 to {extent}, found {count}");
    // Sorted results are also valid where any order is allowed.
    call.irrelevant("sorted");

    let last = b.ty(x).rank() - 1;
    let rows = b.move_axis(x, axis, last)?;
    let ranking = Ranking { count: count as usize, descending: call.flag("largest", true)?, last };
    let indices = ranking.winners(b, rows)?;
    let values = ranking.pick(b, rows, indices)?;
    let indices = b.convert(indices, DType::I64)?;
    Ok(vec![b.move_axis(values, last, axis)?, b.move_axis(indices, last, axis)?])
}

/// The first `count` elements of each row along the `last` axis, in the order of a stable sort.
struct Ranking {
    count: usize,
    descending: bool,
    last: usize,
}

impl Ranking {
    /// Their indices. They lie in the `count` blocks with the best leaders. The extent falls to
    /// about a square root at each level of the recursion.
    fn winners(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (shape, last) = (b.shape(x).to_vec(), self.last);
        let indices = positions(b, &shape, last)?;
        let block = shape[last].checked_div(self.count).map_or(0, usize::isqrt);
        if block < SHORTEST_BLOCK {
            let sorted =
                b.push(Op::Sort { axis: last, descending: self.descending }, &[x, indices])?;
            return Ok(b.slice_axis(sorted[1], last, 0..self.count)?);
        }
        let worst = match (self.descending, b.dtype(x).is_float()) {
            (true, _) => f64::NEG_INFINITY,
            (false, true) => f64::NAN,
            (false, false) => f64::INFINITY,
        };
        let count = shape[last].div_ceil(block);
        let whole = fit_axis(b, x, last, count * block, worst)?;
        let blocks = split_axis(b, whole, last, count)?;
        let leaders = self.leaders(b, blocks)?;
        let chosen = self.winners(b, leaders)?;
        // In their first order, so that ties still go to the lower index.
        let chosen = b.apply(Op::Sort { axis: last, descending: false }, &[chosen])?;

        let candidates = self.pick(b, blocks, chosen)?;
        let candidates = merge_axes(b, candidates, last)?;
        let among_candidates = self.winners(b, candidates)?;
        let chosen = b.convert(chosen, b.dtype(indices))?;
        let starts = b.scale(chosen, block as f64)?;
        let starts = insert_axis(b, starts, last + 1)?;
        let offsets = ramp(b, b.dtype(indices), block, 0.0, 1.0)?;
        let places = b.add(starts, offsets)?;
        let places = merge_axes(b, places, last)?;
        self.pick(b, places, among_candidates)
    }

    /// The element of each block that sorts first. NaN sorts as the greatest.
    fn leaders(&self, b: &mut Builder, blocks: Value) -> Result<Value> {
        let within = [self.last + 1];
        if self.descending || !b.dtype(blocks).is_float() {
            let op = if self.descending { ReduceOp::Max } else { ReduceOp::Min };
            return Ok(b.reduce(op, blocks, &within)?);
        }
        let is_number = b.compare(CompareOp::Eq, blocks, blocks)?;
        let (infinity, nan) = (b.like(blocks, f64::INFINITY), b.like(blocks, f64::NAN));
        let numbers = b.select(is_number, blocks, infinity)?;
        let least = b.reduce(ReduceOp::Min, numbers, &within)?;
        let has_number = b.reduce(ReduceOp::Max, is_number, &within)?;
        Ok(b.select(has_number, least, nan)?)
    }

    fn pick(&self, b: &mut Builder, x: Value, indices: Value) -> Result<Value> {
        Ok(b.apply(Op::Gather { batch: self.last }, &[x, indices])?)
    }
}
