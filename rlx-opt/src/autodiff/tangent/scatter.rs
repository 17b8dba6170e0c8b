//! The tangents of scatters that multiply, or that keep the greatest or the least.
//!
//! Each element of the result combines its *members*: the old element, and the updates to it.

use rlx_ir::{Builder, CompareOp, Op, ReduceOp, Result, Value};

use super::{Primal, numbers};
use crate::autodiff::or_zeros;
use crate::autodiff::transpose::zero_if_dropped;

/// Something about the old elements, and the same about the updates.
type Members = [Value; 2];

pub struct Scatter<'a> {
    members: Members,
    indices: &'a [Value],
    batch: usize,
}

impl<'a> Scatter<'a> {
    pub fn new(primal: Primal<'a>, batch: usize) -> Self {
        let (members, indices) = primal.operands.split_at(2);
        Scatter { members: [members[0], members[1]], indices, batch }
    }

    /// The mean of the tangents of the members that tie for `y`.
    pub fn extreme(
        &self,
        y: Value,
        tangents: &[Option<Value>],
        out: &mut Builder,
    ) -> Result<Value> {
        let extremes = self.hand_back(y, out)?;
        let wins = each(|side| {
            let wins = out.compare(CompareOp::Eq, self.members[side], extremes[side])?;
            out.convert(wins, out.dtype(y))
        })?;
        let count = self.combine(ReduceOp::Sum, wins, out)?;
        let sum = self.weighted_sum(tangents, wins, out)?;
        out.div(sum, count)
    }

    /// Each tangent times the product of the other members. Zeros are kept out of the division.
    pub fn product(&self, tangents: &[Option<Value>], out: &mut Builder) -> Result<Value> {
        let members = self.members;
        let [zero, one] = numbers(members[0], [0.0, 1.0], out);
        let is_zero = each(|side| out.compare(CompareOp::Eq, members[side], zero))?;
        let nonzeros = each(|side| out.select(is_zero[side], one, members[side]))?;
        let zeros = each(|side| out.select(is_zero[side], members[side], zero))?;
        let counts = each(|side| out.select(is_zero[side], one, zero))?;
        let product = self.of_others(ReduceOp::Product, nonzeros, out)?;
        let count = self.of_others(ReduceOp::Sum, counts, out)?;
        // A lone zero among the others stays a factor, for the sake of second derivatives.
        let lone_zero = self.of_others(ReduceOp::Sum, zeros, out)?;
        let others = each(|side| {
            let has_none = out.compare(CompareOp::Eq, count[side], zero)?;
            let has_one = out.compare(CompareOp::Eq, count[side], one)?;
            let vanishing = out.select(has_one, lone_zero[side], zero)?;
            let factor = out.select(has_none, one, vanishing)?;
            out.mul(product[side], factor)
        })?;
        self.weighted_sum(tangents, others, out)
    }

    /// For each member, the sum or the product of the other members of its element.
    fn of_others(&self, op: ReduceOp, members: Members, out: &mut Builder) -> Result<Members> {
        let all = self.combine(op, members, out)?;
        let all = self.hand_back(all, out)?;
        each(|side| match op {
            ReduceOp::Product => out.div(all[side], members[side]),
            _ => out.sub(all[side], members[side]),
        })
    }

    fn weighted_sum(
        &self,
        tangents: &[Option<Value>],
        weights: Members,
        out: &mut Builder,
    ) -> Result<Value> {
        let terms = each(|side| {
            // The weight of an update that is dropped is arbitrary, and may be infinite.
            let weight = if side == 0 { weights[0] } else { self.if_it_lands(weights[1], out)? };
            let term = tangents[side].map(|tangent| out.mul(tangent, weight)).transpose()?;
            or_zeros(term, weight, out)
        })?;
        self.combine(ReduceOp::Sum, terms, out)
    }

    fn if_it_lands(&self, of_updates: Value, out: &mut Builder) -> Result<Value> {
        let extents = out.shape(self.members[0])[self.batch..].to_vec();
        zero_if_dropped(of_updates, self.indices, &extents, out)
    }

    fn combine(&self, op: ReduceOp, members: Members, out: &mut Builder) -> Result<Value> {
        let scatter = Op::Scatter { batch: self.batch, combine: Some(op) };
        out.apply(scatter, &[&members, self.indices].concat())
    }

    /// Gives each member the value of its element.
    fn hand_back(&self, elements: Value, out: &mut Builder) -> Result<Members> {
        let gather = Op::Gather { batch: self.batch };
        Ok([elements, out.apply(gather, &[&[elements], self.indices].concat())?])
    }
}

fn each(mut build: impl FnMut(usize) -> Result<Value>) -> Result<Members> {
    Ok([build(0)?, build(1)?])
}
