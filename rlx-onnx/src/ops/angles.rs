//! The inverse trigonometric functions, all through the angle of a point.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, SQRT_2};

use rlx_ir::{Builder, CompareOp, DType, Value};

use super::elementwise::odd;
use super::numbers::{Numbers, of_floats};
use crate::Result;
use crate::import::Call;

/// `tan(pi / 8)`, the greatest argument of the series.
const SERIES_RADIUS: f64 = SQRT_2 - 1.0;

/// The terms of the series after which the next is under a quarter of an ULP, in f32 and in f64.
const SERIES_TERMS: [usize; 2] = [9, 20];

pub fn atan(b: &mut Builder, call: &mut Call) -> Result<Value> {
    odd(b, call, |b, x| {
        let one = b.like(x, 1.0);
        angle(b, x, one)
    })
}

pub fn asin(b: &mut Builder, call: &mut Call) -> Result<Value> {
    odd(b, call, |b, x| {
        let (below, above) = (b.polynomial(x, &[1.0, -1.0])?, b.polynomial(x, &[1.0, 1.0])?);
        let square = b.mul(below, above)?;
        let cosine = b.sqrt(square)?;
        angle(b, x, cosine)
    })
}

/// `2 * atan(sqrt((1 - x) / (1 + x)))`, which does not cancel near 1.
pub fn acos(b: &mut Builder, call: &mut Call) -> Result<Value> {
    of_floats(b, call.input(0)?, |b, x| {
        let (below, above) = (b.polynomial(x, &[1.0, -1.0])?, b.polynomial(x, &[1.0, 1.0])?);
        let (rise, run) = (b.sqrt(below)?, b.sqrt(above)?);
        let half = angle(b, rise, run)?;
        b.scale(half, 2.0)
    })
}

/// `atan(rise / run)`, where neither is negative. The point is turned back by the nearest eighth of
/// a turn, and Taylor's series gives what is left.
fn angle(b: &mut Builder, rise: Value, run: Value) -> Result<Value> {
    let (low, high) = (b.scale(run, SERIES_RADIUS)?, b.scale(run, SERIES_RADIUS.recip())?);
    let is_flat = b.compare(CompareOp::Le, rise, low)?;
    let is_steep = b.compare(CompareOp::Gt, rise, high)?;
    let choose = |b: &mut Builder, [flat, diagonal, steep]: [Value; 3]| {
        let unless_flat = b.select(is_steep, steep, diagonal)?;
        b.select(is_flat, flat, unless_flat)
    };
    let (rises, runs) = ([rise, b.sub(rise, run)?, b.neg(run)?], [run, b.add(rise, run)?, rise]);
    // Adding -0 changes nothing, not even the sign of a zero.
    let turns = [-0.0, FRAC_PI_4, FRAC_PI_2].map(|turn| b.like(rise, turn));
    let (rise, run, turn) = (choose(b, rises)?, choose(b, runs)?, choose(b, turns)?);

    let slope = b.div(rise, run)?;
    let terms = SERIES_TERMS[usize::from(b.dtype(slope) == DType::F64)];
    let term = |power: usize| (-1f64).powi(power as i32) / (2 * power + 1) as f64;
    let square = b.mul(slope, slope)?;
    let series = b.polynomial(square, &(0..terms).map(term).collect::<Vec<_>>())?;
    let rest = b.mul(slope, series)?;
    Ok(b.add(turn, rest)?)
}
