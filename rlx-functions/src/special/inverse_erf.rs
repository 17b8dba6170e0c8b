//! The inverse of `erf`, with the polynomials of Giles, "Approximating the erfinv function" (2011).
//!
//! XLA has the same ones, and takes its logarithms from Moshier's Cephes library. With the same
//! roundings in the same places, normal random numbers in f32 have the bits that JAX gives on a CPU.

use std::f64::consts::SQRT_2;

use rlx_ir::{Builder, DType, Result, Value};

use crate::formula::{Term, of_floats};

/// `erf_inv(x) / x` while `w = -log(1 - x^2)` is below `end`. The first piece is a polynomial in
/// `w - middle`, and the others in `sqrt(w) - middle`.
struct Piece {
    end: f64,
    middle: f64,
    coefficients: &'static [f64],
}

#[rustfmt::skip]
const SINGLE: &[Piece] = &[
    Piece { end: 5.0, middle: 2.5, coefficients: &[
        1.50140941, 0.246640727, -0.00417768164,
        -0.00125372503, 0.00021858087, -4.39150654e-06,
        -3.5233877e-06, 3.43273939e-07, 2.81022636e-08,
    ] },
    Piece { end: f64::INFINITY, middle: 3.0, coefficients: &[
        2.83297682, 1.00167406, 0.00943887047,
        -0.0076224613, 0.00573950773, -0.00367342844,
        0.00134934322, 0.000100950558, -0.000200214257,
    ] },
];

#[rustfmt::skip]
const DOUBLE: &[Piece] = &[
    Piece { end: 6.25, middle: 3.125, coefficients: &[
        1.6536545626831027, 0.24015818242558962, -0.006033670871430149,
        -0.000740702534166267, 0.00018673420803405714, -1.3882523362786469e-05,
        -1.3654692000834679e-06, 4.2347877827932404e-07, -2.9070369957882005e-08,
        -4.112633980346984e-09, 1.0512122733215323e-09, -5.415412054294628e-11,
        -1.2975133253453532e-11, 2.6335093153082323e-12, -8.151934197605472e-14,
        -4.054566272975207e-14, 6.637638134358324e-15, 2.0972767875968562e-17,
        -1.333171662854621e-16, 1.1157877678025181e-17, 1.28584807152564e-18,
        -1.6850591381820166e-19, -3.64441206401782e-21,
    ] },
    Piece { end: 16.0, middle: 3.25, coefficients: &[
        3.0838856104922208, 1.0052589676941592, 0.005370914553590064,
        -0.003751208507569241, 0.002491442096107851, -0.0016882755560235047,
        0.0009532893797373805, -0.0003550375203628475, 2.4031110387097894e-05,
        6.828485145957318e-05, -4.7318229009055734e-05, 1.2475304481671779e-05,
        2.9234449089955446e-06, -4.013867526981546e-06, 1.5027403968909828e-06,
        1.8239629214389228e-08, -2.7517406297064545e-07, 9.075656193888539e-08,
        2.2137376921775787e-09,
    ] },
    Piece { end: f64::INFINITY, middle: 5.0, coefficients: &[
        4.849906401408584, 1.0103004648645344, -0.00013871931833623122,
        -0.00021503011930044477, 7.599527703001776e-05, -1.968177810553167e-05,
        4.526062597223154e-06, -9.9298272942317e-07, 2.2900482228026655e-07,
        -6.771199775845234e-08, 2.914795345090108e-08, -1.496002662714924e-08,
        7.61570120807834e-09, -3.789465440126737e-09, 1.5076572693500548e-09,
        -2.555641816996525e-10, -2.7109920616438573e-11,
    ] },
];

/// The numerator and denominator of `(log1p(x) - x + x^2 / 2) / x^3`, for `|x| < sqrt(2) - 1`.
#[rustfmt::skip]
const LOG1P_RATIO: [&[f64]; 2] = [
    &[20.039553499201283, 57.11296359058554, 60.94966798098779, 29.911919328553072,
      6.578732594206104, 0.49854102823193375, 4.52700008624452e-05],
    &[60.11866049760384, 216.42788614495947, 309.09872225312057, 221.76239823732857,
      83.04756596796722, 15.062909083469192, 1.0],
];

/// The same function as a polynomial that is good for f32, in groups of three terms.
const LOG1P_SERIES: [[f64; 3]; 3] = [
    [0.3333333, -0.24999994, 0.20000714],
    [-0.16668057, 0.14249323, -0.12420141],
    [0.116769984, -0.1151461, 0.070376836],
];

/// `log(2)` as a short number, whose multiples are exact, and the rest.
const LN_2_PARTS: [f64; 2] = [0.693359375, -0.00021219444];

/// The `y` with `erf(y) = x`.
pub fn erf_inv(b: &mut Builder, x: Value) -> Result<Value> {
    of_floats(b, [x], |[x]| {
        let (w, pieces) = (-log_of_complement(x * x), x.by_precision(SINGLE, DOUBLE));
        let central = (w - pieces[0].middle).polynomial(pieces[0].coefficients);
        let ratio = pieces.windows(2).fold(central, |ratio, pair| {
            let outer = (w.max(1.0).sqrt() - pair[1].middle).polynomial(pair[1].coefficients);
            ratio.unless(w.ge(pair[0].end), outer)
        });
        ratio.unless(x.abs().eq(1.0), f64::INFINITY).unless(x.abs().gt(1.0), f64::NAN) * x
    })
}

/// `log(1 - x)`, for `x` from 0 to 1.
///
/// Here and below, `abs` changes no value. It has a product rounded where XLA rounds it, by keeping
/// it from being fused with the sum that follows.
fn log_of_complement(x: Term<'_>) -> Term<'_> {
    let (excess, square) = (-x, x * x);
    let [numerator, denominator] = LOG1P_RATIO.map(|part| excess.polynomial(part));
    let near_one = excess + (square * -0.5 - (x * square * (numerator / denominator)).abs());
    let rest = 1.0 - x.abs();
    let logarithm = if x.dtype() == DType::F64 { rest.log() } else { log_below_one(rest) };
    logarithm.unless(x.lt(SQRT_2 - 1.0), near_one)
}

/// The logarithm of a normal f32 that is at most 1.
fn log_below_one(x: Term<'_>) -> Term<'_> {
    let (bias, fraction_bits) = (127_u64, u64::from(f32::MANTISSA_DIGITS - 1));
    // `x / 2^exponent` is from `sqrt(1/2)` up to `sqrt(2)`.
    let least = u64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits());
    let exponent = (x.bitcast(DType::I32) - least) >> fraction_bits;
    let excess = x * ((-exponent + bias) << fraction_bits).bitcast(DType::F32) - 1.0;
    let (exponent, square) = (exponent.to(DType::F32), excess * excess);
    let (cube, [low, middle, high]) =
        (square * excess, LOG1P_SERIES.map(|c| excess.polynomial(&c)));
    let small = ((high * cube + middle) * cube + low) * cube + (exponent * LN_2_PARTS[1]).abs();
    excess - square * 0.5 + small + exponent * LN_2_PARTS[0]
}
