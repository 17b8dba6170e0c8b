//! ONNX Runtime's forms of attention, and its rotary embedding.

use rlx_functions::layout::{at_index, insert_axis, stack};
use rlx_ir::BinaryOp::{Add, And, Max};
use rlx_ir::CompareOp::{Ge, Gt, Lt};
use rlx_ir::{Builder, DType, TensorType, Value};

use super::layers::plus_input;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::extents;
use crate::import::Call;
use crate::ops::attention::mask::{self, Band};
use crate::ops::attention::rotary::Rotation;
use crate::ops::attention::{Heads, TIME_AXIS, cache, join_heads, soft_cap, split_heads};
use crate::ops::attributes::{count, known_count, optional_count};
use crate::ops::axes::{along, check_shape, dims, fit_axis};
use crate::ops::layout::parts;
use crate::ops::normalization::combine;
use crate::ops::numbers::{Numbers, ramp};

/// Attention, which also projects its input to queries, keys and values.
pub fn projecting(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!call.flag(name, false)?, "attribute {name:?}: expected 0, found 1");
    }
    let [x, weights] = call.inputs()?;
    let ([_, width], _) = (dims(b, weights, "weights")?, dims::<3>(b, x, "an input")?);
    let sizes = call.optional("qkv_hidden_sizes")?.map(|sizes| extents(sizes, "the hidden sizes"));
    let sizes = sizes.transpose()?.unwrap_or(vec![width / 3; 3]);
    ensure!(sizes.len() == 3, "expected three hidden sizes, found {sizes:?}");
    let projected = b.matmul(x, weights)?;
    let projected = plus_input(b, call, projected, 2)?;
    let (packed, count) = (parts(b, projected, 2, &sizes)?, count(call, "num_heads", None)?);
    let mut heads = unpacked(b, &packed, [count; 3])?;
    let mut past = 0;
    if let Some(both) = call.optional_input(4) {
        let (keys, values) = (at_index(b, both, 0, 0)?, at_index(b, both, 0, 1)?);
        past = heads.continue_from(b, keys, values)?;
    }
    let mut outputs = vec![attend(b, call, &heads, past, 3)?];
    if sizes[1] == sizes[2] {
        outputs.push(stack(b, &[heads.key, heads.value], 0)?);
    }
    Ok(outputs)
}

pub fn multi_head(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let (mut operands, count) = (call.inputs::<3>()?, count(call, "num_heads", None)?);
    // Keys and values that come as heads have had their bias already.
    let are_heads = b.ty(operands[1]).rank() == 4;
    if let Some(bias) = call.optional_input(3) {
        let ([total], [_, _, width]) = (dims(b, bias, "a bias")?, dims(b, operands[0], "queries")?);
        let biases = parts(b, bias, 0, &[width, width, total.saturating_sub(2 * width)])?;
        for (operand, bias) in operands.iter_mut().zip(biases).take(if are_heads { 1 } else { 3 }) {
            *operand = combine(b, Add, *operand, bias)?;
        }
    }
    let [query, key, value] = operands;
    let mut heads = match are_heads {
        true => Heads { query: split_heads(b, query, count)?, key, value },
        false => unpacked(b, &operands, [count; 3])?,
    };
    let past = heads.remember(b, call, [6, 7])?.unwrap_or(0);
    Ok(vec![attend(b, call, &heads, past, 4)?, heads.key, heads.value])
}

fn unpacked(b: &mut Builder, packed: &[Value], counts: [usize; 3]) -> Result<Heads> {
    let mut split = |part: usize| split_heads(b, packed[part], counts[part]);
    Ok(Heads { query: split(0)?, key: split(1)?, value: split(2)? })
}

/// The packed result, with the padding mask at this input, and the bias at input 5.
fn attend(
    b: &mut Builder,
    call: &mut Call,
    heads: &Heads,
    past: usize,
    mask_input: usize,
) -> Result<Value> {
    let scores = heads.scores(b, scale(call)?)?;
    let mut scores = plus_input(b, call, scores, 5)?;
    let penalty = call.attribute("mask_filter_value", -10000.0)?;
    if let Some(mask) = call.optional_input(mask_input) {
        let is_real = real_keys(b, mask, scores)?;
        let (zero, penalty) = (b.like(scores, 0.0), b.like(scores, penalty));
        let penalties = b.select(is_real, zero, penalty)?;
        scores = combine(b, Add, scores, penalties)?;
    }
    let right = call.flag("unidirectional", false)?.then_some(0);
    let band = Band { left: None, right, first: b.scalar(DType::I32, past as f64), lengths: None };
    let bias = band.restrict(b, scores, None)?;
    let weights = mask::softmax(b, scores, bias)?;
    let mixed = heads.mix(b, weights)?;
    join_heads(b, mixed)
}

