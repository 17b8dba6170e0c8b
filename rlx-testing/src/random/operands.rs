//! Finds or makes the operands that a random op needs.

use rand::Rng;
use rlx_ir::{BinaryOp, Builder, DType, Result, Tensor, TensorType, Value};

use super::{Accuracy, Generator, Item, MAX_ELEMENTS};
use crate::sample;

/// An integer becomes a float by way of its remainder by this, which every float type holds.
const INTEGER_MODULUS: f64 = 3.0;

/// Whether an operand must be the same on every backend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Exact,
    Close,
}

impl Need {
    fn is_met_by(self, item: &Item) -> bool {
        self == Need::Close || item.accuracy.is_exact()
    }
}

impl Generator {
    /// Any value that is not too large to compute with.
    pub(super) fn any(&mut self, b: &mut Builder, need: Need) -> Result<Item> {
        match self.pick(|item| need.is_met_by(item) && item.ty.elements() <= 2 * MAX_ELEMENTS) {
            Some(item) => Ok(item),
            None => {
                let ty = TensorType::new(self.any_dtype(), self.any_shape());
                self.leaf(b, ty)
            }
        }
    }

    /// As `any`, with at least one axis.
    pub(super) fn any_with_axes(&mut self, b: &mut Builder, need: Need) -> Result<Item> {
        let item = self.any(b, need)?;
        if item.ty.rank() > 0 {
            return Ok(item);
        }
        let value = b.broadcast_to(item.value, &[self.extent_for(1)])?;
        Ok(Item::new(b, value, item.accuracy))
    }

    /// As `any_with_axes`, and not of bools.
    pub(super) fn any_numbers(&mut self, b: &mut Builder) -> Result<Item> {
        let item = self.any_with_axes(b, Need::Close)?;
        if item.ty.dtype == DType::Bool { item.converted(b, DType::F32) } else { Ok(item) }
    }

    /// A value of this type: from the pool, adapted from another, or new.
    pub(super) fn of_type(&mut self, b: &mut Builder, ty: &TensorType, need: Need) -> Result<Item> {
        if self.chance(0.6)
            && let Some(item) = self.pick(|item| item.ty == *ty && need.is_met_by(item))
        {
            return Ok(item);
        }
        let adapts = |item: &Item| {
            need.is_met_by(item) && item.ty.elements() > 0 && item.converts_to(ty.dtype, need)
        };
        if self.chance(0.4)
            && let Some(item) = self.pick(adapts)
        {
            let value = fit(b, item.value, &ty.shape)?;
            return Item::new(b, value, item.accuracy).converted(b, ty.dtype);
        }
        // Often a smaller leaf that is broadcast, as a bias is.
        let rank = ty.rank();
        let axes = if self.chance(0.3) { self.some_axes(rank) } else { (0..rank).collect() };
        let shape: Vec<usize> = axes.iter().map(|&axis| ty.shape[axis]).collect();
        let leaf = self.leaf(b, TensorType::new(ty.dtype, shape))?;
        let value = b.broadcast(leaf.value, &ty.shape, &axes)?;
        Ok(Item::new(b, value, leaf.accuracy))
    }

    /// Indices into an axis of `extent`, of which some are out of range.
    pub(super) fn indices(
        &mut self,
        b: &mut Builder,
        shape: &[usize],
        extent: usize,
    ) -> Result<Item> {
        let dtype = Some(self.any_dtype()).filter(|dtype| dtype.is_integer()).unwrap_or(DType::I32);
        let ty = TensorType::new(dtype, shape);
        let value = if self.chance(0.5) {
            let tensor = sample::uniform(&mut self.rng, ty, -1.5, extent as f64 + 1.0)?;
            self.input_or_constant(b, tensor)?
        } else {
            let any = self.of_type(b, &ty, Need::Exact)?;
            let modulus = b.scalar(dtype, extent as f64 + 1.0);
            b.binary(BinaryOp::Rem, any.value, modulus)?
        };
        Ok(Item::new(b, value, Accuracy::INTEGER))
    }

