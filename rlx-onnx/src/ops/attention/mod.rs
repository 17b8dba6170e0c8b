//! Scaled dot-product attention, as two products and a softmax, and the ops that go with it.

pub mod cache;
pub mod linear;
pub mod mask;
pub mod rotary;

use rlx_ir::{AxisPair, BinaryOp, Builder, DType, Value};

use super::attributes::{count, float_type};
use super::axes::{check_shape, dims, leading_pairs, split_axis};
use super::layout::merge_axes;
use super::numbers::{Numbers, widen};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::Graph;
use crate::import::{Call, Item};
use mask::Band;

/// The axis of positions in a tensor of heads.
pub const TIME_AXIS: usize = 2;

/// The axis of keys in the scores.
const KEY_AXIS: usize = 3;

/// The operands, each as `[batch, head, position, width]`. Adjacent query heads share a key head.
pub struct Heads {
    pub query: Value,
    pub key: Value,
    pub value: Value,
}

impl Heads {
    /// Appends the keys and values to the past ones at these inputs, and gives the past's length.
    pub fn remember(
        &mut self,
        b: &mut Builder,
        call: &mut Call,
        positions: [usize; 2],
    ) -> Result<Option<usize>> {
        match positions.map(|position| call.optional_input(position)) {
            [None, None] => Ok(None),
            [Some(keys), Some(values)] => self.continue_from(b, keys, values).map(Some),
            _ => Err(invalid!("expected past keys and past values, found only one of them")),
        }
    }

    /// Appends the keys and values to these, and gives their length.
    pub fn continue_from(&mut self, b: &mut Builder, keys: Value, values: Value) -> Result<usize> {
        let [_, _, length, _] = dims(b, keys, "past keys")?;
        self.key = b.concat(&[keys, self.key], TIME_AXIS)?;
        self.value = b.concat(&[values, self.value], TIME_AXIS)?;
        Ok(length)
    }

    /// `[batch, head, query, key]`, in the working type. The default scale is `1 / sqrt(width)`.
    pub fn scores(&self, b: &mut Builder, scale: Option<f64>) -> Result<Value> {
        let [batch, _, _, width] = dims(b, self.query, "queries")?;
        let [_, heads, length, _] = dims(b, self.key, "keys")?;
        let [.., value_width] = dims::<4>(b, self.value, "values")?;
        check_shape(b, self.key, &[batch, heads, length, width], "keys")?;
        check_shape(b, self.value, &[batch, heads, length, value_width], "values")?;
        let (query, key) = (widen(b, self.query)?, widen(b, self.key)?);
        let scaled = b.scale(query, scale.unwrap_or((width.max(1) as f64).sqrt().recip()))?;
        grouped_product(b, scaled, key, 3)
    }

    /// The values, summed by these weights, in the type of the queries.
    pub fn mix(&self, b: &mut Builder, weights: Value) -> Result<Value> {
        let value = widen(b, self.value)?;
        let weights = b.convert(weights, b.dtype(value))?;
        let mixed = grouped_product(b, weights, value, TIME_AXIS)?;
        Ok(b.convert(mixed, b.dtype(self.query))?)
    }
}

/// Contracts the last axis of `left` with an axis of `right`, whose heads it shares and not copies.
fn grouped_product(b: &mut Builder, left: Value, right: Value, axis: usize) -> Result<Value> {
    let (heads, groups) = (b.shape(left)[1], b.shape(right)[1]);
    if heads == groups {
        return Ok(b.dot(left, right, &leading_pairs(2), &[AxisPair { left: 3, right: axis }])?);
    }
    let grouped = split_axis(b, left, 1, groups)?;
    let product = b.dot(grouped, right, &leading_pairs(2), &[AxisPair { left: 4, right: axis }])?;
    merge_axes(b, product, 1)
}

/// `[batch, position, heads * width]` as `[batch, head, position, width]`.
pub fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    dims::<3>(b, x, "packed heads")?;
    let split = split_axis(b, x, 2, heads)?;
    Ok(b.move_axis(split, 2, 1)?)
}

/// The inverse of [`split_heads`].
pub fn join_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let by_position = b.move_axis(x, 1, 2)?;
    merge_axes(b, by_position, 2)
}

/// `cap * tanh(scores / cap)`, if the attribute `softcap` gives a cap.
pub fn soft_cap(b: &mut Builder, call: &mut Call, scores: Value) -> Result<Value> {
    let cap: f64 = call.attribute("softcap", 0.0)?;
    if cap <= 0.0 {
        return Ok(scores);
    }
    let relative = b.scale(scores, cap.recip())?;
    let squashed = b.tanh(relative)?;
    b.scale(squashed, cap)
}

