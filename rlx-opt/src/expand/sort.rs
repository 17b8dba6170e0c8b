//! Turns a sort into a scan over the stages of a bitonic network.
//!
//!     sort(keys, payload)   =>   order = scan(keys, iota; masks) { exchange with [i ^ mask] }
//!                                keys[order], payload[order]
//!
//! In this form of the network every exchange puts the lesser item first, so the items that would
//! pad the axis to a power of two never move and need not exist. Ties go by position, which makes
//! the sort stable.

use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Op, Result, ScanOutputs, Tensor, TensorType, Value,
};

/// An item's key, and where it was at the start.
#[derive(Clone, Copy)]
struct Item {
    key: Value,
    origin: Value,
}

pub(super) fn as_scan(
    axis: usize,
    descending: bool,
    operands: &[Value],
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let ty = out.ty(operands[0]).clone();
    let (len, last) = (ty.shape[axis], ty.rank() - 1);
    if len < 2 || ty.elements() == 0 {
        return Ok(operands.to_vec());
    }
    let index_type = if i32::try_from(2 * len).is_ok() { DType::I32 } else { DType::I64 };
    let pick = Op::Gather { batch: last };
    let keys = out.move_axis(operands[0], axis, last)?;
    let positions = out.iota(TensorType::new(index_type, out.shape(keys)), last)?;
    let masks = partner_masks(len);
    let masks = out.constant(Tensor::from_f64(index_type, [masks.len()], &masks)?);
    let len = out.scalar(index_type, len as f64);

    let sorted = out.scan(&[keys, positions], &[masks], |out, carries, mask| {
        let own = Item { key: carries[0], origin: carries[1] };
        let partner = out.binary(BinaryOp::Xor, positions, mask[0])?;
        let exists = out.compare(CompareOp::Lt, partner, len)?;
        let partner = out.select(exists, partner, positions)?;
        let other = Item {
            key: out.apply(pick.clone(), &[own.key, partner])?,
            origin: out.apply(pick.clone(), &[own.origin, partner])?,
        };
        let is_lower = out.compare(CompareOp::Lt, positions, partner)?;
        let goes_first = precedes(own, other, descending, out)?;
        let stays = out.compare(CompareOp::Eq, is_lower, goes_first)?;
        let key = out.select(stays, own.key, other.key)?;
        let origin = out.select(stays, own.origin, other.origin)?;
        Ok(ScanOutputs { carries: vec![key, origin], per_step: Vec::new() })
    })?;

    let arrange = |&operand: &Value| {
        let moved = out.move_axis(operand, axis, last)?;
        let arranged = out.apply(pick.clone(), &[moved, sorted.carries[1]])?;
        out.move_axis(arranged, last, axis)
    };
    operands.iter().map(arrange).collect()
}

/// For each stage, the bits in which the positions that it compares differ.
fn partner_masks(len: usize) -> Vec<f64> {
    let mut masks = Vec::new();
    for level in 1..=len.next_power_of_two().ilog2() {
        masks.push(((1u64 << level) - 1) as f64);
        masks.extend((0..level - 1).rev().map(|bit| (1u64 << bit) as f64));
    }
    masks
}

fn precedes(a: Item, b: Item, descending: bool, out: &mut Builder) -> Result<Value> {
    let (low, high) = if descending { (b.key, a.key) } else { (a.key, b.key) };
    let (in_order, out_of_order) = (is_less(low, high, out)?, is_less(high, low, out)?);
    let was_first = out.compare(CompareOp::Lt, a.origin, b.origin)?;
    let differ = out.binary(BinaryOp::Or, in_order, out_of_order)?;
    out.select(differ, in_order, was_first)
}

/// `a < b`, with NaN as the greatest number.
fn is_less(a: Value, b: Value, out: &mut Builder) -> Result<Value> {
    let less = out.compare(CompareOp::Lt, a, b)?;
    if !out.dtype(a).is_float() {
        return Ok(less);
    }
    let (is_number, is_nan) =
        (out.compare(CompareOp::Eq, a, a)?, out.compare(CompareOp::Ne, b, b)?);
    out.select(is_nan, is_number, less)
}