    /// A new input, literal or iota.
    pub(super) fn leaf(&mut self, b: &mut Builder, ty: TensorType) -> Result<Item> {
        if ty.dtype.is_integer() && ty.rank() > 0 && self.chance(0.15) {
            let axis = self.rng.random_range(0..ty.rank());
            let value = b.iota(ty, axis)?;
            return Ok(Item::new(b, value, Accuracy::INTEGER));
        }
        let mut tensor = sample::typical(&mut self.rng, ty.clone())?;
        if ty.dtype.is_float() && self.chance(0.2) {
            // Coarse values give ties, zeros and ones.
            let coarse: Vec<f64> =
                tensor.to_f64().iter().map(|x| (x * 2.0).round() / 2.0).collect();
            tensor = Tensor::from_f64(ty.dtype, ty.shape, &coarse)?;
        }
        let value = self.input_or_constant(b, tensor)?;
        Ok(Item::new(b, value, Accuracy::exact(1.0)))
    }

    pub(super) fn input_or_constant(&mut self, b: &mut Builder, tensor: Tensor) -> Result<Value> {
        if self.chance(0.3) {
            return Ok(b.constant(tensor));
        }
        let value = b.input(&format!("x{}", self.inputs.len()), tensor.ty().clone());
        self.inputs.push(tensor);
        value
    }

    /// One of the items that `suits`, more likely a recent one.
    pub(super) fn pick(&mut self, suits: impl Fn(&Item) -> bool) -> Option<Item> {
        let candidates: Vec<&Item> = self.pool.iter().rev().filter(|item| suits(item)).collect();
        let last = candidates.len().checked_sub(1)?;
        let age = (0..last).find(|_| self.rng.random_bool(0.45)).unwrap_or(last);
        let item = candidates[age].clone();
        self.unread.retain(|&value| value != item.value);
        Some(item)
    }
}

impl Item {
    /// Whether a conversion keeps what is needed, without scaling the value away.
    pub(super) fn converts_to(&self, dtype: DType, need: Need) -> bool {
        let from = self.ty.dtype;
        if from == dtype || !from.is_float() {
            true
        } else if dtype.size() > from.size() || !dtype.is_float() {
            self.accuracy.is_exact()
        } else {
            need == Need::Close
        }
    }

    /// The item as another type, which it `converts_to`.
    pub(super) fn converted(self, b: &mut Builder, dtype: DType) -> Result<Item> {
        let from = self.ty.dtype;
        let (mut value, mut accuracy) = (self.value, self.accuracy);
        if from.is_integer() && dtype.is_float() {
            let modulus = b.scalar(from, INTEGER_MODULUS);
            value = b.binary(BinaryOp::Rem, value, modulus)?;
            accuracy = Accuracy::exact(INTEGER_MODULUS - 1.0);
        } else if from == DType::Bool {
            accuracy = Accuracy::exact(1.0);
        } else if from.is_float() && dtype.is_integer() {
            // Otherwise most floats would truncate to 0.
            let factor = b.scalar(from, 64.0);
            value = b.mul(value, factor)?;
        } else if from != dtype && dtype.size() <= from.size() {
            accuracy = accuracy.rounded(dtype);
        }
        let value = b.convert(value, dtype)?;
        Item::new(b, value, accuracy).scaled_to(b, Accuracy::limit(dtype))
    }
}

/// Some elements of `x`, which is not empty, in `shape`.
fn fit(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    let mut targets = 0..shape.len();
    let axes = b.shape(x).iter().map(|&extent| targets.find(|&axis| shape[axis] == extent));
    if let Some(axes) = axes.collect::<Option<Vec<usize>>>() {
        return b.broadcast(x, shape, &axes);
    }
    let (available, wanted) = (b.ty(x).elements(), shape.iter().product::<usize>());
    let copies = wanted.div_ceil(available).max(1);
    let flat = b.reshape(x, &[available])?;
    let repeated = if copies > 1 { b.broadcast_to(flat, &[copies, available])? } else { flat };
    let flat = b.reshape(repeated, &[copies * available])?;
    let enough = b.slice_axis(flat, 0, 0..wanted)?;
    b.reshape(enough, shape)
}
