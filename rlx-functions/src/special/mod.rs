//! The special functions that statistics needs.

mod coefficients;
mod inverse_erf;

use std::f64::consts::PI;

use rlx_ir::{Builder, Result, Value};

use crate::formula::{Term, of_floats};
use coefficients::*;
pub use inverse_erf::erf_inv;

/// `B(2)`, `B(4)` and so on.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// From here on the series in [`BERNOULLI`] are good to the last bit of f64.
const ASYMPTOTIC: u32 = 10;

/// From here on `erfc` is 0, even in f64.
const ERFC_VANISHES: f64 = 28.0;

/// `1 - erf(x)`, which stays accurate as it nears 0.
pub fn erfc(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let size = x.abs().min(ERFC_VANISHES);
        let fitted = squeezed(size, ERFC_MIDDLE).polynomial(x.by_precision(ERFC_F32, ERFC_F64));
        // The square of `coarse` is exact, and the rest of the exponent is small.
        let coarse = (size * 64.0).floor() / 64.0;
        let fine = ((coarse - size) * (coarse + size)).exp() * fitted / (size * 2.0 + 1.0);
        let tail = (-coarse * coarse).exp() * fine;
        tail.unless(x.lt(0.0), 2.0 - tail).unless(x.eq(0.0), 1.0)
    })
}

/// `exp(-|x|) I1(x)`, where `I1` is the modified Bessel function of the first kind and order 1.
pub fn bessel_i1e(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let fitted =
            squeezed(x.abs(), BESSEL_MIDDLE).polynomial(x.by_precision(BESSEL_F32, BESSEL_F64));
        let shifted = x.abs() + 1.0;
        (x / shifted * fitted / shifted.sqrt()).unless(x.is_infinite(), 1.0 / x)
    })
}

/// Maps the numbers from 0 up onto those from -1 to 1.
fn squeezed(x: Term<'_>, middle: f64) -> Term<'_> {
    (x - middle) / (x + middle)
}

/// `log |gamma(x)|`
pub fn lgamma(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let (size, positive) = (x.abs(), lgamma_of_positive(x.abs()));
        let sine = ((x - x.round()) * PI).sin().abs();
        let reflected = (PI / sine).log() - size.log() - positive;
        let reflected = reflected.unless(sine.eq(0.0), f64::INFINITY);
        positive.unless(x.lt(0.0), reflected).unless(x.is_infinite(), f64::INFINITY)
    })
}

