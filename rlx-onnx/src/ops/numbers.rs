//! What the formulas of composite ops share: plain numbers as operands, and working precision.
//!
//! A formula is differentiated as it is written. So at a kink it selects the side whose slope
//! PyTorch gives, and the side that is not selected must keep a finite slope.

use rlx_ir::{BinaryOp, Builder, CompareOp, DType, Tensor, TensorType, UnaryOp, Value};

use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// Builder methods for the formulas of composite ops.
pub trait Numbers {
    /// A scalar with the element type of `x`.
    fn like(&mut self, x: Value, number: f64) -> Value;

    /// `x op number`
    fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value>;

    /// `x * factor`, which adds no node for a factor of 1.
    fn scale(&mut self, x: Value, factor: f64) -> Result<Value>;

    /// The polynomial in `x` with these coefficients, from the constant one up.
    fn polynomial(&mut self, x: Value, coefficients: &[f64]) -> Result<Value>;

    /// `x op number`, as bools.
    fn test(&mut self, op: CompareOp, x: Value, number: f64) -> Result<Value>;

    /// The `Max` or `Min` of `x` and a bound that is not NaN, with no slope in a tie.
    fn bounded(&mut self, op: BinaryOp, x: Value, bound: Value) -> Result<Value>;

    /// `|x|`, with no slope at 0.
    fn magnitude(&mut self, x: Value) -> Result<Value>;

    /// `x` where `condition` holds, and 0 elsewhere.
    fn zero_unless(&mut self, condition: Value, x: Value) -> Result<Value>;

    /// `x` held between two numbers, with no slope at either.
    fn clamp(&mut self, x: Value, least: f64, most: f64) -> Result<Value>;

    /// Applies `formula` to `x`, in f32 if `x` is a 16-bit float, so that it rounds only once.
    fn widened(
        &mut self,
        x: Value,
        formula: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value>;
}

impl Numbers for Builder {
    fn like(&mut self, x: Value, number: f64) -> Value {
        self.scalar(self.dtype(x), number)
    }

    fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
        let number = self.like(x, number);
        Ok(self.binary(op, x, number)?)
    }

    fn scale(&mut self, x: Value, factor: f64) -> Result<Value> {
        let dtype = self.dtype(x);
        let is_exact = dtype.is_float() || factor.fract() == 0.0;
        ensure!(is_exact, "expected a whole factor for {dtype}, found {factor}");
        if factor == 1.0 { Ok(x) } else { self.with(BinaryOp::Mul, x, factor) }
    }

    fn polynomial(&mut self, x: Value, coefficients: &[f64]) -> Result<Value> {
        let [constant, middle @ .., leading] = coefficients else {
            unreachable!("a polynomial has at least two coefficients")
        };
        let mut sum = self.scale(x, *leading)?;
        for &coefficient in middle.iter().rev() {
            let shifted = self.with(BinaryOp::Add, sum, coefficient)?;
            sum = self.mul(shifted, x)?;
        }
        self.with(BinaryOp::Add, sum, *constant)
    }

    fn test(&mut self, op: CompareOp, x: Value, number: f64) -> Result<Value> {
        let number = self.like(x, number);
        Ok(self.compare(op, x, number)?)
    }

    fn bounded(&mut self, op: BinaryOp, x: Value, bound: Value) -> Result<Value> {
        if !self.dtype(x).is_float() {
            return Ok(self.binary(op, x, bound)?);
        }
        let reaches = if op == BinaryOp::Max { CompareOp::Le } else { CompareOp::Ge };
        let is_held = self.compare(reaches, x, bound)?;
        Ok(self.select(is_held, bound, x)?)
    }

    fn magnitude(&mut self, x: Value) -> Result<Value> {
        let magnitude = self.unary(UnaryOp::Abs, x)?;
        if !self.dtype(x).is_float() {
            return Ok(magnitude);
        }
        let is_off_origin = self.test(CompareOp::Ne, x, 0.0)?;
        self.zero_unless(is_off_origin, magnitude)
    }

    fn zero_unless(&mut self, condition: Value, x: Value) -> Result<Value> {
        let zero = self.like(x, 0.0);
        Ok(self.select(condition, x, zero)?)
    }

    fn clamp(&mut self, x: Value, least: f64, most: f64) -> Result<Value> {
        let (least, most) = (self.like(x, least), self.like(x, most));
        let raised = self.bounded(BinaryOp::Max, x, least)?;
        self.bounded(BinaryOp::Min, raised, most)
    }

    fn widened(
        &mut self,
        x: Value,
        formula: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(x);
        let wide = self.convert(x, dtype.accumulator())?;
        let result = formula(self, wide)?;
        Ok(self.convert(result, dtype)?)
    }
}

/// The float type in which a node asks for its intermediate values.
pub fn stash_type(call: &mut Call) -> Result<DType> {
    let stash = call.dtype("stash_type", Some(DType::F32))?;
    ensure!(stash.is_float(), "attribute \"stash_type\": expected a float type, found {stash}");
    Ok(stash)
}

/// Refuses anything but floats.
pub fn check_float(b: &Builder, x: Value) -> Result<()> {
    ensure!(b.dtype(x).is_float(), "expected floats, found {}", b.ty(x));
    Ok(())
}

/// Applies `formula` to `x`, which must be a float, as [`Numbers::widened`] does.
pub fn of_floats(
    b: &mut Builder,
    x: Value,
    formula: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    check_float(b, x)?;
    b.widened(x, formula)
}

/// `x` without its axes, which must hold one element. `what` names it in the error.
pub fn as_scalar(b: &mut Builder, x: Value, what: &str) -> Result<Value> {
    ensure!(b.ty(x).elements() == 1, "expected one element as {what}, found {}", b.ty(x));
    Ok(b.reshape(x, &[])?)
}

/// `x` in the type in which formulas over it are computed. It must be a float.
pub fn widen(b: &mut Builder, x: Value) -> Result<Value> {
    check_float(b, x)?;
    Ok(b.convert(x, b.dtype(x).accumulator())?)
}

/// The most elements of a table that is computed during the import: under a second's work.
const LARGEST_TABLE: usize = 1 << 25;

/// Refuses a table that would take too long to compute during the import.
pub fn check_table(shape: &[usize]) -> Result<()> {
    let elements = shape.iter().map(|&extent| extent.max(1)).fold(1, usize::saturating_mul);
    ensure!(
        elements <= LARGEST_TABLE,
        "expected sizes that need a table of at most {LARGEST_TABLE} elements, found {shape:?}"
    );
    Ok(())
}

/// A literal of what `element` gives for each position in row-major order.
pub fn table(
    b: &mut Builder,
    dtype: DType,
    shape: &[usize],
    element: impl FnMut(usize) -> f64,
) -> Result<Value> {
    check_table(shape)?;
    let elements: Vec<f64> = (0..shape.iter().product()).map(element).collect();
    Ok(b.constant(Tensor::from_f64(dtype, shape, &elements)?))
}

/// The numbers `first`, `first + step` and so on: `count` of them.
pub fn ramp(b: &mut Builder, dtype: DType, count: usize, first: f64, step: f64) -> Result<Value> {
    let counting = b.iota(TensorType::new(dtype, [count]), 0)?;
    let scaled = b.scale(counting, step)?;
    if first == 0.0 { Ok(scaled) } else { b.with(BinaryOp::Add, scaled, first) }
}
