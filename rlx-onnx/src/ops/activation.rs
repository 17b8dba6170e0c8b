//! Activation functions, as ops and as the gates of recurrent cells.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use rlx_ir::BinaryOp::{Add, Div, Max};
use rlx_ir::CompareOp::{Gt, Lt};
use rlx_ir::UnaryOp::{Abs, Erf, Expm1, Log1p};
use rlx_ir::{Builder, Value};

use super::axes::check_shape;
use super::numbers::{Numbers, of_floats, widen};
use crate::Result;
use crate::error::invalid;
use crate::import::Call;

/// The functions that a recurrent cell may name, with their parameters.
#[derive(Clone, Copy)]
pub enum Activation {
    Relu,
    Tanh,
    Sigmoid,
    Softsign,
    Softplus,
    Elu { alpha: f64 },
    LeakyRelu { alpha: f64 },
    ThresholdedRelu { alpha: f64 },
    Affine { alpha: f64, beta: f64 },
    HardSigmoid { alpha: f64, beta: f64 },
    ScaledTanh { alpha: f64, beta: f64 },
}

impl Activation {
    /// The function of this name, in any case. It asks `parameter` for `alpha` and `beta` if it
    /// takes them.
    pub fn named(
        name: &str,
        mut parameter: impl FnMut(&'static str) -> Result<Option<f64>>,
    ) -> Result<Activation> {
        use Activation::*;
        let mut get = |which, default: Option<f32>| {
            let missing = || invalid!("expected a value of {which} for {name}, found none");
            parameter(which)?.or(default.map(f64::from)).ok_or_else(missing)
        };
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Relu,
            "tanh" => Tanh,
            "sigmoid" => Sigmoid,
            "softsign" => Softsign,
            "softplus" => Softplus,
            "elu" => Elu { alpha: get("alpha", Some(1.0))? },
            "leakyrelu" => LeakyRelu { alpha: get("alpha", Some(0.01))? },
            "thresholdedrelu" => ThresholdedRelu { alpha: get("alpha", Some(1.0))? },
            "affine" => Affine { alpha: get("alpha", None)?, beta: get("beta", None)? },
            "scaledtanh" => ScaledTanh { alpha: get("alpha", None)?, beta: get("beta", None)? },
            "hardsigmoid" => {
                HardSigmoid { alpha: get("alpha", Some(0.2))?, beta: get("beta", Some(0.5))? }
            }
            _ => return Err(invalid!("expected an activation function, found {name:?}")),
        })
    }

    /// The function of each element.
    pub fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        match self {
            Activation::Relu => {
                let zero = b.like(x, 0.0);
                b.bounded(Max, x, zero)
            }
            Activation::Tanh => Ok(b.tanh(x)?),
            Activation::Sigmoid => Ok(b.logistic(x)?),
            Activation::Softsign => of_floats(b, x, softsign),
            Activation::Softplus => of_floats(b, x, softplus),
            Activation::Elu { alpha } => of_floats(b, x, |b, x| elu(b, x, x, alpha)),
            Activation::LeakyRelu { alpha } => of_floats(b, x, |b, x| {
                let leak = b.scale(x, alpha)?;
                unless_positive(b, x, leak)
            }),
            Activation::ThresholdedRelu { alpha } => of_floats(b, x, |b, x| {
                let passes = b.test(Gt, x, alpha)?;
                b.zero_unless(passes, x)
            }),
            Activation::Affine { alpha, beta } => {
                of_floats(b, x, |b, x| b.polynomial(x, &[beta, alpha]))
            }
            Activation::HardSigmoid { alpha, beta } => of_floats(b, x, |b, x| {
                let line = b.polynomial(x, &[beta, alpha])?;
                b.clamp(line, 0.0, 1.0)
            }),
            Activation::ScaledTanh { alpha, beta } => of_floats(b, x, |b, x| {
                let stretched = b.scale(x, beta)?;
                let squashed = b.tanh(stretched)?;
                b.scale(squashed, alpha)
            }),
        }
    }
}

/// An op that is the [`Activation`] of the same name.
pub fn by_op_type(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let node = call.node;
    Activation::named(&node.op, |which| call.optional(which))?.apply(b, call.input(0)?)
}

pub fn prelu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [x, slope] = call.inputs()?;
    let shape = b.shape(x).to_vec();
    let slope = b.broadcast_to(slope, &shape)?;
    let leak = b.mul(x, slope)?;
    unless_positive(b, x, leak)
}

pub fn celu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let alpha = call.attribute("alpha", 1.0)?;
    of_floats(b, call.input(0)?, |b, x| {
        let exponent = b.with(Div, x, alpha)?;
        elu(b, x, exponent, alpha)
    })
}

pub fn selu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let alpha = call.attribute("alpha", f64::from(1.673_263_2_f32))?;
    let gamma = call.attribute("gamma", f64::from(1.050_701_f32))?;
    of_floats(b, call.input(0)?, |b, x| {
        let unscaled = elu(b, x, x, alpha)?;
        b.scale(unscaled, gamma)
    })
}

