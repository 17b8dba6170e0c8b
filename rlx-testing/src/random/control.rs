//! Adds random loops and branches.

use std::cell::RefCell;

use rand::Rng;
use rlx_ir::{
    Builder, CompareOp, DType, Direction, Result, ScanOutputs, Tensor, TensorType, Value,
};

use super::operands::Need;
use super::{Accuracy, Generator, Item, values};

const MAX_DEPTH: usize = 3;

/// The most times that an op in nested loops runs.
const MAX_REPEATS: usize = 36;

impl Generator {
    pub(super) fn scan(&mut self, b: &mut Builder) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return self.binary(b);
        }
        let length = self.trip_count(&[0, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 17, 33]);
        let carry_count = self.choose(&[0, 1, 1, 1, 1, 2, 2, 2, 3, 5]);
        let carries = self.carries(b, carry_count)?;
        let mut sequences = Vec::new();
        for _ in 0..self.choose(&[0, 1, 1, 1, 2, 3]) {
            let mut ty = self.step_type(&carries);
            ty.shape.insert(0, length);
            sequences.push(self.of_type(b, &ty, Need::Close)?);
        }

        let (direction, mut stacked) = (self.choose(&Direction::ALL), Vec::new());
        let results =
            b.scan_with(length, direction, &values(&carries), &values(&sequences), |b, h, x| {
                self.in_body(length, |g| {
                    let first = g.pool.len();
                    let slices = x.iter().zip(&sequences);
                    g.pool
                        .extend(slices.map(|(&slice, whole)| Item::new(b, slice, whole.accuracy)));
                    let next = g.step(b, h, &carries)?;
                    stacked = g.unread_since(first);
                    if !next.is_empty() && g.chance(0.6) {
                        stacked.push(g.choose(&next));
                    }
                    if stacked.is_empty() && (next.is_empty() || g.chance(0.3)) {
                        stacked.push(g.any(b, Need::Close)?);
                    }
                    Ok(ScanOutputs { carries: values(&next), per_step: values(&stacked) })
                })
            })?;
        self.offer_all(b, &results.carries, &carries)?;
        self.offer_all(b, &results.per_step, &stacked)
    }

    /// A loop that counts up to a limit, which may be an input.
    pub(super) fn while_loop(&mut self, b: &mut Builder) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return self.binary(b);
        }
        let (trips, carry_count) =
            (self.trip_count(&[0, 1, 2, 3, 4, 5]), self.rng.random_range(1..4));
        let carries = self.carries(b, carry_count)?;
        let mut limit = self.input_or_constant(b, Tensor::scalar(trips as i32))?;
        if self.chance(0.3) {
            let computed = self.of_type(b, &TensorType::new(DType::I32, []), Need::Exact)?;
            limit = b.min(limit, computed.value)?;
        }
        let (zero, one) = (b.scalar(DType::I32, 0.0), b.scalar(DType::I32, 1.0));
        let results = b.while_loop(
            &[vec![zero], values(&carries)].concat(),
            |b, h| b.compare(CompareOp::Lt, h[0], limit),
            |b, h| {
                let next = self.in_body(trips, |g| {
                    g.pool.push(Item::new(b, h[0], Accuracy::INTEGER));
                    g.step(b, &h[1..], &carries)
                })?;
                Ok([vec![b.add(h[0], one)?], values(&next)].concat())
            },
        )?;
        self.offer_all(b, &results[1..], &carries)
    }

    pub(super) fn if_else(&mut self, b: &mut Builder) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return self.binary(b);
        }
        let condition = self.of_type(b, &TensorType::new(DType::Bool, []), Need::Exact)?;
        // Both closures need these, though never at once.
        let shared = RefCell::new((&mut *self, Vec::<Item>::new()));
        let branch = |b: &mut Builder| {
            let (generator, results) = &mut *shared.borrow_mut();
            generator.in_body(1, |g| g.branch(b, results))
        };
        let outputs = b.if_else(condition.value, branch, branch)?;
        let (_, results) = shared.into_inner();
        self.offer_all(b, &outputs, &results)
    }

    /// The first branch chooses `results`. The second keeps their types and widens their accuracy.
    fn branch(&mut self, b: &mut Builder, results: &mut Vec<Item>) -> Result<Vec<Value>> {
        let count = self.rng.random_range(0..4);
        self.add_ops(b, count)?;
        if results.is_empty() {
            for _ in 0..self.rng.random_range(1..3) {
                results.push(self.any(b, Need::Close)?);
            }
            return Ok(values(&*results));
        }
        let matching = |result: &mut Item| {
            let item = self.of_type(b, &result.ty, Need::Close)?;
            result.accuracy = result.accuracy.either(item.accuracy);
            Ok(item.value)
        };
        results.iter_mut().map(matching).collect()
    }

    fn trip_count(&mut self, options: &[usize]) -> usize {
        self.choose(options).min(MAX_REPEATS / self.repeats)
    }

    /// The first values of some carries, each with the accuracy that it keeps at every step.
    fn carries(&mut self, b: &mut Builder, count: usize) -> Result<Vec<Item>> {
        let mut carries: Vec<Item> = Vec::new();
        for _ in 0..count {
            let mut carry = match carries.last() {
                Some(previous) if self.chance(0.7) => self.of_type(b, &previous.ty, Need::Close)?,
                _ => self.any(b, Need::Close)?,
            };
            if carry.ty.dtype.is_float() {
                let room = Accuracy {
                    magnitude: 2.0,
                    error: Accuracy::limit(carry.ty.dtype).error * 0.75,
                };
                let stays_exact = carry.accuracy.is_exact() && self.chance(0.1);
                carry.accuracy =
                    carry.accuracy.either(if stays_exact { Accuracy::exact(2.0) } else { room });
            }
            carries.push(carry);
        }
        Ok(carries)
    }

    /// The type of a per-step input: most often a carry's, so that the loop has lanes.
    fn step_type(&mut self, carries: &[Item]) -> TensorType {
        if !carries.is_empty() && self.chance(0.75) {
            return self.choose(carries).ty;
        }
        TensorType::new(self.any_dtype(), self.any_shape())
    }

    /// Adds the ops of a loop's body, and gives the next value of each carry.
    fn step(&mut self, b: &mut Builder, inputs: &[Value], carries: &[Item]) -> Result<Vec<Item>> {
        let current =
            inputs.iter().zip(carries).map(|(&input, carry)| Item::new(b, input, carry.accuracy));
        let current: Vec<Item> = current.collect();
        self.pool.extend(current.iter().cloned());
        let count = self.rng.random_range(1..7 - self.depth);
        self.add_ops(b, count)?;
        current.into_iter().map(|carry| self.next_value(b, carry)).collect()
    }

    fn next_value(&mut self, b: &mut Builder, carry: Item) -> Result<Item> {
        let limit = carry.accuracy;
        let fits = |item: &Item| item.ty == carry.ty && item.accuracy.is_within(limit);
        let must_stay_exact = carry.ty.dtype.is_float() && limit.is_exact();
        // A value as it is gives carries that swap, shift, stay or repeat.
        if must_stay_exact || self.chance(0.2) {
            return Ok(self.pick(fits).expect("the carry itself fits"));
        }
        let other = self.of_type(b, &carry.ty, Need::Close)?;
        let next = if self.chance(0.7) { self.combine(b, carry, other)? } else { other };
        next.scaled_to(b, limit)
    }

    /// Runs `build` for a body that runs `trips` times, and then forgets the body's values.
    fn in_body<T>(&mut self, trips: usize, build: impl FnOnce(&mut Generator) -> T) -> T {
        let (pool_len, repeats) = (self.pool.len(), self.repeats);
        self.repeats *= trips.max(1);
        self.depth += 1;
        let built = build(self);
        self.depth -= 1;
        self.repeats = repeats;
        self.pool.truncate(pool_len);
        built
    }

    fn offer_all(&mut self, b: &mut Builder, results: &[Value], sources: &[Item]) -> Result<()> {
        let mut pairs = results.iter().zip(sources);
        pairs.try_for_each(|(&result, source)| self.offer(b, result, source.accuracy))
    }
}
