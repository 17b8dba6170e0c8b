//! GroupedMatMul: the rows are dealt into tiles of one group each, and a scan multiplies each tile
//! by its group's weights. So no weights are copied, and no row meets another group's.

use rlx_functions::layout::insert_axis;
use rlx_ir::BinaryOp::{Add, Div, Sub};
use rlx_ir::{
    AxisPair, Builder, CompareOp, DType, Direction, Op, ReduceOp, ScanOutputs, TensorType, Value,
};

use super::axes::{check_shape, dims};
use super::indexing::pick;
use super::numbers::{Numbers, ramp};
use super::selection::placed;
use crate::error::ensure;
use crate::import::Call;
use crate::{Error, Result};

/// The most rows of a tile: enough to pay for reading the weights.
const TALLEST_TILE: usize = 64;

/// The most selections or groups, so that the rows of all tiles can be counted in i32.
const MOST_ROWS: usize = 1 << 29;

pub fn grouped_matmul(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, weights, chosen] = call.inputs()?;
    let ([tokens, _], [_, choices]) = (dims(b, x, "tokens")?, dims(b, chosen, "group indices")?);
    check_shape(b, chosen, &[tokens, choices], "group indices")?;
    let weights = b.move_axis(weights, 1 + usize::from(call.attribute("transB", 0i64)? != 0), 1)?;
    let [groups, _, width] = dims(b, weights, "weights")?;
    let (rows, bias) = (tokens * choices, call.optional_input(3));
    if rows == 0 {
        return Ok(b.full(TensorType::new(b.dtype(x), [tokens, choices, width]), 0.0)?);
    }
    ensure!(
        (1..=MOST_ROWS).contains(&groups) && rows <= MOST_ROWS,
        "expected 1 to {MOST_ROWS} groups and selections, found {groups} and {rows}"
    );
    let chosen = b.clamp(chosen, 0.0, groups as f64 - 1.0)?;
    let chosen = b.convert(chosen, DType::I32)?;
    let group = b.reshape(chosen, &[rows])?;
    let height = (rows / groups).clamp(1, TALLEST_TILE);
    let tiles = rows.min(rows / height + groups);
    let slot = slots(b, group, groups, height)?;

    let token = b.iota(TensorType::new(DType::I32, [tokens, choices]), 0)?;
    let token = b.reshape(token, &[rows])?;
    let token_in_slot = placed(b, token, slot, tiles * height)?;
    let token_in_slot = b.reshape(token_in_slot, &[tiles, height])?;
    let tile = b.with(Div, slot, height as f64)?;
    let per_tile = [b.take(x, token_in_slot, 0)?, placed(b, group, tile, tiles)?];
    let products = b.try_scan(tiles, Direction::Forward, &[], &per_tile, |b, _, tile| {
        let own = pick(b, call, weights, tile[1], 0)?;
        let product = b.dot(tile[0], own, &[], &[AxisPair { left: 1, right: 0 }])?;
        Ok::<_, Error>(ScanOutputs { carries: vec![], per_step: vec![product] })
    })?;

    let products = b.reshape(products.per_step[0], &[tiles * height, width])?;
    let slot = b.reshape(slot, &[tokens, choices])?;
    let y = b.take(products, slot, 0)?;
    let Some(bias) = bias else { return Ok(y) };
    check_shape(b, bias, &[groups, width], "a bias")?;
    let bias = b.take(bias, chosen, 0)?;
    Ok(b.add(y, bias)?)
}

/// The place of each row among those of all tiles, where each group starts a new tile.
fn slots(b: &mut Builder, group: Value, groups: usize, height: usize) -> Result<Value> {
    let running = Op::Cumulative { op: ReduceOp::Sum, axis: 0, direction: Direction::Forward };
    let (all, own) = (ramp(b, DType::I32, groups, 0.0, 1.0)?, insert_axis(b, group, 1)?);
    let is_member = b.compare(CompareOp::Eq, own, all)?;
    let members = b.convert(is_member, DType::I32)?;
    let sizes = b.reduce(ReduceOp::Sum, members, &[0])?;
    let rounded_up = b.with(Add, sizes, height as f64 - 1.0)?;
    let tiles = b.with(Div, rounded_up, height as f64)?;
    let room = b.scale(tiles, height as f64)?;
    let ends = b.apply(running.clone(), &[room])?;
    let (starts, seen) = (b.sub(ends, room)?, b.apply(running, &[members])?);
    let next_free = b.add(starts, seen)?;
    let after_own = b.apply(Op::Gather { batch: 1 }, &[next_free, group])?;
    b.with(Sub, after_own, 1.0)
}