pub fn attention(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let [query, key, value] = call.inputs()?;
    let is_packed = b.ty(query).rank() == 3;
    let mut heads = Heads {
        query: as_heads(b, call, query, "q_num_heads", is_packed)?,
        key: as_heads(b, call, key, "kv_num_heads", is_packed)?,
        value: as_heads(b, call, value, "kv_num_heads", is_packed)?,
    };
    let past = heads.remember(b, call, [4, 5])?;
    let raw = heads.scores(b, call.optional("scale")?)?;
    let capped = soft_cap(b, call, raw)?;

    let band = band(b, call, raw, past)?;
    let given = call.optional_input(3).map(|given| mask::as_bias(b, call, given, raw));
    let bias = band.restrict(b, raw, given.transpose()?)?;
    let biased = bias.map_or(Ok(capped), |bias| b.add(capped, bias))?;

    let precision = softmax_type(b, call, raw)?;
    let precise =
        b.convert(capped, if precision == DType::F64 { precision } else { b.dtype(raw) })?;
    let weights = mask::softmax(b, precise, bias)?;
    let mixed = heads.mix(b, weights)?;
    let y = if is_packed { join_heads(b, mixed)? } else { mixed };

    let stage: i64 = call.attribute("qk_matmul_output_mode", 0)?;
    ensure!((0..4).contains(&stage), "expected a qk_matmul_output_mode from 0 to 3, found {stage}");
    let shown = b.convert([raw, capped, biased, weights][stage as usize], b.dtype(y))?;
    Ok(vec![y, heads.key, heads.value, shown])
}

/// The queries follow the past keys, or are the last positions of each sequence's length.
fn band(b: &mut Builder, call: &mut Call, scores: Value, past: Option<usize>) -> Result<Band> {
    let [batch, _, queries, _] = dims(b, scores, "scores")?;
    let right = mask::reach(call, "right_window_size")?;
    let mut band = Band {
        left: mask::reach(call, "left_window_size")?,
        right: if call.flag("is_causal", false)? { Some(0) } else { right },
        first: b.scalar(DType::I32, past.unwrap_or(0) as f64),
        lengths: None,
    };
    if let Some(lengths) = call.optional_input(6) {
        ensure!(past.is_none(), "expected a past or key lengths, found both");
        check_shape(b, lengths, &[batch], "key lengths")?;
        let lengths = b.convert(lengths, DType::I32)?;
        band.first = b.with(BinaryOp::Sub, lengths, queries as f64)?;
        band.lengths = Some(lengths);
    }
    Ok(band)
}

/// FlexAttention, whose nested graphs change the scores and the weights.
pub fn flex(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [query, key, value] = call.inputs()?;
    let heads = Heads { query, key, value };
    let scores = heads.scores(b, call.optional("scale")?)?;
    let scores = b.convert(scores, softmax_type(b, call, scores)?)?;
    let scores = modified(b, call, "score_mod", scores)?;
    let weights = b.widened(scores, |b, scores| Ok(b.softmax(scores, KEY_AXIS)?))?;
    let weights = modified(b, call, "prob_mod", weights)?;
    heads.mix(b, weights)
}

fn modified(b: &mut Builder, call: &mut Call, name: &'static str, x: Value) -> Result<Value> {
    let Some(graph) = call.optional::<&Graph>(name)? else { return Ok(x) };
    match call.importer.subgraph(b, graph, &[Item::Tensor(x)])?[..] {
        [Item::Tensor(result)] if b.ty(result) == b.ty(x) => Ok(result),
        _ => Err(invalid!("attribute {name:?}: expected a graph with one output of {}", b.ty(x))),
    }
}

fn softmax_type(b: &Builder, call: &mut Call, scores: Value) -> Result<DType> {
    float_type(call, "softmax_precision", b.dtype(scores))
}

fn as_heads(
    b: &mut Builder,
    call: &mut Call,
    x: Value,
    attribute: &'static str,
    is_packed: bool,
) -> Result<Value> {
    if is_packed {
        return split_heads(b, x, count(call, attribute, None)?);
    }
    let [_, found, _, _] = dims(b, x, "heads")?;
    let stated = count(call, attribute, Some(found))?;
    ensure!(stated == found, "expected {stated} heads, found {}", b.ty(x));
    Ok(x)
}