pub fn shrink(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (bias, threshold) = (call.attribute("bias", 0.0)?, call.attribute("lambd", 0.5)?);
    of_floats(b, call.input(0)?, |b, x| {
        let (is_low, raised) = (b.test(Lt, x, -threshold)?, b.with(Add, x, bias)?);
        let (is_high, lowered) = (b.test(Gt, x, threshold)?, b.with(Add, x, -bias)?);
        let unless_low = b.zero_unless(is_high, lowered)?;
        Ok(b.select(is_low, raised, unless_low)?)
    })
}

pub fn hard_swish(b: &mut Builder, call: &mut Call) -> Result<Value> {
    // Scaling comes last, so that the kinks are at exactly -3 and 3.
    gated(b, call.input(0)?, |b, x| {
        let shifted = b.with(Add, x, 3.0)?;
        let sixths = b.clamp(shifted, 0.0, 6.0)?;
        b.scale(sixths, 1.0 / 6.0)
    })
}

pub fn swish(b: &mut Builder, call: &mut Call) -> Result<Value> {
    swish_of(b, call.input(0)?, call.attribute("alpha", 1.0)?)
}

/// `x * sigmoid(alpha * x)`
pub fn swish_of(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    gated(b, x, |b, x| {
        let stretched = b.scale(x, alpha)?;
        Ok(b.logistic(stretched)?)
    })
}

pub fn swiglu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let alpha = call.attribute("alpha", 1.0)?;
    linear_unit(b, call, |b, gate| swish_of(b, gate, alpha))
}

pub fn geglu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let approximate = is_approximate(call)?;
    linear_unit(b, call, |b, gate| gelu_of(b, gate, approximate))
}

/// The activation of the first input, times the second.
fn linear_unit(
    b: &mut Builder,
    call: &mut Call,
    activate: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let [gate, value] = call.inputs()?;
    check_shape(b, value, b.shape(gate), "a value")?;
    of_floats(b, gate, |b, gate| {
        let (activated, value) = (activate(b, gate)?, widen(b, value)?);
        Ok(b.mul(activated, value)?)
    })
}

pub fn mish(b: &mut Builder, call: &mut Call) -> Result<Value> {
    gated(b, call.input(0)?, |b, x| {
        let soft = softplus(b, x)?;
        Ok(b.tanh(soft)?)
    })
}

pub fn gelu(b: &mut Builder, call: &mut Call) -> Result<Value> {
    gelu_of(b, call.input(0)?, is_approximate(call)?)
}

fn is_approximate(call: &mut Call) -> Result<bool> {
    call.choice("approximate", &[("none", false), ("tanh", true)])
}

/// `x` times the normal distribution at `x`, or its approximation by tanh.
pub fn gelu_of(b: &mut Builder, x: Value, approximate: bool) -> Result<Value> {
    gated(b, x, |b, x| {
        let signed = if approximate {
            let square = b.mul(x, x)?;
            let slope = (2.0 / PI).sqrt();
            let factor = b.polynomial(square, &[slope, slope * 0.044715])?;
            let cubic = b.mul(x, factor)?;
            b.tanh(cubic)?
        } else {
            let scaled = b.scale(x, FRAC_1_SQRT_2)?;
            b.unary(Erf, scaled)?
        };
        b.polynomial(signed, &[0.5, 0.5])
    })
}

/// `x * gate(x)`
fn gated(
    b: &mut Builder,
    x: Value,
    gate: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    of_floats(b, x, |b, x| {
        let share = gate(b, x)?;
        Ok(b.mul(x, share)?)
    })
}

/// `x` where it is positive, and `replacement` elsewhere.
fn unless_positive(b: &mut Builder, x: Value, replacement: Value) -> Result<Value> {
    let is_positive = b.test(Gt, x, 0.0)?;
    Ok(b.select(is_positive, x, replacement)?)
}

/// `x` where it is positive, and `alpha * expm1(exponent)` elsewhere.
fn elu(b: &mut Builder, x: Value, exponent: Value, alpha: f64) -> Result<Value> {
    let (is_positive, zero) = (b.test(Gt, x, 0.0)?, b.like(x, 0.0));
    let exponent = b.select(is_positive, zero, exponent)?;
    let excess = b.unary(Expm1, exponent)?;
    let curve = b.scale(excess, alpha)?;
    Ok(b.select(is_positive, x, curve)?)
}

fn softsign(b: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = b.unary(Abs, x)?;
    let denominator = b.with(Add, magnitude, 1.0)?;
    Ok(b.div(x, denominator)?)
}

/// `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow. Both terms put 0 on the same side, so
/// that their kinks cancel.
fn softplus(b: &mut Builder, x: Value) -> Result<Value> {
    let (is_positive, negated) = (b.test(Gt, x, 0.0)?, b.neg(x)?);
    let exponent = b.select(is_positive, negated, x)?;
    let decay = b.exp(exponent)?;
    let (ramp, rounding) = (b.zero_unless(is_positive, x)?, b.unary(Log1p, decay)?);
    Ok(b.add(ramp, rounding)?)
}
