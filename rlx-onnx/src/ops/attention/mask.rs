//! Which keys each query sees, as a bias that broadcasts to the scores and is -inf for the others.

use rlx_functions::layout::insert_axis;
use rlx_ir::CompareOp::{Ge, Le, Lt, Ne};
use rlx_ir::{Builder, DType, ReduceOp, Value};

use super::KEY_AXIS;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::axes::{along, dims, fit_axis};
use crate::ops::numbers::{Numbers, ramp};

/// The longest sequence, so that sums of positions fit i32.
const LONGEST: usize = 1 << 29;

/// The keys that a query sees by position alone.
pub struct Band {
    /// How far before its own position a query sees.
    pub left: Option<usize>,
    /// How far after it.
    pub right: Option<usize>,
    /// The position of the first query, as one i32 or as one for each sequence.
    pub first: Value,
    /// The number of real keys in each sequence, as i32.
    pub lengths: Option<Value>,
}

impl Band {
    /// `bias`, or no bias, with the keys outside the band hidden.
    pub fn restrict(
        &self,
        b: &mut Builder,
        scores: Value,
        bias: Option<Value>,
    ) -> Result<Option<Value>> {
        let [_, _, queries, keys] = dims(b, scores, "scores")?;
        let longest = queries.max(keys);
        ensure!(longest <= LONGEST, "expected at most {LONGEST} positions, found {longest}");
        let key = ramp(b, DType::I32, keys, 0.0, 1.0)?;
        let key = along(b, key, KEY_AXIS, 4)?;
        let mut conditions = Vec::new();
        if let Some(lengths) = self.lengths {
            let lengths = along(b, lengths, 0, 4)?;
            conditions.push(b.compare(Lt, key, lengths)?);
        }
        let first = along(b, self.first, 0, 4)?;
        let query = ramp(b, DType::I32, queries, 0.0, 1.0)?;
        let query = along(b, query, 2, 4)?;
        let query = b.add(query, first)?;
        let ahead = b.sub(key, query)?;
        if let Some(left) = self.left {
            conditions.push(b.test(Ge, ahead, -(left as f64))?);
        }
        if let Some(right) = self.right {
            conditions.push(b.test(Le, ahead, right as f64)?);
        }
        conditions.into_iter().try_fold(bias, |bias, is_seen| {
            let seen = bias.unwrap_or_else(|| b.like(scores, 0.0));
            let hidden = b.like(scores, f64::NEG_INFINITY);
            Ok(Some(b.select(is_seen, seen, hidden)?))
        })
    }
}

/// An attribute that bounds a band on one side, or is -1.
pub fn reach(call: &mut Call, name: &'static str) -> Result<Option<usize>> {
    let size: i64 = call.attribute(name, -1)?;
    ensure!(size >= -1, "attribute {name:?}: expected -1 or a size, found {size}");
    Ok(usize::try_from(size).ok())
}

/// The mask of the standard op: bools or numbers to add, which may stop short of the last keys.
pub fn as_bias(b: &mut Builder, call: &Call, mask: Value, scores: Value) -> Result<Value> {
    let mut bias = if b.dtype(mask) == DType::Bool {
        let (seen, hidden) = (b.like(scores, 0.0), b.like(scores, f64::NEG_INFINITY));
        b.select(mask, seen, hidden)?
    } else {
        b.convert(mask, b.dtype(scores))?
    };
    let shape = b.shape(scores).to_vec();
    if let Some(&covered) = b.shape(bias).last()
        && covered < shape[KEY_AXIS]
        && (covered != 1 || call.opset() >= 24)
    {
        bias = fit_axis(b, bias, b.ty(bias).rank() - 1, shape[KEY_AXIS], f64::NEG_INFINITY)?;
    }
    fitted(b, bias, scores)
}

/// `bias` with the type and rank of the scores, to which it must broadcast.
fn fitted(b: &mut Builder, bias: Value, scores: Value) -> Result<Value> {
    let shape = b.shape(scores).to_vec();
    b.broadcast_to(bias, &shape)?;
    let padded = [&vec![1; shape.len() - b.ty(bias).rank()], b.shape(bias)].concat();
    let bias = b.reshape(bias, &padded)?;
    Ok(b.convert(bias, b.dtype(scores))?)
}

/// The softmax of `scores + bias` over the keys, and zeros for a query that sees none.
pub fn softmax(b: &mut Builder, scores: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(b.softmax(scores, KEY_AXIS)?) };
    let bias = b.convert(bias, b.dtype(scores))?;
    let greatest = b.reduce(ReduceOp::Max, bias, &[KEY_AXIS])?;
    let sees_any = b.test(Ne, greatest, f64::NEG_INFINITY)?;
    let sees_any = insert_axis(b, sees_any, KEY_AXIS)?;
    // A blind query loses its bias, so that no NaN reaches the gradients.
    let bias = b.zero_unless(sees_any, bias)?;
    let biased = b.add(scores, bias)?;
    let weights = b.softmax(biased, KEY_AXIS)?;
    b.zero_unless(sees_any, weights)
}
