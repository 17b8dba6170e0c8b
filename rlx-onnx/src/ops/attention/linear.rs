//! LinearAttention: one scan, whose carry is a matrix of keys by values for each head.

use rlx_functions::layout::insert_axis;
use rlx_ir::{AxisPair, Builder, Direction, ScanOutputs, TensorType, Value};

use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::{count, optional_count, wants_output};
use crate::ops::axes::{check_shape, dims, leading_pairs, split_axis};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{Numbers, widen};

/// What the steps read, as `[step, batch, state head, ..]`, or what one step reads.
struct Token {
    /// Ends in `[query head, key element]`.
    query: Value,
    key: Value,
    value: Value,
    /// The share of the state that is kept, for each key element or for all.
    retention: Option<Value>,
    rate: Option<Value>,
}

pub fn attention(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    call.irrelevant("chunk_size");
    let tokens = Token::read(b, call)?;
    let [length, batch, heads, key_width] = dims(b, tokens.key, "keys")?;
    let shape = [batch, heads, key_width, b.shape(tokens.value)[3]];
    let dtype = b.dtype(call.input(0)?);
    let past = match call.optional_input(3) {
        Some(past) => past,
        None => b.full(TensorType::new(dtype, shape), 0.0)?,
    };
    check_shape(b, past, &shape, "a past state")?;
    let first = b.convert(past, b.dtype(tokens.key))?;

    let shows_states = wants_output(call, 2);
    let mut per_step = vec![tokens.query, tokens.key, tokens.value];
    per_step.extend(tokens.retention.into_iter().chain(tokens.rate));
    let scanned =
        b.try_scan(length, Direction::Forward, &[first], &per_step, |b, state, step| {
            let token = Token {
                query: step[0],
                key: step[1],
                value: step[2],
                retention: tokens.retention.map(|_| step[3]),
                rate: tokens.rate.and(step.last().copied()),
            };
            let next = token.update(b, state[0])?;
            let mut per_step = vec![recall(b, token.query, next)?];
            per_step.extend(shows_states.then_some(next));
            Ok::<_, crate::Error>(ScanOutputs { carries: vec![next], per_step })
        })?;

    let scale: f64 = call.attribute("scale", 0.0)?;
    let scale = if scale == 0.0 { (key_width as f64).sqrt().recip() } else { scale };
    let y = b.scale(scanned.per_step[0], scale)?;
    let y = merge_axes(b, y, 3)?;
    let y = merge_axes(b, y, 2)?;
    let y = b.move_axis(y, 0, 1)?;
    let mut outputs = vec![b.convert(y, dtype)?, b.convert(scanned.carries[0], b.dtype(past))?];
    if shows_states {
        let states = b.move_axis(scanned.per_step[1], 0, 1)?;
        outputs.push(b.convert(states, b.dtype(past))?);
    }
    Ok(outputs)
}

impl Token {
    fn read(b: &mut Builder, call: &mut Call) -> Result<Token> {
        let query_heads = count(call, "q_num_heads", None)?;
        let key_heads = count(call, "kv_num_heads", None)?;
        let value_heads = optional_count(call, "v_num_heads")?;
        let heads = value_heads.unwrap_or(key_heads);
        ensure!(
            query_heads.is_multiple_of(key_heads)
                && heads.is_multiple_of(key_heads)
                && (value_heads.is_none() || query_heads == key_heads),
            "expected key heads that are shared evenly by query heads or by value heads, found \
             {query_heads} of queries, {key_heads} of keys and {heads} of values"
        );
        let [batch, length, _] = dims(b, call.input(0)?, "queries")?;
        let read = |b: &mut Builder, x: Value, own_heads: usize, what: &str| -> Result<Value> {
            let [_, _, width] = dims(b, x, what)?;
            check_shape(b, x, &[batch, length, width.max(1)], what)?;
            let x = widen(b, x)?;
            let x = split_axis(b, x, 2, own_heads)?;
            let shape = [batch, length, own_heads, heads / own_heads, width / own_heads];
            let shared = b.broadcast(x, &shape, &[0, 1, 2, 4])?;
            let shared = merge_axes(b, shared, 2)?;
            Ok(b.move_axis(shared, 1, 0)?)
        };
        let query = read(b, call.input(0)?, key_heads, "queries")?;
        let query = split_axis(b, query, 3, query_heads / key_heads)?;
        let key = read(b, call.input(1)?, key_heads, "keys")?;
        let value = read(b, call.input(2)?, heads, "values")?;
        let mut token = Token { query, key, value, retention: None, rate: None };

        let rules = [
            ("gated_delta", (true, true)),
            ("gated", (true, false)),
            ("delta", (false, true)),
            ("linear", (false, false)),
        ];
        let (is_gated, is_delta) = call.choice("update_rule", &rules)?;
        if is_gated {
            let decay = read(b, call.input(4)?, heads, "a decay")?;
            let (found, width) = (b.shape(decay)[3], b.shape(key)[3]);
            let fits = found == 1 || found == width;
            ensure!(fits, "expected 1 or {width} decays for each head, found {found}");
            token.retention = Some(b.exp(decay)?);
        }
        if is_delta {
            let rate = call.input(5)?;
            let own_heads = if b.shape(rate).last() == Some(&1) { 1 } else { heads };
            check_shape(b, rate, &[batch, length, own_heads], "beta")?;
            token.rate = Some(read(b, rate, own_heads, "beta")?);
        }
        Ok(token)
    }

    fn update(&self, b: &mut Builder, mut state: Value) -> Result<Value> {
        if let Some(retention) = self.retention {
            let retention = insert_axis(b, retention, 3)?;
            state = b.mul(state, retention)?;
        }
        let mut written = self.value;
        if let Some(rate) = self.rate {
            let held = recall(b, self.key, state)?;
            let error = b.sub(written, held)?;
            written = b.mul(rate, error)?;
        }
        let (column, row) = (insert_axis(b, self.key, 3)?, insert_axis(b, written, 2)?);
        let outer = b.mul(column, row)?;
        Ok(b.add(state, outer)?)
    }
}

/// The values that `state` holds for the keys along the last axis of `keys`.
fn recall(b: &mut Builder, keys: Value, state: Value) -> Result<Value> {
    let inner = AxisPair { left: b.ty(keys).rank() - 1, right: 2 };
    Ok(b.dot(keys, state, &leading_pairs(2), &[inner])?)
}
