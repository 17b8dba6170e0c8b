//! Random numbers, as a function of a key and of each element's position.
//!
//! The generator is Threefry-2x32, which needs only 32-bit sums, shifts and xors.

use std::f64::consts::TAU;

use rlx_functions::layout::insert_axis;
use rlx_functions::random::threefry;
use rlx_ir::BinaryOp::ShiftRight;
use rlx_ir::CompareOp::{Ge, Le, Lt};
use rlx_ir::{Builder, DType, Direction, Op, ReduceOp, TensorType, UnaryOp, Value};

use super::attributes::{count, float_type};
use super::axes::dims;
use super::numbers::{Numbers, as_scalar, widen};
use crate::Result;
use crate::error::ensure;
use crate::file::extents;
use crate::import::Call;

/// The random numbers of one node.
struct Generator {
    key: [u32; 2],
    /// How many tensors it has given.
    draws: u32,
}

impl Generator {
    fn new(call: &mut Call) -> Result<Generator> {
        ensure!(
            call.importer.nesting == 0,
            "random numbers inside a loop or a run-time branch are not supported: each step would \
             draw the same ones\n  help: draw them outside, for all steps at once"
        );
        let seed = match &*call.node.op {
            "Dropout" => call.optional::<i64>("seed")?.map(|seed| seed as u64),
            _ => call.optional::<f64>("seed")?.map(f64::to_bits),
        };
        // Nodes without a seed count down from a key that no usual seed has.
        let key = seed.unwrap_or_else(|| {
            call.importer.unseeded_nodes += 1;
            (u64::MAX >> 1) - call.importer.unseeded_nodes
        });
        Ok(Generator { key: [(key >> 32) as u32, key as u32], draws: 0 })
    }

    /// Two words of random bits for each of `count` positions.
    fn words(&mut self, b: &mut Builder, count: usize) -> Result<[Value; 2]> {
        ensure!(u32::try_from(count).is_ok(), "expected under 2^32 random numbers, found {count}");
        let position = b.iota(TensorType::new(DType::U32, [count]), 0)?;
        let key = self.key.map(|word| b.like(position, word.into()));
        let draw = b.like(position, self.draws.into());
        self.draws += 1;
        Ok(threefry(b, key, [position, draw])?)
    }

    /// Numbers from 0 up to but not including 1, with every bit of f32 or f64 random.
    fn uniform(&mut self, b: &mut Builder, ty: &TensorType) -> Result<Value> {
        ty.check()?;
        let [first, second] = self.words(b, ty.elements())?;
        let mut fraction = |word: Value, bits: i32, place: i32| -> Result<Value> {
            let kept = b.with(ShiftRight, word, (32 - bits).into())?;
            let kept = b.convert(kept, ty.dtype)?;
            b.scale(kept, 0.5f64.powi(place))
        };
        let mut numbers = fraction(first, 24, 24)?;
        if ty.dtype == DType::F64 {
            let finer = fraction(second, 29, 53)?;
            numbers = b.add(numbers, finer)?;
        }
        Ok(b.reshape(numbers, &ty.shape)?)
    }
}

/// RandomUniform and RandomUniformLike.
pub fn uniform(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (ty, dtype) = requested(b, call)?;
    let (low, high): (f64, f64) = (call.attribute("low", 0.0)?, call.attribute("high", 1.0)?);
    let shares = Generator::new(call)?.uniform(b, &ty)?;
    let numbers = b.polynomial(shares, &[low, high - low])?;
    Ok(b.convert(numbers, dtype)?)
}

/// RandomNormal and RandomNormalLike, by the transform of Box and Muller.
pub fn normal(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let ((ty, dtype), mut generator) = (requested(b, call)?, Generator::new(call)?);
    let (depth, turns) = (generator.uniform(b, &ty)?, generator.uniform(b, &ty)?);
    let below_one = b.neg(depth)?;
    let logarithm = b.unary(UnaryOp::Log1p, below_one)?;
    let (square, angle) = (b.scale(logarithm, -2.0)?, b.scale(turns, TAU)?);
    let (radius, cosine) = (b.sqrt(square)?, b.cos(angle)?);
    let standard = b.mul(radius, cosine)?;
    let terms = [call.attribute("mean", 0.0)?, call.attribute("scale", 1.0)?];
    let numbers = b.polynomial(standard, &terms)?;
    Ok(b.convert(numbers, dtype)?)
}

/// The type in which the node's numbers are drawn, and the element type of its result.
fn requested(b: &Builder, call: &mut Call) -> Result<(TensorType, DType)> {
    let like = match call.node.op.ends_with("Like") {
        true => b.ty(call.input(0)?).clone(),
        false => TensorType::new(DType::F32, extents(call.required("shape")?, "the shape")?),
    };
    let dtype = float_type(call, "dtype", like.dtype)?;
    Ok((TensorType::new(dtype.accumulator(), like.shape), dtype))
}

pub fn bernoulli(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let chances = widen(b, x)?;
    let draws = Generator::new(call)?.uniform(b, &b.ty(chances).clone())?;
    let happens = b.compare(Lt, draws, chances)?;
    Ok(b.convert(happens, call.dtype("dtype", Some(b.dtype(x)))?)?)
}

/// A sample's class is the number of running totals of the chances that a uniform number reaches.
pub fn multinomial(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let logits = widen(b, call.input(0)?)?;
    let [batch, classes] = dims(b, logits, "log-probabilities")?;
    ensure!(classes > 0, "expected classes, found {}", b.ty(logits));
    let chances = b.softmax(logits, 1)?;
    let running = Op::Cumulative { op: ReduceOp::Sum, axis: 1, direction: Direction::Forward };
    let totals = b.apply(running, &[chances])?;
    let ty = TensorType::new(b.dtype(logits), [batch, count(call, "sample_size", Some(1))?]);
    let shares = Generator::new(call)?.uniform(b, &ty)?;
    let whole = b.slice_axis(totals, 1, classes - 1..classes)?;
    let draws = b.mul(shares, whole)?;
    let (totals, draws) = (insert_axis(b, totals, 1)?, insert_axis(b, draws, 2)?);
    let is_passed = b.compare(Le, totals, draws)?;
    let is_passed = b.convert(is_passed, DType::I32)?;
    let samples = b.reduce(ReduceOp::Sum, is_passed, &[2])?;
    Ok(b.convert(samples, call.dtype("dtype", Some(DType::I32))?)?)
}

/// Outside training, it keeps every element.
pub fn dropout(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let (x, ratio) = (call.input(0)?, call.optional_input(1));
    call.irrelevant("ratio");
    call.irrelevant("seed");
    if call.optional_input(2).is_none() || call.known_int(b, 2, "the training mode")? == 0 {
        let dtype = if call.opset() < 10 { b.dtype(x) } else { DType::Bool };
        return Ok(vec![x, b.full(TensorType::new(dtype, b.shape(x)), 1.0)?]);
    }
    let wide = widen(b, x)?;
    let ratio = ratio.unwrap_or_else(|| b.like(wide, 0.5));
    let ratio = as_scalar(b, ratio, "the ratio")?;
    let ratio = b.convert(ratio, b.dtype(wide))?;
    let draws = Generator::new(call)?.uniform(b, &b.ty(wide).clone())?;
    let (is_kept, kept_share) = (b.compare(Ge, draws, ratio)?, b.polynomial(ratio, &[1.0, -1.0])?);
    let scaled = b.div(wide, kept_share)?;
    let y = b.zero_unless(is_kept, scaled)?;
    Ok(vec![b.convert(y, b.dtype(x))?, is_kept])
}