/// Stirling's series for large arguments. Others go by `gamma(x + 1) = x gamma(x)` to a polynomial
/// around 2, so that the zeros at 1 and 2 are exact.
fn lgamma_of_positive(x: Term<'_>) -> Term<'_> {
    let (whole, is_large) = (x.round(), x.ge(f64::from(ASYMPTOTIC)));
    let part = x - whole;
    let factor = |k: u32| (part + f64::from(k)).unless(whole.le(f64::from(k)), 1.0);
    let rising = (3..ASYMPTOTIC).fold(factor(2), |product, k| product * factor(k));
    let falling = x.unless(whole.eq(0.0), x * (x + 1.0));
    let logarithm = rising.unless(whole.lt(2.0), falling).unless(is_large, x).log();
    let near_two = part * part.polynomial(x.by_precision(LGAMMA_F32, LGAMMA_F64));
    let small = near_two + logarithm.unless(whole.lt(2.0), -logarithm);
    let series = bernoulli_series(x, |n| 1.0 / (n * (n - 1.0))) / x;
    let large = (x - 0.5) * (logarithm - 1.0) + (series + (0.5 * (2.0 * PI).ln() - 0.5));
    small.unless(is_large, large)
}

/// The sum of `weight(n) B(n) / x^(n - 2)` over even `n`, for `x` from [`ASYMPTOTIC`] up.
fn bernoulli_series(x: Term<'_>, weight: fn(f64) -> f64) -> Term<'_> {
    let numbers = &BERNOULLI[..x.by_precision(3, BERNOULLI.len())];
    let terms = numbers.iter().zip(1..).map(|(number, k)| number * weight(f64::from(2 * k)));
    (1.0 / (x * x)).polynomial(&terms.collect::<Vec<_>>())
}

/// The derivative of [`lgamma`]. It is NaN at the poles.
pub fn digamma(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| digamma_of(x))
}

fn digamma_of(x: Term<'_>) -> Term<'_> {
    let is_reflected = x.le(0.0);
    let start = x.unless(is_reflected, 1.0 - x);
    let far = start + f64::from(ASYMPTOTIC);
    let series = (bernoulli_series(far, f64::recip) / far + 0.5) / far;
    let passed = (0..ASYMPTOTIC).rev().fold(series, |sum, k| sum + 1.0 / (start + f64::from(k)));
    let (positive, angle) = (far.log() - passed, (x - x.round()) * PI);
    let reflected = (positive - PI * angle.cos() / angle.sin()).unless(x.eq(x.round()), f64::NAN);
    positive.unless(is_reflected, reflected)
}

/// Hurwitz's zeta function: the sum of `(q + k)^-s` for `k` from 0 up.
pub fn zeta(b: &mut Builder, s: Value, q: Value) -> Result<Value> {
    of_floats(b, [s, q], |[s, q]| zeta_of(s, q))
}

/// The terms on each side of zero are summed apart: the nearest one by one, and the rest by [`tail`].
/// A negative `q` needs a whole `s`.
fn zeta_of<'f>(s: Term<'f>, q: Term<'f>) -> Term<'f> {
    let (is_negative, is_even, near) = (q.lt(0.0), (s % 2.0).eq(0.0), f64::from(ASYMPTOTIC));
    let steps = || (0..ASYMPTOTIC).rev().map(f64::from);
    let first = q.unless(is_negative, q - q.floor());
    let above = steps().fold(tail(s, first + near), |sum, k| sum + (first + k).pow(-s));

    // The magnitudes of the negative bases are `least + k`, for `k` below `count`.
    let (least, count) = ((-q - (-q).floor()).unless(!is_negative, 1.0), -q.floor());
    let far = tail(s, least + near) - tail(s, least + count.max(near));
    let below = steps().fold(far.unless(count.le(near), 0.0), |sum, k| {
        sum + (least + k).pow(-s).unless(count.le(k), 0.0)
    });

    let sum = above + below.unless(!is_even, -below);
    let at_pole = s.like(f64::NAN).unless(is_even, f64::INFINITY);
    let sum = sum.unless(s.lt(1.0) | (q.le(0.0) & s.ne(s.floor())), f64::NAN);
    sum.unless(q.le(0.0) & q.eq(q.floor()), at_pole).unless(s.eq(1.0), f64::INFINITY)
}

/// Hurwitz's function for `q` from [`ASYMPTOTIC`] up, by the Euler-Maclaurin formula.
fn tail<'f>(s: Term<'f>, q: Term<'f>) -> Term<'f> {
    let inverse = 1.0 / q;
    let (mut factor, mut sum) = (s * inverse * 0.5, q / (s - 1.0) + 0.5);
    for (number, k) in BERNOULLI.into_iter().zip(1..) {
        let n = f64::from(2 * k);
        sum = sum + factor * number;
        let growth = ((s + (n - 1.0)) * inverse) * ((s + n) * inverse);
        factor = factor * growth * ((n + 1.0) * (n + 2.0)).recip();
    }
    let scale = q.pow(-s);
    (sum * scale).unless(scale.eq(0.0), 0.0)
}

/// The `order`-th derivative of [`digamma`]. The order is a float that holds a whole number.
pub fn polygamma(b: &mut Builder, order: Value, x: Value) -> Result<Value> {
    of_floats(b, [order, x], |[n, x]| {
        let size = lgamma_of_positive(n + 1.0).exp().round() * zeta_of(n + 1.0, x);
        let signed = size.unless((n % 2.0).eq(0.0), -size).unless(n.eq(0.0), digamma_of(x));
        signed.unless(n.lt(0.0) | n.ne(n.floor()), f64::NAN)
    })
}
