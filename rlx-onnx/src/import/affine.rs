//! Writes a run-time integer as a constant plus multiples of the unknowns that it depends on.
//!
//! That shows, for one, that the slice from `2 * i` to `2 * (i + 1)` has length 2 at every step.

use std::collections::BTreeMap;

use rlx_ir::{BinaryOp, Builder, DType, Node, Op, UnaryOp, Value};

use super::Known;
use crate::Result;

/// How many ops are looked through for one integer. It bounds the recursion and the time.
const TRACED_OPS: usize = 64;

/// One element of a value, by its row-major position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unknown {
    pub value: Value,
    pub element: usize,
}

/// `constant + coefficient * unknown + ...`. No coefficient is 0.
#[derive(Clone, Debug, Default)]
pub struct Affine {
    pub constant: i64,
    pub terms: BTreeMap<Unknown, i64>,
}

impl Affine {
    /// One element of an integer value. Any part of it that can be known is computed.
    pub fn of(b: &Builder, known: &mut Known, value: Value, element: usize) -> Result<Affine> {
        Tracer { b, known, budget: TRACED_OPS }.trace(value, element)
    }

    /// The number, if there are no unknowns.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// `self + factor * other`, unless that overflows.
    pub fn plus(&self, factor: i64, other: &Affine) -> Option<Affine> {
        let mut sum = self.clone();
        sum.constant = sum.constant.checked_add(factor.checked_mul(other.constant)?)?;
        for (&unknown, &coefficient) in &other.terms {
            let entry = sum.terms.entry(unknown).or_default();
            *entry = entry.checked_add(factor.checked_mul(coefficient)?)?;
        }
        sum.terms.retain(|_, coefficient| *coefficient != 0);
        Some(sum)
    }

    fn times(&self, other: &Affine) -> Option<Affine> {
        match self.as_constant() {
            Some(factor) => Affine::default().plus(factor, other),
            None => Affine::default().plus(other.as_constant()?, self),
        }
    }
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Affine {
        Affine { constant, terms: BTreeMap::new() }
    }
}

impl From<Unknown> for Affine {
    fn from(unknown: Unknown) -> Affine {
        Affine { constant: 0, terms: BTreeMap::from([(unknown, 1)]) }
    }
}

struct Tracer<'a, 'r> {
    b: &'a Builder,
    known: &'a mut Known<'r>,
    budget: usize,
}

impl Tracer<'_, '_> {
    fn trace(&mut self, value: Value, element: usize) -> Result<Affine> {
        if self.known.is_knowable(self.b, value) {
            return Ok(self.known.require(self.b, value, "an index")?.to_i64()[element].into());
        }
        let traced = match self.b.producer(value) {
            Some(node) if self.budget > 0 => {
                self.budget -= 1;
                self.through(node, element)?
            }
            _ => None,
        };
        Ok(traced.unwrap_or_else(|| Unknown { value, element }.into()))
    }

    fn through(&mut self, node: &Node, element: usize) -> Result<Option<Affine>> {
        let (b, operands) = (self.b, &node.operands);
        // Narrower types wrap within the range of real indices.
        let is_index = |&operand: &Value| matches!(b.dtype(operand), DType::I32 | DType::I64);
        if !operands.iter().all(is_index) {
            return Ok(None);
        }
        Ok(match &node.op {
            Op::Reshape { .. } | Op::Convert(_) => Some(self.trace(operands[0], element)?),
            Op::Broadcast { axes, .. } if axes.is_empty() => Some(self.trace(operands[0], 0)?),
            Op::Slice { ranges } if ranges.len() == 1 => {
                Some(self.trace(operands[0], ranges[0].start + element * ranges[0].step)?)
            }
            Op::Concat { axis: 0 } => Some(self.trace_part(operands, element)?),
            Op::Unary(UnaryOp::Neg) => self.trace(operands[0], element)?.times(&Affine::from(-1)),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)) => {
                let left = self.trace(operands[0], element)?;
                let right = self.trace(operands[1], element)?;
                match op {
                    BinaryOp::Add => left.plus(1, &right),
                    BinaryOp::Sub => left.plus(-1, &right),
                    _ => left.times(&right),
                }
            }
            _ => None,
        })
    }

    /// The element at this position among `parts` laid end to end.
    fn trace_part(&mut self, parts: &[Value], mut element: usize) -> Result<Affine> {
        let mut part = 0;
        while let Some(rest) = element.checked_sub(self.b.ty(parts[part]).elements()) {
            (part, element) = (part + 1, rest);
        }
        self.trace(parts[part], element)
    }
}
