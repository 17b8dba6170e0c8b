//! Activations and normalisations that are fused with the sums before them.

use rlx_ir::BinaryOp::{Add, Mul};
use rlx_ir::{Builder, DType, ReduceOp, TensorType, Value};

use crate::Result;
use crate::import::Call;
use crate::ops::activation::{gelu_of, swish_of};
use crate::ops::axes::{axis_of, check_shape, dims};
use crate::ops::indexing::pick;
use crate::ops::normalization::{combine, inverse_root_mean_square, standardize};
use crate::ops::numbers::{of_floats, widen};

/// This domain's default, which is not the standard's.
const DEFAULT_EPSILON: f64 = 1e-12;

/// Gelu, BiasGelu, and FastGelu, which is the approximate one.
pub fn gelu(b: &mut Builder, call: &mut Call, approximate: bool) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let x = plus_input(b, call, x, 1)?;
        gelu_of(b, x, approximate)
    })
}

pub fn quick_gelu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    swish_of(b, call.input(0)?, call.attribute("alpha", f64::from(1.702f32))?)
}

pub fn skip_standard(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    skip_normalization(b, call, true)
}

pub fn skip_simplified(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    skip_normalization(b, call, false)
}

/// Normalises the sum of two inputs and a bias. Only a form that `centres` takes a shift.
fn skip_normalization(b: &mut Builder, call: &mut Call, centres: bool) -> Result<Vec<Value>> {
    let [x, _, gain] = call.inputs()?;
    let (wide, gain) = (widen(b, x)?, widen(b, gain)?);
    let sum = plus_input(b, call, wide, 1)?;
    let sum = plus_input(b, call, sum, if centres { 4 } else { 3 })?;
    let (axes, epsilon) = ([axis_of(b, x, -1)?], call.attribute("epsilon", DEFAULT_EPSILON)?);
    let (y, mean, inverse_deviation) = if centres {
        let standardized = standardize(b, sum, &axes, epsilon)?;
        let scaled = combine(b, Mul, standardized.scores, gain)?;
        (plus_input(b, call, scaled, 3)?, standardized.mean, standardized.inverse_deviation)
    } else {
        let factor = inverse_root_mean_square(b, sum, &axes, epsilon)?;
        let scores = b.mul(sum, factor)?;
        (combine(b, Mul, scores, gain)?, b.full(b.ty(factor).clone(), 0.0)?, factor)
    };
    let dtype = b.dtype(x);
    let typed = [(y, dtype), (mean, DType::F32), (inverse_deviation, DType::F32), (sum, dtype)];
    typed.into_iter().map(|(value, dtype)| Ok(b.convert(value, dtype)?)).collect()
}

pub fn embed_normalization(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    call.irrelevant("mask_index_type");
    let (words, dtype) = (call.input(0)?, b.dtype(call.input(2)?));
    let [batch, length] = dims(b, words, "word ids")?;
    let positions = match call.optional_input(8) {
        Some(positions) => positions,
        None => b.iota(TensorType::new(DType::I32, [length]), 0)?,
    };
    let mut sum = embedded(b, call, 2, words)?;
    for (table, ids) in [(3, Some(positions)), (4, call.optional_input(1))] {
        let Some(ids) = ids else { continue };
        let rows = embedded(b, call, table, ids)?;
        sum = combine(b, Add, sum, rows)?;
    }
    let scores = standardize(b, sum, &[2], call.attribute("epsilon", DEFAULT_EPSILON)?)?.scores;
    let gain = widen(b, call.input(5)?)?;
    let scaled = combine(b, Mul, scores, gain)?;
    let y = plus_input(b, call, scaled, 6)?;
    let word_counts = match call.optional_input(7) {
        Some(mask) => {
            check_shape(b, mask, &[batch, length], "a mask")?;
            b.reduce(ReduceOp::Sum, mask, &[1])?
        }
        None => b.full(TensorType::new(DType::I32, [batch]), 0.0)?,
    };
    Ok(vec![b.convert(y, dtype)?, word_counts, b.convert(sum, dtype)?])
}

fn embedded(b: &mut Builder, call: &mut Call, position: usize, ids: Value) -> Result<Value> {
    let table = call.input(position)?;
    dims::<2>(b, table, "embeddings")?;
    let rows = pick(b, call, table, ids, 0)?;
    widen(b, rows)
}

/// `x` plus the input at `position`, if it is there.
pub fn plus_input(b: &mut Builder, call: &mut Call, x: Value, position: usize) -> Result<Value> {
    let Some(term) = call.optional_input(position) else { return Ok(x) };
    let term = b.convert(term, b.dtype(x))?;
    combine(b, Add, x, term)
}
