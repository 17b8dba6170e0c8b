//! The elementary functions that are not primitives: roots, powers, angles and hyperbolic functions.
//!
//! A formula is differentiated as it is written, so a side that is not selected keeps a finite slope.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use rlx_ir::{Builder, DType, Result, TensorType, UnaryOp, Value};

use crate::formula::{Term, formula, of_floats};

/// From here on `exp(-x)` is lost beside `exp(x)`, even in f64.
const ONE_SIDED: f64 = 20.0;

/// From here on 1 is lost beside `x * x`, even in f64.
const HUGE: f64 = (1 << 28) as f64;

/// `tan(pi / 8)`, the greatest argument of the arctangent's series.
const SERIES_RADIUS: f64 = SQRT_2 - 1.0;

/// Whether each element is neither infinite nor NaN.
pub fn is_finite(b: &mut Builder, x: Value) -> Result<Value> {
    if !b.dtype(x).is_float() {
        return b.full(TensorType::new(DType::Bool, b.shape(x)), 1.0);
    }
    formula(b, [x], |[x]| x.abs().lt(f64::INFINITY))
}

/// To the nearest integer, with ties away from zero.
pub fn round_away(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let half = x.then(|b, x| b.unary(UnaryOp::Sign, x)) * 0.5;
        x.round().unless((x.round() - x).abs().eq(0.5), (x + half).round())
    })
}

/// `x` to a whole power, by repeated squaring.
pub fn integer_power(b: &mut Builder, x: Value, exponent: i64) -> Result<Value> {
    if exponent == 0 {
        return b.full(b.ty(x).clone(), 1.0);
    }
    formula(b, [x], |[x]| {
        let bits = exponent.unsigned_abs();
        let power = (0..bits.ilog2()).rev().fold(x, |power, bit| match bits >> bit & 1 {
            0 => power * power,
            _ => power * power * x,
        });
        if exponent < 0 { 1.0 / power } else { power }
    })
}

/// `1 / sqrt(x)`
pub fn rsqrt(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| 1.0 / x.sqrt())
}

/// `2^x`, as `exp(x ln 2)`.
pub fn exp2(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| (x * LN_2).exp())
}

/// The cube root. A step of Newton's method makes up for the rounding of the logarithm.
pub fn cbrt(b: &mut Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| {
        let root = (x.log() * (1.0 / 3.0)).exp();
        (root + (x / (root * root) - root) * (1.0 / 3.0)).unless(x.eq(0.0) | x.is_infinite(), x)
    })
}

/// The tangent.
pub fn tan(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| x.sin() / x.cos())
}

/// The arctangent.
pub fn atan(b: &mut Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| angle(x, x.like(1.0)))
}

/// The arcsine.
pub fn asin(b: &mut Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| angle(x, ((1.0 - x) * (1.0 + x)).sqrt()))
}

/// The arccosine, as `2 atan(sqrt((1 - x) / (1 + x)))`, which does not cancel near 1.
pub fn acos(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| angle((1.0 - x).sqrt(), (1.0 + x).sqrt()) * 2.0)
}

/// The angle of the point `(x, y)`, with zeros and infinities as in C.
pub fn atan2(b: &mut Builder, y: Value, x: Value) -> Result<Value> {
    of_floats(b, [y, x], |[y, x]| {
        // The sum of two sides must not overflow.
        let scale = x.like(1.0).unless(x.abs().gt(HUGE), 0.25);
        let first = angle(y.abs() * scale, x.abs() * scale).unless(y.eq(0.0) & x.eq(0.0), 0.0);
        let first = first.unless(y.is_infinite() & x.is_infinite(), FRAC_PI_4);
        let upper = first.unless(x.has_sign(), PI - first);
        upper.unless(y.has_sign(), -upper)
    })
}

/// The hyperbolic sine, as `(t + t / (t + 1)) / 2` with `t = expm1(|x|)`, which does not cancel.
pub fn sinh(b: &mut Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| {
        let is_far = x.gt(ONE_SIDED);
        let excess = x.unless(is_far, 0.0).expm1();
        ((excess + excess / (excess + 1.0)) * 0.5).unless(is_far, half_exp(x))
    })
}

/// The hyperbolic cosine.
pub fn cosh(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| half_exp(x) + half_exp(-x))
}

/// The inverse of the hyperbolic sine.
pub fn asinh(b: &mut Builder, x: Value) -> Result<Value> {
    odd(b, x, |x| log1p_unless_huge(x, x * (x / ((x * x + 1.0).sqrt() + 1.0) + 1.0)))
}

/// The inverse of the hyperbolic cosine.
pub fn acosh(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let below = x - 1.0;
        log1p_unless_huge(x, below + below.sqrt() * (x + 1.0).sqrt())
    })
}

/// The inverse of the hyperbolic tangent.
pub fn atanh(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| (x.log1p() - (-x).log1p()) * 0.5)
}

/// Extends a formula from the magnitudes to all floats by `f(-x) = -f(x)`.
fn odd(b: &mut Builder, x: Value, of_magnitude: fn(Term<'_>) -> Term<'_>) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let sign = x.like(1.0).unless(x.lt(0.0), -1.0);
        sign * of_magnitude(sign * x)
    })
}

/// `atan(rise / run)`, where neither is negative. The point is turned back by the nearest eighth of
/// a turn, and Taylor's series gives what is left.
fn angle<'f>(rise: Term<'f>, run: Term<'f>) -> Term<'f> {
    let (is_flat, is_steep) = (rise.le(run * SERIES_RADIUS), rise.gt(run * SERIES_RADIUS.recip()));
    let choose = |[flat, diagonal, steep]: [Term<'f>; 3]| {
        diagonal.unless(is_steep, steep).unless(is_flat, flat)
    };
    let slope = choose([rise, rise - run, -run]) / choose([run, rise + run, rise]);
    // The term after these is under a quarter of an ULP.
    let terms = 0..slope.by_precision(9, 20);
    let series: Vec<f64> = terms.map(|k| (-1f64).powi(k) / f64::from(2 * k + 1)).collect();
    // Adding -0 changes nothing, not even the sign of a zero.
    let turn = choose([-0.0, FRAC_PI_4, FRAC_PI_2].map(|turn| rise.like(turn)));
    turn + slope * (slope * slope).polynomial(&series)
}

/// `exp(x) / 2`, as a product of roots so that it is finite wherever the true value is.
fn half_exp(x: Term<'_>) -> Term<'_> {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

/// `log1p(excess)`, or its limit `log(2 x)` where `excess` may have overflowed.
fn log1p_unless_huge<'f>(x: Term<'f>, excess: Term<'f>) -> Term<'f> {
    let is_huge = x.gt(HUGE);
    let logarithm = excess.unless(is_huge, x - 1.0).log1p();
    logarithm.unless(is_huge, logarithm + LN_2)
}