/// Which keys are not padding, from lengths, from ends and then starts, or from ones and zeros.
fn real_keys(b: &mut Builder, mask: Value, scores: Value) -> Result<Value> {
    let [batch, _, queries, keys] = dims(b, scores, "scores")?;
    let rows = match *b.shape(mask) {
        [bounds] if bounds == batch || bounds == 2 * batch => {
            let key = ramp(b, b.dtype(mask), keys, 0.0, 1.0)?;
            let mut side = |op, start: usize| -> Result<Value> {
                let bounds = b.slice_axis(mask, 0, start..start + batch)?;
                let bounds = along(b, bounds, 0, 4)?;
                Ok(b.compare(op, key, bounds)?)
            };
            let is_before_end = side(Lt, 0)?;
            if bounds == batch {
                return Ok(is_before_end);
            }
            let is_after_start = side(Ge, batch)?;
            return Ok(b.binary(And, is_before_end, is_after_start)?);
        }
        [_, _] => 1,
        [_, _, _] => queries,
        _ => return Err(invalid!("expected a mask for {batch} sequences, found {}", b.ty(mask))),
    };
    let mask = b.reshape(mask, &[batch, 1, rows, keys])?;
    b.test(Gt, mask, 0.0)
}

fn scale(call: &mut Call) -> Result<Option<f64>> {
    Ok(call.optional("scale")?.filter(|&scale| scale != 0.0))
}

/// GroupQueryAttention, whose sequences each have their own length within one cache.
pub fn group_query(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    ensure!(call.attribute("smooth_softmax", 0i64)? != 1, "expected a plain softmax");
    let mut heads = grouped_heads(b, call)?;
    let [batch, _, length, _] = dims(b, heads.query, "queries")?;
    let (last, total) = (call.input(5)?, known_count(b, call, 6, "the total length")?);
    let last = b.reshape(last, &[batch])?;
    let last = b.convert(last, DType::I32)?;
    let lengths = b.with(Add, last, 1.0)?;
    // A first prompt is padded at its end, so it starts at 0 however short it is.
    let first = b.with(Add, lengths, -(length as f64))?;
    let first = b.with(Max, first, 0.0)?;

    let is_interleaved = call.flag("rotary_interleaved", false)?;
    if call.flag("do_rotary", false)? {
        let given = call.optional_input(9);
        let positions = given.map_or_else(|| consecutive(b, first, length), Ok)?;
        let tables = Rotation { cosines: call.input(7)?, sines: call.input(8)?, is_interleaved };
        let rotation = tables.at(b, call, positions)?;
        (heads.query, heads.key) = (rotation.apply(b, heads.query)?, rotation.apply(b, heads.key)?);
    }
    let mut present = Vec::new();
    for (position, new) in [(3, &mut heads.key), (4, &mut heads.value)] {
        let past = match call.optional_input(position) {
            Some(past) => past,
            None => b.slice_axis(*new, TIME_AXIS, 0..0)?,
        };
        let [_, _, room, _] = dims(b, past, "a cache")?;
        let roomy = fit_axis(b, past, TIME_AXIS, room.max(total), 0.0)?;
        let cache = cache::write(b, roomy, *new, first, TIME_AXIS, false)?;
        *new = b.slice_axis(cache, TIME_AXIS, 0..total)?;
        present.push(cache);
    }

    let scores = heads.scores(b, scale(call)?)?;
    let scores = soft_cap(b, call, scores)?;
    let scores = plus_input(b, call, scores, 10)?;
    // This window counts the query's own position.
    let left = mask::reach(call, "local_window_size")?.map(|size| size.saturating_sub(1));
    let right = call.flag("causal", true)?.then_some(0);
    let bias = Band { left, right, first, lengths: Some(lengths) }.restrict(b, scores, None)?;
    let weights = mask::softmax(b, scores, bias)?;
    let mixed = heads.mix(b, weights)?;
    Ok([vec![join_heads(b, mixed)?], present].concat())
}

/// The first three inputs, or the three parts of the first.
fn grouped_heads(b: &mut Builder, call: &mut Call) -> Result<Heads> {
    let (queries, keys) = (count(call, "num_heads", None)?, count(call, "kv_num_heads", None)?);
    if call.optional_input(1).is_some() {
        return unpacked(b, &call.inputs::<3>()?, [queries, keys, keys]);
    }
    let all = split_heads(b, call.input(0)?, queries + 2 * keys)?;
    let split = parts(b, all, 1, &[queries, keys, keys])?;
    Ok(Heads { query: split[0], key: split[1], value: split[2] })
}

pub fn rotary_embedding(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, mut positions, cosines, sines] = call.inputs()?;
    ensure!(!call.flag("is_packed_batching", false)?, "expected a batch that is not packed");
    let scale: f64 = call.attribute("scale", 1.0)?;
    ensure!(scale == 1.0, "attribute \"scale\": expected 1, found {scale}");
    let [_, pairs] = dims(b, cosines, "cosines")?;
    let stated = optional_count(call, "num_heads")?;
    let (length, heads) = match *b.shape(x) {
        [_, length, width] => (length, stated.unwrap_or(width / (2 * pairs).max(1))),
        _ => (dims::<4>(b, x, "heads")?[TIME_AXIS], 1),
    };
    if b.ty(positions).rank() < 2 {
        let first = b.reshape(positions, &[1])?;
        positions = consecutive(b, first, length)?;
    }
    check_shape(b, positions, &[b.shape(positions)[0], length], "positions")?;
    let tables = Rotation { cosines, sines, is_interleaved: call.flag("interleaved", false)? };
    tables.at(b, call, positions)?.apply_to_input(b, call, heads)
}

/// A row of `length` positions from each of `first`.
fn consecutive(b: &mut Builder, first: Value, length: usize) -> Result<Value> {
    let steps = b.iota(TensorType::new(b.dtype(first), [length]), 0)?;
    let first = insert_axis(b, first, 1)?;
    Ok(b.add(first, steps)?)
}
