//! Integer arithmetic as XLA defines it, and functions of the bits of numbers.

use rlx_ir::{BinaryOp, Builder, DType, Result, TensorType, Value};

use crate::ensure;
use crate::formula::{Term, formula};

/// The unsigned type of so many bytes.
pub(crate) fn unsigned(size: usize) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][size.ilog2() as usize]
}

/// The signed type of so many bytes.
pub(crate) fn signed(size: usize) -> DType {
    [DType::I8, DType::I16, DType::I32, DType::I64][size.ilog2() as usize]
}

/// Builds a formula over the unsigned integers that have the same bits as some integers.
fn of_words<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl FnOnce([Term<'_>; N], u64) -> Term<'_>,
) -> Result<Value> {
    let dtype = b.dtype(operands[0]);
    ensure!(dtype.is_integer(), "expected integers, found {}", b.ty(operands[0]));
    let (word, width) = (unsigned(dtype.size()), 8 * dtype.size() as u64);
    formula(b, operands, |terms| build(terms.map(|x| x.to(word)), width).to(dtype))
}

/// `x / y`. An integer divided by zero has every bit set.
pub fn divide(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    match b.dtype(x).is_float() {
        true => b.div(x, y),
        false => formula(b, [x, y], |[x, y]| (x / y).unless(y.eq(0.0), u64::MAX)),
    }
}

/// Shifts zeros in, whatever the type.
pub fn shift_right_logical(b: &mut Builder, x: Value, count: Value) -> Result<Value> {
    of_words(b, [x, count], |[x, count], _| x >> count)
}

/// Shifts the top bit in, whatever the type.
pub fn shift_right_arithmetic(b: &mut Builder, x: Value, count: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let with_sign = signed(dtype.size());
    formula(b, [x, count], |[x, count]| (x.to(with_sign) >> count.to(with_sign)).to(dtype))
}

/// How many bits are set.
pub fn population_count(b: &mut Builder, x: Value) -> Result<Value> {
    of_words(b, [x], |[x], width| ones(x, width))
}

/// How many bits lie above the highest one that is set.
pub fn leading_zeros(b: &mut Builder, x: Value) -> Result<Value> {
    of_words(b, [x], |[x], width| {
        ones(!(0..width.ilog2()).fold(x, |x, level| x | (x >> (1u64 << level))), width)
    })
}

/// Adds up neighbouring fields of 1, 2, 4 and more bits.
fn ones(x: Term<'_>, width: u64) -> Term<'_> {
    (0..width.ilog2()).fold(x, |x, level| {
        let field = 1u64 << level;
        let mask = u64::MAX / ((1 << field) + 1);
        (x & mask) + ((x >> field) & mask)
    })
}

/// The upper half of the whole product of two integers.
pub fn multiply_high(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let is_signed = b.dtype(x).is_signed();
    of_words(b, [x, y], |[x, y], width| {
        let high = high_word(x, y, width);
        // A negative factor reads as 2^width too much.
        if is_signed { high - (x >> (width - 1)) * y - (y >> (width - 1)) * x } else { high }
    })
}

/// As [`multiply_high`] for unsigned words, from their halves, so that it needs no wider type.
pub(crate) fn high_word<'f>(x: Term<'f>, y: Term<'f>, width: u64) -> Term<'f> {
    let (half, mask) = (width / 2, (1u64 << (width / 2)) - 1);
    let ([x_high, x_low], [y_high, y_low]) = ([x >> half, x & mask], [y >> half, y & mask]);
    let first = x_high * y_low + ((x_low * y_low) >> half);
    let second = x_low * y_high + (first & mask);
    x_high * y_high + (first >> half) + (second >> half)
}

/// Combines the elements along `axes` by `And`, `Or` or `Xor`, and removes those axes.
pub fn reduce(b: &mut Builder, op: BinaryOp, x: Value, axes: &[usize]) -> Result<Value> {
    use rlx_ir::ReduceOp::{Max, Min, Sum};
    let ty = b.ty(x).clone();
    ensure!(!ty.dtype.is_float(), "expected bools or integers, found {ty}");
    let is_logic = matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor);
    ensure!(is_logic, "expected and, or or xor to combine bits, found {}", op.name());
    let combine = |b: &mut Builder, bits| match op {
        BinaryOp::And => b.reduce(Min, bits, axes),
        BinaryOp::Or => b.reduce(Max, bits, axes),
        _ => formula(b, [bits], |[bits]| {
            (bits.to(DType::U32).then(|b, x| b.reduce(Sum, x, axes)) & 1u64).to(DType::Bool)
        }),
    };
    if ty.dtype == DType::Bool {
        return combine(b, x);
    }
    // Each bit is reduced by itself, along a new last axis.
    let places = b.iota(TensorType::new(ty.dtype, [8 * ty.dtype.size()]), 0)?;
    let words = b.reshape(x, &[&ty.shape[..], &[1]].concat())?;
    formula(b, [words, places], |[words, places]| {
        let bits = ((words >> places) & 1u64).to(DType::Bool).then(combine).to(ty.dtype);
        (bits << places).then(|b, x| b.reduce(Sum, x, &[b.shape(x).len() - 1]))
    })
}

/// The same bytes as another type. A narrower type adds a last axis, and a wider one removes it.
pub fn bitcast(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let from = b.ty(x).clone();
    if from.dtype == dtype {
        return Ok(x);
    }
    ensure!(![from.dtype, dtype].contains(&DType::Bool), "bool has no bits to reinterpret");
    let (narrow, wide) = (from.dtype.size().min(dtype.size()), from.dtype.size().max(dtype.size()));
    let count = wide / narrow;
    ensure!(
        from.dtype.size() == wide || from.shape.last() == Some(&count),
        "expected a last axis of {count} to make each {dtype} of, found {from}"
    );
    let parts = b.iota(TensorType::new(unsigned(wide), [count]), 0)?;
    formula(b, [x, parts], |[x, parts]| {
        let (words, places) = (to_bits(x).to(unsigned(wide)), parts * (8 * narrow) as f64);
        let words = if narrow == wide {
            words
        } else if narrow == dtype.size() {
            words.then(|b, x| b.reshape(x, &[&from.shape[..], &[1]].concat())) >> places
        } else {
            let last = from.rank().saturating_sub(1);
            (words << places).then(|b, x| b.reduce(rlx_ir::ReduceOp::Sum, x, &[last]))
        };
        from_bits(words.to(unsigned(dtype.size())), dtype)
    })
}

/// The least f16 above zero, and the least that is normal.
const F16_STEP: f64 = 1.0 / (1 << 24) as f64;
const F16_NORMAL: f64 = 1.0 / (1 << 14) as f64;

/// The difference between the exponent biases of f32 and f16, in the place of the former.
const F16_REBIAS: u64 = (127 - 15) << 23;

/// The unsigned integers with the same bits. The primitive does not take floats of 16 bits.
pub(crate) fn to_bits(x: Term<'_>) -> Term<'_> {
    match x.dtype() {
        DType::BF16 => (to_bits(x.to(DType::F32)) >> 16u64).to(DType::U16),
        DType::F16 => {
            let wide = x.to(DType::F32);
            let (size, bits) = (wide.abs(), to_bits(wide));
            let normal = ((bits & 0x7FFF_FFFFu64) - F16_REBIAS) >> 13u64;
            let finite = normal.unless(size.lt(F16_NORMAL), (size / F16_STEP).to(DType::U32));
            let rest = finite.unless(!size.lt(f64::INFINITY), (bits >> 13u64) & 0x7FFFu64);
            (rest | ((bits >> 16u64) & 0x8000u64)).to(DType::U16)
        }
        dtype => x.bitcast(unsigned(dtype.size())),
    }
}

/// Undoes [`to_bits`].
fn from_bits(bits: Term<'_>, dtype: DType) -> Term<'_> {
    match dtype {
        DType::BF16 => (bits.to(DType::U32) << 16u64).bitcast(DType::F32).to(dtype),
        DType::F16 => {
            let rest = bits.to(DType::U32) & 0x7FFFu64;
            let normal = (rest << 13u64) + F16_REBIAS;
            let size = normal.unless(rest.ge(0x7C00u64), normal + F16_REBIAS).bitcast(DType::F32);
            let size = size.unless(rest.lt(0x400u64), rest.to(DType::F32) * F16_STEP);
            size.unless(bits.ge(0x8000u64), -size).to(dtype)
        }
        _ => bits.bitcast(dtype),
    }
}

/// The float next to `x` on the way to `target`.
pub fn next_after(b: &mut Builder, x: Value, target: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    ensure!(dtype.is_float(), "expected floats, found {}", b.ty(x));
    formula(b, [x, target], |[x, target]| {
        let (bits, sign) = (to_bits(x), 1u64 << (8 * dtype.size() - 1));
        let moved = (bits - 1u64).unless(x.lt(target).eq(x.gt(0.0)), bits + 1u64);
        let moved = from_bits(moved.unless(x.eq(0.0), (to_bits(target) & sign) | 1u64), dtype);
        moved.unless(x.eq(target), target).unless(x.is_nan() | target.is_nan(), f64::NAN)
    })
}

/// Rounds floats to a format with so many bits of exponent and of mantissa, and no subnormals.
pub fn reduce_precision(b: &mut Builder, x: Value, exponent: u32, mantissa: u32) -> Result<Value> {
    let dtype = b.dtype(x);
    let (own_exponent, own_mantissa) = match dtype {
        DType::F16 => (5, 10),
        DType::BF16 => (8, 7),
        DType::F32 => (8, 23),
        _ => (11, 52),
    };
    ensure!(dtype.is_float(), "expected floats, found {}", b.ty(x));
    ensure!(exponent > 0, "expected a format with bits for the exponent");
    if exponent >= own_exponent && mantissa >= own_mantissa {
        return Ok(x);
    }
    formula(b, [x], |[x]| {
        let mut rounded = x;
        if mantissa < own_mantissa {
            let (bits, lost) = (to_bits(x), u64::from(own_mantissa - mantissa));
            let to_even = bits + ((bits >> lost) & 1u64) + ((1u64 << (lost - 1)) - 1);
            rounded = from_bits(to_even & (u64::MAX << lost), dtype);
        }
        if exponent < own_exponent {
            let (size, bias) = (rounded.abs(), (1 << (exponent - 1)) - 1);
            rounded = rounded.unless(size.lt(2f64.powi(1 - bias)), x * 0.0);
            rounded = rounded.unless(size.ge(2f64.powi(bias + 1)), x * f64::INFINITY);
        }
        rounded.unless(x.is_nan(), x)
    })
}
